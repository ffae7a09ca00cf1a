"""Which domain of its pod set's `topologyAssignment` each pod is sent to, as a node selector."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cache.model.selectors import Labels
from cache.model.workload import Template
from cache.view.view import View
from controlplane.workloads import additions
from controlplane.workloads.record import Record
from watchers.api.protocol import Object
from watchers.readers.fields import Fields
from watchers.workloads import keys
from watchers.workloads.admission import HOSTNAME_LEVEL, NODE_LEVEL, read_domains
from watchers.workloads.podsets import MAIN
from watchers.workloads.topology import read_rank

_Domain = tuple[tuple[str, str], ...]


class Places:
    def __init__(self, domains: Sequence[_Domain | None], request: Fields, *, sliced: bool) -> None:
        """A domain for each rank, or None while it cannot be told."""
        self._domains, self._request, self._sliced = domains, request, sliced

    def assign(self, waiting: Sequence[Object], started: Iterable[Labels]) -> dict[str, Labels]:
        """By uid, for the pods that have a place. `started` are the node selectors of the set's other live pods."""
        free = Counter(domain for domain in self._domains if domain is not None)
        spellings = {tuple(key for key, _ in domain) for domain in free}
        for selector in started:
            free.subtract(tuple((key, selector.get(key, "")) for key in labels) for labels in spellings)
        assigned: dict[str, Labels] = {}
        unranked = []
        for metadata in (Fields(pod).child("metadata") for pod in waiting):
            rank = read_rank(self._request, len(self._domains), metadata.child("labels"))
            if rank is None:
                unranked.append(metadata.text("uid"))
            elif (own := self._domains[rank]) is not None and free[own] > 0:
                free[own] -= 1
                assigned[metadata.text("uid")] = dict(own)
            elif own is not None and not self._sliced:  # A pod without a rank has taken its place.
                unranked.append(metadata.text("uid"))
        return assigned | dict(zip(unranked, map(dict, free.elements()), strict=False))


def places_of(view: View, record: Record, name: str) -> Places | None:
    """None for a pod set that is not on a topology flavor."""
    assignments = record.status.child("admission").children("podSetAssignments")
    assignment = next((each for each in assignments if each.text("name", MAIN) == name), None)
    workload = view.workloads.by_uid.get(record.uid)
    template = next((each for each in workload.templates if each.name == name), None) if workload else None
    if not (assignment and template and assignment.has("topologyAssignment")):
        return None
    flavors = filter(None, map(view.queues.flavors.get, sorted(assignment.child("flavors").labels().values())))
    levels = next((flavor.levels for flavor in flavors if flavor.levels), ())
    if not (levels or (template.layout and template.layout.required)):
        return None
    domains: list[_Domain | None] = []
    for labels, count in read_domains(assignment.child("topologyAssignment")):
        domains += [_domain(view, template, levels, labels)] * min(count, record.sizes[name] - len(domains))
    slices = template.layout.slices if template.layout else ()
    if template.pod.ours:
        _fill_in(domains, slices[-1].size if slices else 0)
    return Places(domains, record.pod_sets[name].child("topologyRequest"), sliced=bool(slices))


def _domain(view: View, template: Template, levels: tuple[str, ...], assigned: Labels) -> _Domain | None:
    """Rouse's own pods have seats on their nodes, and are bound only to the level that they require. A pod that
    replaces one of them can then take any node of that domain."""
    name = assigned.get(HOSTNAME_LEVEL) or assigned.get(NODE_LEVEL)
    node = view.nodes.get(name) if name else None
    labels = node.labels if node else {}
    if name and template.pod.ours and levels:
        return _required(template, levels, labels)
    if NODE_LEVEL not in assigned:
        return tuple(assigned.items())
    return _values(labels, (HOSTNAME_LEVEL,) if HOSTNAME_LEVEL in labels or not levels else levels)


def _required(template: Template, levels: tuple[str, ...], labels: Labels) -> _Domain | None:
    required = template.layout.required if template.layout else []
    depth = max((index for index, label in enumerate(levels, 1) if label in required), default=0)
    return _values(labels, levels[:depth])


def _values(labels: Labels, wanted: Sequence[str]) -> _Domain | None:
    return tuple((key, labels[key]) for key in wanted) if all(key in labels for key in wanted) else None


def _fill_in(domains: list[_Domain | None], size: int) -> None:
    """The domain of a node that is gone is that of the others in its slice."""
    size = size or max(1, len(domains))
    for start in range(0, len(domains), size):
        run = domains[start : start + size]
        known = next((each for each in run if each is not None), None)
        domains[start : start + size] = [known if each is None else each for each in run]


def selector_of(pod: Object) -> Labels:
    return Fields(pod).child("spec").child("nodeSelector").labels()


def pin(pod: Object, domain: Labels) -> None:
    if domain:
        additions.made(pod, "spec", "nodeSelector").update(domain)
    additions.drop_gates(pod, keys.TOPOLOGY_GATE)
