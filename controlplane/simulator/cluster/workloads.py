"""Does for Workloads what others than Rouse would: passes their admission checks, and ends those without a job."""

from functools import partial

from controlplane.kube.writers.timestamps import stamp
from controlplane.runtime.pulse import wall
from controlplane.simulator.apiserver.store import Name, name_of, with_conditions
from controlplane.simulator.cluster.server import MemoryServer
from watchers.api.protocol import Object
from watchers.readers.fields import Fields
from watchers.workloads.kinds import WORKLOADS


class WorkloadTenders:
    def __init__(self, server: MemoryServer) -> None:
        self._server, self._store = server, server.store
        self.passed_checks: set[str] = set()
        self._store.listen(WORKLOADS, self._changed)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if new:
            self._server.soon(("workload", name_of(new)), partial(self._tend, name_of(new)))

    def _tend(self, name: Name) -> None:
        obj = self._store.get(WORKLOADS, name)
        workload = obj and self._server.state.workloads.by_uid.get(obj["metadata"]["uid"])
        self._server.cancel(("workload", name))
        if not (obj and workload and workload.admission) or workload.evicted_at:
            return
        checks = Fields(obj).child("status").children("admissionChecks")
        if pending := {each.text("name") for each in checks if each.text("state") == "Pending"}:
            self.passed_checks |= pending
            passed = [{**each.raw, "state": "Ready"} if each.text("name") in pending else each.raw for each in checks]
            self._store.patch(WORKLOADS, name, {"status": {"admissionChecks": passed}})
        elif workload.admitted_at and workload.terms.run_time is not None and "ownerReferences" not in obj["metadata"]:
            end = workload.admitted_at + workload.terms.run_time
            if end >= int(wall()):
                self._server.at(("workload", name), end, partial(self._finish, name))

    def _finish(self, name: Name) -> None:
        if obj := self._store.get(WORKLOADS, name):
            done = {"type": "Finished", "status": "True", "reason": "Succeeded", "lastTransitionTime": stamp(wall())}
            self._store.patch(WORKLOADS, name, {"status": {"conditions": with_conditions(obj, done)}})
