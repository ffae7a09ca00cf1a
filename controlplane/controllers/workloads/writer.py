"""Makes the writes of a step, and passes the replies to the mirrors without waiting for the watch."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Mapping
from urllib.parse import quote

from controlplane.controllers.context import Context
from controlplane.controllers.workloads.steps import Event, Precondition, Step, Write, regarding
from controlplane.kube.requests import unless_missing
from controlplane.kube.writers.events import Regarding
from controlplane.runtime.pulse import now
from watchers.api.protocol import ApiError, Kind, Object
from watchers.workloads.mirror import Mirror, version_of

_FRESH_FOR = 2.0  # seconds for which a reply confirms a precondition without a read
_TIMEOUT = 15
_ACTION = "Queueing"


class Writer:
    def __init__(
        self, context: Context, mirrors: Mapping[Kind, Mirror], complain: Callable[[Event], None] | None = None
    ) -> None:
        self._context, self._api, self._mirrors = context, context.api, mirrors
        self._complain = complain or self.post
        self._fresh = OrderedDict[Precondition, float]()

    async def take(self, step: Step) -> None:
        """Confirm the step's preconditions and make its writes. Raise ApiError, with 409 if a precondition fails."""
        for precondition in step.preconditions:
            await self._confirm(precondition)
        if len(step.writes) == 1:
            await self._write(step.writes[0])
            failures = {}
        else:
            results = await asyncio.gather(*map(self._write, step.writes), return_exceptions=True)
            failures = {w.obj["metadata"]["uid"]: error for w, error in zip(step.writes, results, strict=True) if error}
        for notice in step.notices:
            if notice.regarding.uid not in failures:
                self.post(notice)
        for failure in failures.values():
            raise failure

    def post(self, notice: Event) -> None:
        self._context.events.post(notice.regarding, notice.reason, _ACTION, notice.note, warns=notice.warns)

    async def refresh(self, kind: Kind, namespace: str, name: str, uid: str) -> None:
        """Bring the mirror up to date about one object."""
        obj = await self._read(kind, namespace, name)
        if obj is None or obj["metadata"]["uid"] != uid:
            self._mirrors[kind].gone(uid)
        else:
            self._mirrors[kind].replied(obj)

    async def _confirm(self, precondition: Precondition) -> None:
        if precondition in self._fresh and now() < self._fresh[precondition] + _FRESH_FOR:
            return
        obj = await self._read(precondition.kind, precondition.namespace, precondition.name)
        if obj and precondition.uid and obj["metadata"]["uid"] != precondition.uid:
            obj = None
        if (version_of(obj) if obj else None) != precondition.version:
            raise ApiError(409, f"the watch of {precondition.kind} is behind")

    async def _read(self, kind: Kind, namespace: str, name: str) -> Object | None:
        if name in ("", ".", "..") or "/" in name or "%" in name:  # A user's annotation can name anything.
            return None
        path = kind.path(namespace, quote(name, safe=""))
        return await unless_missing(self._api.call("GET", path, timeout=_TIMEOUT)) or None

    async def _write(self, write: Write) -> None:
        method, kind, obj, subresource, _ = write
        metadata, mirror = obj["metadata"], self._mirrors[kind]
        path = kind.path(metadata["namespace"], "" if method == "POST" else metadata["name"])
        body = (
            {"preconditions": {"uid": metadata["uid"]}, "propagationPolicy": "Background"}
            if method == "DELETE"
            else obj
        )
        try:
            reply = await self._api.call(
                method, f"{path}/{subresource}" if subresource else path, body, timeout=_TIMEOUT
            )
        except ApiError as error:
            if not error.transient and not error.stale:
                note = f"The API server refused a write to {obj['kind']} {metadata['name']}: {error.message}"
                self._complain(Event(_concerned(obj), "WriteRefused", note, warns=True))
            raise
        if _has_gone(method, reply):
            mirror.gone(metadata["uid"])
            return
        mirror.replied(reply)
        self._fresh[Precondition(kind, metadata["namespace"], metadata["name"], version_of(reply))] = moment = now()
        while next(iter(self._fresh.values())) < moment - _FRESH_FOR:
            self._fresh.popitem(last=False)


def _has_gone(method: str, reply: Object) -> bool:
    metadata = reply.get("metadata") or {}
    deleted = method == "DELETE" or "deletionTimestamp" in metadata
    return deleted and not (metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds"))


def _concerned(obj: Object) -> Regarding:
    """Return the object to post an event on. For a Workload that could not be created, that is its job."""
    metadata = obj["metadata"]
    if "uid" in metadata:
        return regarding(obj)
    owner = metadata["ownerReferences"][0]
    return Regarding(owner["apiVersion"], owner["kind"], metadata["namespace"], owner["name"], owner["uid"])
