"""Volcano's network topology, subgroups and topology affinity."""

from cache.model.topology import Layout
from watchers.readers.fields import Fields
from watchers.readers.refusals import refuse


def read_group_layout(spec: Fields) -> Layout | None:
    refuse(spec, "networkTopology", "hard network topology", _hard_tier)
    refuse(spec, "subGroupPolicy", "subgroups")
    refuse(spec, "topologyAffinity", "required topology affinity", _required_terms)
    return None


def refuse_pod_layout(annotations: Fields) -> None:
    refuse(annotations, "volcano.sh/network-topology-highest-tier", "hard network topology", _hard_tier_annotation)


def _hard_tier_annotation(annotations: Fields, key: str) -> bool:
    return bool(annotations.raw[key]) and annotations.text("volcano.sh/network-topology-mode").strip().lower() != "soft"


def _hard_tier(spec: Fields, key: str) -> bool:
    topology = spec.child(key)
    limited = topology.has("highestTierAllowed") or bool(topology.text("highestTierName"))
    return limited and topology.text("mode") != "soft"


def _required_terms(spec: Fields, key: str) -> bool:
    affinity = spec.child(key)
    return any(affinity.child(kind).children("required") for kind in affinity.raw)
