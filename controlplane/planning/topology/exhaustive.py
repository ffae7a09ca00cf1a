"""The fallback when the greedy search fails: tries each choice of domains, and places all pods together."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple, TypeVar

import numpy as np

from cache.model.hints import Mask
from cache.model.job import MinMembers
from cache.model.search import Search, SearchBudget
from cache.model.topology import Part
from controlplane.planning.bounds import Bound, may_suffice
from controlplane.planning.search import minimums, rearrange
from controlplane.planning.topology.domain_capacity import (
    DomainCapacity,
    loose_sets,
    required_level,
    room_by_domain,
    widest_divisions,
)
from controlplane.planning.trial import Trial

_FEWEST_TRIES = 4
_Item = TypeVar("_Item")


class _Choice(NamedTuple):
    confines: dict[int, Mask]
    """The nodes that each pod set may use. A set that is left out places no pod."""
    needs: tuple[MinMembers, ...] = ()


def search(capacity: DomainCapacity, trial: Trial) -> bool:
    """Search for a way to place the minimums. The trial starts empty, and is left empty on failure."""
    state, job, filterings = capacity.state, capacity.job, 0
    budget, limits = state.search_budget, state.search_budget.limits
    if _hard_parts(capacity.root) > limits.hard_parts or budget.solution:
        budget.reached.add(Search.DOMAINS)
        return False
    states = math.prod(size + 1 for size in capacity.sizes)
    tries = min(max(limits.domain_states // states, _FEWEST_TRIES * budget.scale), limits.domain_choices)
    nowhere, is_futile = np.zeros(state.nodes.size, np.bool_), False
    try:
        for confines, needs in _at_most(tries, _choices(capacity, capacity.root, ~nowhere, tries), budget):
            if filterings + trial.filterings > limits.domain_filterings or budget.spent or is_futile:
                budget.reached.add(Search.DOMAINS)
                break
            trial.job = replace(job, minimums=job.minimums + needs)
            trial.confines = [confines.get(index, nowhere) for index in range(len(job.sets))]
            bounds = [Bound(state, job, *each) for each in zip(job.sets, trial.confines, strict=True)]
            order = sorted(range(len(bounds)), key=lambda index: bounds[index].room)
            filterings, trial.filterings = filterings + trial.filterings, 0
            if may_suffice(trial.job, bounds) and (minimums(trial, order) or rearrange(trial, order, bounds)):
                return True
            budget.vain_filterings += trial.filterings
            is_futile = budget.is_futile(sum(capacity.sizes))
        return False
    finally:
        trial.job, trial.confines = job, None


def _at_most(most: int, items: Iterator[_Item], budget: SearchBudget) -> Iterator[_Item]:
    yield from islice(items, most)
    if next(items, None) is not None:
        budget.reached.add(Search.DOMAINS)


def _choices(capacity: DomainCapacity, part: Part, around: Mask, most: int) -> Iterator[_Choice]:
    """Yield the choices of domains in which the part starts."""
    own, budget = (MinMembers(part.need, part.sets),) if part.need else (), capacity.state.search_budget
    for domain in _domains(capacity, part, capacity.permitted(part, around)):
        options: list[list[_Choice | None]] = []
        for each in part.parts:
            starts = _choices(capacity, each, domain, most) if capacity.is_complete(each) else iter(())
            options.append([*_at_most(most, starts, budget), *(() if capacity.is_needed(each) else (None,))])
        for picks in _at_most(most * _FEWEST_TRIES, product(*options), budget):
            if all(sum(picks[each] is not None for each in members) >= least for least, members in part.pools):
                confines = dict.fromkeys(loose_sets(part), domain)
                confines |= {index: mask for pick in picks if pick for index, mask in pick.confines.items()}
                yield _Choice(confines, own + tuple(need for pick in picks if pick for need in pick.needs))


def _domains(capacity: DomainCapacity, part: Part, allowed: Mask) -> Iterator[Mask]:
    """Yield the domains that may take the part, the roomiest first since the tries are few."""
    if not (level := required_level(part)):
        yield allowed
        return
    needs = capacity.least(part)
    slots = {kind: capacity.kinds[kind].takes * allowed for kind in capacity.pods(part.sets)}
    for codes in reversed(widest_divisions(capacity.state, level)):
        room = room_by_domain(codes, np.sum(list(slots.values()), axis=0))
        for code in sorted(np.flatnonzero(capacity.fitting(part, needs, codes, slots)), key=(-room).__getitem__):
            yield allowed & (codes == code)


def _hard_parts(part: Part) -> int:
    return bool(required_level(part)) + sum(map(_hard_parts, part.parts))
