"""Disruption budgets, and the victims that their status may not show yet."""

from collections.abc import Iterable, Iterator

from cache.model.cluster import Budget
from cache.model.hints import Topic
from cache.model.pod import Pod
from cache.model.selectors import matches
from cache.state.counts import drop_from
from cache.state.journal import Journal

LAG = 60.0
"""Seconds after which a status that has not changed is taken to include a victim."""


class DisruptionBudgets:
    def __init__(self, journal: Journal, pods: dict[str, Pod]) -> None:
        self._journal, self._pods = journal, pods
        self.by_namespace: dict[str, dict[str, Budget]] = {}
        self._victims: dict[tuple[str, str], dict[str, float]] = {}

    def put(self, namespace: str, name: str, budget: Budget | None) -> bool:
        """Store a budget, or with None remove it. Return whether it now covers other pods."""
        old = self.by_namespace.get(namespace, {}).get(name)
        if old == budget:
            return False
        drop_from(self.by_namespace, namespace, name)
        victims = self._victims.pop((namespace, name), {})
        if budget:
            self.by_namespace.setdefault(namespace, {})[name] = budget
            self._victims[namespace, name] = {uid: at for uid, at in victims.items() if self._still_runs(uid)}
        self._journal.signal(Topic.BUDGET)
        return (old and old.selector) != (budget and budget.selector)

    def covering(self, pod: Pod) -> Iterator[Budget]:
        budgets = self.by_namespace.get(pod.namespace, {}).values()
        return (budget for budget in budgets if matches(budget.selector, pod.labels))

    def spend(self, pods: Iterable[Pod], now: float) -> None:
        for pod in pods:
            for budget in self.covering(pod):
                self._victims[budget.namespace, budget.name][pod.uid] = now

    def unshown(self, budget: Budget, now: float) -> dict[str, float]:
        """Return the victims that the budget's status does not show yet, with when each was chosen."""
        key = budget.namespace, budget.name
        self._victims[key] = {uid: at for uid, at in self._victims[key].items() if now < at + LAG}
        return self._victims[key]

    def _still_runs(self, uid: str) -> bool:
        pod = self._pods.get(uid)
        return pod is not None and not (pod.terminating or pod.finished)
