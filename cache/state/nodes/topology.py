"""The network's tree, as divisions of the nodes into domains. They are worked out only when a job asks for them."""

from typing import NamedTuple

import numpy as np

from cache.model.hints import Topic
from cache.model.topology import HyperNode, Level
from cache.state.journal import Journal
from cache.state.nodes.hypernodes import MemberMatcher, Tiers
from cache.state.nodes.table import NodeTable
from cache.state.nodes.traits import Codes

_MOST_LADDERS = 256


class Ladder(NamedTuple):
    """The divisions that matter to one level, finest first. Each gives every node a code, 0 for no domain."""

    rungs: tuple[Codes, ...] = ()
    first: int = 0
    """The search for a domain starts here. Finer rungs only keep the pods close within it."""
    beyond: int = 0
    """The first rung that is wider than the level."""
    widest: tuple[int, ...] = ()
    """Those that the level allows, without any whose domains all lie within the domains of another."""


class Topology:
    def __init__(self, journal: Journal, nodes: NodeTable) -> None:
        self._journal, self._traits, self._nodes = journal, nodes.traits, nodes
        self.hypernodes: dict[str, HyperNode] = {}
        self._matcher = MemberMatcher()
        self._as_of, self._edits = -1, 0
        self._tiers: Tiers | None = None
        self._ladders: dict[Level, Ladder] = {}
        self._crossings: dict[tuple[int, int], tuple[Codes, Codes, Codes]] = {}

    def put(self, name: str, hypernode: HyperNode | None) -> None:
        if self.hypernodes.pop(name, None) != hypernode:
            self._as_of, self._edits = -1, self._edits + 1
            self._journal.signal(Topic.NETWORK)
        if hypernode:
            self.hypernodes[name] = hypernode

    @property
    def version(self) -> tuple[int, int]:
        """Changes whenever a node may have moved to another domain."""
        return self._traits.version, self._edits

    @property
    def tiers(self) -> Tiers:
        self._forget_stale()
        if self._tiers is None:
            self._tiers = Tiers(self.hypernodes, self._nodes, self._matcher)
        return self._tiers

    def ladder(self, level: Level) -> Ladder:
        self._forget_stale()
        if level not in self._ladders:
            self._ladders[level] = self._of_label(level) if level.label else self._of_tier(level)
        return self._ladders[level]

    def division(self, level: Level) -> Codes:
        """Return the domains of this very level, and of no finer one."""
        if level.label:
            ladder = self.ladder(level)
            return ladder.rungs[ladder.first]
        tiers = self.tiers
        return tiers.codes.get(tiers.number(level), np.zeros(self._nodes.size, np.intp))

    def crossing(self, one: Codes, other: Codes) -> Codes:
        """Return a code for each node's pair of domains in two levels.

        The codes are kept, so that no other array gets their identity."""
        if (key := (id(one), id(other))) not in self._crossings:
            self._crossings[key] = _crossed(one, other), one, other
        return self._crossings[key][0]

    def _forget_stale(self) -> None:
        if self._as_of != self._traits.version or len(self._ladders) > _MOST_LADDERS:
            self._as_of, self._tiers, self._ladders, self._crossings = self._traits.version, None, {}, {}

    def _of_tier(self, level: Level) -> Ladder:
        tiers = self.tiers
        rungs, limit = tuple(tiers.codes.values()), tiers.number(level)
        beyond = sum(tier <= limit for tier in tiers.codes)
        widest = [i for i in range(beyond) if not any(_nested(rungs[i], wider) for wider in rungs[i + 1 : beyond])]
        return Ladder(rungs, 0, beyond, tuple(widest))

    def _of_label(self, level: Level) -> Ladder:
        rungs: list[Codes] = []
        for label in level.among or (level.label,):
            codes = self._traits.label(label).codes
            rungs.insert(0, _crossed(rungs[0], codes) if rungs else codes.copy())
        if level.among:
            own = level.among[::-1].index(level.label)
        else:
            tiers = list(self.tiers.codes.values())
            finer = [tier for tier in tiers if _nested(tier * (rungs[0] > 0), rungs[0])]
            wider = [tier for tier in tiers if _nested(rungs[0], tier) and not any(tier is each for each in finer)]
            rungs, own = [*finer, *rungs, *wider], len(finer)
        return Ladder(tuple(rungs), own, own + 1, (own,))


def _crossed(one: Codes, other: Codes) -> Codes:
    """Return the division in which nodes share a domain if they do in both of these."""
    pairs = np.where((one > 0) & (other > 0), one * (other.max(initial=0) + 1) + other, 0)
    return np.unique(np.append(pairs, 0), return_inverse=True)[1][:-1]


def _nested(finer: Codes, wider: Codes) -> bool:
    parents = np.zeros(finer.max(initial=0) + 1, np.intp)
    parents[finer] = wider
    return bool(((parents[finer] == wider) & (wider > 0))[finer > 0].all())
