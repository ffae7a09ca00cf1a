"""Finds a minimal set of victims without which a whole option fits."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

from cache.model.queue import QueueId
from cache.model.reservation import PreemptionReason, Reservation
from cache.model.search import Search
from cache.state.cluster import ClusterState
from controlplane.planning.options import Option
from controlplane.planning.policy import Policy
from controlplane.planning.preemption import candidates
from controlplane.planning.preemption.candidate_filter import CandidateFilter
from controlplane.planning.preemption.costs import Costs
from controlplane.planning.preemption.disruption_budgets import DisruptionAllowance
from controlplane.planning.preemption.pending import FreedVictims
from controlplane.planning.preemption.rules import CROSS_QUEUE, PreemptionRules
from controlplane.planning.preemption.victim_choice import Eviction, SearchContext, VictimChoice
from controlplane.planning.preemption.victim_groups import VictimGroup, VictimGroups, shunned


class Preemptor:
    def __init__(
        self,
        state: ClusterState,
        option: Option,
        policy: Policy,
        blocking: Sequence[Reservation],
        freed: FreedVictims | None = None,
    ) -> None:
        self._freed = freed or FreedVictims(state)
        self._gone = self._freed.uids
        self._state, self._option, self._job, self._policy = state, option, option.job, policy
        self._lacks_nodes = option.lacks_nodes(state, policy.placement)
        self.rules = PreemptionRules(state, option, blocking, lacks_nodes=self._lacks_nodes)
        self._budgets = DisruptionAllowance(state)
        self._groups, self._costs = VictimGroups(state, self._gone), Costs(state)
        self._stuck = set(shunned(state, state.reservations.by_job.get(self._job.key)))
        self._min_run_time_ends = math.inf
        self._misses_nodes = False

    @property
    def improves(self) -> float:
        """When more work becomes evictable through time alone."""
        return min(self._min_run_time_ends, self._budgets.recovers)

    @property
    def effort(self) -> int:
        return len(self._groups.found) // 4 + self._filter.pods_checked // 64

    @cached_property
    def _queues(self) -> list[QueueId]:
        return self.rules.queues()

    @cached_property
    def _filter(self) -> CandidateFilter:
        return CandidateFilter(self._state, self._option, self.rules.candidate_queues)

    def search(self, *, draining: bool) -> Eviction | None:
        """Return victims and a plan, or None if none were found.

        With `draining`, pods still terminate on the job's nominated nodes, so waiting may be enough."""
        looked_at = -1
        for breadth in self._breadths():
            if not (self._state.search_budget.solution or self._may_meet_quota_limits(breadth)):
                continue
            self._add_candidates(breadth)
            if len(self._groups.found) == looked_at:
                continue
            looked_at = len(self._groups.found)
            waited = self._state.now - self._policy.victim_timeout
            found = [group for group in self._groups.found if self._stuck.isdisjoint(group.parts)]
            leaving = [group for group in found if group.leaving is not None and group.leaving > waited]
            groups = [group for group in found if group.leaving is None and self.may_evict(group)]
            if groups or draining or any(self.rules.reason(group, within=True) for group in leaving):
                for within in self.rules.modes(groups):
                    if eviction := self._choice(leaving, groups, within=within).choose():
                        return eviction
        return None

    def may_evict(self, group: VictimGroup) -> bool:
        reason = self.rules.reason(group, within=True)
        if reason is None or group.starting or self._is_shielded(group, reason) or self._budgets.first_excess([group]):
            return False
        least = max(self._policy.min_run_time, self._state.queues.policy(group.queue).min_run_time or 0)
        evictable_at = group.started + least
        if least and evictable_at > self._state.now and reason is not PreemptionReason.RESERVATION:
            self._min_run_time_ends = min(self._min_run_time_ends, evictable_at)
            return False
        return True

    def _breadths(self) -> Iterator[int]:
        """Yield ever wider breadths.

        A job that can only wait for leaving work gets just the narrowest, since freed room wakes it."""
        narrowest, *wider = candidates.breadths(self._state, self._option)
        yield narrowest
        if self._job.key in self._state.reservations.by_job or self.rules.may_find_victims(self._filter.is_in_the_way):
            yield from wider
            if self._misses_nodes or candidates.misses_members(self._state, self._queues, wider[-1]):
                self._state.search_budget.reached.add(Search.VICTIMS)

    def _may_meet_quota_limits(self, breadth: int) -> bool:
        """Return whether the work under each exceeded quota limit could free enough. Only that subtree is searched."""
        state, account = self._state, self.rules.account
        if account is None or self._job.repairs:
            return True
        for flavor_resource, amount in self._option.demand:
            room, limiting = account.bottleneck(flavor_resource)
            if room < amount and limiting.parent:
                below = {each.queue.id for each in limiting.subtree()}
                queues = [each for each in self._queues if each in below]
                self._add_members(candidates.lowest_members(state, queues, breadth, self._gone))
                freeing = (group for group in self._groups.found if group.leaving is not None or self.may_evict(group))
                parts = {uid for group in freeing for uid in group.parts}
                charges = filter(None, map(state.queues.charges.get, parts))
                freed = sum(dict(each.demand).get(flavor_resource, 0) for each in charges if each.queue in below)
                if room + freed < amount:
                    return False
        return True

    def _add_candidates(self, breadth: int) -> None:
        state, option = self._state, self._option
        if state.search_budget.solution:
            self._groups.add(state.search_budget.solution.victims)
            return
        members = candidates.lowest_members(state, self._queues, breadth, self._gone)
        if self._lacks_nodes:
            # The nodes on which the lowest priorities are enough come first.
            limits = [*state.residents.priorities_below(self._job.pod_priority)[1:9], self._job.pod_priority]
            useful_rows = partial(candidates.useful_rows, state, option)
            rows = dict.fromkeys(row for limit in limits for row in useful_rows(limit, queued=False))
            chosen, self._misses_nodes = list(rows)[:breadth], len(rows) > breadth
            own = state.reservations.by_job.get(self._job.key)
            chosen += [state.nodes.rows[node] for node in own.by_node] if own else ()
            if members:
                useful = set(useful_rows(self._job.pod_priority, queued=True))
                theirs = dict.fromkeys(f.row for uid in members for f, _ in state.footprints_of(uid) if f.row in useful)
                chosen += islice(theirs, breadth)
                self._misses_nodes |= len(theirs) > breadth
            self._groups.add(filter(self._filter.passes, candidates.residents(state, chosen)))
        if members:
            self._add_members(members)
        if self._lacks_nodes and self._gone:
            staying = (group for group in self._groups.found if group.leaving is None)
            rows = dict.fromkeys((*chosen, *(row for group in staying for row in group.rows(state))))
            self._groups.add(self._freed.restore(candidates.residents(state, rows)))

    def _add_members(self, uids: list[str]) -> None:
        """Add these members of queues as candidates, and the queued work that is being evicted already."""
        self._groups.add(filter(self._filter.passes, uids))
        victims, charges = self._state.reservations.by_victim, self._state.queues.charges
        self._groups.add([uid for uid in victims if uid not in self._gone and uid in charges])

    def _is_shielded(self, group: VictimGroup, reason: PreemptionReason) -> bool:
        """Return whether the group is non-preemptible. Against reclaim, the mark must be charged to the guarantee."""
        charges = filter(None, map(self._state.queues.charges.get, group.parts))
        return group.terms.protected and (reason not in CROSS_QUEUE or any(each.is_non_preemptible for each in charges))

    def _choice(self, leaving: list[VictimGroup], groups: list[VictimGroup], *, within: bool) -> VictimChoice:
        borrowing, reasons = set(self._queues), {}
        for group in groups:
            if (reason := self.rules.reason(group, within=within)) and (
                reason not in CROSS_QUEUE or (group.queue in borrowing and self.rules.contests(group))
            ):
                reasons[group] = reason
        context = SearchContext(
            self._state, self._option, self._policy, self.rules, self._budgets, self._groups, self._costs
        )
        return VictimChoice(context, leaving, reasons, within=within)
