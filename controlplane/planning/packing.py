"""Exact placement of mixed pod sets that affect each other through resources alone.

Dynamic programming over the nodes. The state is how many pods of each set are placed, so the cost grows with the
product of the set sizes and not with the number of arrangements.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from cache.model.job import Job
from cache.model.queue import NO_FLAVOR
from cache.model.shape import PodTerm
from cache.model.storage import READ_WRITE_ONCE_POD
from cache.state.cluster import ClusterState
from controlplane.planning import constraints
from controlplane.planning.bounds import Bound
from controlplane.planning.trial import Trial

Counts = tuple[int, ...]

_MOST_SETS = 16  # Each is an axis of an array, and a level of recursion.
_COST_OF_A_PATTERN = 4_000  # the Python around one pass over the states, in states
_NEVER = np.iinfo(np.int32).max


class _OverBudget(Exception):
    pass


def only_resources_interact(state: ClusterState, job: Job) -> bool:
    """Return whether the job's pods affect each other only through resources, so that `pack` is exact.

    Host ports that no two sets share are allowed, since they merely limit a set to one pod on a node."""
    required = set()
    ports: list[tuple[int, str]] = []
    for shape, *_ in job.sets:
        ports += {(port.port, port.protocol) for port in shape.ports}
        rules = shape.pod_rules
        required |= {*rules.affinity, *rules.anti_affinity}
        required |= {PodTerm(spread.query, spread.topology_key) for spread in rules.spreads if spread.required}
    apart = not any(term.selects(pod_set.matches) for term in required for pod_set in job.sets)
    if any(constraints.allocates(state, pod_set) for pod_set in job.sets):
        return False
    return apart and len(ports) == len(set(ports)) and not _volumes_interact(state, job)


def _volumes_interact(state: ClusterState, job: Job) -> bool:
    storage = state.storage
    mounts = {pod_set.shape.volumes for pod_set in job.sets} - {()}
    keys = {ref.key for refs in mounts for ref in refs}
    claims = [storage.claims.get(key) for key in keys]
    if not all(claim and claim.bound and READ_WRITE_ONCE_POD not in claim.access_modes for claim in claims):
        return True
    drivers = Counter(disk[0] for key in keys if (disk := storage.disk(key)))
    return len(mounts) > 1 and any(any(storage.short_of(driver, disks)) for driver, disks in drivers.items())


def pack(trial: Trial, bounds: list[Bound]) -> bool | None:
    """Place the minimums. Return False if they cannot be placed, and None if finding out would take too long."""
    job = trial.job
    caps = tuple(
        min(bound.most, max((need.pods for need in job.minimums if index in need.sets), default=0))
        for index, bound in enumerate(bounds)
    )
    if len(caps) > _MOST_SETS or math.prod(cap + 1 for cap in caps) > trial.state.search_budget.limits.packing_states:
        return None
    try:
        return _Packing(trial, bounds, caps).solve()
    except _OverBudget:
        return None


class _Packing:
    def __init__(self, trial: Trial, bounds: list[Bound], caps: Counts) -> None:
        self._trial, self._caps = trial, caps
        self._requests = [dict(bound.pod_set.shape.requests) for bound in bounds]
        per_node = [min(cap, 1) if bound.pod_set.shape.ports else cap for bound, cap in zip(bounds, caps, strict=True)]
        self._slots = np.minimum([bound.slots for bound in bounds], np.array(per_node)[:, None])
        self._budget = trial.state.search_budget.limits.packing_work
        self._patterns: dict[object, list[Counts]] = {}

    def solve(self) -> bool | None:
        axes = np.indices([cap + 1 for cap in self._caps], sparse=True)
        enough = np.ones([cap + 1 for cap in self._caps], np.bool_)
        for need in self._trial.job.minimums:
            enough &= sum(axes[index] for index in need.sets) >= need.pods
        enough &= self._affordable(axes)
        # For each state, how many nodes it takes to reach it. Whatever lies below a reached state is reached too.
        nodes_needed = np.full(enough.shape, _NEVER, np.int32)
        nodes_needed.flat[0] = 0
        room = self._slots.sum(axis=0)
        rows = np.argsort(-room, kind="stable")[: np.count_nonzero(room)].tolist()
        exhausted: set[int] = set()
        for count, row in enumerate(rows, 1):
            patterns = self._patterns_on(row)
            if id(patterns) in exhausted:
                continue
            before = nodes_needed < count
            after = before.copy()
            for pattern in patterns:
                self._spend(before.size + _COST_OF_A_PATTERN)
                after |= before[tuple(np.maximum(axis - n, 0) for axis, n in zip(axes, pattern, strict=True))]
            if np.array_equal(before, after):  # nor will any later node of its kind add anything
                exhausted.add(id(patterns))
            nodes_needed[after & ~before] = count
            if (after & enough).any():
                return self._place(tuple(np.argwhere(after & enough)[0].tolist()), nodes_needed, rows)
        return False

    def _affordable(self, axes: Sequence[NDArray[np.int_]]) -> NDArray[np.bool_]:
        """Return which counts of pods the queues can pay for, each queue on its own.

        Whether they can be charged together shows when the pods are placed."""
        trial, affordable = self._trial, np.ones((), np.bool_)
        for queue in {pod_set.queue for pod_set in trial.job.sets} - {""}:
            sets = [index for index, pod_set in enumerate(trial.job.sets) if pod_set.queue == queue]
            for name in {name for index in sets for name in self._requests[index]}:
                demand = sum(axes[index] * float(self._requests[index].get(name, 0)) for index in sets)
                within = np.less_equal(demand, float(trial.state.queues.accounts[queue].available((NO_FLAVOR, name))))
                if not within.all():
                    trial.quota_ran_out.add(queue)
                    affordable = affordable & within
        return affordable

    def _place(self, state: Counts, nodes_needed: NDArray[np.int32], rows: list[int]) -> bool | None:
        chosen = []
        while count := int(nodes_needed[state]):
            row = rows[count - 1]
            earlier = (tuple(max(0, n - m) for n, m in zip(state, p, strict=True)) for p in self._patterns_on(row))
            rest = next(each for each in earlier if nodes_needed[each] < count)
            chosen += [(index, row, n - m) for index, (n, m) in enumerate(zip(state, rest, strict=True))]
            state = rest
        for index, row, pods in chosen:
            if self._trial.affordable(index, pods) < pods:
                self._trial.undo()
                return None
            self._trial.put(index, row, pods)
        return True

    def _patterns_on(self, row: int) -> list[Counts]:
        columns = self._trial.state.nodes.free
        free = {name: int(columns[name][row]) for wants in self._requests for name in wants if name in columns}
        limits = self._slots[:, row].tolist()
        kind = (*limits, *free.values())
        if kind not in self._patterns:
            self._patterns[kind] = list(self._fillings(0, free, limits))
        return self._patterns[kind]

    def _fillings(self, index: int, free: dict[str, int], limits: list[int]) -> Iterator[Counts]:
        """Yield each mix of the sets from `index` on that fits a node. The last set fills what the others leave."""
        self._spend(_COST_OF_A_PATTERN // 4)
        wants = self._requests[index]
        most = min(limits[index], *(free.get(name, 0) // amount for name, amount in wants.items()))
        if index == len(limits) - 1:
            yield (most,)
            return
        for count in range(most, -1, -1):
            left = {name: amount - count * wants.get(name, 0) for name, amount in free.items()}
            for rest in self._fillings(index + 1, left, limits):
                yield (count, *rest)

    def _spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise _OverBudget
