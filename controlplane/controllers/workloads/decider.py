"""Matches a Workload with its job or pods, and decides their next step if this replica owns them."""

from cache.model.queue import QueueRef, Via
from cache.model.workload import Workload
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.inventory import Inventory
from controlplane.controllers.workloads.jobs import JobRunner
from controlplane.controllers.workloads.lifecycle import Lifecycle, refuse, without_workload
from controlplane.controllers.workloads.pods import PodRunner, ungated
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.runner import Runner, StepInputs
from controlplane.controllers.workloads.steps import Event, Precondition, Step, regarding
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields, quote
from watchers.workloads.kinds import STATEFUL_SET, WORKLOADS
from watchers.workloads.members import Key, QueuedObject, is_switched_off
from watchers.workloads.mirror import unpack

SYSTEM_NAMESPACES = ("kube-system", "kube-public", "kube-node-lease")
"""Work in these is never suspended or gated."""


class Reconciliation:
    """One reconciliation of one Workload name. It does no I/O, so it may be repeated any number of times."""

    def __init__(self, key: Key, inventory: Inventory, inputs: StepInputs, context: Context) -> None:
        self._key, self._inventory, self._inputs, self._context = key, inventory, inputs, context

    def step(self) -> Step | None:
        stored = self._inventory.workload(self._key)
        workload = self._context.state.workloads.by_uid.get(stored.uid) if stored else None
        if stored and not (workload and self._owns(workload.queue)):
            return None
        if self._context.state.unreadable.kinds and self._is_hidden(workload):
            return None
        members = {}
        for uid, member in self._inventory.under(self._key).items():
            ancestors = list(self._inventory.ancestors(member))
            if any(each and each.key for each in ancestors):
                if step := self._for_child(member):
                    return step
            elif None in ancestors:  # Only its owner can tell whether it is charged already.
                return None
            else:
                members[uid] = member
        record = Record(unpack(stored.packed), self._inputs.now) if stored else None
        runner, step = self._runner(members, record)
        if step:
            return step
        if stored and record and workload:
            if record.is_linked and not (runner or record.leaving or self._is_kept(record, members)):
                return record.delete_step(self._gone(record))
            return Lifecycle(stored, record, workload, runner, self._inputs, self._context).step()
        return without_workload(self._key, runner, self._inputs) if runner else None

    def _is_hidden(self, workload: Workload | None) -> bool:
        """Return whether the Workload or its job is of an unreadable kind, and warn a waiting job about that."""
        members = self._inventory.under(self._key).values()
        kinds = {each.kind.name for each in members}
        if workload and workload.made_for:
            kinds.add(workload.made_for.kind)
        if not (problem := self._context.state.unreadable.hides_job(kinds)):
            return False
        for member in members if workload or self._owns(None) else ():
            obj = unpack(member.packed)
            waits = (
                member.pod.gated if member.pod else member.kind.suspend and is_switched_off(member.kind, Fields(obj))
            )
            if waits and _queue_of(member).name:
                self._inputs.complain(Event(regarding(obj), "CannotQueue", problem, warns=True))
        return True

    def _owns(self, queue: QueueRef | None) -> bool:
        route = self._inputs.facts.direct(queue) if queue else None
        return self._context.owns((route.queue if route else "") or self._key[0])

    def _runner(self, members: dict[str, QueuedObject], record: Record | None) -> tuple[Runner | None, Step | None]:
        """Return the job that may run on the Workload, or a step that stops another job which names it."""
        order = sorted(members, key=lambda uid: (not (record and uid in record.owners), members[uid].arrival))
        candidates = self._candidates([(uid, members[uid]) for uid in order], record)
        chosen = None
        for runner in candidates:
            if chosen is None and not (record and self._is_taken(record, runner)):
                chosen = runner
            elif not runner.outcome:
                refuse(runner, f"the Workload {quote(self._key[1])} is another job's", self._inputs)
                if stop := runner.stop("NotAdmitted", "It has no admitted Workload"):
                    return None, stop._replace(
                        preconditions=[record.precondition if record else Precondition(WORKLOADS, *self._key)]
                    )
                if isinstance(runner, JobRunner) and (step := runner.tidy()):
                    return None, step
        if isinstance(chosen, JobRunner) and not chosen.queue:
            return self._unqueued(chosen, record)
        return chosen, None

    def _candidates(self, members: list[tuple[str, QueuedObject]], record: Record | None) -> list[Runner]:
        runners: list[Runner] = []
        group = {uid: each for uid, each in members if each.kind is STATEFUL_SET or (each.pod and each.pod.grouped)}
        grouped = False
        for uid, member in members:
            if member.kind.suspend:
                job = JobRunner(member, record, self._inputs)
                if record or (self._owns(job.queue) and not self._is_spared(job)):
                    runners.append(job)
            elif member.pod and not (member.pod.grouped and grouped):
                grouped |= member.pod.grouped
                if record or self._owns(_queue_of(member)):
                    runners.append(PodRunner(self._key, group if uid in group else {uid: member}, record, self._inputs))
        return runners

    def _is_spared(self, job: JobRunner) -> bool:
        """Return whether a running job without a Workload is left alone: it has no queue, or is the system's."""
        system = self._key[0] in (*SYSTEM_NAMESPACES, self._context.settings.namespace)
        return job.running and (not job.queue or (system and not job.was_started))

    def _is_taken(self, record: Record, runner: Runner) -> bool:
        """Return whether the Workload belongs to a job other than this one."""
        if record.has_foreign_job or not record.owners:
            return record.has_foreign_job
        if record.metadata.child("annotations").has(kueue_keys.GROUP_WORKLOAD_ANNOTATION):
            return not (isinstance(runner, PodRunner) and runner.grouped)
        return runner.unlisted(record)

    def _unqueued(self, job: JobRunner, record: Record | None) -> tuple[Runner | None, Step | None]:
        """Stop a job that has left its queue before it loses its Workload, and then leave the job alone."""
        if record and record.reserved and not record.finished:
            return job, None
        return None, None if record else job.tidy()

    def _is_kept(self, record: Record, members: dict[str, QueuedObject]) -> bool:
        """Return whether a StatefulSet keeps the Workload between pods, and so its queue position and back-off."""
        return any(each.kind is STATEFUL_SET for each in members.values()) and not record.finished

    def _gone(self, record: Record) -> list[Precondition]:
        """Return the preconditions which confirm that the Workload's owners are gone, or are as they were seen."""
        preconditions = []
        for uid, owner in record.owners.items():
            if member := self._inventory.members.get(uid):
                preconditions.append(Precondition(owner.kind.api, record.namespace, owner.name, member.version))
            elif uid not in self._inventory.departed:
                preconditions.append(Precondition(owner.kind.api, record.namespace, owner.name, uid=uid))
        return preconditions

    def _for_child(self, member: QueuedObject) -> Step | None:
        """Ungate a pod that is covered by the admission of the job that created it."""
        if not (member.pod and member.pod.gated and member.pod.live and self._owns(None)):
            return None
        pod = unpack(member.packed)
        return (
            Step([ungated(pod)]) if kueue_keys.WORKLOAD_ANNOTATION in pod["metadata"].get("annotations", ()) else None
        )


def _queue_of(member: QueuedObject) -> QueueRef:
    metadata = Fields(unpack(member.packed)).child("metadata")
    return QueueRef(Via.LOCAL_QUEUE, metadata.text("namespace"), metadata.child("labels").text(kueue_keys.QUEUE_LABEL))
