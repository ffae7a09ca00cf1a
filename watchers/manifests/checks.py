"""Refuses what an API server would not store, while the line can still be told."""

import re
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from cache.model.quantity import QuantityError, QuantityTooLargeError, parse_nanos
from watchers.api.kinds import NODES, PODS
from watchers.api.protocol import Object
from watchers.manifests.document import Document, Steps
from watchers.manifests.kinds import ManifestKind
from watchers.readers.fields import quote

_NAME = re.compile(r"(?!\.\.?$)[^/%\s\x00-\x1f\x7f-\x9f]{1,253}")
_AMOUNTS = frozenset(("requests", "limits", "allocatable", "capacity", "overhead", "podFixed", "minResources"))
_QUANTITIES = frozenset(("nominalQuota", "borrowingLimit", "lendingLimit"))
_COUNTS = frozenset(("parallelism", "completions", "replicas", "minMember", "minAvailable", "numNodes"))
_OPAQUE = frozenset(("labels", "annotations", "matchLabels", "data", "parameters", "managedFields", "attributes"))
_TIMES = frozenset(("creationTimestamp", "deletionTimestamp", "lastTransitionTime"))
_NOUNS = {dict: "a mapping", list: "a list", str: "text", bool: "true or false", int: "a whole number"}

_OF_OBJECT = {"metadata": dict, "spec": dict, "status": dict}
_OF_METADATA = {"name": str, "generateName": str, "namespace": str, "uid": str, "resourceVersion": str}
_OF_METADATA_TOO = {"labels": dict, "annotations": dict, "ownerReferences": list, "finalizers": list}
_OF_POD = {
    **dict.fromkeys(("containers", "initContainers", "tolerations", "volumes", "resourceClaims"), list),
    **dict.fromkeys(("topologySpreadConstraints", "schedulingGates"), list),
    **dict.fromkeys(("nodeSelector", "affinity", "resources", "overhead"), dict),
    **dict.fromkeys(("schedulerName", "nodeName", "priorityClassName", "runtimeClassName"), str),
    **dict.fromkeys(("priority", "activeDeadlineSeconds", "terminationGracePeriodSeconds"), int),
}
_OF_CONTAINER = {"name": str, "resources": dict, "ports": list}
_OF_RESOURCES = {"requests": dict, "limits": dict, "claims": list}
_OF_NODE = {"allocatable": dict, "capacity": dict}
_LIKENESS = 0.9
_CONSTRAINTS = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "nodeName")
_OF_PODS_ONLY = (*_CONSTRAINTS, "schedulerName", "priorityClassName", "containers")


def check(document: Document, known: ManifestKind) -> None:
    """Check an object against its kind, or raise ManifestError. Also give each time a zone."""
    obj = document.object
    _check_types(document, obj, (), _OF_OBJECT)
    metadata = obj.get("metadata", {})
    if not (metadata.get("name") or metadata.get("generateName")):
        raise document.error("is missing", "metadata", "name")
    _walk(document, obj, ())
    for key in ("name", "generateName", "namespace", "uid"):
        if metadata.get(key) and not _NAME.fullmatch(metadata[key]):
            raise document.error("must have at most 253 characters, and no space, / or %", "metadata", key)
    if known.api == PODS and not obj.get("spec", {}).get("containers"):
        raise document.error("is missing", "spec", "containers")
    if known.is_work:
        _check_absent(document, obj, (), _OF_PODS_ONLY, "the pod's spec")
    if known.is_work and known.api.api_version in ("batch/v1", "apps/v1"):
        _check_absent(document, obj.get("spec", {}), ("spec",), _OF_PODS_ONLY, "spec.template.spec")
    _check_absent(document, obj, (), ("labels", "annotations", "namespace"), "metadata")
    if known.api == NODES:
        _check_types(document, obj.get("status", {}), ("status",), _OF_NODE)
        if not ("uid" in metadata or _OF_NODE.keys() & obj.get("status", {}).keys()):
            raise document.error("has neither allocatable nor capacity, so the node offers nothing", "status")


def _walk(document: Document, value: Any, steps: Steps) -> None:
    if type(value) is list:
        for index, item in enumerate(value):
            if type(item) in (dict, list):
                _walk(document, item, (*steps, index))
        return
    _check_part(document, value, steps)
    amounts = bool(steps) and steps[-1] in _AMOUNTS
    for key, item in value.items():
        if type(item) in (dict, list) and not (amounts and steps[-2:-1] == ("resources",)):
            if key not in _OPAQUE:
                _walk(document, item, (*steps, key))
        elif amounts or key in _QUANTITIES:
            _check_quantity(document, item, (*steps, key))
        elif key in _TIMES:
            value[key] = _in_utc(document, item, (*steps, key))
        elif key in _COUNTS and document.object["kind"] != "PodDisruptionBudget" and not _is_count(item):
            raise document.error(f"{quote(item)} is not a whole number of 0 or more, without quotes", *steps, key)


