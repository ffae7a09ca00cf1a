"""Ways to place a gang's minimums when filling the nodes greedily has failed."""

from collections.abc import Iterator

import numpy as np

from cache.model.hints import Mask
from cache.model.search import Search
from controlplane.planning.bounds import Bound
from controlplane.planning.constraints.filter import per_domain
from controlplane.planning.packing import only_resources_interact, pack
from controlplane.planning.scores import Placement
from controlplane.planning.trial import Trial

_OPPOSITE: dict[Placement, Placement] = {"binpack": "spread", "spread": "binpack"}


def rearrange(trial: Trial, order: list[int], bounds: list[Bound]) -> bool:
    """Search for a way to place the minimums. The trial starts empty, and is left empty on failure.

    A failure proves that there is no way, unless the budget then says that the search reached a limit.
    """
    budget = trial.state.search_budget
    if only_resources_interact(trial.state, trial.job) and (packed := pack(trial, bounds)) is not None:
        return packed
    if budget.spent or budget.solution:
        budget.reached.add(Search.NODES)
        return False
    most = budget.limits.greedy_filterings
    if any(trial.filterings < most and minimums(trial, order, domain) for domain in _domains(trial, bounds)):
        return True
    return _reorder(trial, order) or _backtrack(trial, order)


def minimums(trial: Trial, order: list[int], within: Mask | None = None, *, or_elsewhere: bool = False) -> bool:
    """Place the minimums afresh, on the nodes `within` and, with `or_elsewhere`, then on any. Undo a failure."""
    trial.undo()
    if not (_fill_minimums(trial, order, within) or (or_elsewhere and _fill_minimums(trial, order))):
        trial.undo()
    return trial.succeeded


def _fill_minimums(trial: Trial, order: list[int], within: Mask | None = None) -> bool:
    """Fill the minimums of the roles, then of the whole gang. Repeat while that helps: a pod may wait for another."""
    needs = sorted(trial.job.minimums, key=lambda need: len(need.sets))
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
    """Let the sets that were left short go first, with the nodes packed and with them spread."""
    asked, limits = trial.placement, trial.state.search_budget.limits
    for placement in (asked, _OPPOSITE[asked]):
        trial.placement = placement
        tried: list[list[int]] = []
        while len(tried) < limits.reorderings and trial.filterings <= limits.greedy_filterings:
            if trial.succeeded or order in tried:
                break
            tried.append(order)
            if not _fill_minimums(trial, order):
                order = sorted(order, key=lambda index: trial.placed[index] == len(trial.job.sets[index].pods))
                trial.undo()
    trial.placement = asked
    return trial.succeeded


def _domains(trial: Trial, bounds: list[Bound]) -> Iterator[Mask]:
    """Yield the domains that may take all pods which want each other near, tightest first."""
    job, traits = trial.job, trial.state.nodes.traits
    half = trial.state.search_budget.limits.domains // 2
    wanted = max(need.pods for need in job.minimums)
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
        for code in dict.fromkeys(tightest[:half] + tightest[::-1][:half]):
            yield codes == code


def _backtrack(trial: Trial, order: list[int]) -> bool:
    """Try every pod on every node in every order. Within the limit this is exact, as for small gangs on few nodes."""
    budget, seen = trial.state.search_budget, set[int]()
    most, steps, cut_short = budget.backtracking_steps, 0, False

    def moves() -> Iterator[tuple[int, int]]:
        """Yield each way to add a pod. The trial is the same whenever it is resumed."""
        nonlocal steps, cut_short
        missing = max(trial.shortfalls())
        for index in order:
            if trial.placed[index] < len(trial.job.sets[index].pods) and trial.affordable(index, 1):
                steps += 1
                rows = trial.best_rows(index, most)
                cut_short |= len(rows) == most
                for row in rows:
                    if steps + missing > most:
                        cut_short = True
                        return
                    yield index, row

    path = [moves()]
    while path and not trial.succeeded:
        trial.undo(len(path) - 1)
        if (move := next(path[-1], None)) is None:
            path.pop()
            continue
        trial.put(*move)
        if (state := hash(tuple(sorted(trial.steps)))) not in seen:
            seen.add(state)
            path.append(moves())
    if not trial.succeeded:
        budget.vain_steps += steps
        budget.reached.update([Search.NODES] if cut_short else ())
    return trial.succeeded
