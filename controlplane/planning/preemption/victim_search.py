"""Takes units out of the state on trial, and finds the fewest without which an option fits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
    """Frees the resources of running work in a transaction. A pod that is in several units is freed only once."""

    def __init__(self, state: ClusterState, transaction: Transaction, *, nodes: bool = True) -> None:
        """Without `nodes`, only quota is freed."""
        self._state, self._transaction, self._frees_nodes = state, transaction, nodes
        self.units: dict[VictimGroup, None] = {}
        self._parts: dict[str, int] = {}

    def take(self, unit: VictimGroup) -> None:
        if unit not in self.units:
            self.units[unit] = None
            self._count(unit, 1)

    def give_back(self, unit: VictimGroup) -> None:
        del self.units[unit]
        self._count(unit, -1)

    def become(self, units: Sequence[VictimGroup]) -> None:
        wanted = dict.fromkeys(units)
        for unit in [unit for unit in self.units if unit not in wanted]:
            self.give_back(unit)
        for unit in wanted:
            self.take(unit)
        self.units = wanted

    def take_until(self, taking: Callable[[int], None], fit: Fit) -> Plan | None:
        """Keeps the shortest run of units after which it fits. `taking` takes up to so many more."""
        too_few, step = len(self.units), 1
        while True:
            taking(step)
            if len(self.units) == too_few:
                return None
            if plan := fit():
                break
            too_few, step = len(self.units), 2 * step
        taken = list(self.units)
        enough = len(taken)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            self.become(taken[:middle])
            if smaller := fit():
                plan, enough = smaller, middle
            else:
                too_few = middle
        self.become(taken[:enough])
        return plan

    def take_in_order(self, units: Iterable[VictimGroup], fit: Fit) -> Plan | None:
        remaining = iter(units)

        def taking(count: int) -> None:
            for unit in islice(remaining, count):
                self.take(unit)

        return self.take_until(taking, fit)

    def spare_bystanders(self, option: Option, plan: Plan, still_fine: Callable[[], bool] = lambda: True) -> None:
        """Gives back, last first, each unit that leaves this very plan its resources and its quota."""
        nodes, accounts = self._state.nodes, self._state.queues.accounts
        places = {nodes.rows[node]: requests for node, requests in places_of(plan).items()}
        charges = [(accounts[queue], *each) for queue, demand in option.charges(plan) for each in demand]
        for unit in reversed(list(self.units)):
            self.give_back(unit)
            has_room = all(nodes.slots_on(row, places[row]) for row in self.rows_of(unit) if row in places)
            if not (
                has_room
                and all(a.available(flavor_resource) >= amount for a, flavor_resource, amount in charges)
                and still_fine()
            ):
                self.take(unit)
        self.units = dict.fromkeys(reversed(self.units))

    def spare_needless(self, fit: Fit) -> None:
        """Gives back, last first, each unit without whose room it still fits in any way."""
        budget, in_vain = self._state.budget, 0
        for unit in reversed(list(self.units)):
            self.give_back(unit)
            before = budget.filterings
            if in_vain > budget.limits.sparing_filterings or not fit():
                self.take(unit)
                in_vain += budget.filterings - before
        self.units = dict.fromkeys(reversed(self.units))

    def rows_of(self, unit: VictimGroup) -> Iterator[int]:
        return (footprint.row for uid in unit.parts for footprint, _ in self._state.footprints_of(uid))

    def _count(self, unit: VictimGroup, by: int) -> None:
        for uid in unit.parts:
            bump(self._parts, uid, by)
            if uid in self._parts:
                self._transaction.evict(uid, nodes=self._frees_nodes)
            else:
                self._transaction.restore(uid)
