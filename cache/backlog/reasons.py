"""Why each parked job waits, kept where any replica can look it up."""

import hashlib
from functools import lru_cache
from typing import Any

import orjson

from cache.model.decision import Rejection
from cache.model.gang import JobKey
from cache.model.hints import At, Filtered, FreeInTotal, Paced, QueueingHint, QuotaRoom, Room, Signal, Topic, Usable
from cache.state.counts import bump

FORMAT = 1


class Reasons:
    """A flat table: `job:<id>` holds a digest, and `reason:<digest>` the record that many jobs may share."""

    def __init__(self) -> None:
        self.fields: dict[str, bytes] = {}
        self._users: dict[bytes, int] = {}

    def put(self, key: JobKey, rejection: Rejection | None) -> list[str]:
        """Store the job's reason, or with None remove it. Return the fields that have changed."""
        name = job_field(key)
        old = self.fields.get(name)
        digest, record = _stored_form(rejection) if rejection else (None, b"")
        if digest == old:
            return []
        changed = [name]
        if digest:
            self.fields[name] = digest
            bump(self._users, digest, 1)
            if self._users[digest] == 1:
                changed.insert(0, reason_field(digest))
                self.fields[changed[0]] = record
        else:
            del self.fields[name]
        if old:
            bump(self._users, old, -1)
            if old not in self._users:
                changed.append(reason_field(old))
                del self.fields[changed[-1]]
        return changed

    def get(self, key: JobKey) -> dict[str, Any] | None:
        digest = self.fields.get(job_field(key))
        return orjson.loads(self.fields[reason_field(digest)]) if digest else None


def job_field(key: JobKey) -> str:
    return "job:" + (key if isinstance(key, str) else ",".join("/".join(gang) for gang in key))


def reason_field(digest: bytes) -> str:
    return "reason:" + digest.decode()


@lru_cache(maxsize=256)
def _stored_form(rejection: Rejection) -> tuple[bytes, bytes]:
    hints = [*sorted({describe(hint) for hint in rejection.hints}), "the job itself changes"]
    record = {"format": FORMAT, "reason": rejection.reason, "message": rejection.message, "wakesWhen": hints}
    stored = orjson.dumps(record)
    return hashlib.blake2b(stored, digest_size=10).hexdigest().encode(), stored


def describe(hint: QueueingHint) -> str:
    match hint:
        case Signal(topic=topic):
            return Topic(topic).value
        case Paced(signal=signal) | Filtered(signal=signal):
            return describe(signal)
        case At():
            return "a time limit passes"
        case QuotaRoom(queue=queue, flavor_resource=(_, resource)):
            return f"{queue} has enough {resource} left"
        case Usable(requests=()):
            return "there is a node that it may use"
        case Usable():
            return "the nodes that it may use would be enough if they were empty"
        case FreeInTotal(resource=resource):
            return f"enough {resource} is free in the whole cluster"
        case Room(needed=1):
            return "a node that it may use has room for a pod"
        case Room(needed=needed):
            return f"the nodes that it may use have room for {needed} pods"
