"""A template's topology annotations as its pod set's `topologyRequest`."""

import orjson

from watchers.api.protocol import Object
from watchers.readers.fields import Fields
from watchers.workloads import keys
from watchers.workloads.podsets import PodSet, whole_number

_MODES = (keys.REQUIRED_TOPOLOGY_ANNOTATION, keys.PREFERRED_TOPOLOGY_ANNOTATION, keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION)
_TEXTS = {
    "required": keys.REQUIRED_TOPOLOGY_ANNOTATION,
    "preferred": keys.PREFERRED_TOPOLOGY_ANNOTATION,
    "podSetGroupName": keys.SET_GROUP_ANNOTATION,
    "podSetSliceRequiredTopology": keys.SLICE_TOPOLOGY_ANNOTATION,
}
_MOST_CONSTRAINTS = 3
_JOB_INDEX_LABEL = "jobset.sigs.k8s.io/job-index"


def topology_request(pod_set: PodSet, annotations: Fields) -> Object:
    """Empty when the template asks for nothing."""
    request: Object = {field: annotations.text(key) for field, key in _TEXTS.items() if annotations.text(key)}
    if annotations.has(keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION):
        request["unconstrained"] = annotations.choice(_MODES[2], {"true": True, "false": False})
    if size := whole_number(annotations, keys.SLICE_SIZE_ANNOTATION, least=1):
        request["podSetSliceSize"] = size
    if annotations.has(keys.SLICE_CONSTRAINTS_ANNOTATION):
        request["podsetSliceRequiredTopologyConstraints"] = _constraints(annotations)
    if len(modes := [key for key in _MODES if annotations.has(key)]) > 1:
        annotations.note(modes[1], f"cannot be combined with {modes[0]}")
    if size and not annotations.has(keys.SLICE_TOPOLOGY_ANNOTATION):
        annotations.note(keys.SLICE_SIZE_ANNOTATION, f"needs {keys.SLICE_TOPOLOGY_ANNOTATION}")
    if request and pod_set.index_label:
        request["podIndexLabel"] = pod_set.index_label
    if request and pod_set.replicas > 1:
        request |= {"subGroupIndexLabel": _JOB_INDEX_LABEL, "subGroupCount": pod_set.replicas}
    return request


def _constraints(annotations: Fields) -> list[Object]:
    key = keys.SLICE_CONSTRAINTS_ANNOTATION
    try:
        listed = Fields({key: orjson.loads(annotations.text(key))})
    except orjson.JSONDecodeError:
        listed = Fields({})
    found = [{"topology": c.required_text("topology"), "size": c.integer("size")} for c in listed.children(key)]
    sizes = [each.integer("size") for each in listed.children(key)]
    if listed.problem or not 0 < len(found) <= _MOST_CONSTRAINTS or min(sizes) < 1:
        annotations.reject(key, f"is not a JSON list of 1 to {_MOST_CONSTRAINTS} objects with a topology and a size")
    return found
