"""Decides the next step in the life of one Workload and of the job that runs on it."""

from cache.model.workload import Workload
from controlplane.controllers.context import Context
from controlplane.controllers.workloads import transitions
from controlplane.controllers.workloads.additions import ConflictError
from controlplane.controllers.workloads.draft import link
from controlplane.controllers.workloads.inventory import StoredWorkload
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.rules import Rules
from controlplane.controllers.workloads.runner import Runner, StepInputs
from controlplane.controllers.workloads.steps import Event, Precondition, Step, Write
from controlplane.controllers.workloads.upkeep import Upkeep
from watchers.readers.fields import quote
from watchers.workloads import conditions as types
from watchers.workloads.kinds import WORKLOADS, kind_of
from watchers.workloads.members import Key

_NOT_ADMITTED, _FAILED_TO_START = "NotAdmitted", "FailedToStart"
_POD_POLL = 0.25  # seconds


def without_workload(key: Key, runner: Runner, inputs: StepInputs) -> Step | None:
    """Return the next step for a job that has no Workload: stop the job, or create the Workload."""
    if runner.outcome or runner.leaving:
        return runner.tidy()
    if stop := runner.stop("WorkloadDeleted", "It has no admitted Workload"):
        return stop._replace(preconditions=[Precondition(WORKLOADS, *key)])
    if draft := runner.draft:
        missing = f"there is no prebuilt Workload {quote(key[1])}" if runner.prebuilt else draft.priority.missing
        if not (problem := draft.problem or missing):
            return draft.create(key, runner.owners())
        refuse(runner, problem, inputs)
    return runner.tidy()


def refuse(runner: Runner, problem: str, inputs: StepInputs) -> None:
    job = runner.regarding
    inputs.complain(Event(job, "CannotQueue", f"{job.kind} {quote(job.name)}: {problem}", warns=True))


