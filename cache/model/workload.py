"""Work that is admitted as a whole, before its pods exist or may be scheduled."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from cache.model.gang import Membership
from cache.model.pod import Owner, Pod
from cache.model.queue import JOBS, NO_FLAVOR, Demand, FlavorResource, Queue, QueueId, QueueRef, demand
from cache.model.resources import Resources
from cache.model.run_time import JobClass
from cache.model.terms import USUAL_TERMS, Terms
from cache.model.topology import SetLayout


class Subject(StrEnum):
    """The kinds of object that a decision is written to."""

    POD = "pod"
    WORKLOAD = "workload"
    GROUP = "group"
    """A Volcano PodGroup that has no pods yet."""


class Resizing(StrEnum):
    """Who changes the size of a workload while it runs. The values are stored."""

    NEVER = ""
    BY_OWNER = "owner"
    """An elastic job or a StatefulSet."""
    BY_ROUSE = "rouse"
    """A Job with a least parallelism, which gives up single pods and gets them back."""


class Template(NamedTuple):
    name: str
    pod: Pod
    """Stands for each of the pods. Its uid is `<the workload's uid>/<name>`; if `ours`, nodes are reserved."""
    size: int
    """How many pods, without those that have finished for good."""
    minimum: int
    priority_class: str = ""
    """Of its pods."""
    layout: SetLayout | None = None
    membership: Membership | None = None
    """The gang that its pods will join."""


class PodSetAssignment(NamedTuple):
    name: str
    size: int
    each: Demand
    """What one pod is charged."""
    nodes: tuple[tuple[str, int], ...] = ()
    """The names of the nodes that are reserved for it, with how many pods each takes."""


class Admission(NamedTuple):
    queue: QueueId
    sets: tuple[PodSetAssignment, ...]
    """One for each template, in their order."""


class Past(NamedTuple):
    """What a workload's status says of its earlier runs, and of its end."""

    seconds: int = 0
    evictions: int = 0
    outcome: str = ""
    submitted: int = 0


class Remarks(NamedTuple):
    """What a workload's object says that changes no decision, but explains how it stands."""

    kept_out: Literal["", "deleted", "deactivated", "gated", "suspended", "backing off"] = ""
    """Why it asks for no quota."""
    requeue_at: int = 0
    message: str = ""
    """Of its end, or else of its last eviction."""
    awaited_checks: tuple[str, ...] = ()
    pods_ready: bool = False


_NO_PAST, NO_REMARKS = Past(), Remarks()


@dataclass(slots=True)
class Workload:
    """Two records of a workload are equal when they differ in nothing that could change a decision."""

    uid: str
    namespace: str
    name: str
    version: int = field(compare=False)
    queue: QueueRef
    templates: tuple[Template, ...]
    created: int
    """Its age in the order, in Unix seconds: its creation, or a later eviction that sent it to the back."""
    priority: int = 0
    terms: Terms = USUAL_TERMS
    pending: bool = True
    """Whether it asks for quota now: it has none, is active and unfinished, and is not backing off."""
    finished: bool = False
    admission: Admission | None = None
    """None once it has finished."""
    quota_reserved_at: int = 0
    admitted_at: int = 0
    """When its checks had passed as well, or 0."""
    evicted_at: int = 0
    """When it was told to give up the admission that it still has, or 0."""
    requeued_at: int = 0
    """When it was last evicted, or admitted again after that."""
    evicted_for: str = ""
    """The reason of its last eviction, until it has quota again."""
    problem: str = ""
    """Why it cannot be admitted as written: names the object, the field and the cause."""
    subject: Subject = Subject.WORKLOAD
    quota_only: bool = False
    """Whether its pods may never come. It then evicts nobody, reserves nothing and cannot be evicted."""
    resizes: Resizing = Resizing.NEVER
    amended_at: int = 0
    """When its admission was last repaired or resized, or 0."""
    says_it_lacks: bool = field(default=False, compare=False)
    """Whether its conditions say that it is being repaired, or waits to grow."""
    lost_nodes: bool = False
    """Whether it waits because it could not be repaired."""
    owner: str = ""
    """The uid of the job that controls it."""
    arrival: int = field(default=0, compare=False)
    """Orders workloads created in the same second. Left at 0, it becomes the version that was first seen."""
    quota_reserved_version: int = field(default=0, compare=False)
    """Kept by the state: orders workloads admitted in the same second."""
    job_class: JobClass | None = field(default=None, compare=False)
    """Kept by the state, as of its admission."""
    past: Past = field(default=_NO_PAST, compare=False)
    remarks: Remarks = field(default=NO_REMARKS, compare=False)
    traceparent: str = field(default="", compare=False)
    made_for: Owner | None = field(default=None, compare=False)
    """The job that it stands for."""


def in_flavors(amounts: Resources, queue: Queue, sets: Iterable[PodSetAssignment]) -> Demand:
    """Return amounts that belong to no one pod set, each in the flavor that some set has for it, or else the first."""
    flavors = {name: group.flavors[0] for group in queue.groups or () for name in group.resources if group.flavors}
    flavors |= {name: flavor for assignment in sets for (flavor, name), _ in assignment.each}
    return tuple(((flavors.get(name, NO_FLAVOR), name), amount) for name, amount in amounts)


def total_demand(sets: Iterable[PodSetAssignment], workload: Workload | None, extra: Demand = ()) -> Demand:
    """Return what these pod sets charge together. Outside a ClusterQueue a workload also counts as a job."""
    total = Counter[FlavorResource]()
    for flavor_resource, amount in extra:
        total[flavor_resource] += amount
    for assignment in sets:
        for flavor_resource, amount in assignment.each:
            total[flavor_resource] += amount * assignment.size
    if not (workload and workload.quota_only) and any(flavor == NO_FLAVOR and n for (flavor, _), n in total.items()):
        total[JOBS] = 1
    return demand(total)
