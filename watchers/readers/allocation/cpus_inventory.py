"""NodeResourceTopology, with the annotations that koordlet adds to it."""

from functools import partial

from cache.model.numa import MOST_CPUS, NumaLayout, Zone, Zones
from cache.model.resources import resources
from cache.state.cache import ClusterCache
from watchers.api.protocol import Kind, Object
from watchers.readers.allocation.common import WatchedSource
from watchers.readers.embedded import embedded, numbers
from watchers.readers.fields import Fields
from watchers.readers.quantity import clamp

_CPUS, _TAKEN = "node.koordinator.sh/cpu-topology", "node.koordinator.sh/pod-cpu-allocs"
_CPU_MANAGER = "kubelet.koordinator.sh/cpu-manager-policy"
_OLD_SCOPES = {"SingleNUMANodePodLevel": "pod", "SingleNUMANodeContainerLevel": "container"}


def _store(version: str, state: ClusterCache, name: str, obj: Object | None) -> None:
    root = Fields(obj or {})
    layout = _layout(root) if obj else None
    if layout and root.problem:  # Its last good figures may be untrue, so its zones have nothing to give.
        zones = (Zone(zone.id, tuple((name, 0) for name, _ in zone.free)) for zone in layout.idle.zones)
        layout = NumaLayout(layout.idle._replace(zones=tuple(zones)))
    state.cpus.put(name, version, layout)
    root.checked("NodeResourceTopology", name, None)


def _layout(root: Fields) -> NumaLayout:
    annotations = root.child("metadata").child("annotations")
    manager = embedded(annotations, _CPU_MANAGER).child(_CPU_MANAGER)
    holders = [
        (manager, "reservedCPUs"),
        *((each, "cpuset") for each in embedded(annotations, _TAKEN).children(_TAKEN)),
    ]
    cores = _cores(annotations, {cpu for holder, key in holders for cpu in numbers(holder, key, MOST_CPUS)})
    zones, in_use = {}, {}
    for zone in root.children("zones"):
        if zone.text("type") == "Node":
            number = _number(zone)
            figures = {each.required_text("name"): _figures(each) for each in zone.children("resources")}
            offered = tuple(sorted((name, most) for name, (most, _) in figures.items()))
            zones[number] = Zone(number, offered, tuple(sorted(cores.get(number, ()))))
            in_use[number] = resources({name: max(0, most - free) for name, (most, free) in figures.items()})
    idle = Zones(tuple(sorted(zones.values())), _scope(root), bool(cores), manager.text("policy") == "static")
    return NumaLayout(idle, tuple(sorted(in_use.items())))


def _number(zone: Fields) -> int:
    number = zone.text("name").removeprefix("node-")
    if number.isdecimal() and len(number) < 5:
        return int(number)
    zone.reject("name", "is not of the form node-0")
    return 0


def _figures(resource: Fields) -> tuple[int, int]:
    """Return what is allocatable and what is available. One that is left out equals the one before."""
    figures: list[int] = []
    for key in ("capacity", "allocatable", "available"):
        amount = clamp(resource.nanos(key), resource.text("name"))
        figures.append(amount if resource.has(key) or not figures else figures[-1])
    return figures[1] if resource.has("allocatable") else max(figures), figures[2]


def _cores(annotations: Fields, taken: set[int]) -> dict[int, list[tuple[int, ...]]]:
    """Return the node's cores by zone. Cores are numbered within their socket."""
    by_core: dict[tuple[int, int, int], list[int]] = {}
    for each in embedded(annotations, _CPUS).child(_CPUS).children("detail"):
        cpu, zone, socket, core = (each.integer(key, least=0) for key in ("id", "node", "socket", "core"))
        if cpu >= MOST_CPUS:
            each.reject("id", f"is not below {MOST_CPUS}")
        by_core.setdefault((zone, socket, core), []).extend(() if cpu in taken else (cpu,))
        taken.add(cpu)
    cores: dict[int, list[tuple[int, ...]]] = {}
    for (zone, _, _), cpus in by_core.items():
        cores.setdefault(zone, []).extend([tuple(sorted(cpus))] if cpus else ())
    return cores


def _scope(root: Fields) -> str:
    attributes = {each.text("name"): each.text("value") for each in root.children("attributes")}
    if policy := attributes.get("topologyManagerPolicy"):
        scope = "pod" if attributes.get("topologyManagerScope") == "pod" else "container"
        return scope if policy == "single-numa-node" else ""
    return next((_OLD_SCOPES[each] for each in root.texts("topologyPolicies") if each in _OLD_SCOPES), "")


SOURCES = tuple(
    WatchedSource(
        Kind(f"topology.node.k8s.io/{each}", "noderesourcetopologies"), "NodeResourceTopology", partial(_store, each)
    )
    for each in ("v1alpha2", "v1alpha1")  # koordlet writes the older, and a cluster may serve no other.
)
