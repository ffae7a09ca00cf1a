"""Finds the fields of a queue that have no effect: those that are misspelt, and those that Rouse does not honour.

Rouse's CRDs keep unknown fields, so a typo would silently lift a limit."""

from collections.abc import Iterator
from difflib import get_close_matches

from cache.model.queue import Problem
from controlplane.kube.crds.table import DEFINITIONS
from watchers.api.protocol import Object
from watchers.queues.queue_kinds import Key
from watchers.readers.fields import Fields

_SPECS = {(each.group, each.kind): each.spec or {} for each in DEFINITIONS}
_LIKENESS = 0.75
_NOT_HONOURED = {
    ("kueue.x-k8s.io", "ClusterQueue"): {
        "concurrentAdmissionPolicy": "a job is admitted on one flavor, and stays there"
    },
    ("scheduling.volcano.sh", "Queue"): {"extendClusters": "its work runs in this cluster only"},
    ("scheduling.x-k8s.io", "Queue"): {"priorityClassName": "state spec.priority instead"},
}
_KOORDINATOR_PARENT = "quota.scheduling.koordinator.sh/parent"


def ignored_field(key: Key, obj: Object) -> Problem | None:
    spec, labels = Fields(obj).child("spec"), Fields(obj).child("metadata").child("labels")
    kind = key.kind.group, key.kind.name
    problems = [*_misspellings(spec, _SPECS[kind])][:1]
    problems += (
        f"spec.{name} is ignored: {why}" for name, why in _NOT_HONOURED.get(kind, {}).items() if spec.raw.get(name)
    )
    if key.kind.name == "ElasticQuota" and labels.text(_KOORDINATOR_PARENT) not in ("", "koordinator-root-quota"):
        problems.append(f"{labels.path(_KOORDINATOR_PARENT)} is ignored: ElasticQuotas form no tree")
    return Problem("UnknownField", f"{key}: {problems[0]}") if problems else None


def _misspellings(fields: Fields, schema: Object) -> Iterator[str]:
    known = schema.get("properties", {})
    for name in fields.raw:
        if name not in known:
            absent = {each.lower(): each for each in known if each not in fields.raw}
            for meant in get_close_matches(name[:64].lower(), absent, 1, _LIKENESS):
                yield f"{fields.path(name)} is ignored; did you mean {absent[meant]}?"
        elif "properties" in known[name]:
            yield from _misspellings(fields.child(name), known[name])
        elif "properties" in (items := known[name].get("items", {})):
            for item in fields.children(name):
                # A CRD cannot say that the nodes of a tree are all alike.
                yield from _misspellings(item, schema if name == "children" else items)
