"""Starts a pod the moment that it is bound, and ends it when its run time is over."""

from collections.abc import Container
from functools import partial

from cache.model.pod import Pod
from controlplane.kube.labels import RUN_FOR
from controlplane.runtime.pulse import wall
from controlplane.simulator.apiserver.store import Name, name_of, with_conditions
from controlplane.simulator.cluster.server import MemoryServer
from watchers.api.kinds import PODS
from watchers.api.protocol import Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.readers.terms import read_duration

FINISHED = ("Succeeded", "Failed")


def true_run_time(pod: Fields) -> int | None:
    """Return how long a pod or a template really runs, which the scheduler never sees."""
    annotations = pod.child("metadata").child("annotations")
    return (read_duration(annotations, RUN_FOR) or 1) if annotations.has(RUN_FOR) else None


class MemoryKubelets:
    def __init__(self, server: MemoryServer, scheduler_names: Container[str]) -> None:
        self._server, self._store, self._scheduler_names = server, server.store, scheduler_names
        self._started: set[str] = set()
        self.overrun = 0
        """Pods from the files that have run for longer than they said, and so go on for ever."""
        self._store.listen(PODS, self._changed)

    def finish(self, name: Name) -> None:
        if (pod := self._store.get(PODS, name)) and "deletionTimestamp" not in pod["metadata"]:
            conditions = with_conditions(pod, {"type": "Ready", "status": "False"})
            self._store.patch(PODS, name, {"status": {"phase": "Succeeded", "conditions": conditions}})

    def restart(self, name: Name) -> None:
        """Run a pod from the beginning, after its node has come back."""
        self._start(name, int(wall()))

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if new is None or new["status"].get("phase") in FINISHED:
            if old:
                self._started.discard(old["metadata"]["uid"])
                self._server.cancel(("end", name_of(old)))
                self._server.cancel(("gone", name_of(old)))
        elif new["metadata"]["uid"] not in self._started and self._may_start(new):
            self._started.add(new["metadata"]["uid"])
            self._server.soon(("start", name_of(new)), partial(self._start, name_of(new)))

    def _may_start(self, pod: Object) -> bool:
        """Return whether the pod may start.

        A pod of another scheduler's that runs on an admitted workload's quota starts on no node."""
        spec = pod["spec"]
        if spec.get("nodeName"):
            return True
        admitted = kueue_keys.WORKLOAD_ANNOTATION in pod["metadata"].get("annotations", ()) and not spec.get(
            "schedulingGates"
        )
        return admitted and (spec.get("schedulerName") or "default-scheduler") not in self._scheduler_names

    def _start(self, name: Name, restarted: int = 0) -> None:
        pod = self._store.get(PODS, name)
        if not (pod and (record := self._server.state.pods.get(pod["metadata"]["uid"]))) or record.finished:
            return
        if record.terminating:
            if (due := Fields(pod["metadata"]).seconds("deletionTimestamp")) >= wall():
                self._server.at(("gone", name), due, partial(self._store.remove, PODS, name))
            return
        conditions = with_conditions(pod, {"type": "Ready", "status": "True"})
        self._store.patch(PODS, name, {"status": {"phase": "Running", "conditions": conditions}})
        if (seconds := true_run_time(Fields(pod)) or self._stated(record)) is None:
            return
        if (end := (restarted or record.started or int(wall())) + seconds) >= int(wall()):
            self._server.at(("end", name), end, partial(self.finish, name))
        else:
            self.overrun += 1

    def _stated(self, pod: Pod) -> int | None:
        """Return the run time that the pod states, or else the limit that its queue would end it at."""
        state = self._server.state
        charge = state.queues.charges.get((state.workloads.covering(pod) or pod).uid)
        return pod.terms.run_time or (state.queues.policy(charge.queue).default_run_time if charge else None)
