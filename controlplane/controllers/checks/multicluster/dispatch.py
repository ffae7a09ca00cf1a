"""Decides the next writes for one dispatched Workload. Each stage waits until the one before it is stored.

The stages: nominate workers, copy the Workload, name the winner, record its location, create the job, turn Ready."""

from typing import NamedTuple

from controlplane.controllers.checks.case import PENDING, READY, RETRY, CheckedWorkload
from controlplane.controllers.checks.controller import Moves, WriteTarget
from controlplane.controllers.checks.multicluster import trail
from controlplane.controllers.checks.multicluster.copies import ManagerOrigin, at_rest, mirrored
from controlplane.controllers.checks.multicluster.fleet import Fleet
from controlplane.controllers.checks.multicluster.nomination import nominate
from controlplane.controllers.checks.multicluster.trail import Trail
from controlplane.controllers.checks.multicluster.worker import ASK_AGAIN
from controlplane.controllers.checks.site import Made
from controlplane.controllers.workloads.jobs import JobRunner
from controlplane.controllers.workloads.record import JOB_ENDED, Record
from controlplane.controllers.workloads.steps import Precondition, Write
from controlplane.runtime.settings import Settings
from watchers.api.protocol import ApiError, Object
from watchers.readers.fields import Fields
from watchers.workloads import conditions as types
from watchers.workloads.kinds import WORKLOADS, JobKind
from watchers.workloads.mirror import version_of


class LocalJob(NamedTuple):
    kind: JobKind
    obj: Object
    runner: JobRunner


class DispatchRoute(NamedTuple):
    """The check and the candidate workers of a Workload that is to run in a worker now."""

    check: str
    clusters: list[str]
    problem: str
    """Why the check has no clusters."""
    refusals: dict[WriteTarget, ApiError]
    shunned: set[str]
    """Workers that have refused its job."""


