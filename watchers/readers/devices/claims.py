"""DeviceClasses, ResourceClaims and their templates. What cannot be read or honoured becomes their `problem`."""

import hashlib

import orjson

from cache.model.devices import (
    FINALIZER,
    MOST_DEVICES,
    ClaimSpec,
    Constraint,
    DeviceAllocation,
    DeviceClass,
    DeviceRequestOption,
    Pick,
    ResourceClaim,
)
from cache.model.selectors import ANY_NODE, Toleration
from watchers.readers.fields import Fields, Raw
from watchers.readers.metadata import read_controller, read_version
from watchers.readers.selectors import read_node_selector

_TAKES_ALL = {"ExactCount": False, "All": True}
_OPERATORS = {name: name for name in ("Equal", "Exists")}


def read_class(obj: Raw) -> DeviceClass:
    spec = Fields(obj).child("spec")
    return DeviceClass(_selectors(spec), _config(spec), spec.text("extendedResourceName"), spec.problem)


def read_claim_template(obj: Raw) -> ClaimSpec:
    return _spec(Fields(obj).child("spec").child("spec"))


def read_claim(obj: Raw) -> ResourceClaim:
    root = Fields(obj)
    metadata, status = root.child("metadata"), root.child("status")
    results = status.child("allocation").child("devices").children("results")
    allocation = None
    if status.has("allocation"):
        stated = status.child("allocation")
        nodes = read_node_selector(stated.child("nodeSelector")) if stated.has("nodeSelector") else ANY_NODE
        allocation = DeviceAllocation(tuple(sorted(map(_pick, results), key=lambda pick: pick[:4])), nodes)
    return ResourceClaim(
        version=read_version(metadata),
        controller=read_controller(metadata),
        deleting=metadata.has("deletionTimestamp"),
        allocation=allocation,
        reserved=frozenset(each.text("uid") for each in status.children("reservedFor")),
        unmet_condition=next((name for result in results for name in _unmet(result, status)), ""),
        temporary=FINALIZER in metadata.texts("finalizers"),
        spec=_spec(root.child("spec")),
    )


def _spec(spec: Fields) -> ClaimSpec:
    devices = spec.child("devices")
    requests = tuple(map(_request, devices.children("requests")))
    constraints, config = tuple(map(_constraint, devices.children("constraints"))), _config(devices)
    if sum(min((option.number or 1 for option in options), default=1) for options in requests) > MOST_DEVICES:
        devices.note("requests", f"ask for more than the {MOST_DEVICES} devices that a claim can hold")
    digest = hashlib.blake2b(_json(spec, "devices", devices.raw, orjson.OPT_SORT_KEYS), digest_size=12).hexdigest()
    return ClaimSpec(digest, requests, constraints, config, spec.problem)


def _request(request: Fields) -> tuple[DeviceRequestOption, ...]:
    name, alternatives = request.required_text("name"), request.children("firstAvailable")
    if request.has("exactly") == bool(alternatives):
        request.note("exactly", "exactly one of it and firstAvailable must be given")
    if request.has("exactly"):
        return (_option(name, request.child("exactly")),)
    return tuple(_option(f"{name}/{each.required_text('name')}", each) for each in alternatives)


def _option(name: str, option: Fields) -> DeviceRequestOption:
    tolerations = option.children("tolerations")
    return DeviceRequestOption(
        name,
        option.required_text("deviceClassName"),
        _selectors(option),
        None if option.choice("allocationMode", _TAKES_ALL, "ExactCount") else option.integer("count", 1, least=1),
        tuple(sorted(option.child("capacity").child("requests").amounts().items())),
        tuple(map(_toleration, tolerations)),
        option.flag("adminAccess"),
        orjson.dumps([each.raw for each in tolerations]) if tolerations else b"",
    )


def _toleration(toleration: Fields) -> Toleration:
    operator = toleration.choice("operator", _OPERATORS, "Equal") or "Equal"
    return Toleration(toleration.text("key"), operator, toleration.text("value"), toleration.text("effect"))


def _constraint(constraint: Fields) -> Constraint:
    same, distinct = constraint.text("matchAttribute"), constraint.text("distinctAttribute")
    if bool(same) == bool(distinct):
        constraint.note("matchAttribute", "exactly one of it and distinctAttribute must be given")
    return Constraint(same or distinct, bool(distinct), constraint.texts("requests"))


def _selectors(holder: Fields) -> tuple[str, ...]:
    return tuple(each.child("cel").required_text("expression") for each in holder.children("selectors"))


def _config(holder: Fields) -> tuple[bytes, ...]:
    entries = holder.children("config")
    for entry in entries:
        entry.texts("requests")
    return tuple(_json(holder, "config", entry.raw) for entry in entries)


def _json(holder: Fields, key: str, value: Raw, option: int | None = None) -> bytes:
    """Return a driver's parameters as JSON.

    The API server stores any parameters for a driver, and what such a claim has must still count as taken."""
    try:
        return orjson.dumps(value, option=option)
    except orjson.JSONEncodeError:
        holder.note(key, "is nested too deeply, or is not valid Unicode")
        return b"{}"


def _pick(result: Fields) -> Pick:
    share = None
    if result.has("shareID"):
        share = tuple(sorted((name, str(nanos)) for name, nanos in result.child("consumedCapacity").amounts().items()))
    names = result.text("request"), result.text("driver"), result.text("pool"), result.text("device")
    return Pick(*names, result.flag("adminAccess"), share)


def _unmet(result: Fields, status: Fields) -> list[str]:
    if not (needed := result.texts("bindingConditions")):
        return []
    true = {
        condition.text("type")
        for device in status.children("devices")
        if all(device.text(key) == result.text(key) for key in ("driver", "pool", "device", "shareID"))
        for condition in device.children("conditions")
        if condition.text("status") == "True"
    }
    return [name for name in needed if name not in true]
