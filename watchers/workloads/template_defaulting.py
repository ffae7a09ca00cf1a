"""A template's spec as its pods will have it, once the API server has admitted them."""

from cache.model.pod import TEMPLATE_LABEL
from watchers.readers.fields import Fields, Raw, quote
from watchers.readers.node_rules import REQUIRED
from watchers.workloads.defaults import Defaults
from watchers.workloads.podsets import MAIN, descend

_LABEL_KEYS = {"matchLabelKeys": "In", "mismatchLabelKeys": "NotIn"}


def completed_template(pod_set: Fields, defaults: Defaults | None) -> Fields:
    """Return a pod set's template as its pods will have it. Note what would keep them from being made or started."""
    template = pod_set.child("template")
    spec, metadata = template.child("spec"), template.child("metadata")
    added: dict[str, object] = {}
    if defaults:
        _check_ephemeral_volumes(spec, defaults)
        if scheduling := defaults.scheduling.get(spec.text("runtimeClassName")):
            added |= _of_runtime_class(spec, Fields(scheduling))
    if not (added or spec.has("affinity") or spec.has("topologySpreadConstraints")):
        return template
    labels = {**metadata.child("labels").raw, TEMPLATE_LABEL: pod_set.text("name", MAIN)}
    if spec.has("affinity"):
        added["affinity"] = _with_own_labels(spec.child("affinity"), labels)
    # `template` is this call's own wrapper of the object, so the object itself stays as it is.
    template.raw = {**template.raw, "metadata": {**metadata.raw, "labels": labels}, "spec": {**spec.raw, **added}}
    return template


def _of_runtime_class(spec: Fields, scheduling: Fields) -> Raw:
    own, wanted = spec.child("nodeSelector"), scheduling.child("nodeSelector").labels()
    for key, value in wanted.items():
        if own.raw.get(key, value) != value:
            own.reject(key, f"conflicts with its RuntimeClass, which asks for {quote(value)}")
    tolerations = [each.raw for holder in (spec, scheduling) for each in holder.children("tolerations")]
    return {"nodeSelector": {**own.raw, **wanted}, "tolerations": tolerations}


def _check_ephemeral_volumes(spec: Fields, defaults: Defaults) -> None:
    for volume in spec.children("volumes"):
        claim = descend(volume, ("ephemeral", "volumeClaimTemplate", "spec"))
        if (name := claim.text("storageClassName")) and name not in defaults.storage_classes:
            claim.reject("storageClassName", "names no StorageClass that exists")


def _with_own_labels(affinity: Fields, labels: Raw) -> Raw:
    completed = dict(affinity.raw)
    for field in ("podAffinity", "podAntiAffinity"):
        if terms := affinity.child(field).children(REQUIRED):
            completed[field] = {**affinity.child(field).raw, REQUIRED: [_term(each, labels) for each in terms]}
    return completed


def _term(term: Fields, labels: Raw) -> Raw:
    own = [
        {"key": key, "operator": operator, "values": [labels[key]]}
        for field, operator in _LABEL_KEYS.items()
        for key in term.texts(field)
        if key in labels
    ]
    if not (own and term.has("labelSelector")):
        return term.raw
    selector = term.child("labelSelector")
    stated = [each.raw for each in selector.children("matchExpressions")]
    return {**term.raw, "labelSelector": {**selector.raw, "matchExpressions": [*stated, *own]}}
