"""The objects that a check has created in one cluster, indexed by their Workload."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from cache.state.counts import drop_from
from controlplane.controllers.workloads.steps import Precondition, Write
from controlplane.kube.requests import unless_missing
from watchers.api.protocol import Api, ApiError, Kind, Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields, quote
from watchers.workloads.kinds import KINDS
from watchers.workloads.members import Key
from watchers.workloads.mirror import Mirror, pack, unpack, version_of
from watchers.workloads.origin import read_versioned

_TIMEOUT = 10
_JOBS = {kind.api for kind in KINDS}


class Made(NamedTuple):
    kind: Kind
    obj: Object

    @property
    def name(self) -> str:
        return str(self.obj["metadata"]["name"])

    @property
    def leaving(self) -> int:
        """When the object's deletion began, or 0."""
        return Fields(self.obj).child("metadata").seconds("deletionTimestamp")

    def is_for(self, reservation: str) -> bool:
        """Return whether the object is for this quota reservation. Kueue's objects name none, and are adopted."""
        return made_for(self.obj).text("reservation", reservation) == reservation


def made_for(obj: Object) -> Fields:
    return read_versioned(Fields(obj).child("metadata").child("annotations"), kueue_keys.MADE_FOR_ANNOTATION)


class CreatedObjects:
    def __init__(
        self, api: Api, workload_of: Callable[[Kind, Object], str], changed: Callable[[Iterable[Key]], None]
    ) -> None:
        """`workload_of` returns the name of an object's Workload, or "" for an object that is not the check's."""
        self._api, self._workload_of, self._changed = api, workload_of, changed
        self._mirrors: dict[Kind, Mirror] = {}
        self._keys: dict[str, Key] = {}
        self.by_workload: dict[Key, dict[str, tuple[Kind, bytes]]] = {}
        self.on_silence: Callable[[], None] = lambda: None

    def sink(self, kind: Kind, reached: Callable[[int], None] = lambda _: None) -> Mirror:
        self._mirrors[kind] = Mirror(partial(self._store, kind), reached)
        return self._mirrors[kind]

    def of(self, key: Key) -> list[Made]:
        return [Made(kind, unpack(packed)) for kind, packed in self.by_workload.get(key, {}).values()]

    async def confirm(self, precondition: Precondition) -> None:
        found = await self._read_own(precondition.kind, precondition.namespace, precondition.name)
        if (version_of(found) if found else None) != precondition.version:
            raise ApiError(409, f"the watch of {precondition.kind} is behind")

    async def write(self, write: Write) -> None:
        """Make one write. A repeated creation succeeds, but one whose name an unrelated object has fails with 409."""
        method, kind, obj, *_ = write
        metadata, mirror = obj["metadata"], self._mirrors[kind]
        namespace, name = metadata["namespace"], metadata["name"]
        if method == "DELETE":
            waits = "Foreground" if kind in _JOBS else "Background"  # A job then lasts as long as its pods.
            obj = {"preconditions": {"uid": metadata["uid"]}, "propagationPolicy": waits}
        try:
            reply = await self._call(method, kind.path(namespace, "" if method == "POST" else name), obj)
        except ApiError as error:
            if method == "DELETE" and error.stale:
                return mirror.gone(metadata["uid"])
            if not (method == "POST" and error.status == 409):
                raise
            found = await self._read_own(kind, namespace, name)
            if found and self._workload_of(kind, found) == self._workload_of(kind, write.obj):
                return None
            raise ApiError(409, f"something else has the name {quote(name)}") from None
        if method == "DELETE" and not Fields(reply).child("metadata").texts("finalizers"):
            return mirror.gone(metadata["uid"])
        return mirror.replied(reply)

    async def _read_own(self, kind: Kind, namespace: str, name: str) -> Object | None:
        obj = await unless_missing(self._call("GET", kind.path(namespace, name), None))
        if not (obj and self._workload_of(kind, obj)):
            return None
        self._mirrors[kind].replied(obj)
        return obj

    async def _call(self, method: str, path: str, body: Object | None) -> Object:
        try:
            return await self._api.call(method, path, body, timeout=_TIMEOUT)
        except ApiError as error:
            if not error.status:
                self.on_silence()
            raise

    def _store(self, kind: Kind, uid: str, obj: Object | None) -> None:
        if old := self._keys.pop(uid, None):
            drop_from(self.by_workload, old, uid)
            self._changed([old])
        if obj and (name := self._workload_of(kind, obj)):
            key = self._keys[uid] = obj["metadata"]["namespace"], name
            self.by_workload.setdefault(key, {})[uid] = kind, pack(obj)
            self._changed([key])
