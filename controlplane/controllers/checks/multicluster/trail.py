"""Records the workers in which a job may exist. The annotation is written first, and outlasts evictions and restarts.

The job has a copy of the annotation, for the Workload that is created if this one is deleted."""

from typing import NamedTuple

from controlplane.controllers.checks.case import CheckedWorkload
from controlplane.controllers.workloads.steps import Write
from controlplane.kube.writers.timestamps import stamp
from watchers.api.protocol import Kind, Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.mirror import pack, unpack
from watchers.workloads.origin import read_versioned, versioned

IN_DOUBT = "WorkerInDoubt"
"""A condition of the Workload."""


class Trail(NamedTuple):
    check: str = ""
    clusters: tuple[str, ...] = ()

    @classmethod
    def of(cls, holder: Object) -> "Trail":
        noted = read_versioned(Fields(holder).child("metadata").child("annotations"), kueue_keys.WORKERS_ANNOTATION)
        return cls(noted.text("check"), noted.texts("clusters"))

    def written(self, kind: Kind, holder: Object) -> Write:
        """Return the write that puts this trail on the object, or removes the annotation if the trail is empty."""
        obj = unpack(pack(holder))
        annotations = obj["metadata"].setdefault("annotations", {})
        annotations[kueue_keys.WORKERS_ANNOTATION] = versioned(self._asdict())
        if not self.clusters:
            del annotations[kueue_keys.WORKERS_ANNOTATION]
        return Write("PUT", kind, obj)


def announce(case: CheckedWorkload, winner: str, lost: dict[str, float], timeout: float) -> None:
    """Set the WorkerInDoubt condition. `lost` says since when each worker that may have the job is unreachable."""
    if left := sorted(lost.keys() - {winner}):
        reason = "MayRunTwice"
        message = (
            f"Its job may still run in {', '.join(left)}, where it cannot be stopped. "
            "It is removed there as soon as that worker is reachable"
        )
    else:
        reason = "WorkerUnreachable"
        message = (
            f"{winner}, where its job runs, is unreachable. It is sent elsewhere at {stamp(lost[winner] + timeout)}"
        )
    said = case.record.conditions[IN_DOUBT]
    # Replicas notice a loss at different moments, which is no news.
    if not (said.holds and said.reason == reason and (said.message == message or not left)):
        case.record.set(IN_DOUBT, True, reason, message)
        case.tell(reason, message, warns=True)


def resolve(case: CheckedWorkload) -> None:
    """Clear the WorkerInDoubt condition, if it is set."""
    if (said := case.record.conditions[IN_DOUBT]).holds:
        removed = said.reason == "MayRunTwice"
        reason = "StaleCopyRemoved" if removed else "WorkerReachable"
        message = "Its earlier worker is back, and has nothing of it any more" if removed else "Its worker is back"
        case.record.set(IN_DOUBT, False, reason, message)
        case.tell(reason, message)
