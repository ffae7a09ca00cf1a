"""The short way, for pods that only a node rule and free room concern. It places them where a trial would."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from cache.model.decision import Assignment, Plan
from cache.model.job import Job
from cache.model.shape import Shape
from cache.state.cluster import ClusterState
from cache.state.nodes.row_log import RowLog
from cache.state.nodes.table import NodeTable
from cache.state.transaction import lifted
from controlplane.planning import constraints, quotas
from controlplane.planning.fullness import Fullness
from controlplane.planning.scores import Placement, Scores, has_preferences

_CACHED_SHAPES = 128
_FEW_ROWS = 24  # Up to so many are quicker one by one than the whole table at once.
_NO_FIT = -math.inf


def place_plain(state: ClusterState, job: Job, placement: Placement) -> Plan | None:
    """Place a job that only selectors and free capacity concern.

    Return None if it is not that simple, or does not fit."""
    if len(job.sets) != 1 or job.layout or job.min_free:
        return None
    pod_set = job.sets[0]
    shape, pods, queue = pod_set.shape, pod_set.pods, pod_set.queue
    if pod_set.admitted_as or constraints.concern(state, pod_set) or has_preferences(state, pod_set):
        return None
    most = min(len(pods), quotas.pods_within(state, pod_set)) if queue else len(pods)
    least = 1
    for need in job.minimums:
        least = max(least, need.pods if need.sets else most + 1)
    if most < least or (most > 1 and placement == "spread"):
        return None
    nodes = state.nodes
    rows = _filled(nodes, shape, _board(nodes.charged, shape, placement).scores(nodes), most)
    if len(rows) < least:
        return None
    state.search_budget.filterings += 1
    return Plan([Assignment(pod, nodes.names[row], (), queue) for pod, row in zip(pods, rows, strict=False)])


def place_assigned(state: ClusterState, job: Job) -> Plan | None:
    """Place such pods of an admitted workload on the nodes that are kept for them. Return None unless all have one."""
    pod_set = job.sets[0]
    if len(job.sets) != 1 or job.layout or job.min_free or job.queue or constraints.concern(state, pod_set):
        return None
    pods, assigned = pod_set.pods, state.workloads.assignments_of(pod_set.sample)
    if assigned is None or any(need.pods > len(pods) or not need.sets for need in job.minimums):
        return None
    with lifted(state, state.reservations.by_job.values()):  # None of them blocks a job that is under way.
        nodes = assigned.next_free(pod_set.sample, len(pods))
    if len(nodes) < len(pods):
        return None
    return Plan([Assignment(pod, node, (), "") for pod, node in zip(pods, nodes, strict=True)])


class _Board:
    """One shape's score on every node. Only the nodes that were charged since it was last read are scored again."""

    def __init__(self, log: RowLog, shape: Shape, placement: Placement) -> None:
        self._log, self._shape, self._spreads = log, shape, placement == "spread"
        self._fullness = Fullness(shape.requests)
        self._mark: int | None = None

    def scores(self, nodes: NodeTable) -> Scores:
        changed = None if self._mark is None else self._log.since(self._mark)
        if changed is None or len(rows := [row for row in changed if self._usable[row]]) > _FEW_ROWS:
            self._score_all(nodes)
        else:
            for row in rows:
                fits = nodes.slots_on(row, self._shape.requests)
                self._scores[row] = self._fullness.score(nodes, row, spreads=self._spreads) if fits else _NO_FIT
        self._mark = self._log.end
        return self._scores

    def _score_all(self, nodes: NodeTable) -> None:
        self._usable = nodes.traits.usable(self._shape.rule)
        self._scores = np.full(nodes.size + 1, _NO_FIT)  # One more, so that there is a worst even with no nodes.
        rows = nodes.fitting(self._shape.requests, self._usable).nonzero()[0]
        if len(rows):
            self._scores[rows] = self._fullness.score(nodes, rows, spreads=self._spreads)


_board = lru_cache(_CACHED_SHAPES)(_Board)


def _filled(nodes: NodeTable, shape: Shape, scores: Scores, most: int) -> list[int]:
    """Return a row for each of up to `most` pods."""
    if most == 1:
        best = int(scores.argmax())
        return [] if scores.item(best) == _NO_FIT else [best]
    rows: list[int] = []
    for row in _best_first(scores.copy()):
        rows += [row] * min(most - len(rows), nodes.slots_on(row, shape.requests))
        if len(rows) == most:
            break
    return rows


def _best_first(scores: Scores) -> Iterator[int]:
    """Yield the rows that fit, the lower first among equals. Mostly a few are enough, and nothing is sorted.

    It uses up `scores`."""
    for _ in range(_FEW_ROWS):
        row = int(scores.argmax())
        if scores[row] == _NO_FIT:
            return
        yield row
        scores[row] = _NO_FIT
    rows = np.flatnonzero(scores > _NO_FIT)
    yield from rows[np.argsort(-scores[rows], kind="stable")].tolist()
