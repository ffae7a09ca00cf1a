"""Serves some claims on a node without taking what the pods that have seats there will need."""

from collections.abc import Sequence

from cache.model.devices import ClaimSpec
from controlplane.planning.devices.search import Choice, DeviceSearch

_ANY_NUMBER = 1 << 20


def beside_seats(
    search: DeviceSearch, seated: Sequence[Sequence[ClaimSpec]], specs: Sequence[ClaimSpec]
) -> tuple[list[Choice] | None, int]:
    """Devices that leave the seats theirs, and the bound. Serving one after the other is quick, and mostly enough."""
    if not (most := _bound(search, specs)):
        return None, 0
    kept = [each for each in seated if search.add(each) is not None]
    if len(kept) < len(seated):
        search.reset()
        if search.add([spec for each in seated for spec in each]) is not None:
            kept = list(seated)
        else:  # The node has lost devices, so some seats go without.
            kept = [each for each in kept if search.add(each) is not None]
    bound = _bound(search, specs) if kept else most
    if (choices := search.add(specs) if bound else None) is not None or not kept:
        return choices, bound
    search.reset()
    together = search.add([*specs, *(spec for each in kept for spec in each)])
    return together and [each for each in together if each.claim < len(specs)], most


def _bound(search: DeviceSearch, specs: Sequence[ClaimSpec]) -> int:
    """At most how many times over the node could serve them."""
    most = _ANY_NUMBER
    for options in (options for spec in specs for options in spec.requests):
        times = 0
        for option in options:
            found = search.open(-1, option)
            endless = (option.admin and found) or any(each.share is not None for each in found)
            times += _ANY_NUMBER if endless else len(found) // option.number if option.number else bool(found)
        most = min(most, times)
    return most
