"""Finds which resources a job lacks, so that it reclaims only from queues that borrow those."""

from collections import Counter

from cache.model.queue import FlavorResource, without_limits
from cache.state.cluster import ClusterState
from controlplane.planning import constraints
from controlplane.planning.options import Option
from controlplane.planning.preemption.victim_groups import VictimGroup


class Scarcity:
    """What one option lacks. Answers are cached, so ask about each group before any is evicted."""

    def __init__(self, state: ClusterState, option: Option, *, lacks_nodes: bool) -> None:
        self._state, account = state, state.queues.accounts.get(option.job.queue)
        self._sets = option.on_nodes.sets if option.on_nodes and lacks_nodes else ()
        self._wanted = [each for each, _ in without_limits(option.demand)]
        self._in_quota = [each for each, n in without_limits(option.demand) if account and n > account.available(each)]
        self.anywhere = self._wanted if lacks_nodes else self._in_quota
        """What the job may lack on some node or in quota."""
        self.by_amounts = not (option.job.min_free or any(constraints.concern(state, each) for each in self._sets))
        """Whether nothing but amounts can be in the job's way."""
        self._on_row: dict[int, set[str]] = {}
        self._by_group: dict[VictimGroup, list[FlavorResource]] = {}

    def beside(self, group: VictimGroup) -> list[FlavorResource]:
        """Return what the job lacks in quota, or on the nodes of this group."""
        if not (self._sets and self.by_amounts):
            return self.anywhere
        if (found := self._by_group.get(group)) is None:
            names = {name for row in set(group.rows(self._state)) for name in self._short_on(row)}
            found = [each for each in self._wanted if each[1] in names or each in self._in_quota]
            # Where it lacks only what has no quota, such as pod slots, any borrowing counts.
            found = self._by_group[group] = found or (self._wanted if names else [])
        return found

    def _short_on(self, row: int) -> set[str]:
        """Return the resources of which the node has too little free for as many pods as it could take if empty."""
        if (short := self._on_row.get(row)) is None:
            nodes, wanted = self._state.nodes, Counter[str]()
            for shape, _, pods, *_ in self._sets:
                if nodes.traits.usable(shape.rule)[row]:
                    fit = min(
                        nodes.offered[name].item(row) // n if name in nodes.offered else 0 for name, n in shape.requests
                    )
                    wanted.update({name: amount * min(fit, len(pods)) for name, amount in shape.requests})
            short = self._on_row[row] = {name for name, amount in (+wanted).items() if nodes.spare(row, name) < amount}
        return short
