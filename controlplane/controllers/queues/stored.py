"""Keeps what is needed to write to a queue object, and computes the patch from its status to the desired one."""

from typing import NamedTuple

from cache.model.queue import Problem
from cache.model.resources import CPU, MEMORY
from controlplane.kube.requests import patch_at, unless_missing
from controlplane.kube.writers.timestamps import timestamp
from watchers.api.protocol import Api, Object
from watchers.readers.fields import Fields

CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"

_LONGEST_MESSAGE = 2000
_IN_BYTES = (MEMORY, "ephemeral-storage", "hugepages-")


class StoredQueue(NamedTuple):
    uid: str
    version: str
    generation: int
    status: Object
    leaving: bool
    finalizers: tuple[str, ...]
    closed_by_parent: bool

    @classmethod
    def read(cls, obj: Object) -> "StoredQueue":
        root = Fields(obj)
        metadata = root.child("metadata")
        return cls(
            metadata.text("uid"),
            metadata.text("resourceVersion"),
            metadata.integer("generation"),
            dict(root.child("status").raw),
            metadata.has("deletionTimestamp"),
            tuple(metadata.raw.get("finalizers") or ()),
            metadata.child("annotations").text(CLOSED_BY_PARENT) == "true",
        )

    @property
    def conditions(self) -> list[Object]:
        return [dict(each.raw) for each in Fields(self.status).children("conditions")]

    def says(self, problem: Problem) -> bool:
        wanted = (problem.reason, problem.message[:_LONGEST_MESSAGE])
        return any((each.get("reason"), each.get("message")) == wanted for each in self.conditions)


class QueueCondition(NamedTuple):
    type: str
    holds: bool | None
    reason: str
    message: str


class Report(NamedTuple):
    """The desired status of an object."""

    status: Object
    """None removes a field, and a field that is not here is left alone."""
    conditions: tuple[QueueCondition, ...] = ()
    problem: Problem | None = None
    """Posted as a Warning event."""
    in_use: bool = False
    metadata: Object | None = None
    """A patch to write before the status."""


def if_ever_faulty(kind: str, stored: StoredQueue, problem: Problem | None) -> tuple[QueueCondition, ...]:
    """Return a condition for a kind that has none upstream, but only if the object has or had a problem."""
    if problem:
        return (QueueCondition(kind, False, *problem),)
    had_one = any(each.get("type") == kind for each in stored.conditions)
    return (QueueCondition(kind, True, "Ready", "It is valid"),) if had_one else ()


def quantity(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    suffix = ""
    for larger in ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei") if amount and resource.startswith(_IN_BYTES) else ():
        if amount % 1024:
            break
        amount, suffix = amount // 1024, larger
    return f"{amount}{suffix}"


def status_patch(stored: StoredQueue, report: Report, *, with_generation: bool) -> Object:
    patch = {}
    for name, wanted in report.status.items():
        # Typed clients leave out what is empty, and so may we. A count is written even then, for `kubectl get`.
        if (present := stored.status.get(name)) != wanted and (present or wanted or wanted == 0):
            patch[name] = _replacing(present, wanted)
    conditions = _merged(
        stored, report.conditions, {"observedGeneration": stored.generation} if with_generation else {}
    )
    return patch | ({"conditions": conditions} if conditions != stored.conditions else {})


def _replacing(present: object, wanted: object) -> object:
    """Return the merge patch that turns `present` into `wanted`, with None for each key that must go."""
    if not (isinstance(present, dict) and isinstance(wanted, dict)):
        return wanted
    return dict.fromkeys(present) | {name: _replacing(present.get(name), value) for name, value in wanted.items()}


def _merged(stored: StoredQueue, wanted: tuple[QueueCondition, ...], extra: Object) -> list[Object]:
    conditions = {str(each.get("type")): each for each in stored.conditions}
    for kind, holds, reason, message in wanted:
        before, status = conditions.get(kind, {}), "Unknown" if holds is None else str(holds)
        since = before.get("lastTransitionTime") if before.get("status") == status else None
        conditions[kind] = extra | {
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "lastTransitionTime": since or timestamp(),
        }
    return list(conditions.values()) if wanted else stored.conditions


async def patch_status(api: Api, path: str, version: str, status: Object) -> Object:
    """Patch the status. Some installed CRDs have no `/status`, and keep it in the object itself."""
    patched = await unless_missing(patch_at(api, f"{path}/status", version, {"status": status}))
    return patched or await patch_at(api, path, version, {"status": status})
