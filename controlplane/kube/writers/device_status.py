"""An allocation as a ResourceClaim's status spells it."""

from collections.abc import Mapping
from uuid import uuid4

import orjson

from cache.model.devices import ClaimSpec, DeviceAllocation, DeviceClass, DeviceRequestOption, Pick
from cache.model.selectors import ANY_NODE, NODE_NAME, Selector
from watchers.api.protocol import Object

_ONE = 10**9


def spell(allocation: DeviceAllocation, spec: ClaimSpec, classes: Mapping[str, DeviceClass]) -> Object:
    """Return the allocation as a claim's status has it. Raises KeyError for a class that is gone."""
    picked = {pick.request for pick in allocation.picks}
    met = {option.name: option for options in spec.requests for option in options if option.name in picked}
    devices = {
        "results": [_result(pick, met[pick.request]) for pick in allocation.picks],
        "config": _config(met, spec, classes),
    }
    if allocation.nodes == ANY_NODE:
        return {"devices": devices}
    return {"devices": devices, "nodeSelector": {"nodeSelectorTerms": list(map(_term, allocation.nodes))}}


def _result(pick: Pick, option: DeviceRequestOption) -> Object:
    result: Object = {"request": pick.request, "driver": pick.driver, "pool": pick.pool, "device": pick.device}
    if pick.admin:
        result["adminAccess"] = True
    if option.stated_tolerations:
        result["tolerations"] = orjson.loads(option.stated_tolerations)
    if pick.share is not None:
        amounts = {name: f"{nanos}n" if int(nanos) % _ONE else str(int(nanos) // _ONE) for name, nanos in pick.share}
        result |= {"shareID": str(uuid4()), "consumedCapacity": amounts}
    return result


def _config(met: dict[str, DeviceRequestOption], spec: ClaimSpec, classes: Mapping[str, DeviceClass]) -> list[Object]:
    """Return the configuration of the classes and of the claim, which drivers read only from the allocation.

    An entry that is only for alternatives which were not chosen is left out."""
    by_class: dict[str, list[str]] = {}
    for option in met.values():
        by_class.setdefault(option.device_class, []).append(option.name)
    config = [
        orjson.loads(entry) | {"source": "FromClass", "requests": requests}
        for name, requests in by_class.items()
        for entry in classes[name].config
    ]
    names = {*met, *(name.partition("/")[0] for name in met)}
    for entry in map(orjson.loads, spec.config):
        if not entry.get("requests") or any(name in names for name in entry["requests"]):
            config.append(entry | {"source": "FromClaim"})
    return config


def _term(selector: Selector) -> Object:
    term: Object = {}
    for key, operator, values in selector:
        field, key = ("matchFields", "metadata.name") if key == NODE_NAME else ("matchExpressions", key)
        term.setdefault(field, []).append({"key": key, "operator": operator.value, "values": list(values)})
    return term
