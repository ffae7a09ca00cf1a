"""Dispatches Workloads to worker clusters, and reports which workers can be used."""

import asyncio
import logging
from collections.abc import Iterator

from controlplane.controllers.checks.case import PENDING, READY, REJECTED, CheckedWorkload
from controlplane.controllers.checks.controller import Active, CheckController, Moves
from controlplane.controllers.checks.multicluster.copies import ManagerOrigin
from controlplane.controllers.checks.multicluster.dispatch import Dispatch, DispatchRoute, LocalJob
from controlplane.controllers.checks.multicluster.fleet import Fleet
from controlplane.controllers.checks.multicluster.trail import Trail
from controlplane.controllers.checks.multicluster.worker import Link
from controlplane.controllers.checks.site import CreatedObjects
from controlplane.controllers.checks.table import ConfigObjects
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.controller import WorkloadServices
from controlplane.controllers.workloads.jobs import JobRunner
from controlplane.controllers.workloads.runner import StepInputs
from controlplane.controllers.workloads.steps import Write
from watchers.api.kinds import NAMESPACES
from watchers.api.protocol import ApiError, Kind
from watchers.backoff import Backoff
from watchers.readers import kueue_keys
from watchers.readers.fields import quote
from watchers.workloads import conditions as types
from watchers.workloads.kinds import KINDS, WORKLOADS
from watchers.workloads.members import Key
from watchers.workloads.mirror import unpack

log = logging.getLogger(__name__)

_CLUSTERS = Kind(WORKLOADS.api_version, "multikueueclusters")
_MOST_CLUSTERS = 20
_WAIT_FOR_JOB = 60  # seconds; a prebuilt Workload is made before its job


