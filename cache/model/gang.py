"""How pods declare that they start together."""

from collections.abc import Iterable, Mapping
from enum import Enum, StrEnum
from types import MappingProxyType
from typing import NamedTuple

from cache.model.queue import QueueRef
from cache.model.resources import Resources
from cache.model.selectors import Labels
from cache.model.topology import Layout

JOB_FAMILY = "job/"
"""Followed by the uid of an Indexed Job."""


class GangKey(NamedTuple):
    namespace: str
    name: str
    family: str
    """Groups of different APIs may share a name without being the same gang."""

    @property
    def declarer(self) -> str:
        """The kind of object that states its minimum."""
        return "Job" if self.family.startswith(JOB_FAMILY) else "PodGroup"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


GangsKey = tuple[GangKey, ...]
JobKey = str | GangsKey
"""The uid of a lone pod or of a workload, or the gangs that start together."""


class Counting(Enum):
    """Which members, besides those being placed, count towards the minimum."""

    NONE = "none"
    RUNNING = "running"
    RUNNING_AND_SUCCEEDED = "running and succeeded"
    ONCE = "once"
    """After its first start the gang has no minimum."""


class GangRule(NamedTuple):
    minimum: int
    role_minimums: tuple[tuple[str, int], ...] = ()
    counting: Counting | None = None
    """None leaves it to the other declarations of the gang, and in the end to the default."""
    together: tuple[GangKey, ...] = ()
    """Sorted: gangs of which none starts before all can, this one included. Empty for a gang on its own."""
    min_free: Resources = ()
    """What must be free in the whole cluster before the gang is tried."""
    priority_class: str = ""
    queue: QueueRef | None = None
    """It overrides what the pods say."""
    group_charge: Resources = ()
    """The quota that its group keeps from being queued until its pods have come."""
    whole: bool = False
    """Whether its pods above the minimum, too, are evicted only with all the others."""
    layout: Layout | None = None
    priority: int | None = None
    """It overrides the class, and what the pods say."""
    preempts: bool = True
    overrides_group: bool = False
    """Whether this minimum of the pods counts even where a group object states a lower one."""


def combined_layout(rules: Iterable[GangRule | None]) -> Layout | None:
    """Return the first layout that these rules state, with the first nearness that any of them states."""
    layouts = [rule.layout for rule in rules if rule and rule.layout]
    near = next((each.near for each in layouts if each.near), None)
    return layouts[0]._replace(near=near) if layouts else None


class Membership(NamedTuple):
    gang: GangKey
    role: str = ""
    rule: GangRule | None = None
    """What the pod itself says of its gang. A minimum of 0 here leaves the minimum to a group object."""


class GroupApi(StrEnum):
    COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"
    COSCHEDULING_LEGACY = "scheduling.sigs.k8s.io/v1alpha1"
    VOLCANO = "scheduling.volcano.sh/v1beta1"
    UPSTREAM = "scheduling.k8s.io/v1beta1"
    UPSTREAM_ALPHA = "scheduling.k8s.io/v1alpha2"
    JOB = "batch/v1"


class ClaimEntry(NamedTuple):
    """An entry of `spec.resourceClaims`. A pod shares its group's claim if both have the same."""

    name: str
    claim: str
    template: str


class PodGroup(NamedTuple):
    """An API object that declares a gang."""

    key: GangKey
    api: GroupApi
    uid: str
    version: int
    created: int
    rule: GangRule
    status: Mapping[str, object]
    """As last seen, so that it is only written when it differs."""
    problem: str = ""
    """Why its gang cannot be scheduled as written: names the object, the field and the cause."""
    generation: int = 0
    labels: Labels = MappingProxyType({})
    owner: str = ""
    """The uid of its controller."""
    claims: frozenset[ClaimEntry] = frozenset()
    traceparent: str = ""
