"""What a pod asks for within its node, and what a bound pod was given. Each file names the kinds that it follows."""

from collections.abc import Hashable

from cache.model.allocation import Allocations
from watchers.readers.allocation import bursting, cards, cpus, devices
from watchers.readers.allocation.common import PodParts, WatchedSource

_READERS = (devices.read, cards.read, cpus.read, bursting.read)
SOURCES: tuple[WatchedSource, ...] = (*devices.SOURCES, *cards.SOURCES, *cpus.SOURCES, *bursting.SOURCES)


def read_asks(pod: PodParts) -> tuple[tuple[Hashable, ...], Allocations]:
    found = [asked for read in _READERS if (asked := read(pod))]
    if not found:
        return (), ()
    return tuple(each.ask for each in found if each.ask), tuple(one for each in found for one in each.allocations)
