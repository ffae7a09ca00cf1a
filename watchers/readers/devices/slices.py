"""ResourceSlices and DeviceTaintRules."""

import logging
from sys import intern
from typing import Any

from cache.model.devices import Attribute, Capacity, Device, Nanos, Place, PoolId, ResourceSlice, TaintRule, qualified
from cache.model.selectors import ANY_NODE, Effect, Taint
from watchers.readers.fields import Fields, Raw
from watchers.readers.selectors import read_node_selector

log = logging.getLogger(__name__)

_TYPES: dict[str, Any] = {"int": int, "bool": bool, "string": str, "version": str}
_BARRING = (Effect.NO_SCHEDULE, Effect.NO_EXECUTE)
_TAKING_FROM_NODE = ("nodeAllocatableResources", "nodeAllocatableResourceMappings")


def read_slice(obj: Raw) -> ResourceSlice:
    """Read a ResourceSlice. One that cannot be read makes its whole pool unusable."""
    root = Fields(obj)
    name, spec = root.child("metadata").text("name"), root.child("spec")
    pool = spec.child("pool")
    key = intern(spec.required_text("driver")), intern(pool.required_text("name"))
    common = None if spec.flag("perDeviceNodeSelection") else _place(spec, required=bool(spec.children("devices")))
    devices = tuple(_device(each, key, common) for each in spec.children("devices"))
    sets = tuple((each.required_text("name"), _counters(each)) for each in spec.children("sharedCounters"))
    places = (common,) if common is not None else tuple(dict.fromkeys(device.place for device in devices))
    generation, count = pool.raw.get("generation", 0), pool.integer("resourceSliceCount")
    if type(generation) is not int:  # It has 64 bits.
        generation = pool.integer("generation")
    if root.problem:
        log.warning("a pool of devices is unusable", extra={"slice": name, "cause": root.problem})
    return ResourceSlice(key, generation, count, places, devices, sets, bool(root.problem))


def read_taint_rule(obj: Raw) -> TaintRule | None:
    """Read a rule, or return None if it bars no device.

    Selection by class or expression is not followed, so more is tainted."""
    root = Fields(obj)
    name, spec = root.child("metadata").text("name"), root.child("spec")
    selector, taint = spec.child("deviceSelector"), _taint(spec.child("taint"))
    names = selector.text("driver"), selector.text("pool"), selector.text("device")
    return root.checked(
        "DeviceTaintRule", name, TaintRule(*names, taint) if taint and spec.has("deviceSelector") else None
    )


def _place(holder: Fields, *, required: bool = True) -> Place:
    if node := holder.text("nodeName"):
        return intern(node)
    if holder.flag("allNodes"):
        return ANY_NODE
    if required and not holder.has("nodeSelector"):
        holder.note("nodeName", "is missing, and so are nodeSelector and allNodes")
    return read_node_selector(holder.child("nodeSelector"))


def _device(device: Fields, pool: PoolId, common: Place | None) -> Device:
    attributes, capacities = device.child("attributes"), device.child("capacity")
    for key in _TAKING_FROM_NODE:
        if device.raw.get(key):
            device.note(key, "Rouse does not support devices that take from their node's allocatable resources")
    counters: dict[tuple[str, str], int] = {}
    for each in device.children("consumesCounters"):
        for name, amount in _counters(each):
            counter = each.required_text("counterSet"), name
            counters[counter] = counters.get(counter, 0) + amount
    values = ((name, _attribute(attributes.child(name))) for name in attributes.raw)
    return Device(
        pool,
        intern(device.required_text("name")),
        _place(device) if common is None else common,
        {intern(qualified(name, pool[0])): value for name, value in values if value},
        {intern(qualified(name, pool[0])): _capacity(name, capacities.child(name)) for name in capacities.raw},
        tuple(counters.items()),
        tuple(filter(None, map(_taint, device.children("taints")))),
        device.flag("allowMultipleAllocations"),
        device.flag("bindsToNode"),
        bool(device.texts("bindingConditions")),
    )


def _attribute(attribute: Fields) -> Attribute | None:
    """Read a device's attribute.

    One of a type that is unknown here counts as missing, which satisfies no selector and no constraint."""
    for name, kind in _TYPES.items():
        value: Any = attribute.raw.get(name)
        if (
            isinstance(value, int | str)
            and type(value) is kind
            and (isinstance(value, str) or -(2**63) <= value < 2**63)
        ):
            return name, value
        if attribute.has(name):
            attribute.reject(name, f"is not a valid {name}")
    return None


def _capacity(name: str, capacity: Fields) -> Capacity:
    if not capacity.has("requestPolicy"):
        return Capacity(intern(name), capacity.nanos("value"))
    policy = capacity.child("requestPolicy")
    span, listed = policy.child("validRange"), policy.raw.get("validValues") or []
    if type(listed) is not list:
        policy.reject("validValues", "is not a list")
        listed = []
    return Capacity(
        intern(name),
        capacity.nanos("value"),
        policy.nanos("default") if policy.has("default") else None,
        tuple(policy.derived({"validValues": each}, "requestPolicy").nanos("validValues") for each in listed),
        span.nanos("min"),
        span.nanos("max") if span.has("max") else None,
        span.nanos("step"),
    )


def _counters(holder: Fields) -> Nanos:
    counters = holder.child("counters")
    return tuple((intern(name), counters.child(name).nanos("value")) for name in counters.raw)


def _taint(taint: Fields) -> Taint | None:
    effect = taint.text("effect")
    return Taint(taint.text("key"), taint.text("value"), Effect(effect)) if effect in _BARRING else None
