"""Filters nodes by CPU pinning and NUMA alignment, and chooses each pod's CPUs."""

from collections.abc import Iterator

from cache.model.allocation import Allocations
from cache.model.decision import Cause, Reason
from cache.model.job import PodSet
from cache.model.numa import KIND, NOWHERE, ZoneAsk, Zones, ask_of
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts
from controlplane.planning.constraints.filter import Filter
from controlplane.planning.constraints.reserved import reserved_allocations


def concerns(state: ClusterState, pod_set: PodSet) -> bool:
    shape, aligned = pod_set.shape, state.cpus.aligned
    if (ask := shape.ask(ZoneAsk)) and ask.insists:
        return True
    return bool(aligned) and any(name in aligned for name, _ in ask_of(shape).pod)


def filters(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    ask = ask_of(pod_set.shape)
    slots = state.cpus.book.slots(ask, state.search_budget)
    yield Filter(slots > 0, Cause(Reason.NUMA, _shortage(ask)), (state.cpus.book.hint(ask),), slots=slots)


def allocate(state: ClusterState, pod_set: PodSet, row: int) -> Allocations:
    ask, vacancy = ask_of(pod_set.shape), state.cpus.book.vacancy(row)
    # A kubelet that aligns knows nothing of reservations.
    if not vacancy.space.scope and (reserved := reserved_allocations(state, pod_set, row, KIND)):
        vacancy = vacancy.sparing(ask, reserved)
    chosen = next(vacancy.choices(ask))
    return () if chosen == NOWHERE else (chosen,)


def preference(state: ClusterState, pod_set: PodSet) -> Iterator[Amounts]:
    """Prefer, for a pinned pod, the nodes that list their CPUs, since only there can it be given a cpuset."""
    if (ask := pod_set.shape.ask(ZoneAsk)) and ask.pinned:
        yield state.cpus.book.measure(_is_numbered, ask)


def _is_numbered(zones: Zones, _: ZoneAsk) -> int:
    return zones.numbered


def _shortage(ask: ZoneAsk) -> str:
    if ask.needs_kubelet:
        return "no NUMA node can take it under a kubelet whose policy is single-numa-node"
    if ask.pinned:
        return f"no NUMA node in a NodeResourceTopology has {ask.pinned} CPUs that can be pinned for it"
    if ask.confined:
        return "no NUMA node in a NodeResourceTopology can take all of it"
    return "the kubelet's single-numa-node policy would reject it, since no NUMA node can take it"
