"""Binding a pod, telling it why it waits, and evicting it. Each write is guarded against a pod that has changed."""

from collections.abc import Callable

from cache.model.pod import NEXT_MEMBER_ANNOTATION, NEXT_MEMBER_FORMAT, Pod
from cache.model.reservation import Reservation
from controlplane.kube.writers import job_tracking
from controlplane.kube.writers.timestamps import timestamp
from watchers.api.kinds import PODS
from watchers.api.protocol import STRATEGIC_PATCH, Api, ApiError, Object

SCHEDULER_ERROR = "SchedulerError"
_BIND_TIMEOUT = 15


async def bind(api: Api, assumed: Reservation, annotations: dict[str, str], labels: dict[str, str]) -> None:
    metadata: Object = {"name": assumed.name, "uid": assumed.uid, "resourceVersion": str(assumed.version)}
    if assumed.next_member:
        annotations = annotations | {NEXT_MEMBER_ANNOTATION: NEXT_MEMBER_FORMAT + assumed.next_member}
    if annotations:
        metadata["annotations"] = annotations
    if labels:
        metadata["labels"] = labels
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": assumed.node}}
    await api.call("POST", PODS.path(assumed.namespace, assumed.name) + "/binding", binding, timeout=_BIND_TIMEOUT)


async def tell(
    api: Api, pod: Pod, version: int, reason: str, message: str, *, fence: bool = False, nominated: str = ""
) -> bool:
    """Set PodScheduled=False on this version of the pod only. Return whether that made a new version."""
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    if pod.told is None:
        condition["lastTransitionTime"] = timestamp()
    if fence:  # The same message twice would change nothing.
        condition["lastProbeTime"] = timestamp()
    written = await _set_condition(
        api, pod, {"resourceVersion": str(version)}, condition, nominatedNodeName=nominated or None
    )
    return int(written["metadata"]["resourceVersion"]) != version


async def evict(
    api: Api, pod: Pod, message: str, still_wanted: Callable[[], bool], *, fenced: bool = True, as_failure: bool = False
) -> bool:
    """Set the condition DisruptionTarget and delete the pod, as kube-scheduler does. Return whether it was deleted.

    A `fenced` deletion fails with 409 once the pod has changed again, so that `spare` can stop one that is late.
    `as_failure` lets it count against the `backoffLimit` of the pod's Job."""
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": message}
    version, marked = str(pod.version), None
    try:
        marked = await _set_condition(api, pod, {"uid": pod.uid}, condition | {"lastTransitionTime": timestamp()})
        version = marked["metadata"]["resourceVersion"]
    except ApiError as error:
        if error.transient:  # A refused condition must not keep a useless pod on its node.
            raise
    if not still_wanted():
        return False
    if marked and not as_failure:
        version = (await job_tracking.untrack(api, pod, marked, fenced=fenced))["metadata"]["resourceVersion"]
    preconditions = {"uid": pod.uid} | ({"resourceVersion": version} if fenced else {})
    await api.call("DELETE", PODS.path(pod.namespace, pod.name), {"preconditions": preconditions})
    return True


async def spare(api: Api, pod: Pod, assumed: Reservation) -> None:
    """Call off any eviction of this version of the pod.

    The message names the reservation, so the write is never a no-op."""
    message = f"Its gang is being completed with pod {assumed.name}, version {assumed.version}"
    condition = {"type": "DisruptionTarget", "status": "False", "reason": "GangCompleted", "message": message}
    guard = {"resourceVersion": str(pod.version), **job_tracking.tracked_again(pod)}
    await _set_condition(api, pod, guard, condition | {"lastTransitionTime": timestamp()})


async def _set_condition(api: Api, pod: Pod, guard: Object, condition: Object, **status: str | None) -> Object:
    patch = {"metadata": guard, "status": {"conditions": [condition], **status}}
    path = PODS.path(pod.namespace, pod.name) + "/status"
    return await api.call("PATCH", path, patch, content_type=STRATEGIC_PATCH)
