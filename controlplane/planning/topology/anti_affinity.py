"""Anti-affinity between PodGroups: which nodes a gang may use, given the groups that it keeps apart from."""

from collections.abc import Iterator

import numpy as np

from cache.model.gang import JobKey
from cache.model.hints import Mask, Paced, QueueingHint, Signal, Topic
from cache.model.selectors import matches
from cache.model.topology import Apart, Shunned
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import Gang
from cache.state.jobs.gangs import GROUP_ARRIVED
from cache.state.template_layouts import nodes_of

_MOST_RELAXATIONS = 4


class GroupAntiAffinity:
    """Only the terms of the gang that is being placed count."""

    def __init__(self, state: ClusterState, job: JobKey, shunned: Shunned) -> None:
        self._state, self._job, self._shunned = state, job, shunned
        self.allowed: Mask = np.ones(state.nodes.size, np.bool_)
        self.blocking: list[Apart] = []
        """The required terms that rule out a node."""
        self.hints: list[QueueingHint] = []
        if not all(term.weight for term in shunned.terms):  # A new group may make the job's reservation useless.
            self.hints.append(Paced(GROUP_ARRIVED, test=lambda: job in state.reservations.by_job))
        self._penalty = np.zeros(state.nodes.size, np.int64)
        for term in shunned.terms:
            codes = state.topology.division(term.level)
            occupied = np.zeros(codes.max(initial=0) + 1, np.bool_)
            occupied[codes[list(self._rows(term))]] = True
            occupied[0] = not term.weight  # A required term rules out nodes that are in no domain.
            self._penalty += occupied[codes] * term.weight
            if not term.weight and (occupied[codes] & state.nodes.traits.present).any():
                self.allowed &= ~occupied[codes]
                self.blocking.append(term)

    def relaxations(self) -> list[Mask]:
        """Return ever larger sets of nodes, from those that break the preferred terms least to all that are allowed."""
        penalties = np.unique(self._penalty[self.allowed & self._state.nodes.traits.present])
        return [*(self.allowed & (self._penalty <= each) for each in penalties[:-1][:_MOST_RELAXATIONS]), self.allowed]

    def _rows(self, term: Apart) -> Iterator[int]:
        state, kept = self._state, self._state.reservations.admitted
        admitted = (key for key, each in state.gangs.workloads.items() if not each.keys().isdisjoint(kept))
        for name in dict.fromkeys((*state.gangs.on_nodes, *admitted)):
            if (gang := state.gangs.by_key.get(name)) and self._selects(term, gang):
                self._watch(term, gang, Signal(Topic.NETWORK, name))
                yield from (state.nodes.rows[node] for node in nodes_of(state, name))
        # A nominated reservation counts as placed. A backfill reservation does not: better jobs may pass it.
        for key, reservation in state.reservations.by_job.items():
            if reservation.victims and key != self._job and not isinstance(key, str):
                for gang in filter(lambda each: self._selects(term, each), state.gangs.of_job(key)):
                    self._watch(term, gang, Signal(Topic.RESERVATION, key))
                    yield from (state.nodes.rows[node] for node in reservation.by_node)

    def _watch(self, term: Apart, gang: Gang, signal: Signal) -> None:
        if not term.weight:
            self.hints.append(signal)
            if term.namespaces:
                self.hints.append(Signal(Topic.NAMESPACE, gang.key.namespace))

    def _selects(self, term: Apart, gang: Gang) -> bool:
        (namespace, name, _), own = gang.key, self._shunned
        if term.namespaces is None:
            in_scope = namespace == own.namespace
        else:
            in_scope = matches(term.namespaces, self._state.affinity.namespaces.get(namespace, {}))
        is_other = (namespace, name) != (own.namespace, own.own_name)
        return in_scope and is_other and any(matches(term.groups, group.labels) for group in gang.groups.values())
