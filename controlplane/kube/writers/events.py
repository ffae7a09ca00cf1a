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
        self.post(_regarding(assumed), "Scheduled", "Binding", note)

    def awaits_volumes(self, assumed: Reservation, what: str) -> None:
        note = f"Has room on {assumed.node} and waits for {what}"
        self.post(_regarding(assumed), "WaitingForVolumes", "Binding", note)

    def failed(self, pod: Pod, message: str) -> None:
        self.post(_regarding(pod), "FailedScheduling", "Scheduling", message, warns=True)

    def evicted(self, pod: Pod, message: str) -> None:
        self.post(_regarding(pod), "GangRolledBack", "Evicting", message, warns=True)

    def preempted(self, pod: Pod, message: str) -> None:
        self.post(_regarding(pod), "Preempted", "Preempting", message)

    def post(self, regarding: Regarding, reason: str, action: str, note: str, *, warns: bool = False) -> None:
        kind = "Warning" if warns else "Normal"
        event = _Event(moment(), self._rng.getrandbits(24), regarding, kind, reason, action, note)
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


def _regarding(pod: Pod | Reservation) -> Regarding:
    return Regarding("v1", "Pod", pod.namespace, pod.name, pod.uid)
