"""Keeps a replica running through Rouse's own bugs: it reports each, and replaces a replica that may be damaged."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from cache import faults
from cache.model.gang import GroupApi, JobKey
from cache.model.pod import Pod
from cache.model.workload import Subject, Workload
from cache.state.cluster import ClusterState
from controlplane.kube.writers.events import Regarding
from controlplane.replica import Replica
from controlplane.runtime.errors import UserError
from controlplane.runtime.pulse import now
from controlplane.scheduler.executor import ClusterExecutor
from watchers.api.kinds import PODS
from watchers.backoff import Backoff
from watchers.informers.informer import RestoredError
from watchers.workloads.kinds import WORKLOADS

log = logging.getLogger(__name__)

QUIET = 600.0
"""Seconds for which a fault is not logged again, and for which a job that keeps damaging the state is set aside."""
_FIRST_GAP = 30.0  # seconds between two rebuilds; it doubles up to QUIET while they keep coming
_MOST_REMEMBERED = 1000
_KINDS = {
    Subject.POD: (PODS.api_version, "Pod"),
    Subject.WORKLOAD: (WORKLOADS.api_version, "Workload"),
    Subject.GROUP: (GroupApi.VOLCANO.value, "PodGroup"),
}


class Supervisor(faults.Handler):
    """Handles faults, and rebuilds a damaged state as a restart would: with a new replica, under a new name."""

    def __init__(self) -> None:
        super().__init__()
        self.errors = Counter[str]()
        """By stage."""
        self.rebuilds = 0
        self._replica: Replica | None = None
        self._damaged = asyncio.Event()
        self._told: dict[tuple[str, ...], float] = {}
        self._suspects: dict[JobKey, int] = {}
        """The jobs and objects that have damaged a state, each with the number of rebuilds before its first time."""
        self._set_aside: dict[JobKey, float] = {}
        self._gap = self._next_rebuild = 0.0

    def follow(self, replica: Replica) -> None:
        """Adopt a new replica, before it runs, and set aside in it the jobs that are still suspect."""
        self._replica = replica
        self._set_aside = {key: until for key, until in self._set_aside.items() if until > now()}
        for key, until in self._set_aside.items():
            replica.engine.set_aside(key, until)

    async def run(self, run_replica: Callable[[], Coroutine[None, None, None]]) -> None:
        """Call `run_replica`, and again for each rebuild. It must make a replica, pass it to `follow`, and run it."""
        faults.handler.set(self)
        backoff = Backoff(1, _FIRST_GAP)
        while True:
            began = now()
            try:
                await self._run_until_damaged(run_replica)
            except ExceptionGroup as group:
                if self._replica is None or group.subgroup(UserError):
                    raise
                restored, bugs = group.split(RestoredError)
                if restored:
                    log.warning("etcd has been restored, so all is read anew", extra={"cause": _first(restored)})
                if bugs:
                    self.handle(faults.Fault("running", bugs))
                if now() - began > QUIET:
                    backoff.reset()
                await asyncio.sleep(backoff.next())
            self._damaged.clear()
            self.rebuilds += 1
            log.warning("rebuilding the cluster state")

    def handle(self, fault: faults.Fault) -> None:
        self.errors[fault.stage] += 1
        replica = self._replica
        regarding = _regarding(replica.state, fault) if replica else None
        name = "/".join(filter(None, (regarding.namespace, regarding.name))) if regarding else ""
        if self._is_news(fault.stage, name, type(fault.error).__name__):
            self.log(fault, name)
            if replica and regarding and regarding.kind and isinstance(replica.executor, ClusterExecutor):
                # The exception's own text could name another tenant's objects.
                note = (
                    f"Set aside after {type(fault.error).__name__} in {fault.stage}, which is a bug in Rouse. "
                    f"The log of replica {replica.members.identity} has the details"
                )
                replica.executor.events.post(regarding, "InternalError", "Scheduling", note, warns=True)
        if fault.damages_state:
            self._damaged.set()
            self._blame(fault)

    async def _run_until_damaged(self, run_replica: Callable[[], Coroutine[None, None, None]]) -> None:
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(run_replica(), name="replica")
            await self._damaged.wait()
            # Each rebuild stops scheduling for as long as the lists take, so a steady fault must not cause a stream.
            await asyncio.sleep(max(0, self._next_rebuild - now()))
            recurs = self.rebuilds and now() < self._next_rebuild + QUIET
            self._gap = min(max(2 * self._gap, _FIRST_GAP), QUIET) if recurs else 0
            if self._replica:
                await self._replica.stop()
            self._next_rebuild = now() + self._gap
            running.cancel()

    def _blame(self, fault: faults.Fault) -> None:
        """Keep a job or object out of the next state once it has damaged two. One fault may have an older cause."""
        metadata = (fault.obj or {}).get("metadata") or {}
        suspect = fault.job or (metadata.get("uid") if fault.stage == "reading" else None)
        if suspect and self._suspects.setdefault(suspect, self.rebuilds) < self.rebuilds:
            if fault.job:
                self._set_aside[suspect] = now() + QUIET
            else:
                self.left_out[metadata["uid"]] = metadata.get("resourceVersion", "")
        _trim(self._suspects)
        _trim(self.left_out)

    def _is_news(self, *fault: str) -> bool:
        if now() < self._told.get(fault, 0):
            return False
        self._told[fault] = now() + QUIET
        _trim(self._told)
        return True


def _first(error: BaseException) -> str:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return str(error)


def _trim(table: dict[Any, Any]) -> None:
    if len(table) > _MOST_REMEMBERED:
        del table[next(iter(table))]


def _regarding(state: ClusterState, fault: faults.Fault) -> Regarding | None:
    """Return the object that the event is posted on. For a gang it is one member, by preference one that waits."""
    if (obj := fault.obj) is not None:
        metadata = obj.get("metadata") or {}
        names = (metadata.get(field, "") for field in ("namespace", "name", "uid"))
        return Regarding(obj.get("apiVersion", ""), obj.get("kind", ""), *names)
    record: Pod | Workload | None
    if isinstance(fault.job, str):
        record = state.record_of(fault.job)
    else:
        members = (member.pod for gang in state.gangs.of_job(fault.job or ()) for member in gang.members.values())
        record = min(members, key=lambda pod: pod.node, default=None)
    if record is None:
        return None
    kind = _KINDS[record.subject if isinstance(record, Workload) else Subject.POD]
    return Regarding(*kind, record.namespace, record.name, record.uid)
