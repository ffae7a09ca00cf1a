"""The CPUs and NUMA nodes that a bound pod was given, by Rouse or by another scheduler."""

from collections.abc import Mapping

from cache.model.allocation import Allocation
from cache.model.numa import (
    ACK_CPUSET,
    KOORDINATOR_STATUS,
    MOST_CPUS,
    MOST_ZONES,
    PREDICTION,
    PREDICTION_FORMAT,
    ByZone,
    Placing,
)
from cache.model.resources import resources
from watchers.readers.embedded import embedded, index, numbers
from watchers.readers.fields import Fields, Raw
from watchers.readers.quantity import clamped

KEYS = frozenset((PREDICTION, KOORDINATOR_STATUS, ACK_CPUSET))


def read_allocated(raw_annotations: Raw, most: Mapping[str, int], uid: str, *, started: bool) -> Allocation:
    """Read a bound pod's CPUs. What is unreadable counts for nothing, since no agent could apply it either."""
    status = embedded(Fields(raw_annotations), KOORDINATOR_STATUS).child(KOORDINATOR_STATUS)
    reserved = {each.integer("node"): each.child("resources") for each in status.children("numaNodeResources")}
    cpus = numbers(status, "cpuset", MOST_CPUS) or _ack_cpus(Fields(raw_annotations))
    predicted = _by_zone(_predicted(Fields(raw_annotations)), most)
    placing = Placing(predicted, _by_zone(reserved, most), cpus)
    return (placing._replace(started=int(started), holder=uid) if predicted else placing).allocation()


def _predicted(annotations: Fields) -> dict[int, Fields]:
    text = annotations.text(PREDICTION)
    if not text.startswith(PREDICTION_FORMAT):
        return {}
    zones = embedded(Fields({PREDICTION: text.removeprefix(PREDICTION_FORMAT)}), PREDICTION).child(PREDICTION)
    return {index(zones, zone, MOST_ZONES): zones.child(zone) for zone in zones.raw}


def _by_zone(zones: dict[int, Fields], most: Mapping[str, int]) -> ByZone:
    """Return the pod's use by zone, but no more than it asks for, since anyone may have edited the annotation."""
    left, found = dict(most), []
    for zone, stated in sorted(zones.items())[:MOST_ZONES]:
        amounts = {name: min(amount, left.get(name, 0)) for name, amount in clamped(stated.amounts())}
        left |= {name: left.get(name, 0) - amount for name, amount in amounts.items()}
        found.append((zone, resources(amounts)))
    return tuple(found)


def _ack_cpus(annotations: Fields) -> tuple[int, ...]:
    containers = embedded(annotations, ACK_CPUSET).child(ACK_CPUSET)
    sets = [zones.child(zone).child("elems") for zones in map(containers.child, containers.raw) for zone in zones.raw]
    cpus = {index(each, cpu, MOST_CPUS) for each in sets for cpu in each.raw}
    return () if annotations.problem else tuple(sorted(cpus))
