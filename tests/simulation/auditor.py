"""Judges by the API server's objects and by what the test asked for. It shares no code with the scheduler."""

import math
from collections import defaultdict
from typing import NamedTuple


class Ask(NamedTuple):
    """What each pod of a job asks for."""

    job: str
    namespace: str
    cpu: int
    priority: int
    minimum: int
    """0 for lone pods."""
    port: bool
    shy: bool
    """It must not share a node with another shy pod."""


class Auditor:
    def __init__(self, loop):
        self.pods = {}
        """The API server's own table."""
        self.nodes = {}
        self.quotas = {}
        """By namespace, its guarantee and its ceiling. With any, jobs preempt."""
        self.asks = {}
        """By the pod's name."""
        self.violations = []
        self.binds = []
        self.evictions = []
        self.broken = set()
        """Gangs that may be evicted whenever they are short of their minimum."""
        self._loop = loop
        self._started = defaultdict(set)
        """For each job, the pods that were bound and not evicted."""
        self.whole = set()
        """Jobs whose minimum has run all at once."""

    def ask(self, pod):
        return self.asks[pod["metadata"]["name"]]

    def running(self, *, node=None, job=None):
        return [
            pod
            for pod in self.pods.values()
            if pod["spec"].get("nodeName") and pod["status"].get("phase") != "Succeeded"
            if node in (None, pod["spec"]["nodeName"])
            if job is None or (self.ask(pod).job == job and "deletionTimestamp" not in pod["metadata"])
        ]

    def free(self, node):
        return self.nodes[node] - sum(self.ask(pod).cpu for pod in self.running(node=node))

    def used(self, namespace):
        return sum(ask.cpu for ask in map(self.ask, self.running()) if ask.namespace == namespace)

    def _quota_left(self, namespace):
        return self.quotas[namespace][1] - self.used(namespace) if self.quotas else math.inf

    def bound(self, pod):
        name, node, ask = pod["metadata"]["name"], pod["spec"]["nodeName"], self.ask(pod)
        self.binds.append((self._loop.now, name, node))
        self._started[ask.job].add(name)
        if len(running := self.running(job=ask.job)) >= ask.minimum:
            self.whole.add(ask.job)
        elif len(running) == 1:
            self.whole.discard(ask.job)
        there = [self.ask(other) for other in self.running(node=node)]
        if self.free(node) < 0:
            self.violations.append(f"over-commit: {name} on {node}")
        if self._quota_left(ask.namespace) < 0:
            self.violations.append(f"quota exceeded: {name} in {ask.namespace}")
        if ask.port and sum(other.port for other in there) > 1:
            self.violations.append(f"host port taken: {name} on {node}")
        if ask.shy and sum(other.shy for other in there) > 1:
            self.violations.append(f"anti-affinity broken: {name} on {node}")

    def evicting(self, pod):
        name, ask = pod["metadata"]["name"], self.ask(pod)
        self.evictions.append(name)
        self._started[ask.job].discard(name)
        fair = ask.job in self.broken and len(self.running(job=ask.job)) < ask.minimum
        if self.quotas:
            self.broken.add(ask.job)
            fair = fair or self._may_be_preempted(ask)
        if ask.job in self.whole and "deletionTimestamp" not in pod["metadata"] and not fair:
            self.violations.append(f"evicted from a job that had started: {name}")

    def _may_be_preempted(self, ask):
        """A victim is chosen some time before it goes, so this judges by all that was ever asked for."""
        own = [other for other in self.asks.values() if other.namespace == ask.namespace]
        could_borrow = sum(other.cpu for other in own) > self.quotas[ask.namespace][0]
        return could_borrow or any(other.priority > ask.priority for other in own)

    def denied_guarantees(self, refused):
        """Return the plain pods of one CPU that wait within their guarantee, while another namespace borrows."""
        lacking = {namespace: least - self.used(namespace) for namespace, (least, _) in self.quotas.items()}
        return [
            name
            for (namespace, name), pod in self.pods.items()
            if lacking.get(namespace, 0) > 0 > min(lacking.values()) and not refused(name)
            if not pod["spec"].get("nodeName") and pod["status"].get("phase") != "Succeeded"
            if (ask := self.ask(pod)).cpu == 1 and not (ask.minimum or ask.port or ask.shy)
        ]

    def partial_gangs(self):
        """Those whose start broke off. One that lost members after a whole start is not among them."""
        minimums = {ask.job: ask.minimum for ask in self.asks.values()}
        return [job for job, names in self._started.items() if len(names) < minimums[job] and self.running(job=job)]

    def jobs_that_fit(self, refused):
        waiting = defaultdict(list)
        for pod in self.pods.values():
            if not pod["spec"].get("nodeName") and pod["status"].get("phase") != "Succeeded":
                waiting[self.ask(pod)].append(pod["metadata"]["name"])
        return [
            ask.job
            for ask, names in waiting.items()
            if not any(map(refused, names))
            if min(len(names), self._slots(ask)) >= max(1, ask.minimum - len(self.running(job=ask.job)))
        ]

    def _slots(self, ask):
        slots = 0
        for node in self.nodes:
            there = [self.ask(pod) for pod in self.running(node=node)]
            if not any((ask.port and other.port) or (ask.shy and other.shy) for other in there):
                fit = self.free(node) // ask.cpu
                slots += min(fit, 1) if ask.port or ask.shy else fit
        return min(slots, self._quota_left(ask.namespace) / ask.cpu)
