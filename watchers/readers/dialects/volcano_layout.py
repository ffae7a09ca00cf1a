"""Volcano's network topology, subgroups and topology affinity."""

import re

from cache.model.selectors import NOTHING
from cache.model.topology import LOWEST_TIER, Apart, Layout, Level, Nearness, SubgroupRule
from watchers.readers.fields import Fields
from watchers.readers.refusals import refuse
from watchers.readers.selectors import read_label_selector

MODE, TIER = "volcano.sh/network-topology-mode", "volcano.sh/network-topology-highest-tier"
_IS_HARD = {"hard": True, "soft": False}
_SOFT = Nearness(LOWEST_TIER, hard=False)
_NUMBER = re.compile(r"\+?[0-9]{1,9}")
_ANTI_AFFINITY = "podGroupAntiAffinity"
_HEAVIEST = 100


def read_group_layout(spec: Fields) -> Layout | None:
    subgroups = tuple(map(_subgroup, spec.children("subGroupPolicy")))
    layout = Layout(_nearness(spec), subgroups, _apart(spec.child("topologyAffinity")))
    return layout if any(layout) else None


def read_pod_layout(annotations: Fields) -> Layout | None:
    if annotations.text(MODE).strip().lower() == "soft":
        return Layout(_SOFT)
    tier = annotations.text(TIER).strip()
    if tier and not _NUMBER.fullmatch(tier):
        annotations.reject(TIER, "is not a whole number of at most 9 digits")
        return None
    return Layout(Nearness(Level(tier=int(tier)))) if tier else None


def _nearness(holder: Fields) -> Nearness | None:
    """Read a `networkTopology`. Hard mode without a highest tier constrains nothing."""
    topology = holder.child("networkTopology")
    level = _level(topology, "highestTierAllowed", "highestTierName")
    if not topology.choice("mode", _IS_HARD, "hard"):
        return _SOFT
    return level and Nearness(level)


def _level(holder: Fields, number: str, name: str) -> Level | None:
    if holder.has(number) and holder.text(name):
        holder.note(name, f"cannot be combined with {number}")
    if holder.has(number):
        return Level(tier=holder.integer(number, least=0))
    return Level(tier_name=holder.text(name)) if holder.text(name) else None


def _subgroup(policy: Fields) -> SubgroupRule:
    return SubgroupRule(
        policy.text("name"),
        read_label_selector(policy, "labelSelector") if policy.has("labelSelector") else (),
        policy.texts("matchLabelKeys"),
        size=policy.integer("subGroupSize", least=0) or 1,
        least=policy.integer("minSubGroups", least=0),
        near=_nearness(policy),
    )


def _apart(affinity: Fields) -> tuple[Apart, ...]:
    for kind in sorted(affinity.raw.keys() - {_ANTI_AFFINITY}):
        refuse(
            affinity,
            kind,
            "required terms of this kind",
            lambda holder, key: bool(holder.child(key).children("required")),
        )
    terms = affinity.child(_ANTI_AFFINITY)
    return tuple(
        _term(each, required=key == "required") for key in ("required", "preferred") for each in terms.children(key)
    )


def _term(term: Fields, *, required: bool) -> Apart:
    level, weight = _level(term, "topologyTier", "topologyTierName"), term.integer("weight")
    if level is None:
        term.note("topologyTier", "is missing, and so is topologyTierName")
    if required and weight:
        term.note("weight", "has no meaning in a required term")
    if not (required or 1 <= weight <= _HEAVIEST):
        term.reject("weight", f"is not from 1 to {_HEAVIEST}")
    groups = read_label_selector(term, "podGroupSelector")
    if groups == NOTHING:
        term.note("podGroupSelector", "is missing")
    namespaces = read_label_selector(term, "namespaceSelector") if term.has("namespaceSelector") else None
    return Apart(level or LOWEST_TIER, groups, namespaces, weight)
