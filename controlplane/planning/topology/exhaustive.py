"""When taking the parts one by one has failed: tries each choice of their domains, and places all pods together."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from cache.model.job import Need
from cache.model.topology import Part
from cache.model.wake import Mask
from controlplane.planning.bounds import Bound, may_suffice
from controlplane.planning.search import minimums, rearrange
from controlplane.planning.topology.terrain import Terrain, loose_sets, room_by_domain
from controlplane.planning.trial import Trial

_MOST_HARD_PARTS = 8
_FEWEST_TRIES, _MOST_TRIES = 4, 512
_STATES = 1 << 15  # over all tries: the cost of one grows with the product of the sets' sizes
_MOST_LOOKS = 8000


class _Choice(NamedTuple):
    confines: dict[int, Mask]
    """By set. One that is left out places no pod."""
    needs: tuple[Need, ...] = ()


def search(terrain: Terrain, trial: Trial) -> bool:
    """Starts from an empty trial, and leaves it empty on failure."""
    if _hard_parts(terrain.root) > _MOST_HARD_PARTS:
        return False
    view, job, looks = terrain.view, terrain.job, 0
    tries = min(max(_STATES // math.prod(size + 1 for size in terrain.sizes), _FEWEST_TRIES), _MOST_TRIES)
    nowhere = np.zeros(view.nodes.size, np.bool_)
    try:
        for confines, needs in islice(_choices(terrain, terrain.root, ~nowhere, tries), tries):
            trial.job = replace(job, needs=job.needs + needs)
            trial.confines = [confines.get(index, nowhere) for index in range(len(job.sets))]
            bounds = [Bound(view, job, *each) for each in zip(job.sets, trial.confines, strict=True)]
            order = sorted(range(len(bounds)), key=lambda index: bounds[index].room)
            looks, trial.looks = looks + trial.looks, 0
            if may_suffice(trial.job, bounds) and (minimums(trial, order) or rearrange(trial, order, bounds)):
                return True
            if looks + trial.looks > _MOST_LOOKS:
                break
        return False
    finally:
        trial.job, trial.confines = job, None


def _choices(terrain: Terrain, part: Part, around: Mask, most: int) -> Iterator[_Choice]:
    """Those in which the part starts."""
    own = (Need(part.need, part.sets),) if part.need else ()
    for domain in _domains(terrain, part, terrain.permitted(part, around)):
        options: list[list[_Choice | None]] = []
        for each in part.parts:
            starts = islice(_choices(terrain, each, domain, most), most) if terrain.is_complete(each) else ()
            options.append([*starts, *(() if terrain.is_needed(each) else (None,))])
        for picks in islice(product(*options), most * _FEWEST_TRIES):
            if all(sum(picks[each] is not None for each in members) >= least for least, members in part.pools):
                confines = dict.fromkeys(loose_sets(part), domain)
                confines |= {index: mask for pick in picks if pick for index, mask in pick.confines.items()}
                yield _Choice(confines, own + tuple(need for pick in picks if pick for need in pick.needs))


def _domains(terrain: Terrain, part: Part, allowed: Mask) -> Iterator[Mask]:
    """The roomiest first, since the tries are few."""
    if not (part.near and part.near.hard):
        yield allowed
        return
    ladder, needs = terrain.ladder(part), terrain.least(part)
    slots = {kind: terrain.kinds[kind].takes * allowed for kind in terrain.pods(part.sets)}
    for codes in (ladder.rungs[rung] for rung in ladder.widest[::-1]):
        room = room_by_domain(codes, np.sum(list(slots.values()), axis=0))
        for code in sorted(np.flatnonzero(terrain.fitting(part, needs, codes, slots)), key=(-room).__getitem__):
            yield allowed & (codes == code)


def _hard_parts(part: Part) -> int:
    return bool(part.near and part.near.hard) + sum(map(_hard_parts, part.parts))
