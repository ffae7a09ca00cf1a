"""The events that `kubectl describe` shows."""

import re
from datetime import datetime
from functools import partial
from random import Random
from typing import NamedTuple

from cache.model.pod import Pod
from cache.model.reservation import Reservation
from controlplane.kube.writers.outbox import Outbox
from controlplane.kube.writers.timestamps import micro_timestamp, moment
from watchers.api.kinds import EVENTS
from watchers.api.protocol import Api

_LONGEST_NOTE = 1024  # bytes
_LONGEST_CONTROLLER = 63  # A scheduler's name may be longer.
_NORMAL, _WARNING = "Normal", "Warning"


class Regarding(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


class _Event(NamedTuple):
    time: datetime
    serial: int
    regarding: Regarding
    kind: str
    reason: str
    action: str
    note: str


class Events:
    def __init__(self, api: Api, outbox: Outbox, *, controller: str, identity: str, rng: Random) -> None:
        self._api, self._outbox, self._identity, self._rng = api, outbox, identity, rng
        self._controller = controller[:_LONGEST_CONTROLLER].rstrip(".-")

    def scheduled(self, assumed: Reservation) -> None:
        note = f"Successfully assigned {assumed.namespace}/{assumed.name} to {assumed.node}"
        self._post(assumed, _NORMAL, "Scheduled", "Binding", note)

    def awaits_volumes(self, assumed: Reservation, what: str) -> None:
        self._post(assumed, _NORMAL, "WaitingForVolumes", "Binding", f"Has room on {assumed.node} and waits for {what}")

    def failed(self, pod: Pod, message: str) -> None:
        self._post(pod, _WARNING, "FailedScheduling", "Scheduling", message)

    def evicted(self, pod: Pod, message: str) -> None:
        self._post(pod, _WARNING, "GangRolledBack", "Evicting", message)

    def preempted(self, pod: Pod, message: str) -> None:
        self._post(pod, _NORMAL, "Preempted", "Preempting", message)

    def _post(self, pod: Pod | Reservation, kind: str, reason: str, action: str, note: str) -> None:
        self.post(
            Regarding("v1", "Pod", pod.namespace, pod.name, pod.uid), reason, action, note, warns=kind == _WARNING
        )

    def post(self, regarding: Regarding, reason: str, action: str, note: str, *, warns: bool = False) -> None:
        event = _Event(
            moment(), self._rng.getrandbits(24), regarding, _WARNING if warns else _NORMAL, reason, action, note
        )
        self._outbox.post_event(object(), partial(self._write, event))

    async def _write(self, posted: _Event) -> None:
        time, serial, regarding, kind, reason, action, note = posted
        # Every try has the same name, so that one after a lost reply cannot make a second event.
        # `kubectl describe` lists such events by name, so the time comes first.
        stem = re.sub("[^a-z0-9]+", "-", regarding.name.lower())[:200].strip("-") or "event"
        name = f"{stem}.{int(time.timestamp() * 1e6):014x}{serial:06x}"
        event = {
            "apiVersion": EVENTS.api_version,
            "kind": "Event",
            "metadata": {"name": name},
            "eventTime": micro_timestamp(time),
            "reportingController": self._controller,
            "reportingInstance": self._identity,
            "type": kind,
            "reason": reason,
            "action": action,
            "note": note.encode()[:_LONGEST_NOTE].decode(errors="ignore"),
            "regarding": {
                "apiVersion": regarding.api_version,
                "kind": regarding.kind,
                "namespace": regarding.namespace,
                "name": regarding.name,
                "uid": regarding.uid,
            },
        }
        await self._api.call("POST", EVENTS.path(regarding.namespace or "default"), event)
