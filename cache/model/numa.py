"""NUMA nodes, here called zones: what a pod needs of them, and what a node's zones have left."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cache.model.allocation import Allocation
from cache.model.cards import UNLIMITED
from cache.model.resources import CPU, Resources, resources
from cache.model.shape import Shape

KIND = "cpus"
"""Of an allocation whose parts are those of a `Placing`, or none."""
NOWHERE = Allocation(KIND, ())
"""Takes nothing from any zone."""

PREDICTION = "rouse.scheduler/numa"
PREDICTION_FORMAT = "v1:"
KOORDINATOR_STATUS, ACK_CPUSET = "scheduling.koordinator.sh/resource-status", "cpuset"
MOST_CPUS, MOST_ZONES = 8192, 1024

ByZone = tuple[tuple[int, Resources], ...]


class Placing(NamedTuple):
    predicted: ByZone = ()
    """What the kubelet will align by itself."""
    reserved: ByZone = ()
    """What the node's agent is told to confine."""
    cpus: tuple[int, ...] = ()
    started: int = 0
    """1 once the kubelet has admitted the pod, from when the node's reports include what was predicted."""
    holder: str = ""
    """The uid of a bound pod with a prediction."""

    def allocation(self) -> Allocation:
        return Allocation(KIND, tuple(self)) if self.predicted or self.reserved or self.cpus else NOWHERE


@dataclass(frozen=True, slots=True, order=True)
class ZoneAsk:
    confined: Resources = ()
    """What must come from one zone on any node."""
    pod: Resources = ()
    """What a kubelet aligns for the whole pod."""
    containers: tuple[Resources, ...] = ()
    """What it aligns for each container that lasts."""
    starters: tuple[Resources, ...] = ()
    """And for each init container that ends."""
    pinned: int = 0
    """How many CPUs of its own."""
    names: tuple[str, ...] = ()
    """Of the containers that share them."""
    needs_kubelet: bool = False
    """Whether it may run only where the kubelet aligns."""
    shuns_spanning: bool = False
    """Whether it keeps out of zones that are used by a pod which spans several."""

    @property
    def insists(self) -> bool:
        return bool(self.confined) or self.needs_kubelet


def devices_in(requests: Resources) -> Resources:
    return tuple((name, amount) for name, amount in requests if "/" in name)


def ask_of(shape: Shape) -> ZoneAsk:
    """Return what a pod of this shape needs of NUMA zones.

    A pod's devices alone are no ask, so that they cost nothing where no kubelet aligns."""
    devices = devices_in(shape.requests)
    return shape.ask(ZoneAsk) or ZoneAsk(pod=devices, containers=(devices,))


class Zone(NamedTuple):
    id: int
    free: tuple[tuple[str, int], ...]
    """Every resource that it lists, even with nothing left."""
    cores: tuple[tuple[int, ...], ...] = ()
    """The CPUs of each core that nobody has to itself."""
    spanned: bool = False


