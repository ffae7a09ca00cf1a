"""Computes the HyperNodes that the nodes' labels call for."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cache.model.selectors import Labels
from cache.model.topology import HyperNode
from watchers.api.protocol import Object
from watchers.readers.fields import Fields
from watchers.readers.topology import HYPERNODES, read_hypernode

DISCOVERED_BY = "rouse.scheduler/discovered-by"
_SOURCE = {"volcano.sh/network-topology-source": "label"}
_DEFAULT_TYPE, _HOST = "network", "kubernetes.io/hostname"

Networks = Mapping[str, tuple[str, ...]]
"""The labels of each network type, from tier 1 upwards."""
_Chain = tuple[str, ...]
"""The values of those labels from some tier upwards."""
Taken = Mapping[tuple[str, str], Mapping[str, HyperNode]]
"""For a label and its value, the HyperNodes that others have created, by name."""


class Domain(NamedTuple):
    tier: int
    label: str
    value: str
    members: list[str]
    nodes: int

    def manifest(self, name: str, instance: str) -> Object:
        kind = "Node" if self.tier == 1 else "HyperNode"
        members = [{"type": kind, "selector": {"exactMatch": {"name": member}}} for member in self.members]
        return {
            "apiVersion": HYPERNODES.api_version,
            "kind": "HyperNode",
            "metadata": {"name": name, "labels": {self.label: self.value, **_SOURCE, DISCOVERED_BY: instance}},
            "spec": {"tier": self.tier, "tierName": self.label, "members": members},
        }


def networks(levels: Iterable[str]) -> Networks:
    """Parse the setting, which lists the widest level first. Volcano's lists end with the node, which is no tier."""
    listed: dict[str, dict[str, None]] = {}
    for level in levels:
        network, _, label = level.rpartition("=")
        if label != _HOST:
            listed.setdefault(network or _DEFAULT_TYPE, {})[label] = None
    return {network: tuple(reversed(labels)) for network, labels in listed.items()}


def made_by_others(existing: Mapping[str, Object], instance: str) -> Taken:
    """Index others' HyperNodes. Of two instances that cover one value the first by name wins, or both would yield."""
    by_value: dict[tuple[str, str], dict[str, tuple[str, Object]]] = {}
    for name, obj in sorted(existing.items()):
        labels, label = obj["metadata"].get("labels") or {}, Fields(obj).child("spec").text("tierName")
        if value := labels.get(label):
            by_value.setdefault((label, value), {})[name] = labels.get(DISCOVERED_BY, ""), obj
    taken: dict[tuple[str, str], dict[str, HyperNode]] = {}
    for key, made in by_value.items():
        contested = any(maker == instance for maker, _ in made.values())
        for name, (maker, obj) in made.items():
            if maker < instance or (maker > instance and not contested):
                taken.setdefault(key, {})[name] = read_hypernode(obj)
    return taken


def discover(wanted: Networks, nodes: Mapping[str, Labels], taken: Taken) -> dict[str, Domain]:
    """Return the domains by HyperNode name, the lowest tier first."""
    found: dict[str, Domain] = {}
    for network, labels in wanted.items():
        # For each domain of the tier at hand, its members and how many nodes each of them has.
        domains = {chain: dict.fromkeys(names, 1) for chain, names in _racks(labels, nodes).items()}
        for tier, label in enumerate(labels, 1):
            above: dict[_Chain, dict[str, int]] = {}
            for chain, members in sorted(domains.items()):
                theirs = taken.get((label, chain[0]), {})
                name = next((name for name, each in theirs.items() if _may_contain(each, members)), None)
                if name is None:
                    digest = hashlib.sha256("\n".join((label, *chain)).encode()).hexdigest()[:10]
                    name = f"hypernode-{network}-tier{tier}-{digest}"
                    found[name] = Domain(tier, label, chain[0], sorted(members), sum(members.values()))
                if chain[1:]:
                    siblings = above.setdefault(chain[1:], {})
                    siblings[name] = siblings.get(name, 0) + sum(members.values())
            domains = above
    return found


def _may_contain(hypernode: HyperNode, members: Iterable[str]) -> bool:
    """Return whether the HyperNode may have one of these members. If not, it is under another parent."""
    both = hypernode.nodes, hypernode.domains
    return any(each.patterns or each.selectors or not each.names.isdisjoint(members) for each in both)


def _racks(labels: tuple[str, ...], nodes: Mapping[str, Labels]) -> dict[_Chain, list[str]]:
    """Group nodes by chain of values. A value under two wider domains is two domains: a HyperNode has one parent."""
    by_chain: dict[_Chain, list[str]] = {}
    for name, node_labels in nodes.items():
        values = [node_labels.get(label, "") for label in labels]
        if chain := tuple(values[: [*values, ""].index("")]):
            by_chain.setdefault(chain, []).append(name)
    following: dict[_Chain, set[str]] = {}
    for chain in by_chain:
        for start in range(len(chain)):
            for end in range(start + 1, len(chain)):
                following.setdefault((str(start), *chain[start:end]), set()).add(chain[end])
    racks: dict[_Chain, list[str]] = {}
    for chain, names in by_chain.items():
        racks.setdefault(_completed(chain, following), []).extend(names)
    return racks


def _completed(chain: _Chain, following: Mapping[_Chain, set[str]]) -> _Chain:
    """Fill in the wider labels that a node lacks, where the other nodes of its domain agree on them."""
    while True:
        known = (following.get((str(start), *chain[start:])) for start in range(len(chain)))
        values = next(filter(None, known), set[str]())
        if len(values) != 1:
            return chain
        chain = (*chain, *values)
