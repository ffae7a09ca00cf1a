"""Where the pods are that affinity and spread rules select. With no such rule in the cluster it costs nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cache.model.cluster import Namespace
from cache.model.hints import Topic
from cache.model.pod import Pod
from cache.model.selectors import Labels, Operator, matches
from cache.model.shape import PodQuery, Shape
from cache.state.counts import bump, bump_in, drop_from
from cache.state.journal import Journal

PerRow = dict[int, int]
_Label = tuple[str, str]

# Required affinity also draws its targets towards the pod that declares it, faintly, as in kube-scheduler.
_REQUIRED_AFFINITY_WEIGHT = 1
# Indexing a label key takes a pass over all pods, so a few outlive their queries. Each slows every pod event.
_MOST_IDLE_KEYS = 16


@dataclass(slots=True)
class QueryCounts:
    declarers: int = 0
    selected: PerRow = field(default_factory=dict)
    """Placed pods that the query selects."""
    repelling: dict[str, PerRow] = field(default_factory=dict)
    """By topology key: placed pods with required anti-affinity to what the query selects, less those
    whose term leaves that out. The sum over the queries that select a pod says how many repel it."""
    attraction: dict[str, PerRow] = field(default_factory=dict)
    """By topology key: the summed weights of placed pods' preferences for what the query selects."""


class AffinityIndex:
    """Keeps `Pod.matches`. Methods that change it for other pods return those pods."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.tallies: dict[PodQuery, QueryCounts] = {}
        self._pods: dict[str, Pod] = {}
        self.namespaces: dict[str, Labels] = {}
        # Both sides are indexed by a label that a query insists on, so that neither is scanned for the other.
        self._queries_by_label: dict[_Label | None, dict[PodQuery, None]] = {}
        self._pods_by_label: dict[str, dict[str, dict[str, Pod]]] = {}

    def add(self, pod: Pod) -> None:
        self._pods[pod.uid] = pod
        for key, by_value in self._pods_by_label.items():
            if key in pod.labels:
                by_value.setdefault(pod.labels[key], {})[pod.uid] = pod
        if self.tallies:
            labels = (None, *pod.labels.items())
            candidates = (query for label in labels for query in self._queries_by_label.get(label, ()))
            pod.matches = frozenset(query for query in candidates if self._selects(query, pod))

    def remove(self, pod: Pod) -> None:
        del self._pods[pod.uid]
        for key, by_value in self._pods_by_label.items():
            if key in pod.labels:
                drop_from(by_value, pod.labels[key], pod.uid)

    def declare(self, shape: Shape) -> list[Pod]:
        changed = []
        for query in shape.queries:
            if query not in self.tallies:
                self.tallies[query] = QueryCounts()
                for label in _anchors(query):
                    self._queries_by_label.setdefault(label, {})[query] = None
                changed += self._rematch(query)
            self.tallies[query].declarers += 1
        return changed

    def retract(self, shape: Shape) -> list[Pod]:
        changed = []
        for query in shape.queries:
            self.tallies[query].declarers -= 1
            if not self.tallies[query].declarers:
                del self.tallies[query]
                for label in _anchors(query):
                    drop_from(self._queries_by_label, label, query)
                changed += self._rematch(query)
        return changed

    def put_namespace(self, name: str, namespace: Namespace | None) -> list[Pod]:
        old = self.namespaces.pop(name, {})
        if namespace:
            self.namespaces[name] = namespace.labels
        if self.namespaces.get(name, {}) == old:
            return []
        self._journal.signal(Topic.NAMESPACE, name)
        by_labels = [query for query in self.tallies if any(scope.selector for scope in query.scopes)]
        return [pod for query in by_labels for pod in self._rematch(query)]

    def charge(self, row: int, shape: Shape, selected_by: frozenset[PodQuery], sign: int) -> None:
        for query in selected_by:
            if tally := self.tallies.get(query):
                bump(tally.selected, row, sign)
                self._journal.signal(Topic.POD_ARRIVED if sign > 0 else Topic.POD_LEFT, query)
        rules = shape.pod_rules
        for term in rules.anti_affinity:
            for query, times in term.signed_queries:
                bump_in(self.tallies[query].repelling, term.topology_key, row, sign * times)
            if sign < 0:
                self._journal.signal(Topic.POD_LEFT, term.query)
        for term in (*rules.preferences, *rules.affinity):
            weight = term.weight or _REQUIRED_AFFINITY_WEIGHT
            for query, times in term.signed_queries:
                bump_in(self.tallies[query].attraction, term.topology_key, row, sign * times * weight)

    def _rematch(self, query: PodQuery) -> list[Pod]:
        live = query in self.tallies
        changed = [
            pod for pod in self._candidates(query) if (query in pod.matches) != (live and self._selects(query, pod))
        ]
        for pod in changed:
            pod.matches ^= {query}
        return changed

    def _candidates(self, query: PodQuery) -> Iterable[Pod]:
        for label in _anchors(query):
            yield from self._labelled(*label).values() if label else self._pods.values()

    def _labelled(self, key: str, value: str) -> dict[str, Pod]:
        if key not in self._pods_by_label:
            in_use = {label[0] for label in self._queries_by_label if label}
            for idle in [each for each in self._pods_by_label if each not in in_use][:-_MOST_IDLE_KEYS]:
                del self._pods_by_label[idle]
            by_value = self._pods_by_label[key] = {}
            for pod in self._pods.values():
                if key in pod.labels:
                    by_value.setdefault(pod.labels[key], {})[pod.uid] = pod
        return self._pods_by_label[key].get(value, {})

    def _selects(self, query: PodQuery, pod: Pod) -> bool:
        if (query.skips_terminating and pod.terminating) or not matches(query.selector, pod.labels):
            return False
        labels = self.namespaces.get(pod.namespace, {})
        return all(
            pod.namespace in scope.names or (scope.selector is not None and matches(scope.selector, labels))
            for scope in query.scopes
        )


def _anchors(query: PodQuery) -> list[_Label | None]:
    """Return labels of which every selected pod has exactly one, or [None] if the query insists on none."""
    for requirement in query.selector:
        if requirement.operator == Operator.IN:
            return [(requirement.key, value) for value in dict.fromkeys(requirement.values)]
    return [None]
