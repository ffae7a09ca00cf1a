"""What is left of the disruption budgets. Rouse never exceeds one."""

import math
from collections import Counter
from collections.abc import Sequence

from cache.model.cluster import Budget
from cache.state.cluster import ClusterState
from cache.state.jobs.disruption_budgets import LAG
from controlplane.planning.preemption.victim_groups import VictimGroup


class DisruptionAllowance:
    def __init__(self, state: ClusterState) -> None:
        self._state, self._budgets = state, state.budgets
        self._unshown: dict[Budget, dict[str, float]] = {}
        self.recovers = math.inf
        """When a budget that stood in the way next counts one victim less."""

    def first_excess(self, units: Sequence[VictimGroup]) -> VictimGroup | None:
        """The unit with which some budget would be exceeded."""
        spent, seen = Counter[Budget](), set[str]()
        for unit in units if self._budgets.by_namespace else ():
            for pod in unit.pods:
                if pod.node and pod.uid not in seen and not (pod.terminating or pod.finished):
                    seen.add(pod.uid)
                    for budget in self._budgets.covering(pod):
                        unshown = self._victims_of(budget)
                        spent[budget] += pod.uid not in unshown
                        if unit.leaving is None and spent[budget] + len(unshown) > budget.allowed:
                            self.recovers = min([self.recovers, *(at + LAG for at in unshown.values())])
                            return unit
        return None

    def shared_with(self, unit: VictimGroup, others: Sequence[VictimGroup]) -> list[VictimGroup]:
        """Those that lie under one of its budgets."""
        budgets = {budget for pod in unit.pods for budget in self._budgets.covering(pod)}
        return [each for each in others if any(not budgets.isdisjoint(self._budgets.covering(p)) for p in each.pods)]

    def _victims_of(self, budget: Budget) -> dict[str, float]:
        if budget not in self._unshown:
            self._unshown[budget] = self._budgets.unshown(budget, self._state.now)
        return self._unshown[budget]
