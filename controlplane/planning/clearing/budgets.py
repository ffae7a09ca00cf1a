"""Disruption budgets. Rouse never exceeds one."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cache.model.cluster import Budget
from cache.model.pod import Pod
from cache.model.selectors import matches
from cache.view.view import View
from controlplane.planning.clearing.units import Unit


class Budgets:
    def __init__(self, view: View) -> None:
        self._view = view
        # A budget's status does not yet show the victims of other jobs.
        doomed = view.holds.by_victim if view.budgets else {}
        workloads = [workload for uid in doomed if (workload := view.workloads.by_uid.get(uid))]
        pods = [pod for uid in doomed if (pod := view.pods.get(uid))]
        pods += [pod for workload in workloads for pod in view.workloads.pods_of(workload).values()]
        self._spent = Counter(self._touched(pods))
        self._doomed = {pod.uid for pod in pods}

    def first_excess(self, units: Sequence[Unit]) -> Unit | None:
        """The unit with which some budget would be exceeded."""
        if not self._view.budgets:
            return None
        spent, seen = self._spent.copy(), set(self._doomed)
        for unit in units:
            touched = self._touched(pod for pod in unit.pods if pod.uid not in seen and not pod.terminating)
            seen.update(unit.parts)
            spent.update(touched)
            if any(spent[budget] > budget.allowed for budget in touched):
                return unit
        return None

    def _touched(self, pods: Iterable[Pod]) -> list[Budget]:
        budgets = self._view.budgets
        return [
            budget
            for pod in pods
            if pod.node and not pod.finished
            for budget in budgets.get(pod.namespace, {}).values()
            if matches(budget.selector, pod.labels)
        ]