class Lifecycle:
    def __init__(
        self,
        stored: StoredWorkload,
        record: Record,
        workload: Workload,
        runner: Runner | None,
        inputs: StepInputs,
        context: Context,
    ) -> None:
        self._stored, self._record, self._workload, self._runner = stored, record, workload, runner
        self._inputs, self._context = inputs, context
        self._rules = Rules(record, workload, inputs.facts, context.settings, inputs.wake_at)
        self._upkeep = Upkeep(record, workload, context, inputs.wake_at)

    def step(self) -> Step | None:
        return self._next() or (self._runner.tidy() if self._runner else None)

    def _next(self) -> Step | None:
        record, runner, rules = self._record, self._runner, self._rules
        if record.reserved:
            self._stored.told = None
        if runner and (step := self._finish_or_stop(runner)):
            return step
        if record.finished or record.leaving:
            still_runs = runner and runner.active and not record.finished
            return None if still_runs else record.unpin_step() or rules.retention()
        if step := rules.deactivation() or rules.failed_checks() or rules.class_value():
            return step
        if not record.reserved:
            return self._waiting()
        return self._release() if record.evicted else self._with_quota()

    def _finish_or_stop(self, runner: Runner) -> Step | None:
        """Finish or delete the Workload of a job that has ended, or stop a job that may not run."""
        record, evicted = self._record, self._record.conditions[types.EVICTED]
        if outcome := runner.outcome:
            if record.finished:
                return None
            notice = Event(runner.regarding, "FinishedWorkload", f"Workload {quote(record.name)} has finished")
            reason = "Succeeded" if outcome.succeeded else "Failed"
            return transitions.finish(record, reason, outcome.message or f"The job has {reason.lower()}", notice)
        if runner.leaving and record.is_linked and not (runner.active or record.leaving):
            return record.delete_step()
        if evicted.holds:
            stop = runner.stop(f"WorkloadEvictedDueTo{evicted.reason}", evicted.message)
        elif record.leaving or record.finished or not record.admitted:
            stop = runner.stop(_NOT_ADMITTED, "It has no admitted Workload")
        else:
            return None
        if stop:
            return stop._replace(preconditions=[record.precondition])
        failed = record.conditions[types.FINISHED].reason == _FAILED_TO_START
        if failed and not (runner.prebuilt or record.leaving) and runner.outgrown(record):
            return record.delete_step()  # The edit deserves another try.
        return None

    def _waiting(self) -> Step | None:
        record, runner, rules = self._record, self._runner, self._rules
        if runner and (step := self._follow_edits(runner) or rules.reclaiming(runner.reclaimable)):
            return step
        if self._context.state.reservations.assumed_for(record.uid):  # Any write would make its admission fail.
            return None
        if runner and (step := self._delete_deactivated(runner)):
            return step
        return rules.requeueing() or rules.explanation(self._context.reason(record.uid), self._stored)

    def _delete_deactivated(self, runner: Runner) -> Step | None:
        """Delete a job that Rouse has deactivated, once it has been kept for long enough."""
        kept, job = self._context.settings.keep_deactivated, runner.regarding
        evicted = self._record.conditions[types.EVICTED]
        by_rouse = evicted.holds and evicted.reason.startswith(f"{types.DEACTIVATED}DueTo")
        if kept is None or not by_rouse or self._record.spec.flag("active", True) or runner.leaving:
            return None
        kind = kind_of(job.api_version, job.kind)
        if not (kind and self._rules.has_passed(evicted.since + kept)):
            return None
        metadata = {"namespace": job.namespace, "name": job.name, "uid": job.uid}
        obj = {"apiVersion": job.api_version, "kind": job.kind, "metadata": metadata}
        return Step([Write("DELETE", kind.api, obj)], preconditions=[self._record.precondition])

    def _follow_edits(self, runner: Runner) -> Step | None:
        """Bring a Workload without quota up to date with its job."""
        record, draft = self._record, runner.draft
        if not draft or runner.leaving:
            return None
        if runner.unlisted(record):
            return self._link(runner)
        if runner.prebuilt:
            message = "The job's pod sets differ from those of its prebuilt Workload"
            return transitions.finish(record, types.OUT_OF_SYNC, message) if runner.outgrown(record) else None
        if problem := draft.problem or draft.priority.missing:
            refuse(runner, problem, self._inputs)
        if draft.problem:
            return record.delete_step(runner.preconditions)
        return draft.rewrite(record) or draft.reclassify(record)

    def _with_quota(self) -> Step | None:
        record, runner, rules = self._record, self._runner, self._rules
        if step := rules.stopped_queue() or rules.execution_limit():
            return step
        if runner and (step := self._running(runner)):
            return step
        never_came = self._context.state.workloads.pods_never_came(record.uid)
        return (
            rules.ready_checks()
            or (self._upkeep.recovery() if runner and record.admitted else None)
            or (rules.readiness(runner.ready or self._upkeep.runs_as_admitted) if runner else None)
            or rules.unready(has_pods=runner is not None, never_came=never_came)
        )

    def _running(self, runner: Runner) -> Step | None:
        """Start the job of a Workload that has quota, and keep the two in step. Evict a job that has outgrown it."""
        record, admission = self._record, self._workload.admission
        if runner.leaving:
            return None
        if runner.outgrown(record):
            message = "The job was edited or restarted, and needs something else now"
            return transitions.evict(record, types.OUT_OF_SYNC, message)._replace(preconditions=runner.preconditions)
        if runner.unlisted(record):
            return self._link(runner)
        if step := self._upkeep.resize(runner):
            return step
        if record.origin.resizes and self._upkeep.has_victims:
            self._inputs.wake_at(record.now + _POD_POLL)
            return None
        try:
            if record.admitted and admission and (step := runner.start(record, admission)):
                return step
        except ConflictError as error:
            notice = Event(runner.regarding, _FAILED_TO_START, str(error), warns=True)
            return transitions.finish(record, _FAILED_TO_START, str(error), notice)
        if step := self._rules.reclaiming(runner.reclaimable):
            return step
        if not (draft := runner.draft) or runner.prebuilt:
            return None
        if problem := draft.annotation_problem:
            self._inputs.complain(Event(runner.regarding, "InvalidSpec", problem, warns=True))
        return draft.reclassify(record) or (None if problem else draft.copy_annotations(record))

    def _link(self, runner: Runner) -> Step:
        record = self._record
        listed = record.metadata.children("ownerReferences")
        others = [dict(each.raw) for each in listed if each.text("uid") not in record.owners]
        link(record.obj, runner.owners(), others)
        return record.update_step()

    def _release(self) -> Step | None:
        """Free an evicted Workload's quota once its job and its pods have stopped."""
        record, runner = self._record, self._runner
        if record.has_foreign_job or (runner and runner.active):
            return None
        # A job's status lags behind its pods. The wait is bounded, since any pod can pose as one of them.
        patience = record.conditions[types.EVICTED].since + self._context.settings.victim_timeout
        pods = self._context.state.workloads.pods_of(self._workload).values()
        if record.now < patience and any(not (pod.finished or pod.terminating or pod.gated) for pod in pods):
            self._inputs.wake_at(record.now + _POD_POLL)
            return None
        if record.origin.serves:  # What it gave back by shrinking says nothing of its next size.
            record.raw_status.pop("reclaimablePods", None)
        return transitions.release(record)._replace(preconditions=runner.preconditions if runner else ())
