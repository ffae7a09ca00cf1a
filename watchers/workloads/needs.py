"""The part of a pod's spec that decides which quota and nodes it is admitted to."""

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
    """Return the fields of a pod's spec that decide its needs.

    They are listed, so that a default which a newer API server adds is no edit."""
    needs = _stated(spec, _OF_POD)
    for key in ("initContainers", "containers"):
        needs[key] = [_stated(each, _OF_CONTAINER) for each in spec.children(key)]
    return needs


def digest(value: object, length: int = 12) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:length]


def _stated(holder: Fields, keys: tuple[str, ...]) -> Object:
    return {key: value for key in keys if (value := holder.raw.get(key))}
