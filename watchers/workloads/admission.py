"""An admission as a Workload's `status.admission`, and back."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from sys import intern
from typing import TypeVar

from cache.model.quantity import round_up
from cache.model.queue import NO_FLAVOR, QueueId, queue_id
from cache.model.resources import CPU, MAX_AMOUNT
from cache.model.workload import Admission, PodSetAssignment, Template
from watchers.api.protocol import Object
from watchers.readers.fields import Fields

HOSTNAME_LEVEL = "kubernetes.io/hostname"
NODE_LEVEL = "rouse.scheduler/v1-node"
"""For nodes whose hostname label is not their name."""

_CLUSTER_QUEUE = "ClusterQueue"
_OTHER_QUEUE = "rouse.scheduler/v1-queue/"
"""Followed by the id of a queue that is no ClusterQueue. It is a key of `flavors`, the only free text there is."""
_MOST_DOMAINS = 100_000  # in one slice
_BINARY_UNITS = (("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10))
_Item = TypeVar("_Item", str, int)


def admission_of(admission: Admission, hostname_of: Callable[[str], str | None] = str) -> Object:
    """Return the admission as `status.admission`. `hostname_of` gives a node's hostname label, by default its name."""
    assignments = [_assignment(assignment, hostname_of) for assignment in admission.sets]
    kind, _, name = admission.queue.partition("/")
    if kind != _CLUSTER_QUEUE:
        name = ".".join(("rouse", *re.findall("[a-z0-9]+", admission.queue.lower())))[:253].rstrip(".")
        for stored in assignments[:1]:
            stored["flavors"][_OTHER_QUEUE + admission.queue] = name
    return {"clusterQueue": name, "podSetAssignments": assignments}


def _assignment(assignment: PodSetAssignment, hostname_of: Callable[[str], str | None]) -> Object:
    stored: Object = {
        "name": assignment.name,
        "count": assignment.size,
        "flavors": {resource: flavor for (flavor, resource), _ in assignment.each if flavor != NO_FLAVOR},
        "resourceUsage": {
            resource: spell_amount(amount * assignment.size, resource) for (_, resource), amount in assignment.each
        },
    }
    if nodes := assignment.nodes:
        level = HOSTNAME_LEVEL if all(hostname_of(name) == name for name, _ in nodes) else NODE_LEVEL
        slices = [_slice(nodes[start : start + _MOST_DOMAINS]) for start in range(0, len(nodes), _MOST_DOMAINS)]
        stored["topologyAssignment"] = {"levels": [level], "slices": slices}
    return stored


def _slice(nodes: Sequence[tuple[str, int]]) -> Object:
    names, counts = [name for name, _ in nodes], [count for _, count in nodes]
    return {
        "domainCount": len(nodes),
        "valuesPerLevel": [{"universal": names[0]} if len(nodes) == 1 else {"individual": {"roots": names}}],
        "podCounts": {"universal": counts[0]} if len(set(counts)) == 1 else {"individual": counts},
    }


def spell_amount(amount: int, resource: str) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and "/" not in resource and resource != "pods":
        for suffix, bits in _BINARY_UNITS:
            if not amount % (1 << bits):
                return f"{amount >> bits}{suffix}"
    return str(amount)


def read_admission(admission: Fields, templates: Sequence[Template]) -> Admission:
    assignments = {each.text("name", "main"): each for each in admission.children("podSetAssignments")}
    sets = []
    for template in templates:
        if (assignment := assignments.get(template.name)) is None:
            admission.note("podSetAssignments", f"has no entry for the pod set {template.name!r}")
            sets.append(PodSetAssignment(template.name, 0, ()))
        else:
            sets.append(_read_set(assignment, template))
    return Admission(_read_queue(admission), tuple(sets))


def _read_queue(admission: Fields) -> QueueId:
    for assignment in admission.children("podSetAssignments")[:1]:
        for key in assignment.child("flavors").raw:
            if key.startswith(_OTHER_QUEUE):
                return intern(key.removeprefix(_OTHER_QUEUE))
    return intern(queue_id(_CLUSTER_QUEUE, admission.required_text("clusterQueue")))


def _read_set(assignment: Fields, template: Template) -> PodSetAssignment:
    size, flavors = assignment.integer("count", template.size, least=0), assignment.child("flavors")
    each = [
        ((intern(flavors.text(resource, NO_FLAVOR)), resource), min(-(-round_up(nanos, resource) // size), MAX_AMOUNT))
        for resource, nanos in assignment.child("resourceUsage").amounts().items()
        if nanos and size
    ]
    return PodSetAssignment(
        template.name, size, tuple(sorted(each)), _read_nodes(assignment.child("topologyAssignment"))
    )


def _read_nodes(topology: Fields) -> tuple[tuple[str, int], ...]:
    nodes = Counter[str]()
    for labels, count in read_domains(topology):
        if name := labels.get(HOSTNAME_LEVEL) or labels.get(NODE_LEVEL):
            nodes[name] += count
    return tuple((intern(name), count) for name, count in nodes.items())


def read_domains(topology: Fields) -> list[tuple[dict[str, str], int]]:
    """Read a `topologyAssignment`, in the order of the ranks: each domain's value at each level, and its pods."""
    levels = _items(topology, "levels", str)
    found = [(_items(each, "values", str), each.integer("count", least=0)) for each in topology.children("domains")]
    for part in topology.children("slices"):
        columns, counts = [_names(each) for each in part.children("valuesPerLevel")], part.child("podCounts")
        size = max(map(len, columns), default=0)
        each = _items(counts, "individual", int) or [counts.integer("universal", least=0)] * size
        if len(each) != size:
            part.note("podCounts", "does not have one count for each node")
        rows = zip(*(column * size if len(column) == 1 else column for column in columns), strict=False)
        found += zip(map(list, rows), each, strict=False)
    return [(dict(zip(levels, values, strict=False)), count) for values, count in found if count > 0]


def _names(values: Fields) -> list[str]:
    if values.has("universal"):
        return [values.text("universal")]
    parts = values.child("individual")
    return [parts.text("prefix") + root + parts.text("suffix") for root in _items(parts, "roots", str)]


def _items(holder: Fields, key: str, kind: type[_Item]) -> list[_Item]:
    """Read a list whose order matters."""
    value = holder.raw.get(key)
    if type(value) is list and all(type(item) is kind for item in value):
        return value
    if value is not None:
        holder.reject(key, f"is not a list of {'strings' if kind is str else 'integers'}")
    return []
