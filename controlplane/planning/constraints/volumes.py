"""Where a pod's volume claims can be served, and by which volumes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache.model.claim import VolumeChoice
from cache.model.job import PodSet
from cache.model.selectors import matches
from cache.model.shape import Shape, VolumeRef
from cache.model.storage import READ_WRITE_ONCE_POD, StorageClass, Volume, VolumeClaim
from cache.model.verdict import Cause, Reason
from cache.model.wake import Mask, Signal, Topic
from cache.view.view import View
from controlplane.planning.constraints.filter import Filter


class _Supply(NamedTuple):
    """How a claim that waits for its first pod would be served on each node."""

    volumes: list[str]
    chosen: NDArray[np.intp]
    """An index into `volumes`, or -1 where no existing volume serves."""
    provisioned: Mask


def filters(view: View, pod_set: PodSet) -> Iterator[Filter]:
    if not pod_set.shape.volumes:
        return
    storage, traits = view.storage, view.nodes.traits
    supplies = _supplies(view, pod_set.shape)
    # A pod's claims compete for the same volumes, so a change to one may help another.
    own_claims = tuple(Signal(Topic.VOLUME_CLAIM, ref.key) for ref in pod_set.shape.volumes)
    rivals = frozenset(supplies if len(supplies) > 1 else ())
    for ref in pod_set.shape.volumes:
        claim = storage.claims.get(ref.key)
        wakes = own_claims + backing(claim)
        if claim and (storage_class := storage.classes.get(claim.storage_class)):
            wakes += (Signal(Topic.STORAGE_DRIVER, storage_class.provisioner),)
        if obstacle := _obstacle(view, ref, claim):
            allowed, text = np.zeros_like(traits.present), obstacle
        elif supply := supplies.get(ref.key):
            allowed, text = (supply.chosen >= 0) | supply.provisioned, "has no volume to bind or provision there"
        else:
            assert claim
            allowed, text = traits.selected(storage.volumes[claim.volume].nodes), "is bound to a volume elsewhere"
        name = ref.key.partition("/")[2]
        yield Filter(
            allowed, Cause(Reason.VOLUME, f'persistentvolumeclaim "{name}" {text}'), wakes, rival_claims=rivals
        )


def backing(claim: VolumeClaim | None) -> tuple[Signal, ...]:
    """Changes to what serves the claim."""
    return (Signal(Topic.VOLUME, claim.volume), Signal(Topic.STORAGE_CLASS, claim.storage_class)) if claim else ()


def choices(view: View, shape: Shape, row: int) -> tuple[VolumeChoice, ...]:
    return tuple(
        VolumeChoice(key, supply.volumes[supply.chosen[row]] if supply.chosen[row] >= 0 else "")
        for key, supply in _supplies(view, shape).items()
    )


def _obstacle(view: View, ref: VolumeRef, claim: VolumeClaim | None) -> str:
    if claim is None:
        return "not found"
    if claim.unusable:
        return claim.unusable
    if ref.owner and claim.owner != ref.owner:
        return "was not created for this pod"
    if READ_WRITE_ONCE_POD in claim.access_modes and ref.key in view.storage.users:
        return f"is {READ_WRITE_ONCE_POD} and in use by another pod"
    if claim.bound:
        return "" if claim.volume in view.storage.volumes else "is bound to a volume that does not exist"
    if _waiting_class(view, claim):
        return ""
    if claim.storage_class and claim.storage_class not in view.storage.classes:
        return f'is unbound and its storage class "{claim.storage_class}" does not exist'
    return "is unbound and binds immediately, not for a pod"


def _waiting_class(view: View, claim: VolumeClaim) -> StorageClass | None:
    storage_class = view.storage.classes.get(claim.storage_class)
    waits = storage_class and storage_class.waits_for_pod and not (claim.bound or claim.volume)
    return storage_class if waits else None


def _supplies(view: View, shape: Shape) -> dict[str, _Supply]:
    claims = [claim for ref in shape.volumes if (claim := view.storage.claims.get(ref.key))]
    supplies: dict[str, _Supply] = {}
    for claim in sorted(claims, key=lambda claim: (claim.size, claim.key)):
        if claim.key not in supplies and (storage_class := _waiting_class(view, claim)):
            supplies[claim.key] = _supply(view, claim, storage_class, list(supplies.values()))
    return supplies


def _supply(view: View, claim: VolumeClaim, storage_class: StorageClass, earlier: list[_Supply]) -> _Supply:
    storage, nodes = view.storage, view.nodes
    promised_volume, promised_node = next(iter(storage.promises.get(claim.key, ())), ("", ""))
    chosen = np.full(nodes.size, -1, np.intp)
    if pinned := claim.selected_node or ("" if promised_volume else promised_node):
        return _Supply([], chosen, nodes.mask_of([pinned]) & _provisionable(view, claim, storage_class))
    suitable = [each for each in storage.volumes_by_class.get(claim.storage_class, {}).values() if _suits(each, claim)]
    meant = [each for each in suitable if each.claim == claim.key or each.name == promised_volume]
    free = [each for each in suitable if not each.claim and each.name not in storage.promised_volumes]
    volumes = sorted(meant or free, key=lambda volume: (volume.size, volume.name))
    taken = [(supply.chosen, {name: index for index, name in enumerate(supply.volumes)}) for supply in earlier]
    for index, volume in enumerate(volumes):
        serves = nodes.traits.selected(volume.nodes) & (chosen < 0)
        for their_choice, indexes in taken:
            if volume.name in indexes:
                serves &= their_choice != indexes[volume.name]
        chosen[serves] = index
    provisioned = np.zeros(nodes.size, np.bool_) if meant else _provisionable(view, claim, storage_class)
    return _Supply([volume.name for volume in volumes], chosen, provisioned)


def _suits(volume: Volume, claim: VolumeClaim) -> bool:
    if volume.size < claim.size:
        return False
    if (volume.volume_mode, volume.attributes_class) != (claim.volume_mode, claim.attributes_class):
        return False
    if volume.claim:
        return volume.claim == claim.key and volume.claim_uid in ("", claim.uid)
    return volume.available and claim.access_modes <= volume.access_modes and matches(claim.selector, volume.labels)


def _provisionable(view: View, claim: VolumeClaim, storage_class: StorageClass) -> Mask:
    traits = view.nodes.traits
    if not storage_class.provisioner:
        return np.zeros_like(traits.present)
    allowed = traits.selected(storage_class.nodes)
    driver = view.storage.drivers.get(storage_class.provisioner)
    if not (driver and driver.tracks_capacity):
        return allowed
    roomy = np.zeros_like(allowed)
    for capacity in view.storage.capacities_by_class.get(storage_class.name, {}).values():
        if capacity.largest >= claim.size:
            roomy |= traits.selected((capacity.nodes,))
    return allowed & roomy
