"""Allocates and reserves a pod's resource claims before it is bound, and takes that back.

Every write is guarded by the resourceVersion that was just read."""

import orjson

from cache.model.claim import Claim
from cache.model.device_asks import GIVEN_ANNOTATION, GIVEN_FORMAT, Given, given_in, uses_in
from cache.model.devices import ResourceClaim
from cache.view.view import View
from controlplane.writers.device_status import spell
from watchers.api.protocol import MERGE_PATCH, Api, ApiError, Object
from watchers.readers.asks.devices import RESOURCE_CLAIMS
from watchers.readers.devices.claims import read_claim

FINALIZER = "resource.kubernetes.io/delete-protection"
PREPARED_ANNOTATION = "rouse.scheduler/prepared-for"
"""`v1:<pod uid>:<pod resourceVersion>`. It makes each attempt change the claim, and so fences the sweeper."""
_MOST_CONFLICTS = 3


class _LostError(ApiError):
    """The plan can no longer be carried out."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(409, f"resource claim {key} {cause}")


def annotations(view: View, claim: Claim) -> dict[str, str]:
    givens = [given._replace(key="", digest="") for given in given_in(claim.allotments)]
    return {GIVEN_ANNOTATION: GIVEN_FORMAT + orjson.dumps(givens, default=list).decode()} if givens else {}


async def prepare(api: Api, view: View, claim: Claim) -> bool:
    if not (givens := given_in(claim.allotments)):
        return True
    keys = {use.want.name: use.want.key for use in uses_in(view.pods[claim.uid].allotments)}
    givens = [given._replace(key=keys.get(given.name, "")) for given in givens]
    if not all(given.key and _is_free(view, given) for given in givens):
        return False
    for given in givens:
        if not await _reserve(api, view, claim, given):
            return False
    return all(_is_free(view, given) for given in givens)


async def release(api: Api, key: str, obj: Object, uids: set[str]) -> None:
    """Ends these pods' reservations, and with the last the allocation. The finalizer is the controller manager's."""
    kept = [each for each in obj["status"].get("reservedFor") or () if each.get("uid") not in uids]
    status = {"reservedFor": kept} if kept else dict.fromkeys(("reservedFor", "allocation", "devices"))
    await _patch(api, path_of(key) + "/status", obj, {"status": status})


def path_of(key: str) -> str:
    return RESOURCE_CLAIMS.path(*key.split("/", 1))


def _is_free(view: View, given: Given) -> bool:
    """False while a claim whose pods have left still has one of the devices on paper."""
    devices, picks = view.devices, given.allocation.picks
    if not devices.clashes_on_paper(given.key, picks):
        return True
    pools = {(pick.driver, pick.pool) for pick in picks}
    leaving = (state.record.allocation for state in devices.claims.values() if state.record and state.vacated)
    if any((pick.driver, pick.pool) in pools for each in leaving if each for pick in each.picks):
        return False
    raise _LostError(given.key, "was to get a device that another claim has")


async def _reserve(api: Api, view: View, claim: Claim, given: Given) -> bool:
    """Pods that share a claim get in each other's way, which is worth another try and is no failure."""
    for _ in range(_MOST_CONFLICTS):
        try:
            return await _try_to_reserve(api, view, claim, given)
        except ApiError as error:
            if error.status != 409 or isinstance(error, _LostError):
                raise
    return False


async def _try_to_reserve(api: Api, view: View, claim: Claim, given: Given) -> bool:
    path = path_of(given.key)
    obj = await api.call("GET", path)
    record = read_claim(obj)
    if record.deleting or record.spec.digest != given.digest:
        raise _LostError(given.key, "is being deleted or was replaced")
    if record.allocation and record.allocation.picks != given.allocation.picks:
        if (state := view.devices.claims.get(given.key)) and state.vacated:
            return False
        raise _LostError(given.key, "was allocated otherwise meanwhile")
    status = _missing_status(view, claim, given, obj, record)
    if view.claims.get(claim.uid) != claim or claim.uid in view.dead_claims:
        return False
    finalizers = list(dict.fromkeys((*(obj["metadata"].get("finalizers") or ()), FINALIZER)))
    marks = {"finalizers": finalizers, "annotations": {PREPARED_ANNOTATION: f"v1:{claim.uid}:{claim.version}"}}
    obj = await _patch(api, path, obj, {"metadata": marks})
    if status:
        await _patch(api, path + "/status", obj, {"status": status})
    return True


def _missing_status(view: View, claim: Claim, given: Given, obj: Object, record: ResourceClaim) -> Object:
    status: Object = {}
    if record.allocation is None:
        try:
            status["allocation"] = spell(given.allocation, record.spec, view.devices.classes)
        except KeyError as name:
            raise _LostError(given.key, f"needs DeviceClass {name}, which is gone") from None
    if claim.uid not in record.reserved:
        others = (obj.get("status") or {}).get("reservedFor") or ()
        status["reservedFor"] = [*others, {"resource": "pods", "name": claim.name, "uid": claim.uid}]
    return status


async def _patch(api: Api, path: str, read: Object, patch: Object) -> Object:
    metadata = patch.get("metadata", {}) | {"resourceVersion": read["metadata"]["resourceVersion"]}
    return await api.call("PATCH", path, patch | {"metadata": metadata}, content_type=MERGE_PATCH)
