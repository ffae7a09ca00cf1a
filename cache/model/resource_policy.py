"""Pools of nodes that pods fill in order. A ResourcePolicy lists them, and each way of bursting is a fixed list."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from cache.model.resources import Resources
from cache.model.selectors import Effect, Labels, Operator, Requirement, Selector, Toleration

PLACE, MARK = "unit", "unit-mark"
"""Kinds of allocation: what a plan gives a pod, and the mark that a bound pod bears."""
MARK_ANNOTATION, MARK_FORMAT = "rouse.scheduler/unit", "v1:"
BURST_ANNOTATION = "alibabacloud.com/burst-resource"

VIRTUAL = Requirement("type", Operator.IN, ("virtual-kubelet",))
ORDINARY = VIRTUAL._replace(operator=Operator.NOT_IN)
WAIVER = Toleration("virtual-kubelet.io/provider", Operator.EXISTS, "waived", Effect.NO_SCHEDULE)
"""No pod's own `Exists` toleration has a value, so this one can be taken away again."""

Pairs = tuple[tuple[str, str], ...]


class PolicyUnit(NamedTuple):
    nodes: Selector
    mark: str = ""
    """Tells it from the policy's other units, and outlasts a change of its caps or of their order."""
    caps: tuple[tuple[str, int], ...] = ()
    """On summed requests. The number of pods is the resource `pods`."""
    labels: Pairs = ()
    default_labels: Pairs = ()
    """Those that yield to the pod's own."""
    annotations: Pairs = ()
    awaits_nodes: bool = False
    """Whether a timeout applies although it has no cap."""

    def labels_owed(self, borne: Labels) -> dict[str, str]:
        owed = {key: value for key, value in self.default_labels if key not in borne} | dict(self.labels)
        return {key: value for key, value in owed.items() if borne.get(key) != value}


class Patience(Enum):
    """What keeps a pod from passing on to the next unit when this one has no room."""

    NONE = auto()
    UNTIL_FULL = auto()
    UNTIL_FULL_OR_TIMEOUT = auto()
    UNTIL_TIMEOUT = auto()
    WHILE_PODS_LEAVE = auto()


@dataclass(frozen=True, slots=True)
class ResourcePolicy:
    title: str
    pools: tuple[PolicyUnit, ...] = field(hash=False)
    key: str = ""
    """`namespace/name`. A way of bursting has none, and counts nothing."""
    created: int = 0
    selector: Selector = ()
    group_by: tuple[str, ...] = ()
    patience: Patience = Patience.NONE
    timeout: float = 0
    preempts_early: bool = False
    counts_previous: bool = True
    counts_leaving: bool = False
    problem: str = ""

    def index_of(self, mark: str) -> int | None:
        return next((index for index, pool in enumerate(self.pools) if pool.mark == mark), None) if mark else None


BURSTS = {
    value: ResourcePolicy(f"{BURST_ANNOTATION}: {value}", tuple(PolicyUnit((kind,)) for kind in kinds))
    for value, kinds in (("ecs", [ORDINARY]), ("eci", [ORDINARY, VIRTUAL]), ("eci_only", [VIRTUAL]))
}


@dataclass(frozen=True, slots=True)
class Tiered:
    """The ask of a pod that bursts or that a policy selects."""

    policy: ResourcePolicy
    burst: str = ""
    """What the pod says itself."""
    group: tuple[str, ...] = ()
    """Its values of the policy's `group_by`."""
    counted: bool = True
    lacks_labels: frozenset[int] = frozenset()
    """Of a bound pod: the units whose labels it does not bear."""
    leaving: bool = False
    problem: str = ""


class UnitPlacement(NamedTuple):
    """The parts of an allocation. They are enough to count it where the pod is not known."""

    policy: str
    group: tuple[str, ...]
    mark: str
    position: int
    requests: Resources


class Turn(NamedTuple):
    """The subject of a signal: the use of one unit has moved in a way that may let a pod start."""

    policy: str
    group: tuple[str, ...]
    position: int
    event: str


FREED, FILLED, DRAINED = "freed", "filled", "drained"
