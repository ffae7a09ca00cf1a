"""What a pod says about bursting, and the unit of a bound pod. The state adds the policy that selects it."""

from cache.model.allocation import Allocation
from cache.model.resource_policy import BURST_ANNOTATION, BURSTS, MARK, MARK_ANNOTATION, MARK_FORMAT, Tiered
from cache.state.cache import ClusterCache
from watchers.api.protocol import Kind, Object
from watchers.readers.allocation.common import Asked, PodParts, WatchedSource
from watchers.readers.allocation.resource_policy import read_policy

_FORCED = "alibabacloud.com/eci"
_VALUES = {value: value for value in BURSTS}


def read(pod: PodParts) -> Asked | None:
    notes = pod.annotations.raw
    if pod.node:
        mark = notes.get(MARK_ANNOTATION)
        if type(mark) is str and mark.startswith(MARK_FORMAT):
            return Asked(None, (Allocation(MARK, (mark.removeprefix(MARK_FORMAT),)),))
    elif pod.ours and BURST_ANNOTATION in notes and pod.annotations.text(BURST_ANNOTATION).strip():
        burst = pod.annotations.choice(BURST_ANNOTATION, _VALUES)
        return Asked(Tiered(BURSTS[burst], burst)) if burst else None
    elif pod.ours and pod.labels.raw.get(_FORCED) == "true":
        return Asked(Tiered(BURSTS["eci_only"], "eci_only"))
    return None


def _store_policy(state: ClusterCache, key: str, obj: Object | None) -> None:
    state.resource_policies.put_policy(key, read_policy(key, obj) if obj else None)


SOURCES = (
    WatchedSource(Kind("scheduling.alibabacloud.com/v1alpha1", "resourcepolicies"), "ResourcePolicy", _store_policy),
)
