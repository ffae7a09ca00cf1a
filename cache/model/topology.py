"""The network as its objects describe it, and how near to each other the pods of a job must or should be."""

from typing import NamedTuple

from cache.model.selectors import Selector


class Level(NamedTuple):
    """A division of the nodes into domains, named in one of three ways."""

    label: str = ""
    """A node label: nodes that share its value form a domain, and a node without it is in none."""
    tier_name: str = ""
    """The tier of the HyperNodes that have this `tierName`."""
    tier: int = 0
    """The HyperNodes of this tier, where neither of the others is given."""

    def __str__(self) -> str:
        return f"label {self.label}" if self.label else f"tier {self.tier_name or self.tier}"


LOWEST_TIER = Level(tier=0)


class Nearness(NamedTuple):
    """Either way the tightest domain that fits is taken."""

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
