"""Judges a scheduler by the pod events alone. It imports nothing of Rouse's, so it cannot share a mistake with it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Manifest = Mapping[str, Any]

_GANG_NAME = "pod-group.scheduling.sigs.k8s.io/name"
_GANG_MINIMUM = "pod-group.scheduling.sigs.k8s.io/min-available"
_WORKLOAD = "kueue.x-k8s.io/workload"
_THOUSANDTHS = {"m": 1, "": 1000, "Mi": 1000 << 20, "Gi": 1000 << 30, "Ti": 1000 << 40}


class _Holding(NamedTuple):
    pod: str
    node: str
    amounts: Counter[str]


@dataclass
class _Gang:
    members: set[str] = field(default_factory=set)
    on_nodes: set[str] = field(default_factory=set)
    leaving: set[str] = field(default_factory=set)
    started: bool = False
    partial_since: float | None = None


class Auditor:
    def __init__(self, nodes: Iterable[Manifest], partial_limit: float, quota: Mapping[str, str] | None = None) -> None:
        """A gang may hold nodes for `partial_limit` seconds without having reached its minimum.

        All pods of Workloads share `quota`, apart from those that are being deleted."""
        self._quota, self._queued = _amounts(quota or {}), dict[str, Counter[str]]()
        self._capacity = {node["metadata"]["name"]: _amounts(node["status"]["allocatable"]) for node in nodes}
        self._partial_limit = partial_limit
        self._used = defaultdict[str, Counter[str]](Counter)
        self._holdings: dict[str, _Holding] = {}
        self._gangs = defaultdict[str, _Gang](_Gang)
        self._bound: set[str] = set()
        self._findings: dict[str, str] = {}
        self.events = self.gangs_started = self.gangs_rolled_back = 0
        self.longest_partial = 0.0
        self.started_gangs_evicted: set[str] = set()

    @property
    def pods_bound(self) -> int:
        return len(self._bound)

    @property
    def violations(self) -> list[str]:
        """The first for each node and gang."""
        return list(self._findings.values())

    def observe(self, kind: str, pod: Manifest, now: float) -> None:
        """Takes each watch event, in the order of their resourceVersions."""
        self.events += 1
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        if node:
            self._bound.add(uid)
        holds = bool(node) and kind != "DELETED" and pod["status"]["phase"] not in ("Succeeded", "Failed")
        if holds and uid not in self._holdings:
            self._charge(pod)
        elif not holds and (holding := self._holdings.pop(uid, None)):
            self._used[holding.node] -= holding.amounts
        if _WORKLOAD in pod["metadata"].get("annotations", {}):
            self._follow_quota(pod["metadata"], holds)
        if _GANG_NAME in pod["metadata"].get("labels", {}):
            self._follow_gang(kind, pod, holds, now)

    def tick(self, now: float) -> None:
        """A gang that is stuck causes no events."""
        for name, gang in self._gangs.items():
            self._time_partial(name, gang, now)

    def _charge(self, pod: Manifest) -> None:
        metadata, node = pod["metadata"], pod["spec"]["nodeName"]
        amounts = _amounts({"pods": "1"})
        for container in pod["spec"]["containers"]:
            amounts += _amounts(container["resources"]["requests"])
        self._holdings[metadata["uid"]] = _Holding(f"{metadata['namespace']}/{metadata['name']}", node, amounts)
        self._used[node] += amounts
        if excess := self._used[node] - self._capacity.get(node, Counter()):
            pods = ", ".join(holding.pod for holding in self._holdings.values() if holding.node == node)
            self._findings.setdefault(
                node,
                f"{node} is over-committed in {', '.join(excess)} at version {metadata['resourceVersion']} by {pods}",
            )

    def _follow_quota(self, metadata: Manifest, holds: bool) -> None:
        self._queued.pop(metadata["uid"], None)
        if holds and "deletionTimestamp" not in metadata:
            self._queued[metadata["uid"]] = self._holdings[metadata["uid"]].amounts
        used = sum(self._queued.values(), Counter[str]())
        for resource in (resource for resource, most in self._quota.items() if used[resource] > most):
            text = f"the quota of {resource} is exceeded at version {metadata['resourceVersion']}"
            self._findings.setdefault(resource, text)

    def _follow_gang(self, kind: str, pod: Manifest, holds: bool, now: float) -> None:
        metadata = pod["metadata"]
        uid, name = metadata["uid"], f"{metadata['namespace']}/{metadata['labels'][_GANG_NAME]}"
        gang = self._gangs[name]
        self._time_partial(name, gang, now)
        gang.members.add(uid)
        (gang.on_nodes.add if holds else gang.on_nodes.discard)(uid)
        evicted = any(condition["type"] == "DisruptionTarget" for condition in pod["status"].get("conditions", ()))
        if "deletionTimestamp" in metadata:
            if evicted and gang.started and uid not in gang.leaving:
                self.started_gangs_evicted.add(name)
            gang.leaving.add(uid)

        if not gang.started and len(gang.on_nodes - gang.leaving) >= int(metadata["labels"][_GANG_MINIMUM]):
            gang.started, gang.partial_since = True, None
            self.gangs_started += 1
        elif not gang.on_nodes:
            self.gangs_rolled_back += gang.partial_since is not None
            gang.started, gang.partial_since = False, None
        elif not gang.started and gang.partial_since is None:
            gang.partial_since = now

        if kind == "DELETED":
            gang.members.remove(uid)
            if not gang.members:
                del self._gangs[name]

    def _time_partial(self, name: str, gang: _Gang, now: float) -> None:
        if gang.partial_since is not None:
            self.longest_partial = max(self.longest_partial, now - gang.partial_since)
            if now - gang.partial_since > self._partial_limit:
                self._findings.setdefault(name, f"gang {name} stayed bound in part for over {self._partial_limit:g} s")


def _amounts(quantities: Mapping[str, str]) -> Counter[str]:
    amounts = Counter[str]()
    for resource, text in quantities.items():
        if not (match := re.fullmatch(r"(\d+)(m|[MGT]i|)", text)):
            raise ValueError(f"the auditor cannot read the quantity {text!r} of {resource}")
        amounts[resource] = int(match[1]) * _THOUSANDTHS[match[2]]
    return amounts
