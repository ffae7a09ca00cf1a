"""Places a job's parts one after another, each in the tightest domain that takes it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cache.model.hints import Mask
from cache.model.job import MinMembers
from cache.model.topology import Part
from cache.state.nodes.table import Amounts
from cache.state.nodes.traits import Codes
from controlplane.planning.topology.closeness import closest, tightest_first
from controlplane.planning.topology.domain_capacity import (
    DomainCapacity,
    Slots,
    anchor_rows,
    loose_sets,
    required_level,
    room_by_domain,
    shared_code,
)
from controlplane.planning.trial import Trial


class _Region(NamedTuple):
    allowed: Mask
    preferred: tuple[Mask, ...] = ()
    """The nodes to fill first, in order."""


class Greedy:
    """The greedy search for domains. Each method that fails leaves the trial as it was."""

    def __init__(self, capacity: DomainCapacity, trial: Trial, preferred: Mask | None) -> None:
        self._capacity, self._trial = capacity, trial
        self._anywhere = _Region(np.ones(trial.state.nodes.size, np.bool_), () if preferred is None else (preferred,))
        self._rows: dict[int, list[int]] = {}
        """The nodes on which each part was started, by the part's identity."""
        self._may_grow = False

    def everything(self) -> bool:
        return self._start(self._capacity.root, self._anywhere, whole=True) and self._trial.succeeded

    def least(self, *, may_grow: bool) -> bool:
        """Place the minimums. A gang that `may_grow` takes the roomiest domain, since further pods must follow it."""
        self._trial.undo()
        self._may_grow = may_grow
        return self._start(self._capacity.root, self._anywhere, whole=False)

    def top_up(self) -> None:
        root = self._capacity.root
        self._rows.clear()
        self._meet(root, MinMembers(sum(self._capacity.sizes), root.sets), self._anywhere, whole_parts=True)

    def _start(self, part: Part, around: _Region, *, whole: bool) -> bool:
        """Place all of the part, or only its minimums, in the first region that takes it."""
        trial, mark, budget = self._trial, len(self._trial.steps), self._trial.state.search_budget
        needs = self._capacity.everything(part) if whole else self._capacity.least(part)
        for relaxed in self._relaxations(part, around):
            for region in self._regions(part, needs, relaxed, roomiest=not whole and self._is_growing(part)):
                before, in_vain = budget.filterings, budget.vain_filterings
                if self._fill(part, needs, region, whole=whole):
                    self._rows[id(part)] = [step.row for step in trial.steps[mark:]]
                    return True
                trial.undo(mark)
                budget.vain_filterings = in_vain + budget.filterings - before
                if whole and trial.quota_ran_out:
                    return False
        return False

    def _fill(self, part: Part, needs: Sequence[MinMembers], region: _Region, *, whole: bool) -> bool:
        capacity = self._capacity
        first = filter(capacity.is_complete if whole else capacity.is_needed, part.parts)
        if not all(self._start(each, region, whole=whole) for each in sorted(first, key=self._hardest_first)):
            return False
        for least, members in part.pools:
            parts = sorted((part.parts[each] for each in members), key=lambda each: (not each.anchors, each.need))
            missing = least - sum(map(self._has_started, parts))
            for each in parts:
                if missing > 0 and not self._has_started(each):
                    missing -= self._start(each, region, whole=False)
            if missing > 0:
                return False
        return all(self._meet(part, need, region) for need in needs)

    def _meet(self, part: Part, need: MinMembers, region: _Region, *, whole_parts: bool = False) -> bool:
        """Add pods of the part until the minimum is met, and keep them even if it cannot be."""
        trial, capacity, counted = self._trial, self._capacity, set(need.sets)

        def missing() -> int:
            return need.pods - sum(trial.placed[index] for index in need.sets)

        def left(inner: Part) -> int:
            return sum(capacity.sizes[index] - trial.placed[index] for index in counted.intersection(inner.sets))

        if missing() <= 0:
            return True
        for index in sorted(counted.intersection(loose_sets(part)), key=lambda each: capacity.bounds[each].room):
            for within in (*region.preferred, region.allowed):
                trial.fill(index, missing(), within & region.allowed)
        for each in sorted(part.parts, key=lambda each: not self._has_started(each)):
            if not (left(each) and capacity.is_complete(each) and missing() > 0):
                continue
            if whole_parts and not self._has_started(each) and self._start(each, region, whole=True):
                continue
            if (self._has_started(each) or self._start(each, region, whole=False)) and left(each):
                self._meet(
                    each, need, self._region_to_grow(each, region, min(left(each), missing())), whole_parts=whole_parts
                )
        return missing() <= 0

    def _relaxations(self, part: Part, around: _Region) -> list[_Region]:
        if not part.shunned:
            return [around]
        masks = self._capacity.anti_affinities[part.sets].relaxations()
        return [_Region(around.allowed & mask, (*around.preferred, *masks[:index])) for index, mask in enumerate(masks)]

    def _regions(
        self, part: Part, needs: Sequence[MinMembers], around: _Region, *, roomiest: bool
    ) -> Iterator[_Region]:
        if part.near is None:
            yield around
            return
        capacity, ladder, hard = self._capacity, self._capacity.ladder(part), part.near.hard
        slots, anchors = self._slots(part, around.allowed), anchor_rows(capacity.state, part)
        main, pods = self._dominant_kind(needs, slots)
        preferred = around.preferred[0] if around.preferred else None
        last = ladder.beyond if hard else len(ladder.rungs)
        tried, budget = False, self._trial.state.search_budget
        for rung in (ladder.widest[::-1] if hard else ()) if roomiest else range(ladder.first, last):
            codes = ladder.rungs[rung]
            fits = capacity.fitting(part, needs, codes, slots)
            order = tightest_first(codes, fits, main, pods, preferred, budget.limits.domains) if fits.any() else []
            if roomiest:
                order.sort(key=(-room_by_domain(codes, main)).__getitem__)
            for code in order:
                is_last = hard and rung == last - 1 and code == order[-1]
                is_spent = self._trial.filterings > budget.limits.greedy_filterings or budget.is_futile(
                    sum(capacity.sizes)
                )
                if tried and is_spent and not is_last:
                    continue
                tried, domain = True, _Region(around.allowed & (codes == code), around.preferred)
                yield _narrowed(domain, ladder.rungs[:rung], main, pods, anchors)
        if not hard:
            yield _narrowed(around, ladder.rungs, main, pods, anchors)

    def _region_to_grow(self, part: Part, around: _Region, pods: int) -> _Region:
        """Return where further pods of a part that has started may go."""
        capacity, ladder = self._capacity, self._capacity.ladder(part)
        region = self._relaxations(part, around)[-1]
        if part.near is None:
            return region
        if id(part) not in self._rows:
            sets = set(part.sets)
            self._rows[id(part)] = [step.row for step in self._trial.steps if step.set_index in sets]
        rows = [*anchor_rows(capacity.state, part), *self._rows[id(part)]]
        if part.near.hard:
            codes = next(ladder.rungs[i] for i in ladder.widest[::-1] if shared_code(ladder.rungs[i], rows))
            region = region._replace(allowed=region.allowed & (codes == codes[rows[0]]))
        main, _ = self._dominant_kind([MinMembers(pods, part.sets)], self._slots(part, region.allowed))
        return _narrowed(region, ladder.rungs, main, pods, rows)

    def _slots(self, part: Part, allowed: Mask) -> Slots:
        capacity, trial, found = self._capacity, self._trial, Slots()
        trial.charge()
        for number in capacity.pods(part.sets):
            kind = capacity.kinds[number]
            found[number] = trial.state.nodes.slots(kind.requests, allowed & kind.allowed)
            if kind.limited:
                own = [step.row for step in trial.steps if capacity.kind_of[step.set_index] == number]
                left = kind.takes - np.bincount(np.array(own, np.intp), minlength=len(allowed))
                found[number] = np.clip(left, 0, found[number])
        return found

    def _dominant_kind(self, needs: Sequence[MinMembers], slots: Slots) -> tuple[Amounts, int]:
        """Return the room for the kind of pod that weighs most, and the whole need counted in pods of that kind."""
        kinds, (pods, sets) = self._capacity.kinds, max(needs)
        counts = self._capacity.pods(sets)
        weights = {number: kinds[number].share * count for number, count in counts.items()}
        main = max(weights, key=weights.__getitem__, default=next(iter(slots)))
        return slots[main], max(1, min(pods, round(sum(weights.values()) / kinds[main].share)))

    def _hardest_first(self, part: Part) -> tuple[bool, bool, float]:
        weight = sum(self._capacity.kinds[kind].share * pods for kind, pods in self._capacity.pods(part.sets).items())
        return not required_level(part), not part.anchors, -weight

    def _has_started(self, part: Part) -> bool:
        return any(self._trial.placed[index] for index in part.sets)

    def _is_growing(self, part: Part) -> bool:
        return self._may_grow and any(part is each for each in self._capacity.root.parts)


def _narrowed(region: _Region, rungs: Sequence[Codes], slots: Amounts, pods: int, anchors: Sequence[int]) -> _Region:
    """Return the region with its closest nodes preferred."""
    if not rungs:
        return region
    slots = slots * region.allowed
    for index, nodes in enumerate(region.preferred):
        if slots[nodes].sum() >= pods:
            near = closest(rungs, slots * nodes, pods, anchors)
            return region._replace(preferred=(*region.preferred[:index], near, *region.preferred[index:]))
    return region._replace(preferred=(*region.preferred, closest(rungs, slots, pods, anchors)))
