"""Storage objects, who uses them, and the volumes that are chosen for claims but not yet bound to them."""

from collections.abc import Iterator
from typing import Any, TypeVar

from cache.model.hints import Topic
from cache.model.reservation import VolumeChoice
from cache.model.shape import VolumeRef
from cache.model.storage import (
    AttachLimits,
    Attachment,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    StorageRecord,
    Volume,
    VolumeClaim,
)
from cache.state.counts import bump_in, drop_from
from cache.state.journal import Journal
from cache.state.nodes.free_volumes import FreeVolumes
from cache.state.nodes.traits import Traits

R = TypeVar("R", bound=StorageRecord)
Disk = tuple[str, str]
"""A driver, and what identifies one of its volumes."""


class Storage:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.version = 0
        self.claims: dict[str, VolumeClaim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.drivers: dict[str, StorageDriver] = {}
        self._limits: dict[str, AttachLimits] = {}
        self._tables: dict[type, dict[str, Any]] = {
            VolumeClaim: self.claims,
            Volume: self.volumes,
            StorageClass: self.classes,
            StorageDriver: self.drivers,
            AttachLimits: self._limits,
            StorageCapacity: {},
            Attachment: {},
        }
        self.volumes_by_claim: dict[str, dict[str, Volume]] = {}
        """Those whose `claimRef` names it."""
        self._unclaimed_by_class: dict[str, dict[str, Volume]] = {}
        self._free_volumes: dict[str, FreeVolumes] = {}
        self.capacities_by_class: dict[str, dict[str, StorageCapacity]] = {}
        self.users: dict[str, dict[str, int]] = {}
        """For each volume claim, how many placed pods use it on each node."""
        self.promises: dict[str, dict[tuple[str, str], int]] = {}
        """For each volume claim, the (volume, node) that reservations have chosen for it."""
        self.promised_volumes: dict[str, dict[str, int]] = {}
        self._claims_by_volume: dict[str, dict[str, VolumeClaim]] = {}
        self._claims_on: dict[str, dict[str, int]] = {}
        self._attachments_on: dict[str, dict[str, Attachment]] = {}
        self._attachments_by_volume: dict[str, dict[str, Attachment]] = {}
        self._headroom: dict[str, dict[str, int]] = {}
        self._nodes_by_headroom: dict[tuple[str, int], dict[str, None]] = {}
        self._stale_nodes: set[str] = set()

    def put(self, kind: type[R], key: str, record: R | None) -> None:
        """Store a record, or with None remove it."""
        table = self._tables[kind]
        old = table.pop(key, None)
        if record:
            table[key] = record
        if old != record:
            self.version += 1
            if old:
                self._index(old, present=False)
            if record:
                self._index(record, present=True)

    def charge(self, node: str, refs: tuple[VolumeRef, ...], choices: tuple[VolumeChoice, ...], sign: int) -> None:
        for ref in refs:
            bump_in(self.users, ref.key, node, sign)
            bump_in(self._claims_on, node, ref.key, sign)
            self._journal.signal(Topic.VOLUME_CLAIM, ref.key)
        for choice in choices:
            bump_in(self.promises, choice.claim, (choice.volume, node), sign)
            if volume := self.volumes.get(choice.volume):
                self._journal.signal(Topic.STORAGE_CLASS, volume.storage_class)
            if choice.volume:
                bump_in(self.promised_volumes, choice.volume, choice.claim, sign)
        if node in self._limits:
            self._stale_nodes.add(node)
        if sign < 0:
            self._journal.signal(Topic.DETACHED)

    def free_volumes(self, storage_class: str, traits: Traits) -> FreeVolumes | None:
        if storage_class not in self._unclaimed_by_class:
            return None
        free = self._free_volumes.get(storage_class)
        if free is None or free.traits_version != traits.version:
            free = self._free_volumes[storage_class] = FreeVolumes(
                self._unclaimed_by_class[storage_class].values(), traits
            )
        return free

    def disk(self, claim_key: str) -> Disk | None:
        """Return what a node attaches for this claim, if it attaches anything."""
        claim = self.claims.get(claim_key)
        if claim is None:
            return None
        if volume := self.volumes.get(claim.volume):
            return _disk(volume)
        storage_class = self.classes.get(claim.storage_class)
        return (storage_class.provisioner, claim.uid) if storage_class and storage_class.provisioner else None

    def disks_on(self, node: str) -> set[Disk]:
        disks = {self.disk(key) for key in self._claims_on.get(node, ())}
        for attachment in self._attachments_on.get(node, {}).values():
            volume = self.volumes.get(attachment.volume)
            disks.add(_disk(volume) if volume else None)
        return {disk for disk in disks if disk}

    def short_of(self, driver: str, count: int) -> Iterator[tuple[str, int]]:
        """Yield the nodes that cannot attach `count` more volumes of the driver, each with how many it can."""
        while self._stale_nodes:
            self._recount(self._stale_nodes.pop())
        for headroom in range(count):
            for node in self._nodes_by_headroom.get((driver, headroom), ()):
                yield node, headroom

    def _recount(self, node: str) -> None:
        for entry in self._headroom.pop(node, {}).items():
            drop_from(self._nodes_by_headroom, entry, node)
        if limits := self._limits.get(node):
            drivers = [driver for driver, _ in self.disks_on(node)]
            self._headroom[node] = {driver: max(0, most - drivers.count(driver)) for driver, most in limits.limits}
            for entry in self._headroom[node].items():
                self._nodes_by_headroom.setdefault(entry, {})[node] = None

    def _index(self, record: StorageRecord, *, present: bool) -> None:
        signal = self._journal.signal
        match record:
            case VolumeClaim():
                _file(self._claims_by_volume, record.volume, record, present)
                signal(Topic.VOLUME_CLAIM, record.key)
                self._disks_changed(*self.users.get(record.key, ()))
            case Volume():
                if record.claim:
                    _file(self.volumes_by_claim, record.claim, record, present)
                    signal(Topic.VOLUME_CLAIM, record.claim)
                elif record.available:
                    _file(self._unclaimed_by_class, record.storage_class, record, present)
                    self._free_volumes.pop(record.storage_class, None)
                    signal(Topic.STORAGE_CLASS, record.storage_class)
                signal(Topic.VOLUME, record.name)
                attached = [each.node for each in self._attachments_by_volume.get(record.name, {}).values()]
                claims = self._claims_by_volume.get(record.name, ())
                self._disks_changed(*(node for key in claims for node in self.users.get(key, ())), *attached)
            case StorageClass():
                signal(Topic.STORAGE_CLASS, record.name)
                self._disks_changed(*self._claims_on)
            case StorageDriver():
                signal(Topic.STORAGE_DRIVER, record.name)
            case StorageCapacity():
                _file(self.capacities_by_class, record.storage_class, record, present)
                signal(Topic.STORAGE_CLASS, record.storage_class)
            case AttachLimits():
                self._stale_nodes.discard(record.node)
                self._recount(record.node)
                signal(Topic.DETACHED)
            case Attachment():
                _file(self._attachments_on, record.node, record, present)
                _file(self._attachments_by_volume, record.volume, record, present)
                self._disks_changed(record.node)

    def _disks_changed(self, *nodes: str) -> None:
        if limited := self._limits.keys() & nodes:
            self._stale_nodes |= limited
            self._journal.signal(Topic.DETACHED)


def _disk(volume: Volume) -> Disk | None:
    return (volume.driver, volume.handle or volume.name) if volume.driver else None


def _file(index: dict[str, dict[str, R]], group: str, record: R, present: bool) -> None:
    if present:
        index.setdefault(group, {})[record[0]] = record
    else:
        drop_from(index, group, record[0])
