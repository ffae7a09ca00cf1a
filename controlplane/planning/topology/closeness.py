"""Orders domains, and picks the nodes within one that keep the pods closest."""

from collections.abc import Sequence

import numpy as np

from cache.model.hints import Mask
from cache.state.nodes.table import Amounts
from cache.state.nodes.traits import Codes
from controlplane.planning.topology.domain_capacity import room_by_domain


def tightest_first(codes: Codes, fits: Mask, slots: Amounts, pods: int, preferred: Mask | None, most: int) -> list[int]:
    """Return up to `most` domains. The tight ones can all be too tight for mixed sizes, so half are the roomiest."""
    found = np.flatnonzero(fits)
    keys = [room_by_domain(codes, slots)[found]]
    if preferred is not None:
        keys.append(-np.minimum(room_by_domain(codes, slots * preferred)[found], pods))
    ordered: list[int] = found[np.lexsort(keys)].tolist()
    if len(ordered) <= most:
        return ordered
    roomiest = found[np.argsort(-keys[0], kind="stable")[: most // 2]].tolist()
    return list(dict.fromkeys(ordered[: most // 2] + roomiest))


def closest(rungs: Sequence[Codes], slots: Amounts, pods: int, anchors: Sequence[int]) -> Mask:
    """Return nodes in the fewest domains of each level: the roomiest, and for the rest the tightest that fits."""
    for codes in reversed(rungs):
        room = room_by_domain(codes, slots)
        room[0] = 0
        chosen = np.zeros(len(room), np.bool_)
        chosen[codes[list(anchors)]] = True
        left = pods - room[chosen].sum()
        room[chosen] = 0
        if left > room.sum():
            continue
        if left > room.max():
            order = np.argsort(-room, kind="stable")
            whole = order[: np.searchsorted(np.cumsum(room[order]), left)]
            left -= room[whole].sum()
            chosen[whole], room[whole] = True, 0
        if left > 0:
            chosen[np.where(room >= left, room, np.inf).argmin()] = True
        slots = slots * chosen[codes]
    return slots > 0
