"""Dynamic resource allocation: a pod's resource claims, and the kinds that are followed for them."""

from collections.abc import Callable

import orjson

from cache.model.allocation import Allocation
from cache.model.device_asks import GIVEN_ANNOTATION, GIVEN_FORMAT, USED, ClaimRequest, ClaimUse, DeviceAsk, parse_given
from cache.model.devices import MOST_DEVICES, DeviceAllocation
from cache.state.cache import ClusterCache
from watchers.api.protocol import Kind, Object
from watchers.readers.allocation.common import Asked, PodParts, WatchedSource
from watchers.readers.devices.claims import read_claim, read_claim_template, read_class
from watchers.readers.devices.slices import read_slice, read_taint_rule
from watchers.readers.dialects import upstream
from watchers.readers.fields import Fields

_API = "resource.k8s.io/v1"
RESOURCE_CLAIMS = Kind(_API, "resourceclaims")
_RULE_APIS = _API, "resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"


def read(pod: PodParts) -> Asked | None:
    waits = pod.ours and not pod.node
    if not ("resourceClaims" in pod.spec.raw or pod.extended) or not (waits or pod.node):
        return None
    uid = pod.metadata.text("uid")
    made = {each.text("name"): each.text("resourceClaimName") for each in pod.status.children("resourceClaimStatuses")}
    wants = [want for entry in pod.spec.children("resourceClaims") if (want := _want(entry, pod, uid, made))]
    wants += [pod.extended] if pod.extended else []
    # A pod may name one claim twice.
    wants = list({want.key or want.name: want for want in wants}.values())
    if not wants:
        return None
    noted = _noted(pod.annotations) if pod.ours and pod.node else {}
    uses = tuple(Allocation(USED, ClaimUse(uid, want, noted.get(want.name))) for want in wants)
    return Asked(DeviceAsk(tuple(wants)) if waits else None, uses)


def _want(entry: Fields, pod: PodParts, uid: str, made: dict[str, str]) -> ClaimRequest | None:
    name, claim, template = stated = upstream.read_claim_entry(entry)
    membership = upstream.read_membership(pod.namespace, pod.spec) if uid and pod.ours else None
    group = (membership.gang, stated) if membership else None
    if claim:
        return ClaimRequest(name, f"{pod.namespace}/{claim}", group=group)
    if not uid:
        return ClaimRequest(name, template=f"{pod.namespace}/{template}")
    if name not in made:
        return ClaimRequest(name)
    return ClaimRequest(name, f"{pod.namespace}/{made[name]}", uid, group=group) if made[name] else None


def _noted(annotations: Fields) -> dict[str, DeviceAllocation]:
    """Read the devices that a bind has noted.

    The note only bridges the lag of a watch, so one that cannot be read is passed over."""
    text = annotations.raw.get(GIVEN_ANNOTATION)
    if type(text) is not str or not text.startswith(GIVEN_FORMAT):
        return {}
    try:
        givens = [parse_given(each) for each in orjson.loads(text.removeprefix(GIVEN_FORMAT))]
    except (ValueError, TypeError):
        return {}
    return {each.name: each.allocation for each in givens if len(each.allocation.picks) <= MOST_DEVICES}


def _store_class(state: ClusterCache, name: str, obj: Object | None) -> None:
    state.put_device_class(name, read_class(obj) if obj else None)


def _store_slice(state: ClusterCache, name: str, obj: Object | None) -> None:
    state.devices.put_slice(name, read_slice(obj) if obj else None)


def _store_template(state: ClusterCache, key: str, obj: Object | None) -> None:
    state.devices.put_template(key, read_claim_template(obj) if obj else None)


def _store_claim(state: ClusterCache, key: str, obj: Object | None) -> None:
    state.put_claim(key, read_claim(obj) if obj else None)


def _rule_store(api: str) -> Callable[[ClusterCache, str, Object | None], None]:
    return lambda state, name, obj: state.devices.put_rule(f"{api}/{name}", read_taint_rule(obj) if obj else None)


SOURCES: tuple[WatchedSource, ...] = (
    WatchedSource(Kind(_API, "deviceclasses"), "DeviceClass", _store_class),
    WatchedSource(Kind(_API, "resourceslices"), "ResourceSlice", _store_slice),
    WatchedSource(Kind(_API, "resourceclaimtemplates"), "ResourceClaimTemplate", _store_template),
    WatchedSource(RESOURCE_CLAIMS, "ResourceClaim", _store_claim),
    *(WatchedSource(Kind(api, "devicetaintrules"), "DeviceTaintRule", _rule_store(api)) for api in _RULE_APIS),
)
