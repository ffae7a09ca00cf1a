"""Kueue's CRD refuses a template whose lists repeat a key, though the API server accepts such a Job."""

from typing import Any

from watchers.api.protocol import Object
from watchers.readers.fields import Fields, Raw

_OF_POD = {"imagePullSecrets": "name", "hostAliases": "ip"}
_OF_CONTAINER = {"env": "name", "ports": "containerPort", "volumeMounts": "mountPath"}


def without_repeats(template: Raw) -> Raw:
    """Return the template with one entry for each key: the last, or the one that has a host port."""
    spec = Fields(template).child("spec")
    made = _unique(spec, _OF_POD)
    for key in filter(spec.has, ("initContainers", "containers")):
        made[key] = [_unique(each, _OF_CONTAINER) for each in spec.children(key)]
    return {**template, "spec": made} if spec.raw else template


def _unique(holder: Fields, keys: dict[str, str]) -> Object:
    made = dict(holder.raw)
    for field in keys.keys() & holder.raw.keys():
        kept: dict[Any, Raw] = {}
        for each in holder.children(field):
            key = repr(each.raw.get(keys[field])), each.text("protocol", "TCP")
            if each.has("hostPort") or "hostPort" not in kept.get(key, ()):
                kept[key] = each.raw
        made[field] = list(kept.values())
    return made
