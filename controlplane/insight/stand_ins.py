"""Records for the jobs that have no Workload and no pods, so that they can be listed and explained like the others."""

from cache.model.pod import Owner, Pod
from cache.model.queue import QueueRef, Via
from cache.model.terms import USER_ANNOTATION, Terms
from cache.model.workload import Past, Remarks, Workload
from controlplane.controllers.workloads.controller import WorkloadController
from controlplane.controllers.workloads.steps import Event
from controlplane.insight.titles import Title, goes_by
from controlplane.runtime.steps import Steps, chunks
from watchers.readers.fields import Fields
from watchers.readers.kueue_keys import QUEUE_LABEL
from watchers.workloads.members import QueuedObject
from watchers.workloads.mirror import unpack

_MOST_EXAMINED = 1000
"""In a burst, many jobs are only a moment away from their Workloads."""


def is_stand_in(record: object) -> bool:
    return isinstance(record, Workload) and not record.version and not record.templates


class StandIns:
    def __init__(self, controller: WorkloadController) -> None:
        self._controller, self._inventory = controller, controller.known.inventory

    def of_queued_jobs(self) -> Steps[list[Workload]]:
        """Return a stand-in for each job that names a queue or is suspended, and has no Workload."""
        inventory, found = self._inventory, list[Workload]()
        for chunk in chunks(list(inventory.members.items()), 1024):
            for uid, member in chunk:
                if member.job and member.key and not (member.parent or inventory.workload(member.key)):
                    found.append(self._of(uid, member, examine=self._is_worth_examining(uid, len(found))))
                    yield
            yield
        return found

    def named(self, namespace: str, word: str, name: str) -> Steps[Workload | None]:
        """Return a stand-in for any job of this name. `word` is a kind as kubectl takes it."""
        for chunk in chunks(list(self._inventory.members.items()), 4096):
            for uid, member in chunk:
                is_it = member.job and member.job[:2] == (namespace, name)
                if is_it and goes_by(Title(namespace, member.kind.name, name), word, name):
                    return self._of(uid, member, examine=True)
            yield
        return None

    def goes_on(self, uid: str) -> bool:
        """Return whether a job has this uid and does not say that it has ended. It may be between two pods."""
        member = self._inventory.members.get(uid)
        return bool(member and member.job and member.job.outcome is None)

    def problem_of(self, pod: Pod, examined: int = 0) -> str:
        """Return why no Workload can be made for a gated pod, if that is so. `examined` others came before it."""
        member, complaints = self._inventory.members.get(pod.uid), list[Event]()
        if member and member.key and self._is_worth_examining(pod.uid, examined):
            self._controller.foresee(member.key, complaints.append)
        return complaints[0].note if complaints else ""

    def _is_worth_examining(self, uid: str, examined: int) -> bool:
        return examined < _MOST_EXAMINED or uid in self._inventory.complaints

    def _of(self, uid: str, member: QueuedObject, *, examine: bool) -> Workload:
        assert member.job
        namespace, name, created, outcome = member.job
        metadata = Fields(unpack(member.packed) if member.packed else {}).child("metadata")
        queue = QueueRef(Via.LOCAL_QUEUE, namespace, metadata.child("labels").text(QUEUE_LABEL))
        record = Workload(uid, namespace, name, 0, queue, (), created, pending=False, owner=uid)
        record.made_for, record.finished = Owner(member.kind.name, name, uid), outcome is not None
        record.terms = Terms(user=metadata.child("annotations").text(USER_ANNOTATION))
        if outcome:
            record.past = Past(outcome="Succeeded" if outcome.succeeded else "Failed")
            record.remarks = Remarks(message=outcome.message)
        elif member.key and examine:
            complaints: list[Event] = []
            step = self._controller.foresee(member.key, complaints.append)
            record.problem = complaints[0].note if complaints else ""
            if not (step or complaints or queue.name):
                record.remarks = Remarks("suspended")
        return record
