"""Dynamic resource allocation: what drivers publish, what claims ask for, and what they are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cache.model.selectors import NodeSelector, Taint, Toleration

MOST_DEVICES, MOST_USERS = 32, 256
"""Of one claim, as the API server has it."""

FINALIZER = "resource.kubernetes.io/delete-protection"

PoolId = tuple[str, str]
"""The driver and the pool's name."""
Place = str | NodeSelector
"""From where a device can be reached: one node, or those that a selector admits."""
Attribute = tuple[str, int | bool | str]
"""Its type and its value."""
Nanos = tuple[tuple[str, int], ...]
"""Billionths, by name."""


def qualified(name: str, driver: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


class Capacity(NamedTuple):
    name: str
    """As the driver spells it."""
    value: int
    default: int | None = None
    choices: tuple[int, ...] = ()
    least: int = 0
    most: int | None = None
    step: int = 0

    def share(self, asked: int | None) -> int | None:
        """Return what a request takes of it once rounded up. None if no such share is allowed."""
        if asked is None:
            return self.value if self.default is None else self.default
        if self.choices:
            return min((each for each in self.choices if each >= asked), default=None)
        amount = max(asked, self.least)
        amount += -(amount - self.least) % self.step if self.step else 0
        return amount if self.most is None or amount <= self.most else None


class Device(NamedTuple):
    pool: PoolId
    name: str
    place: Place
    attributes: Mapping[str, Attribute]
    """By `domain/name`, as are the capacities."""
    capacities: Mapping[str, Capacity]
    counters: tuple[tuple[tuple[str, str], int], ...] = ()
    """What it takes, while in use, of each (counter set, counter) of its pool."""
    taints: tuple[Taint, ...] = ()
    shareable: bool = False
    binds_to_node: bool = False
    has_binding_conditions: bool = False


class ResourceSlice(NamedTuple):
    pool: PoolId
    generation: int
    siblings: int
    """How many slices its pool has at this generation, itself included."""
    places: tuple[Place, ...]
    devices: tuple[Device, ...]
    counter_sets: tuple[tuple[str, Nanos], ...]
    unreadable: bool


class TaintRule(NamedTuple):
    """An empty name matches any."""

    driver: str
    pool: str
    device: str
    taint: Taint


class DeviceClass(NamedTuple):
    selectors: tuple[str, ...]
    config: tuple[bytes, ...]
    """JSON, which is copied into allocations."""
    extended_resource: str
    problem: str


class DeviceRequestOption(NamedTuple):
    """One way to meet a request."""

    name: str
    """`request` or `request/alternative`."""
    device_class: str
    selectors: tuple[str, ...] = ()
    number: int | None = 1
    """None stands for all that match."""
    capacity: Nanos = ()
    tolerations: tuple[Toleration, ...] = ()
    admin: bool = False
    stated_tolerations: bytes = b""
    """JSON, which is copied into allocations."""


class Constraint(NamedTuple):
    attribute: str
    distinct: bool
    requests: tuple[str, ...] = ()

    def covers(self, option: str) -> bool:
        return not self.requests or option in self.requests or option.partition("/")[0] in self.requests


@dataclass(frozen=True, slots=True)
class ClaimSpec:
    digest: str
    requests: tuple[tuple[DeviceRequestOption, ...], ...] = field(compare=False)
    constraints: tuple[Constraint, ...] = field(compare=False)
    config: tuple[bytes, ...] = field(compare=False)
    problem: str = ""


class Pick(NamedTuple):
    request: str
    driver: str
    pool: str
    device: str
    admin: bool = False
    share: tuple[tuple[str, str], ...] | None = None
    """Billionths of each capacity, as text since they exceed 64 bits. With None it has the whole device."""


Picks = tuple[Pick, ...]
"""Sorted."""


class DeviceAllocation(NamedTuple):
    picks: Picks
    nodes: NodeSelector


@dataclass(frozen=True, slots=True)
class ResourceClaim:
    version: int = field(compare=False)
    spec: ClaimSpec
    controller: str
    deleting: bool
    allocation: DeviceAllocation | None
    reserved: frozenset[str]
    """The uids of its consumers."""
    unmet_condition: str
    """A binding condition of its allocation that is not true."""
    temporary: bool
    """It has the finalizer, without which the controller manager leaves its allocation after the last consumer."""
