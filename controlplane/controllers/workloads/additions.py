"""Adds an admission's labels, node selectors and tolerations to pod templates, and removes them again."""

from collections.abc import Iterator, Mapping

from cache.model.queue import NO_FLAVOR
from cache.model.selectors import Toleration
from cache.model.workload import PodSetAssignment, Resizing
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.record import Record
from watchers.api.protocol import Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields, Raw, quote

_MAPS = {"labels": "metadata", "annotations": "metadata", "nodeSelector": "spec"}
_TOLERATIONS, _GATES = "tolerations", "schedulingGates"
POD_GATES = (kueue_keys.TOPOLOGY_GATE, kueue_keys.ELASTIC_GATE)
"""Those that are lifted from each pod after its job has started."""
_OWN = (
    kueue_keys.WORKLOAD_ANNOTATION,
    kueue_keys.POD_SET_LABEL,
    kueue_keys.LOCAL_QUEUE_LABEL,
    kueue_keys.CLUSTER_QUEUE_LABEL,
)
LONGEST_LABEL = 63


class ConflictError(Exception):
    """The admission contradicts the job's own template, so the job can never start under it."""


def flavors_known(assignment: PodSetAssignment, facts: Facts) -> bool:
    return all(facts.flavor(name) for name in _flavors(assignment))


def add(template: Object, record: Record, assignment: PodSetAssignment, facts: Facts) -> Object:
    """Apply the admission to the template, and return the keys and tolerations that were new to it."""
    added: Object = {}
    for source, update in _updates(record, assignment, facts):
        for field, part in _MAPS.items():
            for key, value in update.child(field).raw.items():
                holder = made(template, part, field)
                if key in holder and key not in _OWN:
                    if holder[key] != value:
                        clash = f"{field} {quote(key)} to {quote(value)}, but it is {quote(holder[key])}"
                        raise ConflictError(f"In the pod set {assignment.name}, {source} sets {clash}")
                else:
                    holder[key] = value
                    added.setdefault(field, []).append(key)
        for toleration in update.children(_TOLERATIONS):
            spec = made(template, "spec")
            if _meaning(toleration) not in map(_meaning, present := Fields(spec).children(_TOLERATIONS)):
                spec[_TOLERATIONS] = [*(each.raw for each in present), toleration.raw]
                added.setdefault(_TOLERATIONS, []).append(toleration.raw)
    return added


def add_gates(template: Object, record: Record, assignment: PodSetAssignment, facts: Facts) -> Object:
    """Gate pods until each is given its domain, or its place in an elastic job. Return what was new, as `add` does."""
    gates = [each.raw for each in Fields(template).child("spec").children(_GATES)]
    flavors = filter(None, map(facts.flavor, _flavors(assignment)))
    wanted = [kueue_keys.TOPOLOGY_GATE] if assignment.nodes and any(flavor.levels for flavor in flavors) else []
    wanted += [kueue_keys.ELASTIC_GATE] if record.origin.resizes is Resizing.BY_OWNER else []
    if new := [name for name in wanted if {"name": name} not in gates]:
        made(template, "spec")[_GATES] = [*gates, *({"name": name} for name in new)]
    return {_GATES: new} if new else {}


def drop_gates(pod: Object, *names: str) -> None:
    spec = made(pod, "spec")
    _put(spec, _GATES, [each.raw for each in Fields(spec).children(_GATES) if each.text("name") not in names])


def remove(template: Object, added: Fields) -> None:
    if gates := added.texts(_GATES):
        drop_gates(template, *gates)
    for field, part in _MAPS.items():
        if gone := added.texts(field):
            present = Fields(template).child(part).child(field).raw
            _put(made(template, part), field, {key: value for key, value in present.items() if key not in gone})
    if unwanted := [_meaning(each) for each in added.children(_TOLERATIONS)]:
        spec = made(template, "spec")
        _put(spec, _TOLERATIONS, [t.raw for t in Fields(spec).children(_TOLERATIONS) if _meaning(t) not in unwanted])


def beyond(template: Fields, original: Fields) -> Object:
    """Return what `add` would have returned, for a job that another controller started."""
    added: Object = {}
    for field, part in _MAPS.items():
        now, before = (each.child(part).child(field).raw for each in (template, original))
        # Kueue leaves a Job's generated labels out of its Workload, and they must stay on the Job.
        added[field] = [key for key in now if key not in before and (part == "spec" or key in _OWN)]
    known = [_meaning(each) for each in original.child("spec").children(_TOLERATIONS)]
    added[_TOLERATIONS] = [t.raw for t in template.child("spec").children(_TOLERATIONS) if _meaning(t) not in known]
    if has_gate(template) and not has_gate(original):
        added[_GATES] = list(POD_GATES)
    return added


def has_gate(pod: Fields) -> bool:
    return any(each.text("name") in POD_GATES for each in pod.child("spec").children(_GATES))


def made(holder: Object, *path: str) -> Object:
    """Return the dictionary at `path`, creating the missing levels."""
    for step in path:
        if type(holder.get(step)) is not dict:
            holder[step] = {}
        holder = holder[step]
    return holder


def _put(holder: Object, key: str, value: object) -> None:
    holder[key] = value
    if not value:
        del holder[key]


def _updates(record: Record, assignment: PodSetAssignment, facts: Facts) -> Iterator[tuple[str, Fields]]:
    labels = {kueue_keys.POD_SET_LABEL: assignment.name}
    if local := record.spec.text("queueName"):
        cluster = record.status.child("admission").text("clusterQueue")
        queues = ((kueue_keys.LOCAL_QUEUE_LABEL, local), (kueue_keys.CLUSTER_QUEUE_LABEL, cluster))
        labels |= {key: name for key, name in queues if len(name) <= LONGEST_LABEL}
    yield "the admission", Fields({"labels": labels, "annotations": {kueue_keys.WORKLOAD_ANNOTATION: record.name}})
    for flavor in filter(None, map(facts.flavor, _flavors(assignment))):
        update = {"nodeSelector": dict(flavor.labels), _TOLERATIONS: list(map(_spelled, flavor.tolerations))}
        yield f"the flavor {flavor.name}", Fields(update)
    for check in record.checks:
        for each in check.children("podSetUpdates"):
            if each.text("name") == assignment.name:
                yield f"the check {check.text('name')}", each


def _flavors(assignment: PodSetAssignment) -> list[str]:
    return sorted({flavor for (flavor, _), _ in assignment.each} - {NO_FLAVOR})


def _spelled(toleration: Toleration) -> Mapping[str, object]:
    return {key: value for key, value in toleration._asdict().items() if value}


def _meaning(toleration: Fields) -> Raw:
    return {key: toleration.text(key, default) for key, default in Toleration._field_defaults.items()}
