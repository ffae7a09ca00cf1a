"""The events that `kubectl describe pod` shows."""

from datetime import datetime
from functools import partial
from random import Random

from cache.model.claim import Claim
from cache.model.pod import Pod
from controlplane.writers.outbox import Outbox
from controlplane.writers.timestamps import micro_timestamp, moment
from watchers.api.kinds import EVENTS
from watchers.api.protocol import Api

_LONGEST_NOTE = 1024  # bytes
_NORMAL, _WARNING = "Normal", "Warning"


class Events:
    def __init__(self, api: Api, outbox: Outbox, *, controller: str, identity: str, rng: Random) -> None:
        self._api, self._outbox, self._controller, self._identity, self._rng = api, outbox, controller, identity, rng

    def scheduled(self, claim: Claim) -> None:
        note = f"Successfully assigned {claim.namespace}/{claim.name} to {claim.node}"
        self._post(claim, _NORMAL, "Scheduled", "Binding", note)

    def awaits_volumes(self, claim: Claim, what: str) -> None:
        self._post(claim, _NORMAL, "WaitingForVolumes", "Binding", f"Has room on {claim.node} and waits for {what}")

    def failed(self, pod: Pod, message: str) -> None:
        self._post(pod, _WARNING, "FailedScheduling", "Scheduling", message)

    def evicted(self, pod: Pod, message: str) -> None:
        self._post(pod, _WARNING, "GangRolledBack", "Evicting", message)

    def _post(self, pod: Pod | Claim, kind: str, reason: str, action: str, note: str) -> None:
        # Named now, so that a second try after a lost reply cannot make a second event.
        # `kubectl describe` lists such events by name, so the time comes first.
        time = moment()
        name = f"{pod.name[:200].rstrip('.-')}.{int(time.timestamp() * 1e6):014x}{self._rng.getrandbits(24):06x}"
        self._outbox.post_event(name, partial(self._write, name, time, pod, kind, reason, action, note))

    async def _write(
        self, name: str, time: datetime, pod: Pod | Claim, kind: str, reason: str, action: str, note: str
    ) -> None:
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
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
        }
        await self._api.call("POST", EVENTS.path(pod.namespace), event)
