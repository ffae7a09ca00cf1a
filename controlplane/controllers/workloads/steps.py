"""A step: the next writes for one Workload and its job. Steps are decided without I/O."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from controlplane.kube.writers.events import Regarding
from controlplane.runtime.work_queue import Rank
from watchers.api.protocol import Kind, Object


class Lane(IntEnum):
    URGENT = 0
    """Whatever starts or stops a job, or frees quota."""
    CREATE = 1
    STATUS = 2


class Write(NamedTuple):
    """One request. An update carries the object's resourceVersion, and a deletion its uid."""

    method: str
    kind: Kind
    obj: Object
    subresource: str = ""
    site: str = ""
    """The cluster in which an admission check keeps the object. Empty for Workloads and jobs of this cluster."""


class Precondition(NamedTuple):
    """A version seen in a watch that the API server must confirm, since watches of different kinds are not ordered."""

    kind: Kind
    namespace: str
    name: str
    version: int | None = None
    """None means that the object does not exist."""
    uid: str = ""
    """If given, another object of that name does not count."""
    site: str = ""


class Event(NamedTuple):
    """An event to post."""

    regarding: Regarding
    reason: str
    note: str
    warns: bool = False


class Step(NamedTuple):
    writes: Sequence[Write]
    notices: Sequence[Event] = ()
    """Posted once the writes, which go out together, have succeeded."""
    preconditions: Sequence[Precondition] = ()
    lane: Lane = Lane.URGENT
    rank: Rank = ()


def regarding(obj: Object) -> Regarding:
    metadata = obj["metadata"]
    return Regarding(obj["apiVersion"], obj["kind"], metadata["namespace"], metadata["name"], metadata.get("uid", ""))
