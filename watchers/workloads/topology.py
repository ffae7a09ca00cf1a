"""A template's topology annotations as its pod set's `topologyRequest`, and that request as a layout."""

import re
from collections.abc import Sequence

import orjson

from cache.model.topology import Level, Nearness, SetLayout, Slice
from watchers.api.protocol import Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.podsets import WorkloadPodSet, whole_number

_MODES = (
    kueue_keys.REQUIRED_TOPOLOGY_ANNOTATION,
    kueue_keys.PREFERRED_TOPOLOGY_ANNOTATION,
    kueue_keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION,
)
_TEXTS = {
    "required": kueue_keys.REQUIRED_TOPOLOGY_ANNOTATION,
    "preferred": kueue_keys.PREFERRED_TOPOLOGY_ANNOTATION,
    "podSetGroupName": kueue_keys.SET_GROUP_ANNOTATION,
    "podSetSliceRequiredTopology": kueue_keys.SLICE_TOPOLOGY_ANNOTATION,
}
_SLICE, _SIZE, _CONSTRAINTS = "podSetSliceRequiredTopology", "podSetSliceSize", "podsetSliceRequiredTopologyConstraints"
_NUMBER = re.compile("[0-9]{1,9}")
_MOST_CONSTRAINTS = 3
_JOB_INDEX_LABEL = "jobset.sigs.k8s.io/job-index"


def topology_request(pod_set: WorkloadPodSet, annotations: Fields) -> Object:
    """Return a pod set's `topologyRequest`, which is empty when the template asks for nothing."""
    request: Object = {field: annotations.text(key) for field, key in _TEXTS.items() if annotations.text(key)}
    if annotations.has(kueue_keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION):
        request["unconstrained"] = annotations.choice(_MODES[2], {"true": True, "false": False})
    if size := whole_number(annotations, kueue_keys.SLICE_SIZE_ANNOTATION, least=1):
        request[_SIZE] = size
    if annotations.has(kueue_keys.SLICE_CONSTRAINTS_ANNOTATION):
        request[_CONSTRAINTS] = _constraints(annotations)
    if len(modes := [key for key in _MODES if annotations.has(key)]) > 1:
        annotations.note(modes[1], f"cannot be combined with {modes[0]}")
    if size and not annotations.has(kueue_keys.SLICE_TOPOLOGY_ANNOTATION):
        annotations.note(kueue_keys.SLICE_SIZE_ANNOTATION, f"needs {kueue_keys.SLICE_TOPOLOGY_ANNOTATION}")
    if request and pod_set.index_label:
        request["podIndexLabel"] = pod_set.index_label
    if request and pod_set.replicas > 1:
        request |= {"subGroupIndexLabel": _JOB_INDEX_LABEL, "subGroupCount": pod_set.replicas}
    return request


def _constraints(annotations: Fields) -> list[Object]:
    key = kueue_keys.SLICE_CONSTRAINTS_ANNOTATION
    try:
        listed = Fields({key: orjson.loads(annotations.text(key))})
    except orjson.JSONDecodeError:
        listed = Fields({})
    found = [{"topology": c.required_text("topology"), "size": c.integer("size")} for c in listed.children(key)]
    sizes = [each.integer("size") for each in listed.children(key)]
    if listed.problem or not 0 < len(found) <= _MOST_CONSTRAINTS or min(sizes) < 1:
        annotations.reject(key, f"is not a JSON list of 1 to {_MOST_CONSTRAINTS} objects with a topology and a size")
    return found


def read_layout(pod_set: Fields, count: int, earlier: Sequence[SetLayout]) -> SetLayout | None:
    """Read a pod set's layout, or return None if it asks for nothing.

    `earlier` are the layouts of the sets before it."""
    request = pod_set.child("topologyRequest")
    required, preferred = request.text("required"), request.text("preferred")
    if required and preferred:
        request.note("preferred", "cannot be combined with required")
    near = Nearness(Level(required or preferred), bool(required)) if required or preferred else None
    layout = SetLayout(near, _slices(request, count), request.text("podSetGroupName"))
    if layout.slices and pod_set.has("minCount"):
        pod_set.note("minCount", "cannot be combined with slices")
    if layout.group and (layout.slices or not near):
        request.note("podSetGroupName", "needs a required or preferred level, and no slices")
    if layout.group and any(each.group == layout.group and each.near != near for each in earlier):
        request.reject("podSetGroupName", "is also the group of a pod set that asks for another level")
    return layout if any(layout) or request.flag("unconstrained") else None


def _slices(request: Fields, count: int) -> tuple[Slice, ...]:
    stated = [(each, "topology", "size", 0) for each in request.children(_CONSTRAINTS)]
    if len(stated) > _MOST_CONSTRAINTS:
        request.note(_CONSTRAINTS, f"has {len(stated)} entries, not 1 to {_MOST_CONSTRAINTS}")
        return ()
    if request.text(_SLICE):
        if stated:
            request.note(_CONSTRAINTS, f"cannot be combined with {_SLICE}")
        jobs = request.integer("subGroupCount", least=0)
        stated = [(request, _SLICE, _SIZE, count // jobs if jobs else 0)]
    slices, whole = [], count
    for holder, level, key, default in stated:
        size = holder.integer(key, default, least=1)
        if not size or whole % size:
            holder.reject(key, f"does not divide {whole} pods evenly")
            break
        slices.append(Slice(Level(holder.required_text(level)), size))
        whole = size
    return tuple(slices)


def read_rank(request: Fields, count: int, labels: Fields) -> int | None:
    """Return a pod's rank in a set of `count` pods, or None unless its labels give one."""
    index, job = (labels.text(request.text(key)) for key in ("podIndexLabel", "subGroupIndexLabel"))
    jobs = request.integer("subGroupCount", least=0) or 1
    numbers = [int(text) for text in (index, job if jobs > 1 else "0") if _NUMBER.fullmatch(text)]
    if len(numbers) < 2 or numbers[0] >= count // jobs or numbers[1] >= jobs:
        return None
    return numbers[1] * (count // jobs) + numbers[0]
