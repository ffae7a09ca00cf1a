"""Takes the parts one after another, each into the tightest domain in which it can be placed."""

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
    loose_sets,
    room_by_domain,
    shared_code,
)
from controlplane.planning.trial import Trial


class _Spot(NamedTuple):
    allowed: Mask
    wishes: tuple[Mask, ...] = ()
    """The nodes to fill first, in order."""


class Greedy:
    """Each method that fails leaves the trial as it was."""

    def __init__(self, capacity: DomainCapacity, trial: Trial, preferred: Mask | None) -> None:
        self._capacity, self._trial = capacity, trial
        self._anywhere = _Spot(np.ones(trial.state.nodes.size, np.bool_), () if preferred is None else (preferred,))
        self._rows: dict[int, list[int]] = {}
        """By the identity of a part, where it was started."""
        self._may_grow = False

    def everything(self) -> bool:
        return self._settle(self._capacity.root, self._anywhere, whole=True) and self._trial.succeeded

    def least(self, *, may_grow: bool) -> bool:
        """A gang that `may_grow` takes the roomiest domain, since its further pods must follow it."""
        self._trial.undo()
        self._may_grow = may_grow
        return self._settle(self._capacity.root, self._anywhere, whole=False)

    def top_up(self) -> None:
        root = self._capacity.root
        self._rows.clear()
        self._meet(root, MinMembers(sum(self._capacity.sizes), root.sets), self._anywhere, generous=True)

    def _settle(self, part: Part, around: _Spot, *, whole: bool) -> bool:
        trial, mark = self._trial, len(self._trial.steps)
        needs = self._capacity.everything(part) if whole else self._capacity.least(part)
        for conceded in self._concessions(part, around):
            for spot in self._spots(part, needs, conceded, roomiest=not whole and self._is_growing(part)):
                if self._fill(part, needs, spot, whole=whole):
                    self._rows[id(part)] = [step.row for step in trial.steps[mark:]]
                    return True
                trial.undo(mark)
                if whole and trial.quota_ran_out:
                    return False
        return False

    def _fill(self, part: Part, needs: Sequence[MinMembers], spot: _Spot, *, whole: bool) -> bool:
        capacity = self._capacity
        first = filter(capacity.is_complete if whole else capacity.is_needed, part.parts)
        if not all(self._settle(each, spot, whole=whole) for each in sorted(first, key=self._hardest_first)):
            return False
        for least, members in part.pools:
            parts = sorted((part.parts[each] for each in members), key=lambda each: (not each.anchors, each.need))
            missing = least - sum(map(self._has_started, parts))
            for each in parts:
                if missing > 0 and not self._has_started(each):
                    missing -= self._settle(each, spot, whole=False)
            if missing > 0:
                return False
        return all(self._meet(part, need, spot) for need in needs)

    def _meet(self, part: Part, need: MinMembers, spot: _Spot, *, generous: bool = False) -> bool:
        """Adds pods of the part for as long as the need is not met, and keeps them even if it cannot be."""
        trial, capacity, counted = self._trial, self._capacity, set(need.sets)

        def missing() -> int:
            return need.pods - sum(trial.placed[index] for index in need.sets)

        def left(inner: Part) -> int:
            return sum(capacity.sizes[index] - trial.placed[index] for index in counted.intersection(inner.sets))

        if missing() <= 0:
            return True
        for index in sorted(counted.intersection(loose_sets(part)), key=lambda each: capacity.bounds[each].room):
            for within in (*spot.wishes, spot.allowed):
                trial.fill(index, missing(), within & spot.allowed)
        for each in sorted(part.parts, key=lambda each: not self._has_started(each)):
            if not (left(each) and capacity.is_complete(each) and missing() > 0):
                continue
            if generous and not self._has_started(each) and self._settle(each, spot, whole=True):
                continue
            if (self._has_started(each) or self._settle(each, spot, whole=False)) and left(each):
                self._meet(each, need, self._reach(each, spot, min(left(each), missing())), generous=generous)
        return missing() <= 0

    def _concessions(self, part: Part, around: _Spot) -> list[_Spot]:
        if not part.shunned:
            return [around]
        masks = self._capacity.distances[part.sets].concessions()
        return [_Spot(around.allowed & mask, (*around.wishes, *masks[:index])) for index, mask in enumerate(masks)]

    def _spots(self, part: Part, needs: Sequence[MinMembers], around: _Spot, *, roomiest: bool) -> Iterator[_Spot]:
        if part.near is None:
            yield around
            return
        capacity, ladder, hard = self._capacity, self._capacity.ladder(part), part.near.hard
        slots, anchors = self._slots(part, around.allowed), capacity.anchors(part)
        main, pods = self._main(needs, slots)
        preferred = around.wishes[0] if around.wishes else None
        last = ladder.beyond if hard else len(ladder.rungs)
        tried, limits = False, self._trial.state.budget.limits
        for rung in (ladder.widest[::-1] if hard else ()) if roomiest else range(ladder.first, last):
            codes = ladder.rungs[rung]
            fits = capacity.fitting(part, needs, codes, slots)
            order = tightest_first(codes, fits, main, pods, preferred, limits.domains) if fits.any() else []
            if roomiest:
                order.sort(key=(-room_by_domain(codes, main)).__getitem__)
            for code in order:
                is_last_hope = hard and rung == last - 1 and code == order[-1]
                if tried and self._trial.looks > limits.greedy_filterings and not is_last_hope:
                    continue
                tried, domain = True, _Spot(around.allowed & (codes == code), around.wishes)
                yield _narrowed(domain, ladder.rungs[:rung], main, pods, anchors)
        if not hard:
            yield _narrowed(around, ladder.rungs, main, pods, anchors)

    def _reach(self, part: Part, around: _Spot, pods: int) -> _Spot:
        """Where further pods of a part that has started may go."""
        capacity, ladder = self._capacity, self._capacity.ladder(part)
        spot = self._concessions(part, around)[-1]
        if part.near is None:
            return spot
        if id(part) not in self._rows:
            sets = set(part.sets)
            self._rows[id(part)] = [step.row for step in self._trial.steps if step.set_index in sets]
        rows = [*capacity.anchors(part), *self._rows[id(part)]]
        if part.near.hard:
            codes = next(ladder.rungs[i] for i in ladder.widest[::-1] if shared_code(ladder.rungs[i], rows))
            spot = spot._replace(allowed=spot.allowed & (codes == codes[rows[0]]))
        main, _ = self._main([MinMembers(pods, part.sets)], self._slots(part, spot.allowed))
        return _narrowed(spot, ladder.rungs, main, pods, rows)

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

    def _main(self, needs: Sequence[MinMembers], slots: Slots) -> tuple[Amounts, int]:
        """The room for the kind that weighs most, and all that is needed in pods of that kind."""
        kinds, (pods, sets) = self._capacity.kinds, max(needs)
        counts = self._capacity.pods(sets)
        weights = {number: kinds[number].share * count for number, count in counts.items()}
        main = max(weights, key=weights.__getitem__, default=next(iter(slots)))
        return slots[main], max(1, min(pods, round(sum(weights.values()) / kinds[main].share)))

    def _hardest_first(self, part: Part) -> tuple[bool, bool, float]:
        weight = sum(self._capacity.kinds[kind].share * pods for kind, pods in self._capacity.pods(part.sets).items())
        return not (part.near and part.near.hard), not part.anchors, -weight

    def _has_started(self, part: Part) -> bool:
        return any(self._trial.placed[index] for index in part.sets)

    def _is_growing(self, part: Part) -> bool:
        return self._may_grow and any(part is each for each in self._capacity.root.parts)


def _narrowed(spot: _Spot, rungs: Sequence[Codes], slots: Amounts, pods: int, anchors: Sequence[int]) -> _Spot:
    if not rungs:
        return spot
    slots = slots * spot.allowed
    for index, wish in enumerate(spot.wishes):
        if slots[wish].sum() >= pods:
            near = closest(rungs, slots * wish, pods, anchors)
            return spot._replace(wishes=(*spot.wishes[:index], near, *spot.wishes[index:]))
    return spot._replace(wishes=(*spot.wishes, closest(rungs, slots, pods, anchors)))
