"""Makes the templates of suspended Jobs editable, and takes an earlier admission off the Jobs of a JobSet."""

from collections.abc import Iterable, Sequence

from controlplane.controllers.workloads import additions
from controlplane.controllers.workloads.steps import Step, Write
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.kinds import JobKind
from watchers.workloads.members import QueuedObject, is_switched_off
from watchers.workloads.mirror import unpack
from watchers.workloads.podsets import WorkloadPodSet, descend

_JOBSETS_OWN = "alpha.jobset.sigs.k8s.io/"


def thaw(kind: JobKind, member: QueuedObject) -> Step | None:
    """Clear the status field that makes the job's templates immutable, if it is set."""
    if not (
        kind.freezes_templates and Fields(obj := unpack(member.packed)).child("status").has(kind.freezes_templates)
    ):
        return None
    del obj["status"][kind.freezes_templates]
    return Step([Write("PUT", kind.api, obj, "status")])


def restore_child_jobs(children: Iterable[QueuedObject], sets: Sequence[WorkloadPodSet]) -> Step | None:
    """Return the writes that rid suspended child Jobs of what an earlier admission added.

    JobSet merges its templates into them as it resumes them, so the selector of a former flavor would stay."""
    originals, writes = {each.name: Fields(each.template) for each in sets}, list[Write]()
    for child in (each for each in children if each.kind.name == "Job" and each.packed):
        job = Fields(obj := unpack(child.packed))
        template = descend(job, ("spec", "template"))
        name = descend(template, ("metadata", "labels")).text(kueue_keys.POD_SET_LABEL)
        if name not in originals or not is_switched_off(child.kind, job):
            continue
        added = additions.beyond(template, originals[name])
        added["nodeSelector"] = [key for key in added["nodeSelector"] if not key.startswith(_JOBSETS_OWN)]
        added["tolerations"] = [each for each in added["tolerations"] if _JOBSETS_OWN not in each.get("key", "")]
        if step := thaw(child.kind, child):
            writes += step.writes
        else:
            additions.remove(obj["spec"]["template"], Fields(added))
            writes.append(Write("PUT", child.kind.api, obj))
    return Step(writes) if writes else None
