"""Required inter-pod affinity, and anti-affinity in both directions."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from cache.model.decision import Cause, Reason
from cache.model.hints import Signal, Topic
from cache.model.job import PodSet
from cache.model.shape import PodQuery
from cache.state.cluster import ClusterState
from controlplane.planning.constraints.filter import Filter, around, selected_around


def attracting(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    terms = pod_set.shape.pod_rules.affinity
    if not terms:
        return
    query = terms[0].query
    partners = [around(state, term.topology_key, state.affinity.tallies[query].selected) > 0 for term in terms]
    # The first of pods that want each other would otherwise wait for ever.
    first_of_its_kind = query in pod_set.matches and not any(near.any() for near in partners)
    hints = [Signal(Topic.POD_ARRIVED, query)]
    if query in pod_set.matches:
        hints.append(Signal(Topic.POD_LEFT, query))
    for term, near in zip(terms, partners, strict=True):
        yield Filter(
            state.nodes.traits.label(term.topology_key).codes > 0 if first_of_its_kind else near,
            Cause(Reason.POD_AFFINITY, f"pod affinity finds no matching pod in the same {term.topology_key}"),
            tuple(hints),
            opened_by=query,
        )


def repelling(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    tallies = state.affinity.tallies
    for term in pod_set.shape.pod_rules.anti_affinity:
        key = term.topology_key
        yield Filter(
            selected_around(state, term) <= 0,
            Cause(Reason.POD_ANTI_AFFINITY, f"pod anti-affinity forbids sharing a {key} with a matching pod"),
            (Signal(Topic.POD_LEFT, term.query),),
            one_per=state.nodes.traits.label(key).codes if term.selects(pod_set.matches) else None,
            term=term,
        )
    by_key: dict[str, list[PodQuery]] = {}
    for query in pod_set.matches:
        for key in tallies[query].repelling:
            by_key.setdefault(key, []).append(query)
    # Sorted, so that every replica words the rejection alike and none rewrites the pods.
    for key, queries in sorted(by_key.items()):
        yield Filter(
            reduce(np.add, (around(state, key, tallies[query].repelling[key]) for query in queries)) <= 0,
            Cause(Reason.POD_ANTI_AFFINITY, f"another pod's anti-affinity keeps it out of the same {key}"),
            tuple(Signal(Topic.POD_LEFT, query) for query in queries),
        )
