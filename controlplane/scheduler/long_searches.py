"""Continues the searches that reached a limit, one at a time and in a child process, so that no job waits for them.

Each round has larger limits than the last. A solution wakes its job, and the planner checks it before acting on it.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from cache.backlog.backlog import Backlog
from cache.backlog.equivalence_class import EquivalenceClass
from cache.model.decision import Decision, Plan, Reserving, rejection_of
from cache.model.gang import JobKey
from cache.model.hints import Signal, Topic
from cache.model.job import Job
from cache.model.search import Search, Solution
from cache.state.cluster import ClusterState
from controlplane.planning.plan import plan
from controlplane.planning.policy import Policy
from controlplane.planning.solutions import solution_of
from controlplane.runtime.forked import ChildError, run_in_child
from controlplane.runtime.pulse import Pulse, is_virtual, now

SCALES = (4, 32)
"""How many times the usual limits each round has."""
_OF_PLACEMENT = frozenset((Search.NODES, Search.DOMAINS))
_LONGEST_ROUND = 60  # seconds
_FIRST_PAUSE, _PAUSE_GROWTH = 60, 4
"""Seconds before a job whose rounds all ended in vain gets more. They grow, since it is likely not to fit."""
_REST = 10  # times what a round took, so that long searches use at most a tenth of a core


class _Found(NamedTuple):
    solution: Solution
    scale: int
    topology: Hashable


class LongSearches:
    def __init__(self, state: ClusterState, backlog: Backlog, policy: Policy) -> None:
        self._state, self._backlog, self._policy = state, backlog, policy
        self._found: dict[JobKey, _Found] = {}
        self._undecided: set[JobKey] = set()
        """The jobs whose last round reached a limit too. A shorter search would hardly do better."""
        self._pulse = Pulse()
        self.limits_reached = Counter[Search]()
        self.rounds = 0
        self.scales: tuple[int, ...] = SCALES

    def plan(self, job: Job, *, may_reserve: bool) -> Decision:
        """Plan the job, by the solution that was found for it if that still stands."""
        if (found := self._found.pop(job.key, None)) and found.topology == self._topology(job):
            decision = plan(
                self._state, job, self._policy, may_reserve=may_reserve, scale=found.scale, solution=found.solution
            )
            if isinstance(decision, Reserving) and decision.reservation.victims:
                self._found[job.key] = found  # It is needed again once they have left.
            if isinstance(decision, Plan | Reserving):
                return decision
        decision = plan(self._state, job, self._policy, may_reserve=may_reserve, brief=job.key in self._undecided)
        if may_reserve and (rejection := rejection_of(decision)) and rejection.limits_reached:
            self.limits_reached.update(rejection.limits_reached)
            self._pulse.notify()
        return decision

    def forget(self, key: JobKey) -> None:
        self._found.pop(key, None)
        self._undecided.discard(key)

    def begin(self, eq_class: EquivalenceClass) -> tuple[Callable[[], Any], Callable[[Any, float], None]]:
        """Return two functions: one runs the class's next round and returns plain JSON, the other takes that result."""
        job, scale = eq_class.head()[1], self.scales[eq_class.search_rounds % len(self.scales)]
        self.rounds += 1
        finish = partial(self._finish, eq_class, eq_class.parks, job, self._topology(job))
        return partial(self._search, job, scale), finish

    async def run(self, wake: Callable[[], None]) -> None:
        while True:
            first = self._backlog.unfinished.first()
            if first is None or first[0] > now():
                await self._pulse.wait(first and first[0])
                continue
            (search, finish), began, result = self.begin(first[1]), now(), (None, True)
            with contextlib.suppress(ChildError):  # It ran out of time or memory, which are limits too.
                result = search() if is_virtual() else await run_in_child(search, _LONGEST_ROUND, harmless=True)
            finish(result, now())
            wake()
            await Pulse().wait(now() + _REST * (now() - began))

    def _search(self, job: Job, scale: int) -> tuple[list[Any] | None, bool]:
        decision = plan(self._state, job, self._policy, scale=scale)
        rejection = rejection_of(decision)
        is_news = not isinstance(decision, Reserving) or decision.reservation.victims or not job.reserved
        solution = solution_of(decision) if is_news else None
        return solution and list(solution), bool(rejection and rejection.limits_reached)

    def _finish(
        self, eq_class: EquivalenceClass, parks: int, job: Job, topology: Hashable, result: Any, now: float
    ) -> None:
        solution, limits_reached = result
        ladders, step = divmod(eq_class.search_rounds, len(self.scales))
        if job.key not in eq_class.jobs:
            return
        self._undecided.discard(job.key)
        if (
            limits_reached
            and not solution
            and eq_class.rejection
            and _OF_PLACEMENT & {*eq_class.rejection.limits_reached}
        ):
            self._undecided.add(job.key)
        if solution:
            self._found[job.key] = _Found(Solution(*solution), self.scales[step], topology)
            self._backlog.wake(eq_class, Signal(Topic.SEARCH))
        goes_on = limits_reached and not solution and step + 1 < len(self.scales)
        eq_class.search_rounds = eq_class.search_rounds + 1 if goes_on else (ladders + 1) * len(self.scales)
        eq_class.search_after = now if goes_on else now + _FIRST_PAUSE * _PAUSE_GROWTH**ladders
        # A class that was tried again meanwhile has a newer decision, of which this round says nothing.
        if eq_class.parks == parks and not goes_on:
            self._backlog.end_search(eq_class, infeasible=not (solution or limits_reached))
        elif eq_class in self._backlog.unfinished:
            self._backlog.unfinished.put(eq_class, eq_class.search_after)

    def _topology(self, job: Job) -> Hashable:
        """Return what a solution rests on that checking it does not cover."""
        state = self._state
        wants_topology = job.layout or (job.workload and any(each.layout for each in job.workload.templates))
        return (job.layout, state.topology.version, state.queues.version) if wants_topology else None
