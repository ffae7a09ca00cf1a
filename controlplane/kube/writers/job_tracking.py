"""Keeps the eviction of a gang's or a workload's pod from counting against its Job's `backoffLimit`.

The Job controller counts each deleted pod that bears its finalizer as a failure, so evicting a gang of seven would fail
a Job with the default limit for good. A pod without the finalizer is replaced and not counted.
"""

from cache.model.gang import JOB_FAMILY
from cache.model.pod import Pod
from watchers.api.kinds import JOBS, PODS
from watchers.api.protocol import STRATEGIC_PATCH, Api, ApiError, Object

_FINALIZER = "batch.kubernetes.io/job-tracking"


async def untrack(api: Api, pod: Pod, stored: Object, *, fenced: bool = True) -> Object:
    """Take the finalizer off a pod that is about to be deleted, and return the pod as it is stored then.

    The finalizer stays if the Job has its own policy for failed pods."""
    metadata = stored["metadata"]
    if not (pod.owner and _is_member(pod) and _FINALIZER in metadata.get("finalizers", ())):
        return stored
    if stored["status"].get("phase") in ("Succeeded", "Failed"):
        return stored
    try:
        spec = (await api.call("GET", JOBS.path(pod.namespace, pod.owner.name)))["spec"]
    except ApiError as error:
        if error.transient:
            raise
        return stored
    if "podFailurePolicy" in spec or "backoffLimitPerIndex" in spec or not spec.get("backoffLimit"):
        return stored
    guard = "resourceVersion" if fenced else "uid"
    patch = {guard: metadata[guard], "$deleteFromPrimitiveList/finalizers": [_FINALIZER]}
    path = PODS.path(pod.namespace, pod.name) + "/status"
    return await api.call("PATCH", path, {"metadata": patch}, content_type=STRATEGIC_PATCH)


def tracked_again(pod: Pod) -> Object:
    """Return the metadata that undoes `untrack` for a pod whose eviction is called off, so that its end is counted."""
    return {"finalizers": [_FINALIZER]} if _is_member(pod) and not (pod.finished or pod.terminating) else {}


def _is_member(pod: Pod) -> bool:
    if pod.membership and pod.membership.gang.family.startswith(JOB_FAMILY):
        return True
    return bool(pod.pod_set and pod.owner and pod.owner.kind == "Job")