class Zones(NamedTuple):
    """Of one node."""

    zones: tuple[Zone, ...] = ()
    scope: str = ""
    """`pod` or `container`, where the kubelet's policy is single-numa-node."""
    numbered: bool = False
    """Whether it is published which CPUs each zone has."""
    kubelet_pins: bool = False

    def most(self, ask: ZoneAsk) -> int:
        if (first := next(self.choices(ask), None)) is None or first == NOWHERE:
            return UNLIMITED * (first is not None)
        demands = filter(None, map(self._listed, (*self._aligned(ask), ask.confined)))
        return min((sum(_times(demand, zone) for zone in self.zones) for demand in demands), default=UNLIMITED)

    def choices(self, ask: ZoneAsk) -> Iterator[Allocation]:
        if (ask.needs_kubelet and not self.scope) or (ask.pinned and self.kubelet_pins):
            return
        if (predicted := self._predict(ask)) is None:
            return
        if not ask.confined:
            yield Placing(predicted).allocation()
        elif len(predicted) <= 1:
            taken = dict(predicted[0][1]) if predicted else {}
            rest = resources({name: max(0, each - taken.get(name, 0)) for name, each in self._listed(ask.confined)})
            zones = [zone for zone in self.less(Placing(predicted).allocation()).zones if self._suits(zone, ask, rest)]
            for zone in sorted(zones, key=lambda each: dict(each.free)[CPU]):
                if not predicted or predicted[0][0] == zone.id:
                    yield Placing(predicted, ((zone.id, rest),), _pick(zone.cores, ask.pinned)).allocation()

    def less(self, given: Allocation) -> "Zones":
        if given == NOWHERE:
            return self
        placing = Placing(*given.parts)
        amounts, cpus = total((*placing.predicted, *placing.reserved)), set(placing.cpus)
        used = {zone.id for zone in self.zones if any(not cpus.isdisjoint(core) for core in zone.cores)}
        spans = used.union(zone for zone, _ in placing.reserved)
        zones = []
        for zone in self.zones:
            cores = zone.cores
            if zone.id in used:
                cores = tuple(left for core in cores if (left := tuple(cpu for cpu in core if cpu not in cpus)))
                lost = sum(map(len, zone.cores)) - sum(map(len, cores))
                amounts[zone.id, CPU] = max(amounts[zone.id, CPU], 1000 * lost)
            free = tuple((name, max(0, amount - amounts[zone.id, name])) for name, amount in zone.free)
            zones.append(Zone(zone.id, free, cores, zone.spanned or (len(spans) > 1 and zone.id in spans)))
        return self._replace(zones=tuple(zones))

    def plain(self) -> "Zones":
        return self

    def _aligned(self, ask: ZoneAsk) -> tuple[Resources, ...]:
        return () if not self.scope else (ask.pod,) if self.scope == "pod" else ask.containers

    def _listed(self, demand: Resources) -> Resources:
        """Return the part of the demand that the zones list.

        A resource that no zone lists belongs to the node as a whole."""
        listed = {name for zone in self.zones for name, _ in zone.free}
        return tuple(each for each in demand if each[0] in listed)

    def _predict(self, ask: ZoneAsk) -> ByZone | None:
        """Predict the zones that the kubelet would choose.

        The kubelet takes the lowest zone that fits, for one container after another."""
        for demand in filter(None, map(self._listed, ask.starters if self.scope == "container" else ())):
            if not any(_times(demand, zone) for zone in self.zones):
                return None
        left, taken = self, dict[int, Counter[str]]()
        for demand in filter(None, map(self._listed, self._aligned(ask))):
            zone = next((zone for zone in left.zones if _times(demand, zone)), None)
            if zone is None:
                return None
            taken.setdefault(zone.id, Counter()).update(dict(demand))
            left = left.less(Placing(((zone.id, demand),)).allocation())
        return tuple((zone, resources(amounts)) for zone, amounts in sorted(taken.items()))

    def _suits(self, zone: Zone, ask: ZoneAsk, demand: Resources) -> bool:
        if CPU not in dict(zone.free) or (ask.shuns_spanning and zone.spanned):
            return False
        return _times(demand, zone) > 0 and not (self.numbered and sum(map(len, zone.cores)) < ask.pinned)


class NumaLayout(NamedTuple):
    """A NodeResourceTopology."""

    idle: Zones
    """With all that is allocatable free."""
    in_use: ByZone = ()
    """By the node's own count."""


def total(by_zone: Iterable[tuple[int, Resources]]) -> Counter[tuple[int, str]]:
    amounts = Counter[tuple[int, str]]()
    for zone, listed in by_zone:
        amounts.update({(zone, name): amount for name, amount in listed})
    return amounts


def _times(demand: Resources, zone: Zone) -> int:
    free = dict(zone.free)
    return min([UNLIMITED, *(free.get(name, 0) // amount for name, amount in demand)])


def _pick(cores: tuple[tuple[int, ...], ...], count: int) -> tuple[int, ...]:
    """Choose CPUs: whole cores while they fit, and the rest from a core that is shared already, if there is one."""
    left, chosen = sorted(cores, key=len, reverse=True), list[int]()
    while left and (missing := count - len(chosen)):
        core = min((core for core in left if len(core) >= missing), key=len, default=left[0])
        left.remove(core)
        chosen += core[:missing]
    return tuple(sorted(chosen))
