"""Which nodes each HyperNode contains. A fault in one costs only the members that it concerns."""

from collections.abc import Iterable, Mapping

import numpy as np
import re2  # type: ignore[import-untyped]
from numpy.typing import NDArray

from cache.model.topology import HyperNode, HyperNodeMembers, Level
from cache.state.nodes.table import NodeTable
from cache.state.nodes.traits import Codes

_Rows = NDArray[np.intp]
_NO_TIER = -1
_QUIET = re2.Options()
_QUIET.log_errors = False


def is_pattern(text: str) -> bool:
    try:
        re2.compile(text, _QUIET)
    except (re2.error, UnicodeError):
        return False
    return True


class MemberMatcher:
    """Remembers its answers, so that only new names and new patterns are tested."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._matched: dict[str, set[str]] = {}

    def match(self, patterns: Iterable[str], names: set[str]) -> dict[str, set[str]]:
        new, gone, known = names - self._names, self._names - names, self._matched
        self._names = names
        self._matched = {pattern: known.get(pattern, set()) - gone for pattern in patterns}
        self._test([pattern for pattern in self._matched if pattern in known], new)
        self._test([pattern for pattern in self._matched if pattern not in known], names)
        return self._matched

    def _test(self, patterns: list[str], names: set[str]) -> None:
        """Match these node names against the patterns. One pass over a name tests many patterns."""
        if not (patterns and names):
            return
        together = re2.Set.SearchSet(_QUIET)
        try:
            for pattern in patterns:
                together.Add(pattern)
            together.Compile()
        except re2.error:  # They are too large for one automaton.
            for pattern in patterns:
                self._matched[pattern].update(filter(re2.compile(pattern, _QUIET).search, names))
            return
        for name in names:
            for index in together.Match(name) or ():
                self._matched[patterns[index]].add(name)


class Tiers:
    """A member must be of a lower tier than its HyperNode, which rules out cycles."""

    def __init__(self, hypernodes: Mapping[str, HyperNode], nodes: NodeTable, matcher: MemberMatcher) -> None:
        self._hypernodes, self._nodes = hypernodes, nodes
        self.codes: dict[int, Codes] = {}
        """By tier, the lowest first."""
        self.rows: dict[str, _Rows] = {}
        self.problems = {name: each.problem for name, each in hypernodes.items() if each.problem}
        patterns = (pattern for each in hypernodes.values() for pattern in each.nodes.patterns + each.domains.patterns)
        self._matched = matcher.match(patterns, {*nodes.rows, *hypernodes})
        self._by_name: dict[str, int] = {}
        ordered = sorted(hypernodes, key=lambda name: (hypernodes[name].tier, name))
        for code, name in enumerate(ordered, 1):
            hypernode = hypernodes[name]
            self._by_name.setdefault(hypernode.tier_name, hypernode.tier)
            if hypernode.tier not in self.codes:
                self.codes[hypernode.tier] = np.zeros(nodes.size, np.intp)
            codes = self.codes[hypernode.tier]
            rows = np.concatenate([self._own_rows(hypernode.nodes), *map(self.rows.__getitem__, self._below(name))])
            if (rivals := codes[rows]).any():
                rival = ordered[rivals[rivals > 0].min() - 1]
                self.problems.setdefault(name, f"spec.members: nodes that {rival} of the same tier has are left out")
            codes[rows[rivals == 0]] = code
            self.rows[name] = np.flatnonzero(codes == code)

    def number(self, level: Level) -> int:
        """Return the number of a level. Of several tiers with one name, the lowest counts."""
        return self._by_name.get(level.tier_name, _NO_TIER) if level.tier_name else level.tier

    def _own_rows(self, members: HyperNodeMembers) -> _Rows:
        nodes = self._nodes
        names = members.names.union(*(self._matched[pattern] for pattern in members.patterns))
        rows = np.array([nodes.rows[name] for name in names if nodes.get(name)], np.intp)
        if members.selectors:
            return np.append(rows, np.flatnonzero(nodes.traits.selected(members.selectors)))
        return rows

    def _below(self, name: str) -> list[str]:
        known, own = self._hypernodes, self._hypernodes[name]
        named = own.domains.names & known.keys()
        if too_high := sorted(each for each in named if known[each].tier >= own.tier):
            self.problems.setdefault(name, f"spec.members: {too_high[0]} is not of a lower tier, and is left out")
        matched = (each for pattern in own.domains.patterns for each in self._matched[pattern] if each in known)
        return [each for each in (*named, *matched) if known[each].tier < own.tier]
