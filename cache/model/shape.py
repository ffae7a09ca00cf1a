"""A shape is everything in a pod's spec that decides where it may run."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from cache.model.resources import Resources
from cache.model.selectors import ANY_NODE, NodeSelector, Selector, Toleration

ANY_ADDRESS = "0.0.0.0"
_Ask = TypeVar("_Ask")


class NodeRule(NamedTuple):
    """Which nodes a pod may use, whatever runs on them."""

    selector: NodeSelector = ANY_NODE
    """`nodeSelector` and required node affinity, multiplied out."""
    tolerations: tuple[Toleration, ...] = ()
    features: tuple[str, ...] = ()
    bookings: tuple[str, ...] = ()
    """Those whose nodes it may not use. The planner adds them."""


class NodePreference(NamedTuple):
    weight: int
    selector: Selector


class HostPort(NamedTuple):
    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS

    def collides(self, other: "HostPort") -> bool:
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or ANY_ADDRESS in addresses)


class NamespaceScope(NamedTuple):
    """The listed namespaces, together with those whose labels match `selector`."""

    names: tuple[str, ...]
    selector: Selector | None = None


class PodQuery(NamedTuple):
    """The pods that match `selector` and lie in every one of `scopes`."""

    selector: Selector
    scopes: tuple[NamespaceScope, ...]
    skips_terminating: bool = False


class PodTerm(NamedTuple):
    """Pods to be near to or far from, where near means on nodes that share a value of `topology_key`."""

    query: PodQuery
    topology_key: str
    weight: int = 0
    """Of a preference: above 0 attracts, below 0 repels."""
    unless: PodQuery | None = None
    """Those of the query's pods that the term leaves out. Terms that differ only in whom they leave out, as in "every
    job but mine", so share the one query that selects many pods."""

    def selects(self, matches: frozenset[PodQuery]) -> bool:
        return self.query in matches and self.unless not in matches

    @property
    def signed_queries(self) -> tuple[tuple[PodQuery, int], ...]:
        return ((self.query, 1), (self.unless, -1)) if self.unless else ((self.query, 1),)


class Spread(NamedTuple):
    query: PodQuery
    topology_key: str
    max_skew: int
    required: bool
    min_domains: int = 1
    honours_selector: bool = True
    honours_taints: bool = False


class VolumeRef(NamedTuple):
    """A PersistentVolumeClaim that the pod mounts."""

    key: str
    """`namespace/name`."""
    owner: str = ""
    """For an ephemeral volume, the uid of the pod that must own the claim."""


class PodRules(NamedTuple):
    """What a pod asks of the pods around it."""

    affinity: tuple[PodTerm, ...] = ()
    """Required terms. They share one query, which is the conjunction of what each of them selects."""
    anti_affinity: tuple[PodTerm, ...] = ()
    preferences: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Shape:
    """Made by `shape()`, so that equal shapes are one object and compare by identity."""

    requests: Resources
    """The effective request, including `pods: 1`."""
    rule: NodeRule
    preferences: tuple[NodePreference, ...]
    ports: tuple[HostPort, ...]
    pod_rules: PodRules
    volumes: tuple[VolumeRef, ...]
    asks: tuple[Hashable, ...]
    """What it wants within its node, beyond amounts: at most one of each type."""
    queries: frozenset[PodQuery] = field(repr=False)
    """Every query in `pod_rules`."""
    plain: bool = field(repr=False)
    """Whether it has nothing but requests and a rule."""

    def entangles(self, matches: frozenset[PodQuery]) -> bool:
        """Return whether ports or affinity rules tie a pod of this shape, which these queries select, to others."""
        return bool(matches or self.queries or self.ports)

    def selects(self, matches: frozenset[PodQuery]) -> bool:
        """Return whether any of its rules is about a pod that these queries select."""
        if matches.isdisjoint(self.queries):
            return False
        rules = self.pod_rules
        terms = (*rules.affinity, *rules.anti_affinity, *rules.preferences)
        return any(term.selects(matches) for term in terms) or any(each.query in matches for each in rules.spreads)

    def ask(self, kind: type[_Ask]) -> _Ask | None:
        return next((each for each in self.asks if isinstance(each, kind)), None) if self.asks else None


_SHAPES: WeakValueDictionary[object, Shape] = WeakValueDictionary()
_ANY_NODE_RULE, _NO_POD_RULES = NodeRule(), PodRules()
_PARTS = "requests", "rule", "preferences", "ports", "pod_rules", "volumes", "asks"
_NOTHING_MORE = (), (), _NO_POD_RULES, (), ()


def shape(
    requests: Resources,
    rule: NodeRule = _ANY_NODE_RULE,
    preferences: tuple[NodePreference, ...] = (),
    ports: tuple[HostPort, ...] = (),
    pod_rules: PodRules = _NO_POD_RULES,
    volumes: tuple[VolumeRef, ...] = (),
    asks: tuple[Hashable, ...] = (),
) -> Shape:
    key = (requests, rule, preferences, ports, pod_rules, volumes, asks)
    known = _SHAPES.get(key)
    if known is None:
        terms = (*pod_rules.affinity, *pod_rules.anti_affinity, *pod_rules.preferences)
        queries = frozenset(
            [query for term in terms for query, _ in term.signed_queries]
            + [spread.query for spread in pod_rules.spreads]
        )
        known = _SHAPES[key] = Shape(*key, queries, plain=key[2:] == _NOTHING_MORE)
    return known


def altered(old: Shape, **parts: Any) -> Shape:
    """Return the shape with other values for some of the arguments of `shape`."""
    return shape(**{name: getattr(old, name) for name in _PARTS} | parts)
