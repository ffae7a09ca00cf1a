"""Hard constraints that Rouse cannot honour. Work that states one is refused rather than run without it."""

from collections.abc import Callable
from typing import NamedTuple

import orjson

from cache.model.resources import Resources
from watchers.readers.fields import Fields, quote

_Test = Callable[[Fields, str], bool]


def _stated(holder: Fields, key: str) -> bool:
    return bool(holder.raw[key])


def _other_than(*harmless: str) -> _Test:
    return lambda holder, key: holder.text(key).strip() not in ("", *harmless)


def _strict_numa(annotations: Fields, key: str) -> bool:
    try:
        spec = orjson.loads(annotations.text(key))
    except orjson.JSONDecodeError:
        return True
    return not isinstance(spec, dict) or spec.get("numaTopologyPolicy") != "BestEffort"


def _hard_tier_annotation(annotations: Fields, key: str) -> bool:
    return _stated(annotations, key) and annotations.text("volcano.sh/network-topology-mode").strip().lower() != "soft"


def _hard_tier(spec: Fields, key: str) -> bool:
    topology = spec.child(key)
    limited = topology.has("highestTierAllowed") or bool(topology.text("highestTierName"))
    return limited and topology.text("mode") != "soft"


def _required_terms(spec: Fields, key: str) -> bool:
    affinity = spec.child(key)
    return any(affinity.child(kind).children("required") for kind in affinity.raw)


class _Refusal(NamedTuple):
    key: str
    feature: str
    is_hard: _Test = _stated


_REFUSED = {
    "pod spec": (
        _Refusal("resourceClaims", "dynamic resource allocation"),
        _Refusal("schedulingGroup", "scheduling.k8s.io pod groups"),
    ),
    "pod requests": (
        _Refusal("aliyun.com/gpu-mem", "GPU sharing"),
        _Refusal("aliyun.com/gpu-core.percentage", "GPU sharing"),
        _Refusal("aliyun.com/gpu", "GPU topology placement"),
    ),
    "pod labels": (
        _Refusal("gpu-topology", "GPU topology placement"),
        _Refusal("gpu-topology-replica", "GPU topology placement"),
    ),
    "pod annotations": (
        _Refusal("cpuset-scheduler", "CPU pinning", _other_than("false")),
        _Refusal("scheduling.alibabacloud.com/numa-topology-spec", "NUMA alignment", _strict_numa),
        _Refusal("alibabacloud.com/burst-resource", "values other than eci and ecs", _other_than("eci", "ecs")),
        _Refusal("volcano.sh/network-topology-highest-tier", "hard network topology", _hard_tier_annotation),
    ),
    "Volcano group spec": (
        _Refusal("networkTopology", "hard network topology", _hard_tier),
        _Refusal("subGroupPolicy", "subgroups"),
        _Refusal("topologyAffinity", "required topology affinity", _required_terms),
    ),
}


def refuse_pod(spec: Fields, labels: Fields, annotations: Fields, requests: Resources) -> None:
    _refuse("pod spec", spec)
    _refuse("pod requests", spec.derived(dict(requests), "resources", "requests"))
    _refuse("pod labels", labels)
    _refuse("pod annotations", annotations)


def refuse_volcano_group(spec: Fields) -> None:
    _refuse("Volcano group spec", spec)


def _refuse(place: str, holder: Fields) -> None:
    for row in _REFUSED[place]:
        if row.key in holder.raw and row.is_hard(holder, row.key):
            value = holder.raw[row.key]
            given = f" (given {quote(value)})" if isinstance(value, str) else ""
            holder.note(row.key, f"Rouse does not support {row.feature}{given}")
