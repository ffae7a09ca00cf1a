"""Where a pod's volume claims can be served, and by which volumes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cache.model.decision import Cause, Reason
from cache.model.hints import Mask, Signal, Topic
from cache.model.job import PodSet
from cache.model.reservation import VolumeChoice
from cache.model.shape import Shape, VolumeRef
from cache.model.storage import READ_WRITE_ONCE_POD, StorageClass, Volume, VolumeClaim
from cache.state.cluster import ClusterState
from cache.state.nodes.free_volumes import Choices, FreeVolumes
from controlplane.planning.constraints.filter import Filter


class _Supply(NamedTuple):
    """How a claim that waits for its first pod would be served on each node."""

    allowed: Mask
    volume: str = ""
    """The volume that is meant for it, if there is one."""
    shelf: FreeVolumes | None = None
    chosen: Choices | None = None

    def volume_on(self, row: int) -> str:
        if self.shelf and self.chosen is not None and self.chosen[row] < len(self.shelf.volumes):
            return self.shelf.volumes[int(self.chosen[row])].name
        return self.volume


def filters(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    if not pod_set.shape.volumes:
        return
    storage, traits = state.storage, state.nodes.traits
    supplies = _supplies(state, pod_set.shape)
    # A pod's claims compete for the same volumes, so a change to one may help another.
    own_claims = tuple(Signal(Topic.VOLUME_CLAIM, ref.key) for ref in pod_set.shape.volumes)
    rivals = frozenset(supplies if len(supplies) > 1 else ())
    for ref in pod_set.shape.volumes:
        claim = storage.claims.get(ref.key)
        hints = own_claims + backing(claim)
        if claim and (storage_class := _waiting_class(state, claim)):
            hints += (Signal(Topic.STORAGE_DRIVER, storage_class.provisioner),)
        if obstacle := _obstacle(state, ref, claim):
            allowed, text = np.zeros_like(traits.present), obstacle
        elif supply := supplies.get(ref.key):
            allowed, text = supply.allowed, "has no volume to bind or provision there"
        else:
            assert claim
            allowed, text = traits.selected(storage.volumes[claim.volume].nodes), "is bound to a volume elsewhere"
        name = ref.key.partition("/")[2]
        cause = Cause(Reason.VOLUME, f'persistentvolumeclaim "{name}" {text}', on_any_node=bool(obstacle))
        yield Filter(allowed, cause, hints, rival_claims=rivals)


def backing(claim: VolumeClaim | None) -> tuple[Signal, ...]:
    """Changes to what serves the claim."""
    if claim is None:
        return ()
    volume = Signal(Topic.VOLUME, claim.volume)
    return (volume,) if claim.bound else (volume, Signal(Topic.STORAGE_CLASS, claim.storage_class))


def choices(state: ClusterState, shape: Shape, row: int) -> tuple[VolumeChoice, ...]:
    return tuple(VolumeChoice(key, supply.volume_on(row)) for key, supply in _supplies(state, shape).items())


def _obstacle(state: ClusterState, ref: VolumeRef, claim: VolumeClaim | None) -> str:
    if claim is None:
        return "not found"
    if claim.unusable:
        return claim.unusable
    if ref.owner and claim.owner != ref.owner:
        return "was not created for this pod"
    if READ_WRITE_ONCE_POD in claim.access_modes and ref.key in state.storage.users:
        return f"is {READ_WRITE_ONCE_POD} and in use by another pod"
    if claim.bound:
        return "" if claim.volume in state.storage.volumes else "is bound to a volume that does not exist"
    if _waiting_class(state, claim):
        return ""
    if claim.storage_class and claim.storage_class not in state.storage.classes:
        return f'is unbound and its storage class "{claim.storage_class}" does not exist'
    return "is unbound and binds immediately, not for a pod"


def _waiting_class(state: ClusterState, claim: VolumeClaim) -> StorageClass | None:
    storage_class = state.storage.classes.get(claim.storage_class)
    waits = storage_class and storage_class.waits_for_pod and not (claim.bound or claim.volume)
    return storage_class if waits else None


def _supplies(state: ClusterState, shape: Shape) -> dict[str, _Supply]:
    claims = [claim for ref in shape.volumes if (claim := state.storage.claims.get(ref.key))]
    supplies: dict[str, _Supply] = {}
    for claim in sorted(claims, key=lambda claim: (claim.size, claim.key)):
        if claim.key not in supplies and (storage_class := _waiting_class(state, claim)):
            supplies[claim.key] = _supply(state, claim, storage_class, list(supplies.values()))
    return supplies


def _supply(state: ClusterState, claim: VolumeClaim, storage_class: StorageClass, earlier: list[_Supply]) -> _Supply:
    storage, nodes = state.storage, state.nodes
    promised_volume, promised_node = next(iter(storage.promises.get(claim.key, ())), ("", ""))
    if pinned := claim.selected_node or ("" if promised_volume else promised_node):
        return _Supply(nodes.mask_of([pinned]) & _provisionable(state, claim, storage_class))
    meant = [each for each in storage.volumes_by_claim.get(claim.key, {}).values() if _is_meant_for(each, claim)]
    if (promised := storage.volumes.get(promised_volume)) and not promised.claim:
        meant.append(promised)
    if meant:
        volume = min(meant, key=lambda volume: (volume.size, volume.name))
        return _Supply(nodes.traits.selected(volume.nodes), volume.name)
    provisioned = _provisionable(state, claim, storage_class)
    shelf = storage.shelf(claim.storage_class, nodes.traits)
    if shelf is None:
        return _Supply(provisioned)
    taken = [each.chosen for each in earlier if each.shelf is shelf and each.chosen is not None]
    chosen = shelf.smallest(shelf.suitable(claim, storage.promised_volumes), taken)
    return _Supply(provisioned | shelf.serves(chosen), "", shelf, chosen)


def _is_meant_for(volume: Volume, claim: VolumeClaim) -> bool:
    kinds = [(each.storage_class, each.volume_mode, each.attributes_class) for each in (volume, claim)]
    return kinds[0] == kinds[1] and volume.size >= claim.size and volume.claim_uid in ("", claim.uid)


def _provisionable(state: ClusterState, claim: VolumeClaim, storage_class: StorageClass) -> Mask:
    traits = state.nodes.traits
    if not storage_class.provisioner:
        return np.zeros_like(traits.present)
    allowed = traits.selected(storage_class.nodes)
    driver = state.storage.drivers.get(storage_class.provisioner)
    if not (driver and driver.tracks_capacity):
        return allowed
    roomy = np.zeros_like(allowed)
    for capacity in state.storage.capacities_by_class.get(storage_class.name, {}).values():
        if capacity.largest >= claim.size:
            roomy |= traits.selected((capacity.nodes,))
    return allowed & roomy