class Dispatch:
    def __init__(
        self,
        case: CheckedWorkload,
        job: LocalJob | None,
        route: DispatchRoute | None,
        remote_objects: dict[str, list[Made]],
        *,
        fleet: Fleet,
        origin: ManagerOrigin,
        settings: Settings,
    ) -> None:
        """`remote_objects` has the Workload's objects in each reachable worker."""
        self._case, self._record, self._job, self._route, self._remote_objects = (
            case,
            case.record,
            job,
            route,
            remote_objects,
        )
        self._fleet, self._origin, self._settings = fleet, origin, settings
        self._kind = job.kind.api if job else WORKLOADS
        self._winner = case.record.status.text("clusterName") if route else ""
        self._trail = Trail.of(case.record.obj)
        self._writes: list[Write] = []
        self._preconditions: list[Precondition] = []
        self._kept: dict[WriteTarget, Object] = {}

    def moves(self) -> Moves:
        route, job = self._route, self._job
        self._delete_stale()
        on_job = Trail.of(job.obj).clusters if job else ()
        noted = sorted({*self._trail.clusters, *filter(self._fleet.knows, on_job)})  # A tenant can edit its job.
        former = [name for name in noted if name != self._winner and not self._is_clean(name)]
        self._report_unreachable([*former, *filter(None, [self._winner])], settled=not former)
        clusters = tuple(sorted({*former, self._winner} - {""}))
        if job:  # A silent watch shows nothing of a creation whose reply was lost, so the worker is asked.
            absent = Precondition(self._kind, self._record.namespace, job.obj["metadata"]["name"])
            self._preconditions += [absent._replace(site=name) for name in noted if name not in clusters]
        if clusters != self._trail.clusters and not self._case.edited:
            check = route.check if route else self._trail.check
            self._writes.append(Trail(check, clusters).written(WORKLOADS, self._record.obj))
        elif route and job and self._winner:
            self._follow(route, job)
        elif route and job:
            self._offer(route, former)
        if job and not (self._winner or job.runner.outcome or self._stopping()) and job.kind.active(Fields(job.obj)):
            self._set_status(job, at_rest(job.obj["status"]))  # Its quota stays reserved until it says so.
        busy = any(write.kind == self._kind and not write.site for write in self._writes)
        if job and clusters != on_job and not (busy or job.runner.leaving):
            self._writes.append(Trail(clusters=clusters).written(self._kind, job.obj))
        return Moves(self._writes, self._preconditions)

    def _delete_stale(self) -> None:
        """Delete the remote objects that the current quota reservation does not need, and put the others in `_kept`."""
        wanted = [self._winner] if self._winner else self._record.status.texts("nominatedClusterNames")
        for name, objects in self._remote_objects.items():
            for each in objects:
                in_place = name in wanted and (each.kind == WORKLOADS or (self._winner and each.kind == self._kind))
                if self._route and in_place and each.is_for(self._case.reservation) and not each.leaving:
                    self._kept[WriteTarget(name, each.kind)] = each.obj
                elif not each.leaving:
                    self._writes.append(Write("DELETE", each.kind, each.obj, site=name))

    def _is_clean(self, name: str) -> bool:
        """Return whether the worker is seen to have no copy of the job."""
        return self._fleet.sees(name, self._kind) and all(
            each.kind == WORKLOADS for each in self._remote_objects.get(name, ())
        )

    def _stopping(self) -> list[str]:
        """Return the workers in which the job is still seen. The wait is bounded, since a node may be dead."""
        timeout = self._settings.worker_lost_timeout
        return [
            name
            for name, objects in self._remote_objects.items()
            for each in objects
            if each.kind != WORKLOADS and not (each.leaving and self._case.has_passed(each.leaving + timeout))
        ]

    def _report_unreachable(self, names: list[str], *, settled: bool) -> None:
        lost = {name: since for name in names if (since := self._fleet.lost_since(name, self._kind))}
        if lost:
            self._case.wake_at(self._record.now + ASK_AGAIN)
            trail.announce(self._case, self._winner, lost, self._settings.worker_lost_timeout)
        elif settled and all(self._fleet.sees(name, self._kind) for name in names):
            trail.resolve(self._case)

    def _is_given_up(self, name: str) -> bool:
        since = self._fleet.lost_since(name, self._kind)
        return since is not None and self._case.has_passed(since + self._settings.worker_lost_timeout)

    def _offer(self, route: DispatchRoute, former: list[str]) -> None:
        """Offer the Workload to the nominated workers, and make the first that admits it the winner."""
        case, fleet, kind = self._case, self._fleet, self._kind
        unseen = [name for name in former if not (fleet.sees(name, kind) or self._is_given_up(name))]
        if busy := sorted({*unseen, *self._stopping()}):
            case.say(route.check, PENDING, f"Waiting until its job has stopped in {', '.join(busy)}")
            return
        usable = [name for name in route.clusters if fleet.sees(name, kind)]
        usable = [name for name in usable if name not in route.shunned] or usable
        stored = self._record.status.texts("nominatedClusterNames")
        offered = [name for name in usable if name in stored]
        copies = {name: self._copy_in(name) for name in offered}
        admitted = {
            name: each.conditions[types.ADMITTED].since for name, each in copies.items() if each and _runs(each)
        }
        if admitted:
            self._record.raw_status["clusterName"] = winner = min(admitted, key=admitted.__getitem__)
            del self._record.raw_status["nominatedClusterNames"]
            case.say(route.check, PENDING, f"Admitted by {winner}, where its job is being created")
            return
        nominated = nominate(case, route.check, route.clusters, usable, self._settings)
        notes = [f"{name} {fleet.obstacle(name, kind)}" for name in route.clusters if not fleet.sees(name, kind)]
        if notes:
            case.wake_at(self._record.now + ASK_AGAIN)
        notes += [f"{name} is not one of its check's clusters" for name in nominated if name not in route.clusters]
        for name, copy in copies.items():
            if refusal := route.refusals.get(WriteTarget(name, WORKLOADS)):
                notes.append(f"{name} refuses it: {refusal.message}")
            elif copy and (said := copy.conditions[types.QUOTA_RESERVED]).message and not said.holds:
                notes.append(f"{name} says: {said.message}")
            self._keep_copy(name, copy)
        waits = f"Offered to {', '.join(nominated)}" if nominated else "No worker is nominated"
        case.say(route.check, PENDING, route.problem or "; ".join((waits, *notes)))

    def _keep_copy(self, name: str, copy: Record | None) -> None:
        if copy is None and not self._remote_objects.get(name):
            self._writes.append(Write("POST", WORKLOADS, self._origin.workload(self._case, name), site=name))
        elif copy and copy.spec.integer("priority") != (priority := self._record.spec.integer("priority")):
            copy.raw_spec["priority"] = priority
            self._writes.append(Write("PUT", WORKLOADS, copy.obj, site=name))

    def _copy_in(self, name: str) -> Record | None:
        obj = self._kept.get(WriteTarget(name, WORKLOADS))
        return Record(obj, self._record.now) if obj else None

    def _follow(self, route: DispatchRoute, job: LocalJob) -> None:
        """Create the job in the winner and copy its status back. Ask for a retry if the winner loses it."""
        case, winner, record = self._case, self._winner, self._record
        if not self._fleet.sees(winner, self._kind):
            if self._is_given_up(winner):
                waited = f"{self._settings.worker_lost_timeout:g} s"
                case.say(route.check, RETRY, f"{winner} has been unreachable for {waited}, and may still run its job")
            return
        copy, remote = self._copy_in(winner), self._kept.get(WriteTarget(winner, self._kind))
        ended = remote is not None and job.kind.finished(Fields(remote)) is not None
        if copy and copy.finished and self._ends_unseen(copy, route, job_is_there=remote is not None):
            finished = copy.conditions[types.FINISHED]
            record.set(types.FINISHED, True, finished.reason, f"In {winner}: {finished.message}")
        elif not ended and copy is None:
            self._retry(
                route,
                f"Its Workload has vanished from {winner}",
                Precondition(WORKLOADS, record.namespace, record.name),
            )
        elif not ended and copy and not (copy.finished or _runs(copy)):
            cause = copy.conditions[types.EVICTED].message or "it is no longer admitted"
            self._retry(route, f"It was evicted in {winner}: {cause}", copy.precondition)
        elif remote:
            case.say(route.check, READY, f"It runs in {winner}")
            if record.admitted and job.runner.running:  # A start time would freeze the templates of a suspended Job.
                self._set_status(job, mirrored(job.kind, job.obj, remote))
            if copy and not copy.finished:
                self._keep_copy(winner, copy)
        elif record.admitted or case.check(route.check).text("state") == READY:
            gone = Precondition(self._kind, record.namespace, job.obj["metadata"]["name"])
            self._retry(route, f"Its job has vanished from {winner}", gone)
        elif refusal := route.refusals.get(WriteTarget(winner, self._kind)):
            route.shunned.add(winner)
            pause = int(self._settings.requeue_backoff)
            case.say(route.check, RETRY, f"{winner} refuses its job: {refusal.message}", requeueAfterSeconds=pause)
        elif winner in self._trail.clusters and (admission := case.workload.admission) and not self._stopping():
            obj = self._origin.job(job.kind, job.runner.as_admitted(admission), case, winner)
            self._writes.append(Write("POST", self._kind, obj, site=winner))

    def _ends_unseen(self, copy: Record, route: DispatchRoute, *, job_is_there: bool) -> bool:
        """Return whether the Workload must be finished here. Usually the job's status comes back and finishes it."""
        refused = WriteTarget("", self._kind) in route.refusals
        return refused or not job_is_there or copy.conditions[types.FINISHED].reason not in JOB_ENDED

    def _retry(self, route: DispatchRoute, message: str, precondition: Precondition) -> None:
        """Ask for a retry once the worker confirms the cause, since its Workload and job watches are not ordered."""
        seen = [each for each in self._remote_objects.get(self._winner, ()) if each.kind == precondition.kind]
        version = version_of(seen[0].obj) if seen else None
        self._preconditions.append(precondition._replace(site=self._winner, version=version))
        self._case.say(route.check, RETRY, message)

    def _set_status(self, job: LocalJob, status: Object) -> None:
        if status != (job.obj.get("status") or {}):
            self._writes.append(Write("PUT", job.kind.api, job.obj | {"status": status}, "status"))


def _runs(copy: Record) -> bool:
    return copy.admitted and not (copy.evicted or copy.finished)
