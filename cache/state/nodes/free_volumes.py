"""The unclaimed volumes of one storage class as arrays, so that choosing one for every node needs no Python loop."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from cache.model.hints import Mask
from cache.model.selectors import NodeSelector, matches
from cache.model.storage import Volume, VolumeClaim
from cache.state.nodes.traits import Traits

Choices = NDArray[np.intp]
"""For each node, an index into `FreeVolumes.volumes`, or their number where none serves."""


class FreeVolumes:
    """A snapshot, which is stale once a volume of the class or any node's traits change."""

    def __init__(self, volumes: Iterable[Volume], traits: Traits) -> None:
        self.traits_version, self._nodes = traits.version, len(traits.nodes)
        self.volumes = sorted(volumes, key=lambda volume: (volume.size, volume.name))
        self.index = {volume.name: index for index, volume in enumerate(self.volumes)}
        self._sizes = np.array([volume.size for volume in self.volumes], np.int64)
        self._suitable: dict[object, NDArray[np.bool_]] = {}
        # Volumes with the same node affinity form a group. `_rows` lists the nodes of each group in turn.
        groups: dict[NodeSelector, int] = {}
        self._group = np.array([groups.setdefault(volume.nodes, len(groups)) for volume in self.volumes], np.intp)
        reach = [traits.selected(selector).nonzero()[0] for selector in groups]
        self._groups = len(groups)
        self._rows = np.concatenate([np.zeros(0, np.intp), *reach])
        self._group_of_row = np.repeat(np.arange(len(reach)), [len(rows) for rows in reach])

    def suitable(self, claim: VolumeClaim, promised: Iterable[str]) -> NDArray[np.bool_]:
        kind = (claim.volume_mode, claim.attributes_class, claim.access_modes, claim.selector)
        if kind not in self._suitable:
            self._suitable[kind] = np.array([_suits(volume, claim) for volume in self.volumes], np.bool_)
        suitable = self._suitable[kind] & (self._sizes >= claim.size)
        suitable[[self.index[name] for name in promised if name in self.index]] = False
        return suitable

    def smallest(self, among: NDArray[np.bool_], taken: list[Choices]) -> Choices:
        """Choose, on each node, the smallest of these volumes that the pod's other claims have not taken there."""
        none = len(self.volumes)
        chosen = np.full(self._nodes, none, np.intp)
        left = np.flatnonzero(among)
        for _ in range(len(taken) + 1):
            firsts = np.full(self._groups, none, np.intp)
            np.minimum.at(firsts, self._group[left], left)
            offers = firsts[self._group_of_row]
            for theirs in taken:
                offers[offers == theirs[self._rows]] = none
            np.minimum.at(chosen, self._rows, offers)
            left = left[firsts[self._group[left]] != left]
        return chosen

    def serves(self, choices: Choices) -> Mask:
        return choices < len(self.volumes)


def _suits(volume: Volume, claim: VolumeClaim) -> bool:
    alike = (volume.volume_mode, volume.attributes_class) == (claim.volume_mode, claim.attributes_class)
    return alike and claim.access_modes <= volume.access_modes and matches(claim.selector, volume.labels)
