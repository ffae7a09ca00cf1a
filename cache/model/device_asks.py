"""How a pod's resource claims appear in its shape and among its allocations."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from cache.model.allocation import Allocation, Allocations
from cache.model.devices import ClaimSpec, DeviceAllocation, Pick
from cache.model.gang import ClaimEntry, GangKey
from cache.model.selectors import Operator, Requirement

GIVEN, USED = "devices", "device-users"
GIVEN_ANNOTATION, GIVEN_FORMAT = "rouse.scheduler/devices", "v1:"
"""Set by the bind, since the watch may show the pod bound before it shows its claims allocated."""
ONLY_GROUP = "group"
"""In place of the uid of a pod that does not control the claim, so that the members of a group are alike."""


class ClaimRequest(NamedTuple):
    """An entry of `spec.resourceClaims`. With nothing but a name, its claim has yet to be made."""

    name: str
    key: str = ""
    """The claim, as `namespace/name`."""
    owner: str = ""
    """Of a generated claim: the uid of the pod that must control it unless its group does, or ONLY_GROUP."""
    template: str = ""
    """In place of a key, for a pod that is yet to come."""
    spec: ClaimSpec | None = None
    """In place of a key, for an unallocated claim that is the pod's alone. Pods with equal specs are then alike."""
    group: tuple[GangKey, ClaimEntry] | None = None
    """The pod's PodGroup, and the entry that it must have for the claim to be the group's."""


class ClaimOwner(NamedTuple):
    """A PodGroup for which a claim is reserved in place of its members."""

    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class DeviceAsk:
    wants: tuple[ClaimRequest, ...]


class ClaimAllocation(NamedTuple):
    """What a plan gives to one want. The key is empty where the want had none."""

    name: str
    key: str
    digest: str
    allocation: DeviceAllocation


class ClaimUse(NamedTuple):
    """A want as the pod states it. Unlike other allocations, waiting pods have these too."""

    pod: str
    want: ClaimRequest
    allocation: DeviceAllocation | None = None


def allocation_of(given: ClaimAllocation) -> Allocation:
    return Allocation(GIVEN, given)


def given_in(allocations: Allocations) -> list[ClaimAllocation]:
    return [parse_given(each.parts) for each in allocations if each.kind == GIVEN]


def uses_in(allocations: Allocations) -> list[ClaimUse]:
    return [ClaimUse._make(each.parts) for each in allocations if each.kind == USED]


def parse_given(parts: Any) -> ClaimAllocation:
    """Read a claim's allocation from the plain sequences of the ledger or the annotation.

    Raise ValueError or TypeError."""
    if isinstance(parts, ClaimAllocation):
        return parts
    name, key, digest, (picks, nodes) = parts
    terms = tuple(
        tuple(Requirement(str(label), Operator(operator), tuple(map(str, values))) for label, operator, values in term)
        for term in nodes
    )
    return ClaimAllocation(str(name), str(key), str(digest), DeviceAllocation(tuple(map(_pick, picks)), terms))


def _pick(parts: Any) -> Pick:
    request, driver, pool, device, admin, share = parts
    if share is not None:
        share = tuple((str(name), str(max(0, int(amount)))) for name, amount in share)
    return Pick(str(request), str(driver), str(pool), str(device), bool(admin), share)
