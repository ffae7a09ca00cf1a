"""Ways to place a gang's minimums when filling the nodes greedily has failed."""

from collections.abc import Iterator

import numpy as np

from cache.model.wake import Mask
from controlplane.planning.bounds import Bound
from controlplane.planning.constraints.filter import per_domain
from controlplane.planning.packing import only_resources_interact, pack
from controlplane.planning.scores import Placement
from controlplane.planning.trial import Trial

_MOST_REORDERINGS = 4
_MOST_DOMAINS = 32
_MOST_STEPS = 600
_MOST_LOOKS = 2000  # No further greedy pass begins after these: nothing else runs while a job is planned.
_OPPOSITE: dict[Placement, Placement] = {"binpack": "spread", "spread": "binpack"}


def rearrange(trial: Trial, order: list[int], bounds: list[Bound]) -> bool:
    """Starts from an empty trial, and leaves it empty on failure."""
    if only_resources_interact(trial.view, trial.job) and (packed := pack(trial, bounds)) is not None:
        return packed
    if any(trial.looks < _MOST_LOOKS and minimums(trial, order, domain) for domain in _domains(trial, bounds)):
        return True
    return _reorder(trial, order) or _Backtracking(trial, order).search()


def minimums(trial: Trial, order: list[int], within: Mask | None = None, *, or_elsewhere: bool = False) -> bool:
    trial.undo()
    if not (_fill_minimums(trial, order, within) or (or_elsewhere and _fill_minimums(trial, order))):
        trial.undo()
    return trial.succeeded


def _fill_minimums(trial: Trial, order: list[int], within: Mask | None = None) -> bool:
    """Roles first, then the gang as a whole; and again while it helps, as one pod may be what another waits for."""
    needs = sorted(trial.job.needs, key=lambda need: len(need.sets))
    position = {index: place for place, index in enumerate(order)}
    before = -1
    while before < len(trial.steps) and not trial.succeeded:
        before = len(trial.steps)
        for need in needs:
            missing = need.pods - sum(trial.placed[index] for index in need.sets)
            for index in sorted(need.sets, key=position.__getitem__):
                placed = len(trial.steps)
                trial.fill(index, missing, within)
                missing -= len(trial.steps) - placed
    return trial.succeeded


def _reorder(trial: Trial, order: list[int]) -> bool:
    """Lets the sets that were left short go first, with the nodes packed and with them spread."""
    asked = trial.placement
    for placement in (asked, _OPPOSITE[asked]):
        trial.placement = placement
        tried: list[list[int]] = []
        while not (trial.succeeded or order in tried or len(tried) == _MOST_REORDERINGS or trial.looks > _MOST_LOOKS):
            tried.append(order)
            if not _fill_minimums(trial, order):
                order = sorted(order, key=lambda index: trial.placed[index] == len(trial.job.sets[index].pods))
                trial.undo()
    trial.placement = asked
    return trial.succeeded


def _domains(trial: Trial, bounds: list[Bound]) -> Iterator[Mask]:
    """For pods that want each other near: the domains that may hold them all, tightest first."""
    job, traits = trial.job, trial.view.nodes.traits
    wanted = max(need.pods for need in job.needs)
    keys = {
        term.topology_key
        for pod_set in job.sets
        for term in pod_set.shape.pod_rules.affinity
        if any(term.query in other.matches for other in job.sets)
    }
    for key in sorted(keys):
        codes = traits.label(key).codes
        rooms = [per_domain(codes, bound.slots) for bound in bounds]
        takes = np.sum([np.minimum(room, bound.most) for room, bound in zip(rooms, bounds, strict=True)], axis=0)
        rows = np.flatnonzero(takes >= wanted)
        tightest = list(dict.fromkeys(codes[rows[np.argsort(np.sum(rooms, axis=0)[rows], kind="stable")]].tolist()))
        # The tight ones can all be too tight for a mix of sizes, so the roomiest get a turn as well.
        for code in dict.fromkeys(tightest[: _MOST_DOMAINS // 2] + tightest[::-1][: _MOST_DOMAINS // 2]):
            yield codes == code


class _Backtracking:
    """Tries every pod on every node in every order, within a budget. Exact for small gangs on few nodes."""

    def __init__(self, trial: Trial, order: list[int]) -> None:
        self._trial, self._order = trial, order
        self._seen: set[object] = set()
        self._steps = 0

    def search(self) -> bool:
        trial = self._trial
        if trial.succeeded:
            return True
        state = tuple(sorted(trial.steps))
        if state in self._seen or self._steps + max(trial.shortfalls()) > _MOST_STEPS:
            return False
        self._seen.add(state)
        for index in self._order:
            left = len(trial.job.sets[index].pods) - trial.placed[index]
            if left and trial.affordable(index, 1) and self._steps < _MOST_STEPS:
                self._steps += 1
                for row in trial.best_rows(index, _MOST_STEPS):
                    trial.put(index, row)
                    if self.search():
                        return True
                    trial.undo(len(state))
                    if self._steps + max(trial.shortfalls()) > _MOST_STEPS:
                        return False
        return False
