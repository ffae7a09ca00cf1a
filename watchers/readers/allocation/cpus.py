"""CPU pinning and NUMA nodes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import orjson

from cache.model.numa import MOST_CPUS, NOWHERE, ZoneAsk, devices_in
from cache.model.resources import CPU, MEMORY, PODS, Resources, is_accelerator, resources
from watchers.readers.allocation import cpus_allocated, cpus_inventory
from watchers.readers.allocation.cards import BY_CARD, is_template
from watchers.readers.allocation.common import Asked, PodParts
from watchers.readers.embedded import embedded
from watchers.readers.fields import Fields
from watchers.readers.quantity import clamped
from watchers.readers.refusals import other_than, refuse
from watchers.readers.requests import is_sidecar, template_requests

SOURCES = cpus_inventory.SOURCES

_PIN, _PIN_POLICY = "cpuset-scheduler", "cpu-policy"
_NUMA_SPECS = "scheduling.alibabacloud.com/numa-topology-spec", "scheduling.koordinator.sh/numa-topology-spec"
_VOLCANO_POLICY = "volcano.sh/numa-topology-policy"
_KOORDINATOR_SPEC = "scheduling.koordinator.sh/resource-spec"
_KEYS = frozenset((_PIN, *_NUMA_SPECS, _VOLCANO_POLICY, _KOORDINATOR_SPEC))
_WHOLE_CPU = 10**9


def read(pod: PodParts) -> Asked | None:
    ask = None
    if pod.ours:
        if not _KEYS.isdisjoint(pod.annotations.raw):
            ask = _stated(pod)
        elif _may_be_aligned(pod):
            ask = _aligned(pod)
        if ask is None and is_template(pod) and (devices := devices_in(pod.requests)):
            # With this ask, the workload's node assignments reserve the devices by zone.
            ask = ZoneAsk(pod=devices, containers=(devices,))
    if pod.node and not cpus_allocated.KEYS.isdisjoint(pod.annotations.raw):
        started = pod.status.has("startTime") or pod.status.raw.get("phase") == "Running"
        most = tuple(sorted((*pod.requests, *(ask.confined if ask else ()))))
        given = cpus_allocated.read_allocated(
            pod.annotations.raw, dict(most), pod.metadata.text("uid"), started=started
        )
        return Asked(ask, (given,))
    # A bound pod is owed nothing: what it uses is in the node's own figures.
    return Asked(ask, (NOWHERE,) if pod.node else ()) if ask else None


def _may_be_aligned(pod: PodParts) -> bool:
    """Return whether a kubelet may align more for the pod than its requests show. It is a quick test for `_aligned`."""
    containers = pod.spec.raw.get("containers")
    if pod.status.raw.get("qosClass", "Guaranteed") == "Guaranteed":
        match containers:
            case [{"resources": {"limits": {"cpu": _, "memory": _}}}, *_]:
                return True
    several = (type(containers) is list and len(containers) > 1) or pod.spec.has("initContainers")
    return several and bool(devices_in(pod.requests))


def _aligned(pod: PodParts) -> ZoneAsk | None:
    """Return what a kubelet would align for the pod.

    Every Guaranteed pod comes here at each of its events, but few differ in their resources."""
    stated = [[{"resources": each.raw.get("resources")} for each in group] for group in _containers(pod.spec)]
    try:
        return _aligned_of(orjson.dumps(stated), pod.spec.has("resources"))
    except orjson.JSONEncodeError:
        pod.spec.note("containers", "their resources are not lists of quantities")
        return None


@lru_cache(maxsize=1024)
def _aligned_of(stated: bytes, at_pod_level: bool) -> ZoneAsk | None:
    """Return what a kubelet under single-numa-node aligns: devices, and of a Guaranteed pod memory and whole CPUs."""
    lasting, starters = ([Fields(each) for each in group] for group in orjson.loads(stated))
    guaranteed = not at_pod_level and all(map(_is_guaranteed, (*lasting, *starters)))

    def demand(container: Fields) -> Resources:
        asked = clamped(template_requests(container))
        return tuple(
            (name, amount) for name, amount in asked if "/" in name or (guaranteed and _is_local(name, amount))
        )

    containers, first = (tuple(filter(None, map(demand, each))) for each in (lasting, starters))
    whole = dict.fromkeys((name for each in (*containers, *first) for name, _ in each), 0)
    for name in whole:
        amounts = [[dict(each).get(name, 0) for each in group] for group in (containers, first)]
        whole[name] = max([sum(amounts[0]), *amounts[1]])
    ask = ZoneAsk(pod=resources(whole), containers=containers, starters=first)
    return ask if guaranteed or first or len(containers) > 1 else None


def _stated(pod: PodParts) -> ZoneAsk | None:
    notes, devices = pod.annotations, devices_in(pod.requests)
    ask = _aligned(pod) or ZoneAsk(pod=devices, containers=(devices,))
    refuse(notes, _KOORDINATOR_SPEC, "Koordinator's requiredCPUBindPolicy", _requires_binding)
    refuse(notes, _VOLCANO_POLICY, "this NUMA policy", other_than("none", "best-effort", "single-numa-node"))
    if notes.text(_VOLCANO_POLICY).strip() == "single-numa-node":
        ask = replace(ask, needs_kubelet=True)
    key = next(filter(notes.has, _NUMA_SPECS), _NUMA_SPECS[0])
    if _asks_for_one_zone(spec := embedded(notes, key).child(key)):
        if by_card := sorted(BY_CARD.intersection(dict(pod.requests))):
            notes.note(key, f"Rouse does not support aligning {by_card[0]} with a NUMA node")
        ask = replace(
            ask,
            confined=tuple(each for each in pod.requests if each[0] != PODS) or ((CPU, 1),),
            # Only the kubelet chooses such devices.
            needs_kubelet=ask.needs_kubelet or any(is_accelerator(name) for name, _ in devices),
            shuns_spanning=bool(spec.choice("singleNUMANodeExclusive", {"Required": 1, "Preferred": 0}, "Required")),
        )
    return _pinned(pod, ask) if _asks_for_pinning(notes) else ask


def _asks_for_one_zone(spec: Fields) -> bool:
    policies = {"SingleNUMANode": True, "Restricted": False, "BestEffort": False}
    refuse(spec, "numaTopologyPolicy", "this NUMA policy", lambda *_: spec.raw["numaTopologyPolicy"] == "Restricted")
    return bool(spec.choice("numaTopologyPolicy", policies, "BestEffort"))


def _asks_for_pinning(notes: Fields) -> bool:
    value = notes.text(_PIN).strip().lower()
    if value == "required":
        refuse(notes, _PIN, "aligning pinned CPUs with GPUs")
    elif value not in ("", "false", "true"):
        notes.reject(_PIN, "is not true or false")
    return value == "true"


def _requires_binding(notes: Fields, key: str) -> bool:
    return bool(embedded(notes, key).child(key).text("requiredCPUBindPolicy"))


def _pinned(pod: PodParts, ask: ZoneAsk) -> ZoneAsk:
    refuse(pod.annotations, _PIN_POLICY, "pinning to more CPUs than the limit", other_than("none", "static"))
    lasting, _ = _containers(pod.spec)
    limit = _limit(pod.spec, CPU) or sum(_limit(container, CPU) for container in lasting)
    if not limit or limit % _WHOLE_CPU or limit > MOST_CPUS * _WHOLE_CPU:
        pod.annotations.note(_PIN, f"needs limits.cpu to add up to a whole number from 1 to {MOST_CPUS}")
        return ask
    confined = resources(dict(ask.confined) | {CPU: limit // 10**6})
    names = tuple(container.text("name") for container in lasting)
    return replace(ask, confined=confined, pinned=limit // _WHOLE_CPU, names=names)


def _containers(spec: Fields) -> tuple[Sequence[Fields], Sequence[Fields]]:
    """Return the containers that last, and the init containers that end."""
    early = spec.children("initContainers")
    return (*filter(is_sidecar, early), *spec.children("containers")), [each for each in early if not is_sidecar(each)]


def _limit(holder: Fields, name: str) -> int:
    return holder.child("resources").child("limits").nanos(name)


def _is_guaranteed(container: Fields) -> bool:
    asked = template_requests(container)
    return all(0 < _limit(container, name) == asked[name] for name in (CPU, MEMORY))


def _is_local(name: str, amount: int) -> bool:
    return name == MEMORY or name.startswith("hugepages-") or (name == CPU and not amount % 1000)
