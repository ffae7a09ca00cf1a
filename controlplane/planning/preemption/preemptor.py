"""Finds a minimal set of victims without which a whole option fits."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from cache.model.decision import Plan
from cache.model.queue import QueueId
from cache.model.reservation import PreemptionReason, Reservation
from cache.model.search import Search
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import State
from cache.state.transaction import Transaction
from controlplane.planning.options import Option
from controlplane.planning.policy import Policy
from controlplane.planning.preemption import candidates
from controlplane.planning.preemption.candidate_filter import CandidateFilter
from controlplane.planning.preemption.disruption_budgets import DisruptionAllowance
from controlplane.planning.preemption.rights import FOREIGN, PreemptionRules
from controlplane.planning.preemption.victim_groups import VictimGroup, VictimGroups, may_lose, roles_lost, shunned
from controlplane.planning.preemption.victim_search import Fit, VictimSearch

_BANS_ONE_BY_ONE = 3
_ORDER_OF_REASONS = {
    PreemptionReason.RESERVATION: 0,
    PreemptionReason.RECLAIM: 1,
    PreemptionReason.FAIR_SHARE: 1,
    PreemptionReason.BORROWING: 2,
}


class Eviction(NamedTuple):
    plan: Plan
    victims: dict[VictimGroup, PreemptionReason | None]
    """The reason for each victim, or None for one that is leaving anyway."""


class Preemptor:
    def __init__(self, state: ClusterState, option: Option, policy: Policy, blocking: Sequence[Reservation]) -> None:
        self._state, self._option, self._job, self._policy = state, option, option.job, policy
        self._lacks_nodes = option.lacks_nodes(state, policy.placement)
        self.rules = PreemptionRules(state, option, blocking, lacks_nodes=self._lacks_nodes)
        self._budgets = DisruptionAllowance(state)
        self._groups = VictimGroups(state)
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
        """Return victims and a plan. With `draining`, pods still terminate on the job's nominated nodes, so waiting may
        be enough."""
        looked_at = -1
        for breadth in self._breadths():
            if not (self._state.budget.solution or self._may_meet_quota_limits(breadth)):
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
                    if eviction := self._attempt(leaving, groups, within=within):
                        return eviction
        return None

    def may_evict(self, group: VictimGroup) -> bool:
        reason = self.rules.reason(group, within=True)
        if reason is None or group.starting or group.terms.protected or self._budgets.first_excess([group]):
            return False
        evictable_at = group.started + self._policy.min_run_time
        if self._policy.min_run_time and evictable_at > self._state.now and reason is not PreemptionReason.RESERVATION:
            self._min_run_time_ends = min(self._min_run_time_ends, evictable_at)
            return False
        return True

    def _breadths(self) -> Iterator[int]:
        """Yield ever wider breadths. A job that can only wait for leaving work gets just the narrowest, since freed
        room wakes it."""
        narrowest, *wider = candidates.breadths(self._state, self._option)
        yield narrowest
        if self._job.key in self._state.reservations.by_job or self.rules.may_find_victims(self._filter.is_in_the_way):
            yield from wider
            if self._misses_nodes or candidates.misses_members(self._state, self._queues, wider[-1]):
                self._state.budget.reached.add(Search.VICTIMS)

    def _may_meet_quota_limits(self, breadth: int) -> bool:
        """Return whether the work under each exceeded quota limit could free enough, without searching the whole
        tree."""
        state, account = self._state, self.rules.account
        if account is None:
            return True
        for flavor_resource, amount in self._option.demand:
            room, limiting = account.bottleneck(flavor_resource)
            if room < amount and limiting.parent:
                below = {each.queue.id for each in limiting.subtree()}
                queues = [each for each in self._queues if each in below]
                self._add_members(candidates.lowest_members(state, queues, breadth))
                freeing = (group for group in self._groups.found if group.leaving is not None or self.may_evict(group))
                parts = {uid for group in freeing for uid in group.parts}
                charges = filter(None, map(state.queues.charges.get, parts))
                freed = sum(dict(each.demand).get(flavor_resource, 0) for each in charges if each.queue in below)
                if room + freed < amount:
                    return False
        return True

    def _add_candidates(self, breadth: int) -> None:
        state, option = self._state, self._option
        if state.budget.solution:
            self._groups.add(state.budget.solution.victims)
            return
        members = candidates.lowest_members(state, self._queues, breadth)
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

    def _add_members(self, uids: list[str]) -> None:
        """Add these members of queues as candidates, and the queued work that is being evicted already."""
        self._groups.add(filter(self._filter.passes, uids))
        self._groups.add(uid for uid in self._state.reservations.by_victim if uid in self._state.queues.charges)

    def _attempt(self, leaving: list[VictimGroup], groups: list[VictimGroup], *, within: bool) -> Eviction | None:
        reasons = {group: reason for group in groups if (reason := self.rules.reason(group, within=within))}
        borrowing = set(self._queues)
        reasons = {
            group: reason for group, reason in reasons.items() if reason not in FOREIGN or group.queue in borrowing
        }
        order = self._in_order(leaving, reasons)
        for bans in range(self._state.budget.limits.bans):
            fit = partial(self._fit, within=within)
            with Transaction(self._state) as transaction:
                search = VictimSearch(self._state, transaction)
                sequence = self._evict_in_order(search, leaving, order, reasons)
                plan = search.evict_until(sequence, fit, self.rules.reserved_quota_lifted)
                if plan is None:
                    return None
                self._minimise(search, plan, fit, within=within)
                if within and all(self.rules.reason(u, within=False) for u in search.groups if u.leaving is None):
                    fit = partial(self._fit, within=False)  # No remaining victim requires it.
                    search.reprieve_needless(fit)
                self._keep_gangs(search, reasons, fit)
                plan, victims = fit(), list(search.groups)
                excess = self._budgets.first_excess(victims)
                banned = excess or self._first_unjustified(search, leaving, reasons)
                if plan and victims and not banned:
                    return Eviction(plan, {group: reasons.get(group) for group in victims})
            if banned not in order:
                return None
            order.remove(banned)
            if excess and bans >= _BANS_ONE_BY_ONE:  # The budget is spent on those before it.
                spent = set(self._budgets.shared_with(excess, order)).difference(victims[: victims.index(excess)])
                order = [group for group in order if group not in spent]
        self._state.budget.reached.add(Search.VICTIMS)
        return None

    def _fit(self, *, within: bool) -> Plan | None:
        if not self.rules.fits_guarantee(within=within):
            return None
        return self._option.fit_least(self._state, self._policy.placement)

    def _in_order(self, leaving: list[VictimGroup], reasons: dict[VictimGroup, PreemptionReason]) -> list[VictimGroup]:
        ranks = candidates.domain_ranks(self._state, self._option, reasons) if self._lacks_nodes else {}

        def key(group: VictimGroup) -> tuple[float, ...]:
            by_reason = _ORDER_OF_REASONS.get(reasons[group], 3)
            return by_reason, group.priority, not group.spare, ranks.get(group, 0), self._loss(group), -group.version

        order = sorted(reasons, key=key)
        cross_queue = iter(self.rules.highest_share_first([group for group in order if reasons[group] in FOREIGN]))
        order = [next(cross_queue) if reasons[group] in FOREIGN else group for group in order]
        return candidates.node_by_node(self._state, self._option, leaving, order) if self._lacks_nodes else order

    def _loss(self, group: VictimGroup) -> float:
        """Return the run time that an eviction loses, weighted by how much more it frees than the job needs."""
        state, wanted = self._state, self._option.size
        freed = dict.fromkeys(wanted, 0)
        charge = state.queues.charges.get(group.parts[0]) if group.workload else None
        amounts = [(fr[1], amount) for fr, amount in charge.demand] if charge else []
        for name, amount in amounts or [request for pod in group.pods for request in pod.shape.requests]:
            if name in freed:
                freed[name] += amount
        return (1 + max(0, int(state.now) - group.started)) * max([1, *(freed[name] / wanted[name] for name in wanted)])

    def _evict_in_order(
        self,
        search: VictimSearch,
        leaving: list[VictimGroup],
        order: list[VictimGroup],
        reasons: dict[VictimGroup, PreemptionReason],
    ) -> Iterator[None]:
        """Evict one group at each step. Those that would leave their queue with the smaller share come last."""
        for group in leaving:
            search.evict(group)
            yield None
        overshooting = []
        for group in order:
            if self.rules.still_applies(group, reasons[group]):
                search.evict(group)
                if self.rules.overshoots(group, reasons[group]):
                    search.reprieve(group)
                    overshooting.append(group)
                else:
                    yield None
        for group in overshooting:
            if self.rules.still_applies(group, reasons[group]):
                search.evict(group)
                yield None

    def _minimise(self, search: VictimSearch, plan: Plan, fit: Fit, *, within: bool) -> None:
        taken = list(search.groups)
        search.reprieve_unaffected(self._option, plan, partial(self.rules.fits_guarantee, within=within))
        if not fit():  # One of them was in the way by more than its requests, as with a host port.
            search.set_victims(taken)
        search.reprieve_needless(fit)

    def _keep_gangs(self, search: VictimSearch, reasons: dict[VictimGroup, PreemptionReason], fit: Fit) -> None:
        """Evict only some pods of a gang where it can do without those that are in the way."""
        for whole in [group for group in search.groups if group.gangs]:
            if not any(gang.rule and gang.count(State.BOUND) > gang.rule.minimum for gang in whole.gangs):
                continue
            before = list(search.groups)
            singles = [self._groups.lone(pod, spare=True) for pod in whole.pods]
            search.set_victims([*(group for group in before if group is not whole), *singles])
            search.reprieve_needless(fit)
            lost = [*self._state.reservations.by_victim, *(uid for group in search.groups for uid in group.parts)]
            if all(may_lose(gang, roles_lost(gang, lost)) for gang in whole.gangs):
                reasons |= {single: reasons[whole] for single in singles if single.leaving is None}
            else:
                search.set_victims(before)

    def _first_unjustified(
        self, search: VictimSearch, leaving: list[VictimGroup], reasons: dict[VictimGroup, PreemptionReason]
    ) -> VictimGroup | None:
        """Return a victim whose preemption reason no longer applies, now that others have been reprieved."""
        cross_queue = [group for group in search.groups if reasons.get(group) in FOREIGN]
        search.set_victims(
            [*leaving, *(group for group in search.groups if group not in cross_queue)] if cross_queue else []
        )
        with self.rules.reserved_quota_lifted():
            for group in cross_queue:
                if not self.rules.still_applies(group, reasons[group]):
                    return group
                search.evict(group)
            # A victim whose return would leave its queue the smaller share could preempt the job in turn.
            for group in [group for group in cross_queue if reasons[group] is PreemptionReason.FAIR_SHARE]:
                search.reprieve(group)
                if not self.rules.still_applies(group, PreemptionReason.FAIR_SHARE):
                    return group
                search.evict(group)
        return None
