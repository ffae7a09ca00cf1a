"""What node agents publish about cards: ACK's ConfigMaps and Koordinator's Device."""

import re
from collections.abc import Callable
from typing import Any

from cache.model.cards import KOORDINATOR_MEMORY, MOST_CARDS, CardInventory
from cache.model.quantity import round_up
from cache.model.wiring import CardSet, Partition, Wiring
from cache.state.cache import ClusterCache
from cache.state.devices.cards import NVSWITCH_SPEED, PARTITION_POLICY
from watchers.api.kinds import CONFIG_MAPS
from watchers.api.protocol import Kind, Object
from watchers.readers.allocation.common import WatchedSource
from watchers.readers.embedded import embedded, index, numbers
from watchers.readers.fields import Fields

_NAMESPACE, _FAILED = "kube-system", "unhealthy-gpu-"
_PARTITIONS = "scheduling.koordinator.sh/gpu-partitions"
_NVLINKS = re.compile(r"NV([0-9]{1,2})")
_NVLINK_SPEED, _FASTEST = 25, 10**15
# Nominal GB/s. Only their order matters.
_PCIE_SPEEDS = {"PIX": 16, "PSB": 16, "PXB": 14, "PHB": 12, "NODE": 10, "SYS": 6, "SOC": 6}
_SCOPES = (("pcieID", "PIX"), ("nodeID", "PHB"), ("socketID", "NODE"))


def _store_config_map(state: ClusterCache, key: str, obj: Object | None) -> None:
    root, (namespace, _, name) = Fields(obj or {}), key.partition("/")
    labels, inventory = Fields(obj or {}).child("metadata").child("labels"), None
    if obj and namespace == _NAMESPACE and name.startswith(_FAILED):
        inventory = CardInventory(name.removeprefix(_FAILED), failed=numbers(root.child("data"), "gpus", MOST_CARDS))
    elif namespace == _NAMESPACE and labels.text("ack.node.gpu.schedule") == "topology" and labels.text("nodename"):
        inventory = _links(labels.text("nodename"), root.child("data"))
    _publish(state, "ConfigMap", key, root, inventory)


def _store_device(state: ClusterCache, name: str, obj: Object | None) -> None:
    root = Fields(obj or {})
    _publish(state, "Device", name, root, _device(name, root) if obj else None)


def _publish(state: ClusterCache, kind: str, key: str, root: Fields, inventory: CardInventory | None) -> None:
    """Store what one object says of a node's cards.

    No card of a node is given out while it is unknown which of them have failed."""
    state.cards.publish(f"{kind} {key}", inventory and inventory._replace(unreadable=bool(root.problem)))
    root.checked(kind, key, None)


def _links(node: str, data: Fields) -> CardInventory:
    health = embedded(data, "devices").child("devices")
    failed = [index(health, card, MOST_CARDS) for card in health.raw if health.text(card).lower() != "healthy"]
    # Arena, which reads the same object, spells the key without its second d.
    measured = _matrix(data, "bandwidth", _measured) or _matrix(data, "bandwith", _measured)
    speeds = measured if any(map(any, measured)) else _matrix(data, "linkType", _nominal)
    return CardInventory(node, failed=tuple(sorted(failed)), wiring=Wiring(speeds))


def _matrix(data: Fields, key: str, speed_of: Callable[[Any], int | None]) -> tuple[CardSet, ...]:
    """Read the speeds of the links between cards. A link is as fast as its slower direction."""
    rows = embedded(data, key).raw[key]
    if rows is None:
        return ()
    if type(rows) is list and len(rows) <= MOST_CARDS and all(type(r) is list and len(r) == len(rows) for r in rows):
        speeds, cards = [[speed_of(each) for each in row] for row in rows], range(len(rows))
        if not any(None in row for row in speeds):
            return tuple(tuple(min(speeds[a][b] or 0, speeds[b][a] or 0) * (a != b) for b in cards) for a in cards)
    data.reject(key, f"is not a square matrix of the links between up to {MOST_CARDS} cards")
    return ()


def _measured(value: Any) -> int | None:
    return round(value) if type(value) in (int, float) and 0 <= value < _FASTEST else None


def _nominal(value: Any) -> int | None:
    if type(value) is not str:
        return None
    name = value.strip().upper()
    return _NVLINK_SPEED * int(match[1]) if (match := _NVLINKS.fullmatch(name)) else _PCIE_SPEEDS.get(name, 0)


def _device(name: str, root: Fields) -> CardInventory:
    metadata, cards = root.child("metadata"), {}
    for device in root.child("spec").children("devices"):
        if device.text("type") == "gpu":
            if (minor := device.integer("minor", least=0)) >= MOST_CARDS:
                device.reject("minor", f"is not below {MOST_CARDS}")
            cards[min(minor, MOST_CARDS - 1)] = device
    places = [cards[card].child("topology").raw if card in cards else {} for card in range(max(cards, default=-1) + 1)]
    speeds = tuple(tuple(_speed_between(one, other) for other in places) for one in places) if any(places) else ()
    mandatory = metadata.child("labels").text(PARTITION_POLICY) == "Honor"
    memory = min((each.child("resources").nanos(KOORDINATOR_MEMORY) for each in cards.values()), default=0)
    return CardInventory(
        name,
        tuple(sorted(cards)),
        tuple(sorted(card for card, device in cards.items() if not device.flag("health"))),
        Wiring(speeds, _partitions(metadata.child("annotations")), mandatory),
        round_up(memory, KOORDINATOR_MEMORY),
        by_koordlet=True,
    )


def _speed_between(one: Any, other: Any) -> int:
    """Return the speed between two cards, by the narrowest scope that they share.

    Switches are numbered within their NUMA node."""
    for at, (key, link) in enumerate(_SCOPES):
        if one.get(key) not in (None, "") and all(one.get(wider) == other.get(wider) for wider, _ in _SCOPES[at:]):
            return _PCIE_SPEEDS[link]
    return _PCIE_SPEEDS["SYS"]


def _partitions(annotations: Fields) -> tuple[Partition, ...]:
    found, by_size = [], embedded(annotations, _PARTITIONS).child(_PARTITIONS)
    for each in (partition for size in by_size.raw for partition in by_size.children(size)):
        cards = each.raw.get("minors")
        if type(cards) is list and cards and all(type(card) is int and 0 <= card < MOST_CARDS for card in cards):
            speed = NVSWITCH_SPEED * (each.text("gpuLinkType") == "NVLink")
            found.append(Partition(tuple(sorted(set(cards))), speed, each.integer("allocationScore", least=0) or 1))
        else:
            each.reject("minors", f"is not a list of numbers below {MOST_CARDS}")
    return tuple(sorted(found))


SOURCES: tuple[WatchedSource, ...] = (
    WatchedSource(Kind("scheduling.koordinator.sh/v1alpha1", "devices"), "Device", _store_device),
    WatchedSource(CONFIG_MAPS, "ConfigMap", _store_config_map, _NAMESPACE, dispensable=True),
)
