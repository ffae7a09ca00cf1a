"""Checks victims against PodDisruptionBudgets. Rouse never exceeds one."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache

from cache.model.cluster import Budget
from cache.state.cluster import ClusterState
from cache.state.jobs.disruption_budgets import LAG
from controlplane.planning.preemption.victim_groups import VictimGroup


class DisruptionAllowance:
    def __init__(self, state: ClusterState) -> None:
        self._budgets = state.disruption_budgets
        self._victims_of = cache(lambda budget: state.disruption_budgets.unshown(budget, state.now))
        self.recovers = math.inf
        """When a budget that was exceeded next counts one victim less."""

    def first_excess(self, groups: Sequence[VictimGroup]) -> VictimGroup | None:
        """Return the first group whose eviction would exceed a budget."""
        spent, seen = Counter[Budget](), set[str]()
        for group in groups if self._budgets.by_namespace else ():
            for pod in group.pods:
                if pod.node and pod.uid not in seen and not (pod.terminating or pod.finished):
                    seen.add(pod.uid)
                    for budget in self._budgets.covering(pod):
                        unshown = self._victims_of(budget)
                        spent[budget] += pod.uid not in unshown
                        if group.leaving is None and spent[budget] + len(unshown) > budget.allowed:
                            self.recovers = min([self.recovers, *(at + LAG for at in unshown.values())])
                            return group
        return None

    def shared_with(self, group: VictimGroup, others: Sequence[VictimGroup]) -> list[VictimGroup]:
        """Return those of `others` that share a budget with the group."""
        budgets = {budget for pod in group.pods for budget in self._budgets.covering(pod)}
        return [each for each in others if any(not budgets.isdisjoint(self._budgets.covering(p)) for p in each.pods)]
