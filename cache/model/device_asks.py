"""How a pod's resource claims appear in its shape and among its allotments."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from cache.model.allocation import Allotment, Allotments
from cache.model.devices import Allocation, ClaimSpec, Pick
from cache.model.gang import ClaimEntry, GangKey
from cache.model.selectors import Operator, Requirement

GIVEN, USED = "devices", "device-users"
GIVEN_ANNOTATION, GIVEN_FORMAT = "rouse.scheduler/devices", "v1:"
"""Set by the bind, since the watch may show the pod bound before it shows its claims allocated."""
ONLY_GROUP = "group"
"""In place of the uid of a pod that does not control the claim, so that the members of a group are alike."""


class Want(NamedTuple):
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


class Holder(NamedTuple):
    """A PodGroup for which a claim is reserved in place of its members."""

    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class DeviceAsk:
    wants: tuple[Want, ...]


class Given(NamedTuple):
    """What a plan gives to one want. The key is empty where the want had none."""

    name: str
    key: str
    digest: str
    allocation: Allocation


class Use(NamedTuple):
    """A want as the pod states it. Unlike other allotments, waiting pods have these too."""

    pod: str
    want: Want
    allocation: Allocation | None = None


def allotment_of(given: Given) -> Allotment:
    return Allotment(GIVEN, given)


def given_in(allotments: Allotments) -> list[Given]:
    return [parse_given(each.parts) for each in allotments if each.kind == GIVEN]


def uses_in(allotments: Allotments) -> list[Use]:
    return [Use._make(each.parts) for each in allotments if each.kind == USED]


def parse_given(parts: Any) -> Given:
    """From the plain sequences of the ledger or the annotation. Raises ValueError or TypeError."""
    if isinstance(parts, Given):
        return parts
    name, key, digest, (picks, nodes) = parts
    terms = tuple(
        tuple(Requirement(str(label), Operator(operator), tuple(map(str, values))) for label, operator, values in term)
        for term in nodes
    )
    return Given(str(name), str(key), str(digest), Allocation(tuple(map(_pick, picks)), terms))


def _pick(parts: Any) -> Pick:
    request, driver, pool, device, admin, share = parts
    if share is not None:
        share = tuple((str(name), str(max(0, int(amount)))) for name, amount in share)
    return Pick(str(request), str(driver), str(pool), str(device), bool(admin), share)
