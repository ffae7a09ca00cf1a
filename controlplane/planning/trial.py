"""A job's pods placed on trial. They are charged in a transaction, and only when a later step must see them."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cache.model.allocation import Allocations
from cache.model.decision import Assignment, Cause, Plan
from cache.model.hints import Mask, Signal
from cache.model.job import Job, PodSet
from cache.model.queue import QueueId
from cache.model.reservation import VolumeChoice
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint
from cache.state.transaction import Transaction
from controlplane.planning import constraints, quotas
from controlplane.planning.scores import PACKING_SPAN, Placement, score


class PlacedPod(NamedTuple):
    set_index: int
    row: int
    volumes: tuple[VolumeChoice, ...]
    allocations: Allocations


class Trial:
    def __init__(self, state: ClusterState, job: Job, placement: Placement) -> None:
        self.state, self.job, self.placement = state, job, placement
        self.steps: list[PlacedPod] = []
        self.placed = [0] * len(job.sets)
        self.obstacles: dict[Cause, set[Signal]] = {}
        """Every constraint that ruled out a node at any point, with its queueing hints."""
        self.filterings = 0
        """How often the nodes have been filtered, which is the measure of work."""
        self.quota_ran_out: set[QueueId] = set()
        self.confines: list[Mask] | None = None
        """For each set, the only nodes that it may use."""
        self._allocates = [constraints.allocates(state, pod_set) for pod_set in job.sets]
        self._transaction = Transaction(state)
        self._checkpoints: list[int] = []
        """For each step that has been charged, the checkpoint before it."""

    def __enter__(self) -> Self:
        self._transaction.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._transaction.__exit__()

    @property
    def succeeded(self) -> bool:
        return bool(self.steps) and not any(self.shortfalls())

    def shortfalls(self) -> list[int]:
        return [max(0, need.pods - sum(self.placed[index] for index in need.sets)) for need in self.job.minimums]

    def plan(self) -> Plan:
        pods = [iter(pod_set.pods) for pod_set in self.job.sets]
        names, sets = self.state.nodes.names, self.job.sets
        return Plan(
            [
                Assignment(next(pods[i]), names[row], chosen, sets[i].queue, given)
                for i, row, chosen, given in self.steps
            ]
        )

    def affordable(self, index: int, most: int) -> int:
        """Return how many more pods of the set its queue has quota for, up to `most`."""
        pod_set = self.job.sets[index]
        if not pod_set.queue:
            return most
        self.charge()
        if (pods := quotas.pods_within(self.state, pod_set)) < most:
            self.quota_ran_out.add(pod_set.queue)
            return pods
        return most

    def allowed(self, index: int) -> Mask:
        """Return the nodes that the set's rules allow now, with room or without."""
        self.charge()
        self.filterings += 1
        self.state.search_budget.filterings += 1
        pod_set = self.job.sets[index]
        allowed = usable = self.state.nodes.traits.usable(pod_set.shape.rule)
        if self.confines:
            allowed = usable = usable & self.confines[index]
        for found in constraints.filters(self.state, pod_set):
            if (usable & ~found.allowed).any():
                self.obstacles.setdefault(found.cause, set()).update(found.hints)
                allowed = allowed & found.allowed
        return allowed

    def fits(self, index: int, row: int) -> bool:
        """Return whether one more pod of the set can go on this node."""
        return bool(self.allowed(index)[row] and self.state.nodes.slots_on(row, self.job.sets[index].shape.requests))

    def best_rows(self, index: int, most: int, within: Mask | None = None, span: float = math.inf) -> list[int]:
        """Return the best nodes for one more pod of the set, best first, down to `span` below the best score."""
        pod_set, allowed = self.job.sets[index], self.allowed(index)
        fits = self.state.nodes.fitting(pod_set.shape.requests, allowed if within is None else allowed & within)
        rows = fits.nonzero()[0]
        if len(rows) > 1:
            scores = score(self.state, pod_set, rows, self.placement)
            best = _highest(scores, most)
            rows = rows[best[scores[best] >= scores[best[0]] - span] if most > 1 else best]
        return rows.tolist()

    def fill(self, index: int, most: int, within: Mask | None = None) -> None:
        """Place up to `most` more pods of the set, greedily."""
        pod_set = self.job.sets[index]
        most = self.affordable(index, min(most, len(pod_set.pods) - self.placed[index]))
        at_once = not (_affects_itself(pod_set) or self._allocates[index])
        packs = at_once and self.placement == "binpack"
        # Spreading goes round the good nodes again before it turns to one that the pod should avoid.
        span = math.inf if packs else PACKING_SPAN
        while most > 0 and (rows := self.best_rows(index, most if at_once else 1, within, span)):
            for row in rows:
                count = min(most, self.state.nodes.slots_on(row, pod_set.shape.requests) if packs else 1)
                self.put(index, row, count)
                most -= count
                if not most:
                    return

    def put(self, index: int, row: int, count: int = 1) -> None:
        """Place pods of the set on a node, one at a time where the pods get volumes or allocations."""
        pod_set = self.job.sets[index]
        if pod_set.shape.volumes or self._allocates[index]:
            self.charge()
        chosen = self.state.volume_supply.choices(pod_set.shape, row) if pod_set.shape.volumes else ()
        given = constraints.allocate(self.state, pod_set, row) if self._allocates[index] else ()
        self.steps += [PlacedPod(index, row, chosen, given)] * count
        self.placed[index] += count

    def undo(self, keep: int = 0) -> None:
        """Take back all but the first `keep` steps."""
        while len(self.steps) > keep:
            self.placed[self.steps.pop().set_index] -= 1
        if len(self._checkpoints) > keep:
            self._transaction.rollback(self._checkpoints[keep])
            del self._checkpoints[keep:]

    def charge(self) -> None:
        """Let the state show every step so far."""
        transaction = self._transaction
        for index, row, chosen, given in self.steps[len(self._checkpoints) :]:
            shape, matches, _, queue, _, limits = self.job.sets[index]
            self._checkpoints.append(transaction.checkpoint())
            transaction.charge_node(Footprint(row, shape.requests, shape, matches, chosen, allocations=given))
            if queue:
                transaction.charge_quota(queue, self.state.demands.of(shape, limits))


def _affects_itself(pod_set: PodSet) -> bool:
    shape = pod_set.shape
    return bool(shape.ports or shape.volumes) or shape.selects(pod_set.matches)


def _highest(scores: NDArray[np.float64], most: int) -> NDArray[np.intp]:
    """Return the indexes of the highest scores, best first, and the lower index first among equals."""
    if most == 1:
        return np.array([scores.argmax()])
    contenders = np.arange(len(scores))
    if most < len(scores):
        contenders = np.flatnonzero(scores >= np.partition(scores, -most)[-most])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:most]]
