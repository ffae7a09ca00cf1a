"""Works out how volume claims that wait for their first pod would be served on each node."""

from typing import NamedTuple

import numpy as np

from cache.model.hints import Mask
from cache.model.reservation import VolumeChoice
from cache.model.shape import Shape
from cache.model.storage import StorageClass, Volume, VolumeClaim
from cache.state.nodes.free_volumes import Choices, FreeVolumes
from cache.state.nodes.storage import Storage
from cache.state.nodes.table import NodeTable


class Supply(NamedTuple):
    """The nodes on which one claim can be served, and by which volume."""

    allowed: Mask
    volume: str = ""
    """The volume that is meant for the claim, if there is one."""
    free: FreeVolumes | None = None
    chosen: Choices | None = None

    def volume_on(self, row: int) -> str:
        if self.free and self.chosen is not None and self.chosen[row] < len(self.free.volumes):
            return self.free.volumes[int(self.chosen[row])].name
        return self.volume


class VolumeSupply:
    def __init__(self, storage: Storage, nodes: NodeTable) -> None:
        self._storage, self._nodes = storage, nodes

    @property
    def version(self) -> tuple[int, int]:
        """Changes with the storage objects and the nodes' labels."""
        return self._storage.version, self._nodes.traits.version

    def choices(self, shape: Shape, row: int) -> tuple[VolumeChoice, ...]:
        """Return the volume that each waiting claim of a pod would get on this node."""
        supplies = self.of_shape(shape).items()
        return tuple(VolumeChoice(key, supply.volume_on(row)) for key, supply in supplies if supply.allowed[row])

    def waiting_class(self, claim: VolumeClaim) -> StorageClass | None:
        """Return the claim's class, if the claim is bound only once it has a pod."""
        storage_class = self._storage.classes.get(claim.storage_class)
        waits = storage_class and storage_class.waits_for_pod and not (claim.bound or claim.volume)
        return storage_class if waits else None

    def of_shape(self, shape: Shape) -> dict[str, Supply]:
        """Return the supply of each waiting claim of a pod. No two of them get the same volume."""
        claims = [claim for ref in shape.volumes if (claim := self._storage.claims.get(ref.key))]
        supplies: dict[str, Supply] = {}
        for claim in sorted(claims, key=lambda claim: (claim.size, claim.key)):
            if claim.key not in supplies and (storage_class := self.waiting_class(claim)):
                supplies[claim.key] = self.of_claim(claim, storage_class, list(supplies.values()))
        return supplies

    def of_claim(self, claim: VolumeClaim, storage_class: StorageClass, earlier: list[Supply]) -> Supply:
        storage, nodes = self._storage, self._nodes
        promised_volume, promised_node = next(iter(storage.promises.get(claim.key, ())), ("", ""))
        if pinned := claim.selected_node or ("" if promised_volume else promised_node):
            return Supply(nodes.mask_of([pinned]) & self._provisionable(claim, storage_class))
        meant = [each for each in storage.volumes_by_claim.get(claim.key, {}).values() if _is_meant_for(each, claim)]
        if (promised := storage.volumes.get(promised_volume)) and not promised.claim:
            meant.append(promised)
        if meant:
            volume = min(meant, key=lambda volume: (volume.size, volume.name))
            return Supply(nodes.traits.selected(volume.nodes), volume.name)
        provisioned = self._provisionable(claim, storage_class)
        free = storage.free_volumes(storage_class.name, nodes.traits)
        if free is None:
            return Supply(provisioned)
        taken = [each.chosen for each in earlier if each.free is free and each.chosen is not None]
        chosen = free.smallest(free.suitable(claim, storage.promised_volumes), taken)
        return Supply(provisioned | free.serves(chosen), "", free, chosen)

    def _provisionable(self, claim: VolumeClaim, storage_class: StorageClass) -> Mask:
        traits = self._nodes.traits
        if not storage_class.provisioner:
            return np.zeros_like(traits.present)
        allowed = traits.selected(storage_class.nodes)
        driver = self._storage.drivers.get(storage_class.provisioner)
        if not (driver and driver.tracks_capacity):
            return allowed
        roomy = np.zeros_like(allowed)
        for capacity in self._storage.capacities_by_class.get(storage_class.name, {}).values():
            if capacity.largest >= claim.size:
                roomy |= traits.selected((capacity.nodes,))
        return allowed & roomy


def _is_meant_for(volume: Volume, claim: VolumeClaim) -> bool:
    kinds = [(each.storage_class, each.volume_mode, each.attributes_class) for each in (volume, claim)]
    return kinds[0] == kinds[1] and volume.size >= claim.size and volume.claim_uid in ("", claim.uid)
