"""Evicts victim groups tentatively, to find the fewest without which an option fits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice

from cache.model.decision import Plan
from cache.model.resources import Resources, resources
from cache.state.cluster import ClusterState
from cache.state.counts import bump
from cache.state.transaction import Transaction
from controlplane.planning.options import Option
from controlplane.planning.preemption.victim_groups import VictimGroup

Fit = Callable[[], Plan | None]


def places_of(plan: Plan) -> dict[str, Resources]:
    totals: dict[str, dict[str, int]] = {}
    for assignment in plan.assignments:
        for name, amount in assignment.pod.shape.requests:
            bump(totals.setdefault(assignment.node, {}), name, amount)
    return {node: resources(total) for node, total in totals.items()}


class VictimSearch:
    """Frees the resources of running work in a transaction. A pod in several groups is freed only once."""

    def __init__(self, state: ClusterState, transaction: Transaction, *, nodes: bool = True) -> None:
        """Without `nodes`, only quota is freed."""
        self._state, self._transaction, self._frees_nodes = state, transaction, nodes
        self.groups: dict[VictimGroup, None] = {}
        self._parts: dict[str, int] = {}

    def evict(self, group: VictimGroup) -> None:
        if group not in self.groups:
            self.groups[group] = None
            self._count(group, 1)

    def reprieve(self, group: VictimGroup) -> None:
        del self.groups[group]
        self._count(group, -1)

    def set_victims(self, groups: Sequence[VictimGroup]) -> None:
        wanted = dict.fromkeys(groups)
        for group in [group for group in self.groups if group not in wanted]:
            self.reprieve(group)
        for group in wanted:
            self.evict(group)
        self.groups = wanted

    def evict_until(
        self, steps: Iterator[None], fit: Fit, around: Callable[[], AbstractContextManager[object]] = nullcontext
    ) -> Plan | None:
        """Evict the shortest run of groups after which the job fits, and return its plan.

        Each of the `steps` evicts more groups, and is taken inside the context `around`."""
        too_few, step = len(self.groups), 1
        while True:
            with around():
                list(islice(steps, step))
            if len(self.groups) == too_few:
                return None
            if plan := fit():
                break
            too_few, step = len(self.groups), 2 * step
        taken = list(self.groups)
        enough = len(taken)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            self.set_victims(taken[:middle])
            if smaller := fit():
                plan, enough = smaller, middle
            else:
                too_few = middle
        self.set_victims(taken[:enough])
        return plan

    def reprieve_unaffected(self, option: Option, plan: Plan, still_fine: Callable[[], bool] = lambda: True) -> None:
        """Reprieve, last first, each group whose return leaves this very plan its resources and its quota."""
        nodes, accounts = self._state.nodes, self._state.queues.accounts
        requests_by_row = {nodes.rows[node]: requests for node, requests in places_of(plan).items()}
        charges = [(accounts[queue], *each) for queue, demand in option.charges(self._state, plan) for each in demand]
        for group in reversed(list(self.groups)):
            self.reprieve(group)
            has_room = all(
                nodes.slots_on(row, requests_by_row[row]) for row in group.rows(self._state) if row in requests_by_row
            )
            if not (has_room and all(a.available(fr) >= amount for a, fr, amount in charges) and still_fine()):
                self.evict(group)
        self.groups = dict.fromkeys(reversed(self.groups))

    def reprieve_needless(self, fit: Fit) -> None:
        """Reprieve, last first, each group beside which the job still fits in any way."""
        budget, in_vain = self._state.search_budget, 0
        for group in reversed(list(self.groups)):
            self.reprieve(group)
            before = budget.filterings
            if in_vain > budget.limits.sparing_filterings or not fit():
                self.evict(group)
                in_vain += budget.filterings - before
        self.groups = dict.fromkeys(reversed(self.groups))

    def cheapest(
        self,
        losses: Mapping[VictimGroup, float],
        permits: Callable[[VictimGroup], bool],
        fit: Fit,
        bound: float,
        most: int,
    ) -> tuple[list[VictimGroup] | None, bool]:
        """Return the set of groups with the least loss below `bound` without which the job fits.

        Also return whether every set was tried within `most` steps. Groups are evicted in the order of `losses`."""
        pool, best, before = list(losses), None, len(self.groups)

        def extend(first: int, loss: float) -> None:
            nonlocal best, bound, most
            for position, group in enumerate(pool[first:], first):
                if loss + losses[group] < bound and permits(group):
                    if (most := most - 1) < 0:
                        return
                    self.evict(group)
                    if fit():
                        best, bound = list(self.groups)[before:], loss + losses[group]
                    else:
                        extend(position + 1, loss + losses[group])
                    self.reprieve(group)

        extend(0, 0)
        return best, most >= 0

    def _count(self, group: VictimGroup, by: int) -> None:
        for uid in group.parts:
            bump(self._parts, uid, by)
            if uid in self._parts:
                self._transaction.evict(uid, nodes=self._frees_nodes)
            else:
                self._transaction.restore(uid)
