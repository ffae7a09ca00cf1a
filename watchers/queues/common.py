"""What the dialects' readers share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cache.model.queue import Flavor, Preemption, Problem, Queue, QueueId, QueueRef, Route, Tenancy, Whom
from watchers.queues.queue_kinds import Key, QueueKind
from watchers.readers.fields import Fields, Raw
from watchers.readers.quantity import clamp

INVALID = "InvalidSpec"

Records = Mapping[QueueKind, Mapping[Key, Any]]
"""What each object's reader made of it."""

ELASTIC = Queue("", fair=True, preemption=Preemption(Whom.LOWER, Whom.ANYBODY), tenancy=Tenancy.AFTER_PRIORITY)
"""How Volcano's and ACK's queues behave: they have no fields for it."""


@dataclass(slots=True)
class Assembly:
    """One dialect's part of the setup, and what its objects' status must say besides."""

    queues: dict[QueueId, Queue] = field(default_factory=dict)
    flavors: dict[str, Flavor] = field(default_factory=dict)
    routes: dict[QueueRef, Route] = field(default_factory=dict)
    objects: dict[QueueId, Key] = field(default_factory=dict)
    """The object that declares each queue. An implicit queue has none."""
    problems: dict[Key, Problem] = field(default_factory=dict)
    """Of objects that are not themselves a queue of the tree."""
    authorized: dict[QueueId, bool] = field(default_factory=dict)
    """Of each NamespaceQueue whose parents lead to a Queue."""
    needed: set[Key] = field(default_factory=set)
    """Objects that others refer to."""

    def add(self, queue: Queue, key: Key | None = None) -> None:
        # Amounts that could not be read make its work look borrowed, which must not get that work evicted.
        self.queues[queue.id] = queue._replace(reclaimable=False) if queue.problem else queue
        if key:
            self.objects[queue.id] = key


def invalid(subject: object, fields: Fields) -> Problem | None:
    return Problem(INVALID, f"{subject}: {fields.problem}") if fields.problem else None


def read_amount(holder: Fields, key: str, resource: str) -> int | None:
    return clamp(holder.nanos(key), resource) if holder.has(key) else None


def read_amounts(listed: Fields) -> dict[str, int]:
    """Read a resource list, and keep its zeros: a ceiling of 0 is not the absence of one."""
    return {name: amount for name in listed.raw if (amount := read_amount(listed, name, name)) is not None}


def check_at_most(listed: Fields, amounts: Mapping[str, int], bounds: Mapping[str, int], bound_name: str) -> None:
    for name, amount in amounts.items():
        if amount > bounds.get(name, amount):
            listed.reject(name, f"is above {bound_name}")


def read_condition(obj: Raw, kind: str) -> Fields:
    """Return a condition of the object. A fault in the status is none of the spec's, so it is not noted."""
    conditions = Fields(obj).child("status").children("conditions")
    return next((each for each in conditions if each.text("type") == kind), Fields({}))
