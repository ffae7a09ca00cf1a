"""The part of a pod's spec that quota and nodes are granted for."""

import hashlib

import orjson

from watchers.api.protocol import Object
from watchers.readers.fields import Fields

_OF_POD = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "schedulerName",
    "runtimeClassName",
    "priorityClassName",
    "overhead",
    "resources",
    "resourceClaims",
)
_OF_CONTAINER = ("resources", "ports", "restartPolicy")


def needs_of(spec: Fields) -> Object:
    """A list of fields, so that a default which a newer API server adds does not count as an edit."""
    needs = {key: spec.raw.get(key) for key in _OF_POD}
    for key in ("initContainers", "containers"):
        needs[key] = [{part: each.raw.get(part) for part in _OF_CONTAINER} for each in spec.children(key)]
    return needs


def digest(value: object, length: int = 12) -> str:
    """An empty field counts as absent."""
    return hashlib.sha256(orjson.dumps(_pruned(value), option=orjson.OPT_SORT_KEYS)).hexdigest()[:length]


def _pruned(value: object) -> object:
    if type(value) is dict:
        return {key: kept for key, each in value.items() if each is not None and (kept := _pruned(each)) not in _EMPTY}
    return [_pruned(each) for each in value] if type(value) is list else value


_EMPTY: tuple[object, ...] = ({}, [])
