"""Assigns each pod a domain of its pod set's `topologyAssignment`, as a node selector."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cache.model.selectors import Labels
from cache.model.topology import SetLayout
from cache.state.cluster import ClusterState
from controlplane.controllers.workloads import additions
from controlplane.controllers.workloads.record import Record
from watchers.api.protocol import Object
from watchers.readers.fields import Fields
from watchers.workloads.admission import HOSTNAME_LEVEL, NODE_LEVEL, read_domains
from watchers.workloads.podsets import MAIN
from watchers.workloads.topology import read_rank

_Domain = tuple[tuple[str, str], ...]


class Places:
    def __init__(
        self, domains: Sequence[_Domain | None], request: Fields, *, sliced: bool, shared: Sequence[str] = ()
    ) -> None:
        """`domains` has one entry for each rank, None if unknown. All pods must agree in the labels `shared`."""
        self._domains, self._request, self._sliced, self._shared = domains, request, sliced, shared

    @property
    def lost(self) -> bool:
        return None in self._domains

    def assign(self, waiting: Sequence[Object], started: Iterable[Labels]) -> dict[str, Labels]:
        """Return a node selector, by uid, for each pod that gets a domain. `started` are those of the live pods."""
        started = list(started)
        # Those that run fix the domain, whatever has become of the nodes that were assigned.
        fixed = next(filter(None, (_values(selector, self._shared) for selector in started)), None)
        domains = [fixed or each for each in self._domains]
        free = Counter(domain for domain in domains if domain is not None)
        spellings = {tuple(key for key, _ in domain) for domain in free}
        for selector in started:
            free.subtract(tuple((key, selector.get(key, "")) for key in labels) for labels in spellings)
        assigned: dict[str, Labels] = {}
        unranked = []
        for metadata in (Fields(pod).child("metadata") for pod in waiting):
            rank = read_rank(self._request, len(domains), metadata.child("labels"))
            if rank is None:
                unranked.append(metadata.text("uid"))
            elif (own := domains[rank]) is not None and free[own] > 0:
                free[own] -= 1
                assigned[metadata.text("uid")] = dict(own)
            elif own is not None and not self._sliced:  # A pod without a rank has taken its place.
                unranked.append(metadata.text("uid"))
        return assigned | dict(zip(unranked, map(dict, free.elements()), strict=False))


def places_of(state: ClusterState, record: Record, name: str) -> Places | None:
    """Return the domains of a pod set, or None if it is not on a topology flavor."""
    assignments = record.status.child("admission").children("podSetAssignments")
    assignment = next((each for each in assignments if each.text("name", MAIN) == name), None)
    workload = state.workloads.by_uid.get(record.uid)
    template = next((each for each in workload.templates if each.name == name), None) if workload else None
    if not (assignment and workload and template and assignment.has("topologyAssignment")):
        return None
    flavors = filter(None, map(state.queues.flavors.get, sorted(assignment.child("flavors").labels().values())))
    levels = next((flavor.levels for flavor in flavors if flavor.levels), ())
    if not (levels or (template.layout and template.layout.required)):
        return None
    request, size = record.pod_sets[name].child("topologyRequest"), record.sizes[name]
    layout = template.layout or SetLayout()
    slices = [each for each in layout.slices if each.size > 1]
    ranks = _by_rank(assignment, size)
    if not (template.pod.ours and levels and all(map(_node_name, ranks))):
        return Places([_host(state, levels, each) for each in ranks], request, sliced=bool(slices))

    # Rouse's own pods have node assignments, so they are pinned only to the level that they require. A pod that
    # replaces one of them can then take any node of that domain.
    shared = _required_levels(layout._replace(slices=tuple(slices)), levels)
    grouped = {each.name for each in workload.templates if each.layout and each.layout.group == layout.group != ""}
    partners = [
        assigned
        for each in assignments
        if (other := each.text("name", MAIN)) in grouped - {name}
        for assigned in _by_rank(each, record.sizes[other])
    ]
    domains: list[_Domain | None] = []
    length = slices[-1].size if slices else max(1, len(ranks))
    for run in (ranks[start : start + length] for start in range(0, len(ranks), length)):
        domains += [_domain_of(state, [*run, *partners], shared)] * len(run)
    return Places(domains, request, sliced=bool(slices), shared=() if slices else shared)


def _by_rank(assignment: Fields, size: int) -> list[Labels]:
    ranks: list[Labels] = []
    for labels, count in read_domains(assignment.child("topologyAssignment")):
        ranks += [labels] * min(count, size - len(ranks))
    return ranks


def _node_name(assigned: Labels) -> str:
    return assigned.get(HOSTNAME_LEVEL) or assigned.get(NODE_LEVEL, "")


def _node_labels(state: ClusterState, assigned: Labels) -> Labels:
    node = state.nodes.get(_node_name(assigned))
    return node.labels if node else {}


def _host(state: ClusterState, levels: tuple[str, ...], assigned: Labels) -> _Domain | None:
    if NODE_LEVEL not in assigned:
        return tuple(assigned.items())
    labels = _node_labels(state, assigned)
    return _values(labels, (HOSTNAME_LEVEL,) if HOSTNAME_LEVEL in labels or not levels else levels)


def _required_levels(layout: SetLayout, levels: tuple[str, ...]) -> tuple[str, ...]:
    return levels[: max((index for index, label in enumerate(levels, 1) if label in layout.required), default=0)]


def _domain_of(state: ClusterState, together: Sequence[Labels], levels: tuple[str, ...]) -> _Domain | None:
    """Return the domain of most of the nodes, since some may be gone or relabelled. A lone pod can do without one."""
    found = Counter(_values(_node_labels(state, each), levels) for each in together)
    del found[None]
    return max(found, key=found.__getitem__, default=() if len(together) == 1 else None)


def _values(labels: Labels, wanted: Sequence[str]) -> _Domain | None:
    return tuple((key, labels[key]) for key in wanted) if all(key in labels for key in wanted) else None


def selector_of(pod: Object) -> Labels:
    return Fields(pod).child("spec").child("nodeSelector").labels()


def pin(pod: Object, domain: Labels) -> None:
    if domain:
        additions.made(pod, "spec", "nodeSelector").update(domain)
    additions.drop_gates(pod, *additions.POD_GATES)
