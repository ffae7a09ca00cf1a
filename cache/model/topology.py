"""The network as its objects describe it, and how near to each other the pods of a job must or should be."""

from typing import NamedTuple

from cache.model.selectors import Selector


class HyperNodeMembers(NamedTuple):
    names: frozenset[str] = frozenset()
    patterns: tuple[str, ...] = ()
    """In RE2's syntax. Each may match any part of a name."""
    selectors: tuple[Selector, ...] = ()


class HyperNode(NamedTuple):
    tier: int
    tier_name: str = ""
    nodes: HyperNodeMembers = HyperNodeMembers()
    domains: HyperNodeMembers = HyperNodeMembers()
    """Other HyperNodes."""
    problem: str = ""
    """Why some of it was left out: names the field and the cause."""


class Level(NamedTuple):
    """A division of the nodes into domains, named in one of three ways."""

    label: str = ""
    """A node label: nodes that share its value form a domain, and a node without it is in none."""
    tier_name: str = ""
    """The tier of the HyperNodes that have this `tierName`."""
    tier: int = 0
    """The HyperNodes of this tier, where neither of the others is given."""
    among: tuple[str, ...] = ()
    """The labels of all the levels, widest first, where `label` is one of a Kueue Topology."""

    def __str__(self) -> str:
        return f"label {self.label}" if self.label else f"tier {self.tier_name or self.tier}"


LOWEST_TIER = Level(tier=0)


class Nearness(NamedTuple):
    """How near pods must or should be to each other. Either way the tightest domain that fits is taken."""

    level: Level
    hard: bool = True
    """Whether the pods wait for one domain of the level, or may go to ever wider ones."""


class SubgroupRule(NamedTuple):
    """Pods that it selects, and that agree in the labels `keys`, form a gang within the gang."""

    name: str
    selector: Selector
    keys: tuple[str, ...]
    size: int = 1
    least: int = 0
    """How many such subgroups the gang needs."""
    near: Nearness | None = None


class Apart(NamedTuple):
    """Keeps a gang out of the domains in which other groups have pods."""

    level: Level
    groups: Selector
    namespaces: Selector | None = None
    """None stands for the gang's own."""
    weight: int = 0
    """Of a preference; 0 for a requirement."""


class Layout(NamedTuple):
    """Of a gang. All members sharing one value of a node label is `Layout(Nearness(Level(label=key)))`."""

    near: Nearness | None = None
    subgroups: tuple[SubgroupRule, ...] = ()
    apart: tuple[Apart, ...] = ()


class Slice(NamedTuple):
    """Each run of so many pods, by rank, shares a domain."""

    level: Level
    size: int


class SetLayout(NamedTuple):
    """Of a workload's pod set. Its levels are labels, which mean something only on a flavor with a topology."""

    near: Nearness | None = None
    slices: tuple[Slice, ...] = ()
    """Widest first."""
    group: str = ""
    """Pod sets that name the same group share their flavors and their domain."""

    @property
    def required(self) -> list[str]:
        """The labels of the levels that are no mere wish."""
        return [each.level.label for each in (*([self.near] if self.near and self.near.hard else ()), *self.slices)]

    @property
    def labels(self) -> list[str]:
        return [each.level.label for each in (self.near, *self.slices) if each]


class TopologyPool(NamedTuple):
    """At least so many of the parts with these indexes must start."""

    least: int
    parts: tuple[int, ...]


class Shunned(NamedTuple):
    """Whom a gang keeps apart from."""

    terms: tuple[Apart, ...]
    namespace: str
    own_name: str = ""
    """Of the gang itself, once it has pods on nodes. Until then gangs that are alike share a decision."""


class Part(NamedTuple):
    """Some of a job's pod sets, which belong near each other: a gang, a subgroup, a template or a slice of one."""

    sets: tuple[int, ...]
    """Their indexes, with those of its parts."""
    near: Nearness | None = None
    anchors: frozenset[str] = frozenset()
    """The nodes on which its other pods are bound or assumed."""
    parts: tuple["Part", ...] = ()
    pools: tuple[TopologyPool, ...] = ()
    need: int = 0
    """It starts with at least so many pods, or with none."""
    shunned: Shunned | None = None
    slices: tuple[Slice, ...] = ()
    """Of a part with one set, which the planner divides into parts."""
