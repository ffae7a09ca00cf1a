"""Volcano's HyperNodes. Kueue's Topologies come with the flavors that name them."""

import logging

from cache.model.selectors import Selector
from cache.model.topology import HyperNode, HyperNodeMembers
from cache.state.cluster import ClusterState
from cache.state.nodes.hypernodes import is_pattern
from watchers.api.protocol import Kind, Object
from watchers.readers.allocation.common import WatchedSource
from watchers.readers.fields import Fields, Raw
from watchers.readers.selectors import read_label_selector

log = logging.getLogger(__name__)

HYPERNODES = Kind("topology.volcano.sh/v1alpha1", "hypernodes")
_FORMS = ("exactMatch", "regexMatch", "labelMatch")
_OF_NODES = {"Node": True, "HyperNode": False}
_STRAY_TIER = 2**31 - 1


def read_hypernode(obj: Raw) -> HyperNode:
    """Read a HyperNode, and never raise. An unreadable member is left out, and without a tier all of them are."""
    root = Fields(obj)
    spec = root.child("spec")
    if not spec.has("tier"):
        spec.note("tier", "is missing")
    tier, tier_name = spec.integer("tier", least=0), spec.text("tierName")
    if root.problem:
        return HyperNode(_STRAY_TIER, problem=root.problem)
    members = spec.children("members")
    if not members:
        spec.note("members", "is empty")
    problem: str = root.problem
    found: dict[bool, list[HyperNodeMembers]] = {True: [], False: []}
    for index, member in enumerate(members):
        alone = Fields(member.raw, ("spec", "members", index))
        of_nodes = bool(alone.choice("type", _OF_NODES))
        selected = _read_member(alone, of_nodes=of_nodes)
        problem = problem or alone.problem
        if not alone.problem:
            found[of_nodes].append(selected)
    return HyperNode(tier, tier_name, _united(found[True]), _united(found[False]), problem)


def _read_member(member: Fields, *, of_nodes: bool) -> HyperNodeMembers:
    selector = member.child("selector")
    if sum(map(selector.has, _FORMS)) != 1:
        member.note("selector", f"needs exactly one of {', '.join(_FORMS)}")
    if selector.has("exactMatch"):
        return HyperNodeMembers(names=frozenset((selector.child("exactMatch").required_text("name"),)))
    if selector.has("regexMatch"):
        match = selector.child("regexMatch")
        if not is_pattern(pattern := match.required_text("pattern")):
            match.reject("pattern", "is not a regular expression in RE2's syntax")
        return HyperNodeMembers(patterns=(pattern,))
    if not of_nodes:
        selector.note("labelMatch", "selects only members of type Node")
    return HyperNodeMembers(selectors=(read_label_selector(selector, "labelMatch"),))


def _united(members: list[HyperNodeMembers]) -> HyperNodeMembers:
    selectors: set[Selector] = {selector for each in members for selector in each.selectors}
    return HyperNodeMembers(
        frozenset(name for each in members for name in each.names),
        tuple(sorted({pattern for each in members for pattern in each.patterns})),
        tuple(sorted(selectors)),
    )


def _store(state: ClusterState, name: str, obj: Object | None) -> None:
    hypernode = read_hypernode(obj) if obj else None
    if hypernode and hypernode.problem and hypernode != state.topology.hypernodes.get(name):
        log.warning("part of a HyperNode is left out", extra={"hypernode": name, "cause": hypernode.problem})
    state.topology.put(name, hypernode)


SOURCES: tuple[WatchedSource, ...] = (WatchedSource(HYPERNODES, "HyperNode", _store),)
