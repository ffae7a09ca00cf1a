"""Indexes the known Workloads, jobs and pods by the name of the Workload that they belong to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from cache.model.decision import Rejection
from cache.state.counts import drop_from
from watchers.api.protocol import Object
from watchers.readers.fields import Fields
from watchers.workloads.kinds import JobKind
from watchers.workloads.members import Key, QueuedObject, read_member
from watchers.workloads.mirror import pack, unpack, version_of

_LONGEST_LINEAGE = 8


@dataclass(slots=True)
class StoredWorkload:
    uid: str
    key: Key
    version: int
    packed: bytes
    owners: tuple[str, ...]
    has_checks: bool
    told: Rejection | None = None
    """The rejection that its QuotaReserved condition shows."""


class Inventory:
    def __init__(self, changed: Callable[[Iterable[Key]], None]) -> None:
        self.listeners = [changed]
        self.workloads: dict[str, StoredWorkload] = {}
        self.members: dict[str, QueuedObject] = {}
        self.departed = set[str]()
        """The uids of Workload owners whose deletion was watched, and so needs no confirming."""
        self.complaints: dict[str, str] = {}
        """The last warning posted on each object, by uid."""
        self._named: dict[Key, StoredWorkload] = {}
        self._owned: dict[str, dict[Key, None]] = {}
        self._under: dict[Key, dict[str, QueuedObject]] = {}
        self._children: dict[str, dict[str, QueuedObject]] = {}

    def changed(self, keys: Sequence[Key]) -> None:
        for listener in self.listeners:
            listener(keys)

    def every_key(self) -> list[Key]:
        return list(self._under | self._named)

    def workload(self, key: Key) -> StoredWorkload | None:
        return self._named.get(key)

    def under(self, key: Key) -> dict[str, QueuedObject]:
        """Return the jobs and pods that name this Workload, by uid."""
        return self._under.get(key, {})

    def object_of(self, key: Key) -> Object | None:
        """Return the job, or else its Workload."""
        known: list[QueuedObject | StoredWorkload | None] = [*self.under(key).values(), self.workload(key)]
        return unpack(known[0].packed) if known[0] else None

    def ancestors(self, member: QueuedObject) -> Iterator[QueuedObject | None]:
        """Yield the member's owners upwards, ending with None at one that has not been seen."""
        above: QueuedObject | None = member
        for _ in range(_LONGEST_LINEAGE):
            if above is None or not above.parent:
                return
            yield (above := self.members.get(above.parent))

    def put_workload(self, uid: str, obj: Object | None) -> None:
        old = self.workloads.pop(uid, None)
        self._replace_workload(uid, old, obj)
        self.departed.difference_update(owner for owner in (old.owners if old else ()) if owner not in self._owned)

    def _replace_workload(self, uid: str, old: StoredWorkload | None, obj: Object | None) -> None:
        if old and self._named.get(old.key) is old:
            del self._named[old.key]
            self._disown(old)
            self.changed([old.key])
        if obj is None:
            self.complaints.pop(uid, None)
            return
        metadata = obj["metadata"]
        key = metadata["namespace"], metadata["name"]
        owners = tuple(each["uid"] for each in metadata.get("ownerReferences") or ())
        new = self.workloads[uid] = StoredWorkload(
            uid,
            key,
            version_of(obj),
            pack(obj),
            owners,
            Fields(obj).child("status").has("admissionChecks"),
            old.told if old else None,
        )
        if (namesake := self._named.get(key)) is None or namesake.version < new.version:
            if namesake:  # Its deletion is still to be seen.
                self._disown(namesake)
            self._named[key] = new
            for owner in owners:
                self._owned.setdefault(owner, {})[key] = None
            self.changed([key])

    def put_member(self, kind: JobKind, uid: str, obj: Object | None) -> None:
        old, new = self.members.pop(uid, None), read_member(kind, obj) if obj else None
        if old:
            drop_from(self._children, old.parent, uid)
            if old.key:
                drop_from(self._under, old.key, uid)
        if new:
            self.members[uid] = new
            self.departed.discard(uid)
            new.arrival = old.arrival if old else new.arrival
            if new.parent:
                self._children.setdefault(new.parent, {})[uid] = new
            if new.key:
                self._under.setdefault(new.key, {})[uid] = new
        else:
            self._departs(uid)
        self.changed([each.key for each in (old, new) if each and each.key])
        if not (old and new) or (old.key, old.parent) != (new.key, new.parent):
            self.changed((*self._owned.get(uid, ()), *(each.key for each in self.made_by(uid) if each.key)))

    def _disown(self, stored: StoredWorkload) -> None:
        for owner in stored.owners:
            drop_from(self._owned, owner, stored.key)

    def _departs(self, uid: str) -> None:
        self.complaints.pop(uid, None)
        if uid in self._owned:
            self.departed.add(uid)

    def made_by(self, uid: str, depth: int = _LONGEST_LINEAGE) -> Iterator[QueuedObject]:
        """Yield the jobs and pods that descend from the job of this uid."""
        for child_uid, child in self._children.get(uid, {}).items() if depth else ():
            yield child
            yield from self.made_by(child_uid, depth - 1)
