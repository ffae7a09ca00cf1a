"""Allocates and reserves a pod's resource claims before it is bound, and takes that back.

Every write is guarded by the resourceVersion that was just read."""

from itertools import chain
from weakref import WeakKeyDictionary

import orjson

from cache.model.device_asks import GIVEN_ANNOTATION, GIVEN_FORMAT, Given, Holder, given_in, uses_in
from cache.model.devices import FINALIZER, Allocation, ResourceClaim
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import Gang, State
from controlplane.kube.writers.device_status import spell
from watchers.api.protocol import MERGE_PATCH, Api, ApiError, Object
from watchers.readers.asks.devices import RESOURCE_CLAIMS
from watchers.readers.devices.claims import read_claim

PREPARED_ANNOTATION = "rouse.scheduler/prepared-for"
"""`v1:<pod uid>:<pod resourceVersion>`. It makes each attempt change the claim, and so fences the sweeper."""
_MOST_CONFLICTS = 3
_LAST_BLOCKED = WeakKeyDictionary[Gang, str]()
"""The member that is looked at first, since every pod of a gang asks again and again."""


class _LostError(ApiError):
    """The plan can no longer be carried out."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(409, f"resource claim {key} {cause}")


def annotations(view: ClusterState, claim: Reservation) -> dict[str, str]:
    givens = [given._replace(key="", digest="") for given in given_in(claim.allotments)]
    return {GIVEN_ANNOTATION: GIVEN_FORMAT + orjson.dumps(givens, default=list).decode()} if givens else {}


async def prepare(api: Api, view: ClusterState, claim: Reservation) -> bool:
    if view.devices.leaving.holders and _gang_awaits_clearing(view, claim):
        return False
    givens = _named(view, claim)
    if not all(given.key and _is_free(view, given) for given in givens):
        return False
    for given in givens:
        if not await _reserve(api, view, claim, given):
            return False
    return all(_is_free(view, given) for given in givens)


async def release(api: Api, key: str, obj: Object, uids: set[str]) -> None:
    """Ends these reservations, and with the last the allocation. The controller manager drops the finalizer."""
    kept = [each for each in obj["status"].get("reservedFor") or () if each.get("uid") not in uids]
    status = {"reservedFor": kept} if kept else dict.fromkeys(("reservedFor", "allocation", "devices"))
    await _patch(api, path_of(key) + "/status", obj, {"status": status})


def path_of(key: str) -> str:
    return RESOURCE_CLAIMS.path(*key.split("/", 1))


def holder_of(view: ClusterState, uid: str, key: str) -> Holder | None:
    """The group that stands for this pod among the claim's consumers."""
    uses = uses_in(view.pods[uid].allotments) if uid in view.pods else []
    return next((view.devices.holder(use.want) for use in uses if use.want.key == key), None)


def _named(view: ClusterState, claim: Reservation) -> list[Given]:
    if not (givens := given_in(claim.allotments)):
        return []
    keys = {use.want.name: use.want.key for use in uses_in(view.pods[claim.uid].allotments)}
    return [given._replace(key=keys.get(given.name, "")) for given in givens]


def _gang_awaits_clearing(view: ClusterState, claim: Reservation) -> bool:
    """A gang's deadline runs from its first bind, and the controller manager may take longer over many claims."""
    key = view.gangs.job_key(view.pods[claim.uid])
    gangs = [] if isinstance(key, str) else view.gangs.of_job(key)
    if any(gang.count(State.BOUND) for gang in gangs):
        return False
    for gang in gangs:
        for uid in chain([_LAST_BLOCKED.get(gang, "")], reversed(gang.members)):
            planned = view.reservations.assumed.get(uid) if uid in gang.members else None
            if planned and any(_awaits_clearing(view, given) for given in _named(view, planned)):
                _LAST_BLOCKED[gang] = uid
                return True
    return False


def _awaits_clearing(view: ClusterState, given: Given) -> bool:
    """Whether a claim whose pods have left still has one of the devices on paper."""
    devices, picks = view.devices, given.allocation.picks
    near = any((pick.driver, pick.pool) in devices.leaving.holders for pick in picks)
    return near and devices.clashes_on_paper(given.key, picks)


def _is_free(view: ClusterState, given: Given) -> bool:
    if _awaits_clearing(view, given):
        return False
    if view.devices.clashes_on_paper(given.key, given.allocation.picks):
        raise _LostError(given.key, "was to get a device that another claim has")
    return True


async def _reserve(api: Api, view: ClusterState, claim: Reservation, given: Given) -> bool:
    """Pods that share a claim get in each other's way, which is worth another try and is no failure."""
    for _ in range(_MOST_CONFLICTS):
        try:
            return await _try_to_reserve(api, view, claim, given)
        except ApiError as error:
            if error.status != 409 or isinstance(error, _LostError):
                raise
    return False


async def _try_to_reserve(api: Api, view: ClusterState, claim: Reservation, given: Given) -> bool:
    path = path_of(given.key)
    obj = await api.call("GET", path)
    if view.reservations.assumed.get(claim.uid) != claim or claim.uid in view.reservations.outdated:
        return False  # Its pod and its node may have gone meanwhile.
    record = read_claim(obj)
    if record.deleting or record.spec.digest != given.digest:
        raise _LostError(given.key, "is being deleted or was replaced")
    if record.allocation and not _serves(view, record.allocation, claim, given):
        if (state := view.devices.claims.get(given.key)) and state.vacated:
            return False
        raise _LostError(given.key, "was allocated otherwise meanwhile")
    status = _missing_status(view, claim, given, obj, record)
    marks: Object = {"annotations": {PREPARED_ANNOTATION: f"v1:{claim.uid}:{claim.version}"}}
    # On someone else's allocation the finalizer would have it cleared after this pod.
    if not (record.allocation or record.temporary):
        marks["finalizers"] = [*(obj["metadata"].get("finalizers") or ()), FINALIZER]
    obj = await _patch(api, path, obj, {"metadata": marks})
    if status:
        await _patch(api, path + "/status", obj, {"status": status})
    return True


def _serves(view: ClusterState, written: Allocation, claim: Reservation, given: Given) -> bool:
    """The same devices may have been attached to another node."""
    nodes = view.nodes
    if written.picks != given.allocation.picks:
        return False
    return written.nodes == given.allocation.nodes or bool(nodes.traits.selected(written.nodes)[nodes.rows[claim.node]])


def _missing_status(view: ClusterState, claim: Reservation, given: Given, obj: Object, record: ResourceClaim) -> Object:
    status: Object = {}
    if record.allocation is None:
        try:
            status["allocation"] = spell(given.allocation, record.spec, view.devices.classes)
        except KeyError as name:
            raise _LostError(given.key, f"needs DeviceClass {name}, which is gone") from None
    consumer = {"resource": "pods", "name": claim.name, "uid": claim.uid}
    if holder := holder_of(view, claim.uid, given.key):
        consumer = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": holder.name, "uid": holder.uid}
    if consumer["uid"] not in record.reserved:
        others = (obj.get("status") or {}).get("reservedFor") or ()
        status["reservedFor"] = [*others, consumer]
    return status


async def _patch(api: Api, path: str, read: Object, patch: Object) -> Object:
    metadata = patch.get("metadata", {}) | {"resourceVersion": read["metadata"]["resourceVersion"]}
    return await api.call("PATCH", path, patch | {"metadata": metadata}, content_type=MERGE_PATCH)
