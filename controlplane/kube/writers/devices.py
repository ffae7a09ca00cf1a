"""Allocates and reserves a pod's resource claims before it is bound, and takes that back.

Every write is guarded by the resourceVersion that was just read."""

from itertools import chain
from weakref import WeakKeyDictionary

import orjson

from cache.model.device_asks import GIVEN_ANNOTATION, GIVEN_FORMAT, ClaimAllocation, ClaimOwner, given_in, uses_in
from cache.model.devices import FINALIZER, DeviceAllocation, ResourceClaim
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import Gang, State
from controlplane.kube.requests import patch_at
from controlplane.kube.writers.device_status import spell
from watchers.api.protocol import Api, ApiError, Object
from watchers.readers.allocation.devices import RESOURCE_CLAIMS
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


def annotations(state: ClusterState, assumed: Reservation) -> dict[str, str]:
    givens = [given._replace(key="", digest="") for given in given_in(assumed.allocations)]
    return {GIVEN_ANNOTATION: GIVEN_FORMAT + orjson.dumps(givens, default=list).decode()} if givens else {}


async def prepare(api: Api, state: ClusterState, assumed: Reservation) -> bool:
    if state.devices.leaving.holders and _gang_awaits_clearing(state, assumed):
        return False
    givens = _with_claim_keys(state, assumed)
    if not all(given.key and _is_free(state, given) for given in givens):
        return False
    for given in givens:
        if not await _reserve(api, state, assumed, given):
            return False
    return all(_is_free(state, given) for given in givens)


async def release(api: Api, key: str, obj: Object, uids: set[str]) -> None:
    """Take these consumers out of a claim's `reservedFor`, and with the last one end its allocation.

    The controller manager then drops the finalizer."""
    kept = [each for each in obj["status"].get("reservedFor") or () if each.get("uid") not in uids]
    status = {"reservedFor": kept} if kept else dict.fromkeys(("reservedFor", "allocation", "devices"))
    await _patch(api, path_of(key) + "/status", obj, {"status": status})


def path_of(key: str) -> str:
    return RESOURCE_CLAIMS.path(*key.split("/", 1))


def holder_of(state: ClusterState, uid: str, key: str) -> ClaimOwner | None:
    """Return the group that stands for this pod among the claim's consumers."""
    uses = uses_in(state.pods[uid].allocations) if uid in state.pods else []
    return next((state.devices.holder(use.want) for use in uses if use.want.key == key), None)


def _with_claim_keys(state: ClusterState, assumed: Reservation) -> list[ClaimAllocation]:
    """Return the reservation's claim allocations, each with the key of its claim, which is empty until that exists."""
    if not (givens := given_in(assumed.allocations)):
        return []
    keys = {use.want.name: use.want.key for use in uses_in(state.pods[assumed.uid].allocations)}
    return [given._replace(key=keys.get(given.name, "")) for given in givens]


def _gang_awaits_clearing(state: ClusterState, assumed: Reservation) -> bool:
    """Return whether a member of the pod's gang waits for a claim to be cleared.

    A gang's deadline runs from its first bind, and the controller manager may take longer over many claims."""
    key = state.gangs.job_key(state.pods[assumed.uid])
    gangs = [] if isinstance(key, str) else state.gangs.of_job(key)
    if any(gang.count(State.BOUND) for gang in gangs):
        return False
    for gang in gangs:
        for uid in chain([_LAST_BLOCKED.get(gang, "")], reversed(gang.members)):
            planned = state.reservations.assumed.get(uid) if uid in gang.members else None
            if planned and any(_awaits_clearing(state, given) for given in _with_claim_keys(state, planned)):
                _LAST_BLOCKED[gang] = uid
                return True
    return False


def _awaits_clearing(state: ClusterState, given: ClaimAllocation) -> bool:
    """Return whether one of the devices is still in the status of a claim whose pods have left."""
    devices, picks = state.devices, given.allocation.picks
    near = any((pick.driver, pick.pool) in devices.leaving.holders for pick in picks)
    return near and devices.clashes_on_paper(given.key, picks)


def _is_free(state: ClusterState, given: ClaimAllocation) -> bool:
    if _awaits_clearing(state, given):
        return False
    if state.devices.clashes_on_paper(given.key, given.allocation.picks):
        raise _LostError(given.key, "was to get a device that another claim has")
    return True


async def _reserve(api: Api, state: ClusterState, assumed: Reservation, given: ClaimAllocation) -> bool:
    """Allocate and reserve one claim for the pod. Conflicts are retried: pods that share a claim cause them."""
    for _ in range(_MOST_CONFLICTS):
        try:
            return await _try_to_reserve(api, state, assumed, given)
        except ApiError as error:
            if error.status != 409 or isinstance(error, _LostError):
                raise
    return False


async def _try_to_reserve(api: Api, state: ClusterState, assumed: Reservation, given: ClaimAllocation) -> bool:
    path = path_of(given.key)
    obj = await api.call("GET", path)
    if state.reservations.assumed.get(assumed.uid) != assumed or assumed.uid in state.reservations.outdated:
        return False  # Its pod and its node may have gone meanwhile.
    record = read_claim(obj)
    if record.deleting or record.spec.digest != given.digest:
        raise _LostError(given.key, "is being deleted or was replaced")
    if record.allocation and not _serves(state, record.allocation, assumed, given):
        if (known := state.devices.claims.get(given.key)) and known.vacated:
            return False
        raise _LostError(given.key, "was allocated otherwise meanwhile")
    status = _missing_status(state, assumed, given, obj, record)
    marks: Object = {"annotations": {PREPARED_ANNOTATION: f"v1:{assumed.uid}:{assumed.version}"}}
    # On someone else's allocation the finalizer would have it cleared after this pod.
    if not (record.allocation or record.temporary):
        marks["finalizers"] = [*(obj["metadata"].get("finalizers") or ()), FINALIZER]
    obj = await _patch(api, path, obj, {"metadata": marks})
    if status:
        await _patch(api, path + "/status", obj, {"status": status})
    return True


def _serves(state: ClusterState, written: DeviceAllocation, assumed: Reservation, given: ClaimAllocation) -> bool:
    """Return whether the written allocation serves this pod.

    The same devices may have been attached to another node."""
    nodes = state.nodes
    if written.picks != given.allocation.picks:
        return False
    return written.nodes == given.allocation.nodes or bool(
        nodes.traits.selected(written.nodes)[nodes.rows[assumed.node]]
    )


def _missing_status(
    state: ClusterState, assumed: Reservation, given: ClaimAllocation, obj: Object, record: ResourceClaim
) -> Object:
    status: Object = {}
    if record.allocation is None:
        try:
            status["allocation"] = spell(given.allocation, record.spec, state.devices.classes)
        except KeyError as name:
            raise _LostError(given.key, f"needs DeviceClass {name}, which is gone") from None
    consumer = {"resource": "pods", "name": assumed.name, "uid": assumed.uid}
    if holder := holder_of(state, assumed.uid, given.key):
        consumer = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": holder.name, "uid": holder.uid}
    if consumer["uid"] not in record.reserved:
        others = (obj.get("status") or {}).get("reservedFor") or ()
        status["reservedFor"] = [*others, consumer]
    return status


async def _patch(api: Api, path: str, read: Object, patch: Object) -> Object:
    return await patch_at(api, path, read["metadata"]["resourceVersion"], patch)