def _check_part(document: Document, value: Object, steps: Steps) -> None:
    if steps[-1:] == ("metadata",):
        _check_types(document, value, steps, _OF_METADATA | _OF_METADATA_TOO)
        for part in ("labels", "annotations"):
            _check_types(document, value.get(part, {}), (*steps, part), dict.fromkeys(value.get(part, ()), str))
        _check_items(document, value, steps, "ownerReferences")
    elif steps[-1:] == ("template",) or steps[-1:] == ("volumeClaimTemplate",):
        _check_types(document, value, steps, {"metadata": dict, "spec": dict})
        _check_absent(document, value, steps, _OF_PODS_ONLY, "the template's spec")
    elif steps[-1:] == ("spec",) and "containers" in value:
        _check_types(document, value, steps, _OF_POD)
        _check_absent(document, value, steps, ("requests", "limits"), "a container's resources")
        for key in (key for key, kind in _OF_POD.items() if kind is list):
            _check_items(document, value, steps, key)
    elif steps[-1:] == ("spec",) and type(value.get("template", {})) is not dict:
        _check_types(document, value, steps, {"template": dict})
    elif steps[-2:-1] in (("containers",), ("initContainers",)):
        _check_types(document, value, steps, _OF_CONTAINER)
        _check_items(document, value, steps, "ports")
        _check_absent(document, value, steps, ("requests", "limits"), "resources")
        _check_absent(document, value, steps, _OF_PODS_ONLY, "the pod's spec")
    if document.object["kind"] == "Booking":  # Its resources are plain amounts.
        return
    if steps[-1:] == ("resources",) and (
        "spec" in steps[-2:] or steps[-3:-2] in (("containers",), ("initContainers",))
    ):
        _check_types(document, value, steps, _OF_RESOURCES)
        for key in sorted(value.keys() - _OF_RESOURCES.keys()):
            raise document.error("is not a field; amounts go under requests or limits", *steps, key)


def _check_types(document: Document, holder: Object, steps: Steps, types: dict[str, Any]) -> None:
    for key, value in holder.items():
        if key in types and type(value) is not types[key]:
            raise document.error(f"{quote(value)} is not {_NOUNS[types[key]]}", *steps, key)
        if key not in types and (meant := _meant(key[:64], frozenset(types.keys() - holder.keys()))):
            raise document.error(f"is not a field; did you mean {meant}?", *steps, key)


@lru_cache(maxsize=4096)
def _meant(key: str, absent: frozenset[str]) -> str:
    """Return the absent key of which this one may be a misspelling.

    A misspelt constraint would otherwise be dropped in silence."""
    by_letters = {each.lower(): each for each in sorted(absent)}
    return next((by_letters[each] for each in get_close_matches(key.lower(), by_letters, 1, _LIKENESS)), "")


def _check_absent(document: Document, holder: Object, steps: Steps, keys: tuple[str, ...], home: str) -> None:
    """Refuse these keys where they do not belong.

    A slip of indentation would otherwise drop a constraint in silence."""
    for key in keys:
        if key in holder:
            raise document.error(f"is not a field here; it goes under {home}", *steps, key)


def _check_items(document: Document, holder: Object, steps: Steps, key: str) -> None:
    for index, item in enumerate(holder.get(key, ())):
        if type(item) is not dict:
            raise document.error(f"{quote(item)} is not a mapping", *steps, key, index)


def _check_quantity(document: Document, value: object, steps: Steps) -> None:
    try:
        parse_nanos(value)
    except QuantityTooLargeError:
        return  # It can be stored, and its reader deals with it.
    except QuantityError as error:
        raise document.error(f"{quote(value)} {error}; write it like 500m, 2 or 16Gi", *steps) from None


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _in_utc(document: Document, value: object, steps: Steps) -> str:
    try:
        moment = datetime.fromisoformat(value if isinstance(value, str) else "")
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        moment = None
    if moment is None or not 1970 <= moment.year < 9000:
        raise document.error(f"{quote(value)} is not a time since 1970, such as 2030-01-31T09:00:00Z", *steps)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
