"""Finds workloads by uid, queue, name and owner, and the pods that name them."""

from collections.abc import Iterable

from cache.model.pod import Pod
from cache.model.queue import QueueRef
from cache.model.workload import Subject, Workload
from cache.state.counts import drop_from

_Name = tuple[str, str]


class WorkloadIndex:
    def __init__(self) -> None:
        self.by_uid: dict[str, Workload] = {}
        self.by_ref: dict[QueueRef, dict[str, Workload]] = {}
        self._by_name: dict[_Name, dict[str, Workload]] = {}
        self._by_owner: dict[str, dict[str, Workload]] = {}
        self._pods: dict[_Name, dict[str, Pod]] = {}

    def pods_of(self, workload: Workload) -> dict[str, Pod]:
        """Return all pods that name the workload, whether or not it covers them."""
        return self._pods.get((workload.namespace, workload.name), {})

    def is_for(self, pod: Pod, group: str) -> bool:
        """Return whether a workload is owned by the pod, or has the name of its group."""
        return pod.uid in self._by_owner or (pod.namespace, group) in self._by_name

    def named_by(self, pod: Pod) -> Workload | None:
        named = self._by_name.get((pod.namespace, pod.pod_set.workload)) if pod.pod_set else None
        return next(reversed(named.values())) if named else None

    def _owned_by(self, owner: str) -> Iterable[Workload]:
        return self._by_owner.get(owner, {}).values()

    def _index(self, uid: str, new: Workload | None) -> Workload | None:
        """Store a workload, or with None remove it. Return the record that it replaces."""
        if old := self.by_uid.pop(uid, None):
            drop_from(self._by_owner, old.owner, uid)
            if old.subject is Subject.WORKLOAD:
                drop_from(self.by_ref, old.queue, uid)
                drop_from(self._by_name, (old.namespace, old.name), uid)
        if new:
            self.by_uid[uid] = new
            if new.owner:
                self._by_owner.setdefault(new.owner, {})[uid] = new
            if new.subject is Subject.WORKLOAD:
                self.by_ref.setdefault(new.queue, {})[uid] = new
                self._by_name.setdefault((new.namespace, new.name), {})[uid] = new
        return old

    def _index_pod(self, pod: Pod) -> None:
        assert pod.pod_set
        self._pods.setdefault((pod.namespace, pod.pod_set.workload), {})[pod.uid] = pod

    def _drop_pod(self, pod: Pod) -> None:
        assert pod.pod_set
        drop_from(self._pods, (pod.namespace, pod.pod_set.workload), pod.uid)
