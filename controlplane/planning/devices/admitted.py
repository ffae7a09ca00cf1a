"""Allocates claims on a node without taking the devices that admitted workloads' pods will need there."""

from collections.abc import Sequence

from cache.model.devices import ClaimSpec
from controlplane.planning.devices.search import Choice, DeviceSearch

_ANY_NUMBER = 1 << 20


def allocate_beside_admitted(
    search: DeviceSearch, admitted: Sequence[Sequence[ClaimSpec]], specs: Sequence[ClaimSpec]
) -> tuple[list[Choice] | None, int]:
    """Return devices that leave the admitted pods theirs, and at most how many such pods the node can take.

    Allocating for one pod after the other is quick and mostly enough. Failing that, all are solved together."""
    if not (most := _upper_bound(search, specs)):
        return None, 0
    kept = [each for each in admitted if search.add(each) is not None]
    if len(kept) < len(admitted):
        search.reset()
        if search.add([spec for each in admitted for spec in each]) is not None:
            kept = list(admitted)
        else:  # The node has lost devices, so some admitted pods go without.
            kept = [each for each in kept if search.add(each) is not None]
    bound = _upper_bound(search, specs) if kept else most
    if (choices := search.add(specs) if bound else None) is not None or not kept:
        return choices, bound
    search.reset()
    together = search.add([*specs, *(spec for each in kept for spec in each)])
    return together and [each for each in together if each.claim < len(specs)], most


def _upper_bound(search: DeviceSearch, specs: Sequence[ClaimSpec]) -> int:
    """Return at most how many times over the node could serve these claims."""
    most = _ANY_NUMBER
    for options in (options for spec in specs for options in spec.requests):
        times = 0
        for option in options:
            found = search.open(-1, option)
            endless = (option.admin and found) or any(each.share is not None for each in found)
            times += _ANY_NUMBER if endless else len(found) // option.number if option.number else bool(found)
        most = min(most, times)
    return most