class MultiClusterController(CheckController):
    name, config_kind = kueue_keys.MULTIKUEUE, "MultiKueueConfig"

    def __init__(self, context: Context, shared: WorkloadServices, checks: ConfigObjects) -> None:
        super().__init__(context, shared, checks)
        self._clusters = self.follow(_CLUSTERS)
        self._origin = ManagerOrigin(context.settings.dispatch_origin)
        self._fleet = Fleet(Link(context, self._origin, self._kinds, self.steps.enqueue, self.requeue), self._clusters)
        self._shunned: dict[Key, set[str]] = {}

    async def run(self) -> None:
        self._origin.manager = await self._identity()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._fleet.run(), name="worker clusters")
            await super().run()

    def sites(self) -> dict[str, CreatedObjects]:
        return {name: worker.site for name, worker in self._fleet.workers.items() if worker.site}

    def outlook(self) -> object:
        return {name: worker.outlook for name, worker in self._fleet.workers.items()}

    def conditions(self) -> Iterator[tuple[Kind, ConfigObjects, str, Active | None]]:
        for name, worker in self._fleet.workers.items():
            yield _CLUSTERS, self._clusters, name, worker.active
        yield from super().conditions()

    def active(self, config: str) -> Active | None:
        names, problem = self._read(config)
        if problem:
            return Active(False, "BadConfig", problem)
        workers = self._fleet.workers
        if any(not (name in workers and workers[name].active) for name in names if name in self._clusters.objects):
            return None
        down = [name for name in names if not self._fleet.sees(name, WORKLOADS)]
        message = "; ".join(f"{name} {self._fleet.obstacle(name, WORKLOADS)}" for name in down)
        if len(down) == len(names):
            return Active(False, "NoUsableClusters", message)
        return Active(True, "SomeActiveClusters", message) if down else Active(True, "Active", "All workers are active")

    def moves(self, key: Key, case: CheckedWorkload | None) -> Moves:
        remote_objects = self._fleet.objects_by_worker(key)
        if case is None or case.record.finished:
            self._shunned.pop(key, None)
        if case is None:
            orphans = ((name, each) for name, objects in remote_objects.items() for each in objects if not each.leaving)
            return Moves([Write("DELETE", each.kind, each.obj, site=name) for name, each in orphans])
        names = (each.text("name") for each in case.record.checks)
        trail = Trail.of(case.record.obj)
        check = next((name for name in names if name in self.names or name == trail.check), "")
        if not (check or remote_objects or trail.clusters):
            return Moves()
        if case.live and case.record.is_linked and not case.owners:  # Its job is yet to be seen, or it goes too.
            return Moves()
        if (job := self._job(case)) and (case.live or trail.clusters):
            for worker in self._fleet.workers.values():
                worker.want(job.kind.api)
        route = self._route(key, case, check, job) if check and case.live else None
        settings = self.context.settings
        return Dispatch(
            case, job, route, remote_objects, fleet=self._fleet, origin=self._origin, settings=settings
        ).moves()

    def _job(self, case: CheckedWorkload) -> LocalJob | None:
        """Return the Workload's job, if it is one that is to run in a worker."""
        for member in case.owners[:1]:
            if member.kind.managed_by:
                runner = JobRunner(
                    member, case.record, StepInputs(self.shared.facts, case.record.now, case.wake_at, _ignore)
                )
                return LocalJob(member.kind, unpack(member.packed), runner) if runner.runs_elsewhere else None
        return None

    def _route(self, key: Key, case: CheckedWorkload, check: str, job: LocalJob | None) -> DispatchRoute | None:
        """Return where the Workload may be sent now. If it must wait or cannot be sent, set its check to say so."""
        record = case.record
        if job is None:
            self._refuse(case, check)
            return None
        if job.runner.leaving:
            return None
        others = (each for each in record.checks if each.text("name") != check)
        if not record.status.has("clusterName") and any(each.text("state") != READY for each in others):
            case.say(check, PENDING, "Waiting for its other checks")
            return None
        config, problem = self.config_of(check)
        clusters, problem = ([], problem) if problem else self._read(config)
        return DispatchRoute(check, clusters, problem, self.refusals(key, case), self._shunned.setdefault(key, set()))

    def _refuse(self, case: CheckedWorkload, check: str) -> None:
        record = case.record
        if not case.owners:
            waited = case.has_passed(record.conditions[types.QUOTA_RESERVED].since + _WAIT_FOR_JOB)
            message = "It has no job of a kind that Rouse knows, so there is nothing to send to a worker"
            case.say(check, REJECTED if waited or record.has_foreign_job else PENDING, message)
        elif field := ".".join((kind := case.owners[0].kind).managed_by):
            cause = f"is not {kueue_keys.MULTIKUEUE}, so the job would run here as well; create it anew with that value"
            case.say(check, REJECTED, f"{kind.name} {quote(next(iter(record.owners.values())).name)}: {field}: {cause}")
        else:
            case.say(check, REJECTED, f"A {kind.name} cannot be sent to a worker, since it has no managedBy field")

    def _read(self, config: str) -> tuple[list[str], str]:
        """Return a MultiKueueConfig's clusters in order of preference, and why it cannot be used."""
        spec = self.configs.spec(config)
        names = spec.texts("clusters")
        if not 0 < len(names) <= _MOST_CLUSTERS:
            spec.note("clusters", f"has {len(names)} names, not 1 to {_MOST_CLUSTERS}")
        if spec.text("quotaManagement", "Manual") != "Manual":
            spec.reject("quotaManagement", "is not supported; state the quota in the ClusterQueue")
        if spec.problem:
            return [], f"MultiKueueConfig {quote(config)}: {spec.problem}"
        return list(dict.fromkeys(spec.raw["clusters"])), ""

    def _kinds(self) -> list[Kind]:
        return [kind.api for kind in KINDS if kind.managed_by and self.shared.served(kind)]

    async def _identity(self) -> str:
        """Return the uid of kube-system, which identifies this cluster. Retry until it can be read."""
        backoff = Backoff(1, 30)
        while True:
            try:
                return str((await self.context.api.call("GET", NAMESPACES.path(name="kube-system")))["metadata"]["uid"])
            except ApiError as error:
                log.warning("cannot dispatch without the uid of kube-system", extra={"cause": str(error)})
                await asyncio.sleep(backoff.next())


def _ignore(_: object) -> None:
    """Drop a warning about a job, since the Workload controller posts those."""
