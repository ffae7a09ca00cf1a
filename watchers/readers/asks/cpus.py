"""CPU pinning and NUMA nodes."""

import orjson

from watchers.readers.asks.parts import Asked, PodParts, Source
from watchers.readers.fields import Fields
from watchers.readers.refusals import other_than, refuse

SOURCES: tuple[Source, ...] = ()


def read(pod: PodParts) -> Asked | None:
    if pod.ours:
        refuse(pod.annotations, "cpuset-scheduler", "CPU pinning", other_than("false"))
        refuse(pod.annotations, "scheduling.alibabacloud.com/numa-topology-spec", "NUMA alignment", _strict_numa)
    return None


def _strict_numa(annotations: Fields, key: str) -> bool:
    try:
        spec = orjson.loads(annotations.text(key))
    except orjson.JSONDecodeError:
        return True
    return not isinstance(spec, dict) or spec.get("numaTopologyPolicy") != "BestEffort"
