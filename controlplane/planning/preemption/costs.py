"""What evicting a victim group costs: the time that it loses, times what it has of the cluster."""

from collections import Counter

from cache.model.queue import without_limits
from cache.model.resources import PODS, is_accelerator
from cache.state.cluster import ClusterState
from controlplane.planning.preemption.victim_groups import VictimGroup

_RESTART = 60  # seconds that any eviction costs, however young the work is
_WEIGHT_BESIDE_ACCELERATORS = 0.01
_UNKNOWN_TOTAL = 1000


class Costs:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._amounts: dict[VictimGroup, Counter[str]] = {}
        self._sizes: dict[VictimGroup, float] = {}

    def amounts(self, group: VictimGroup) -> Counter[str]:
        if (total := self._amounts.get(group)) is None:
            total = self._amounts[group] = Counter()
            for charge in filter(None, map(self._state.queues.charges.get, group.parts)):
                for (_, name), amount in without_limits(charge.demand):
                    total[name] += amount
            if not (group.workload and total):
                requested = Counter[str]()
                for name, amount in (request for pod in group.pods for request in pod.shape.requests):
                    requested[name] += amount
                total |= requested
        return total

    def size(self, group: VictimGroup) -> float:
        if (size := self._sizes.get(group)) is None:
            size = self._sizes[group] = self.size_of(self.amounts(group))
        return size

    def size_of(self, amounts: dict[str, int]) -> float:
        """Return the part of the cluster's accelerators that these are. Other resources only break ties."""
        offered, parts, claimed = self._state.nodes.offered_in_total, [0.0, 0.0], 0.0
        for name, amount in amounts.items():
            if name != PODS and (whole := offered.get(name) or (0 if offered else _UNKNOWN_TOTAL)):
                parts[is_accelerator(name)] = max(parts[is_accelerator(name)], amount / whole)
            elif is_accelerator(name):  # Devices that are claimed through DRA are in no node's capacity.
                claimed = max(claimed, amount / _UNKNOWN_TOTAL)
        return (parts[True] or claimed) + _WEIGHT_BESIDE_ACCELERATORS * parts[False]

    def seconds(self, group: VictimGroup) -> int:
        now = int(self._state.now)
        saved = group.terms.checkpointed_at if group.terms.checkpointed_at <= now + _RESTART else 0
        return _RESTART + max(0, now - max(group.started, saved))

    def loss(self, group: VictimGroup) -> float:
        return self.size(group) * self.seconds(group)
