"""Chooses victims among the candidates: a permitted set without which the job fits, and which loses little."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from cache.model.decision import Plan
from cache.model.queue import QueueId
from cache.model.reservation import PreemptionReason
from cache.model.search import Search
from cache.state.cluster import ClusterState
from cache.state.transaction import Transaction
from controlplane.planning.options import Option
from controlplane.planning.policy import Policy
from controlplane.planning.preemption import candidates
from controlplane.planning.preemption.costs import Costs
from controlplane.planning.preemption.disruption_budgets import DisruptionAllowance
from controlplane.planning.preemption.rules import CROSS_QUEUE, PreemptionRules
from controlplane.planning.preemption.victim_groups import VictimGroup, VictimGroups
from controlplane.planning.preemption.victim_search import Fit, VictimSearch

_BANS_ONE_BY_ONE = 3
_ORDER_OF_REASONS = {
    PreemptionReason.RESERVATION: 0,
    PreemptionReason.RECLAIM: 1,
    PreemptionReason.FAIR_SHARE: 1,
    PreemptionReason.BORROWING: 2,
}
_WORTH_A_CHANGE = 0.9  # A set replaces the one that the policies' order gives if it loses less than this part of it.
_WORTH_A_SEARCH = 1.25  # A cheaper set is sought only if the loss exceeds its lower bound by this factor.

_Bundles = list[list[VictimGroup]]


class Eviction(NamedTuple):
    plan: Plan
    victims: dict[VictimGroup, PreemptionReason | None]
    """The reason for each victim, or None for one that is leaving anyway."""


class SearchContext(NamedTuple):
    """What the searches for one option's victims share."""

    state: ClusterState
    option: Option
    policy: Policy
    rules: PreemptionRules
    budgets: DisruptionAllowance
    groups: VictimGroups
    costs: Costs


class VictimChoice:
    def __init__(
        self,
        context: SearchContext,
        leaving: list[VictimGroup],
        reasons: dict[VictimGroup, PreemptionReason],
        *,
        within: bool,
    ) -> None:
        self._state, self._option, self._policy, self._rules, self._budgets, self._groups, self._costs = context
        self._leaving, self._reasons, self._within = leaving, reasons, within
        self._refused = False
        """Whether a candidate was passed over because earlier victims had ended its queue's borrowing."""

    def choose(self) -> Eviction | None:
        # 1. Take candidates in the order of the policies.
        order = self._in_order()
        found = self._in_turn(self._bundled(order))
        # 2. A queue can be reclaimed from only while it borrows, so other victims may succeed where these did not.
        if found is None and self._refused and (pool := self._rules.worth_trying(order, self._costs)):
            found = self._in_turn(self._bundled(pool, self._costs.size)) or self._among_all_sets(pool)
        # 3. Look for a set that loses less.
        return found and (self._cheaper_than(found, order) or found)

    def _in_order(self) -> list[VictimGroup]:
        reasons, loss = self._reasons, self._costs.loss
        ranks = candidates.domain_ranks(self._state, self._option, reasons) if self._rules.lacks_nodes else {}

        def key(group: VictimGroup) -> tuple[float, ...]:
            by_reason = _ORDER_OF_REASONS.get(reasons[group], 3)
            return by_reason, group.priority, not group.spare, ranks.get(group, 0), loss(group), -group.version

        order = sorted(reasons, key=key)
        cross_queue = iter(self._rules.highest_share_first([group for group in order if reasons[group] in CROSS_QUEUE]))
        return [next(cross_queue) if reasons[group] in CROSS_QUEUE else group for group in order]

    def _bundled(self, order: list[VictimGroup], cost: Callable[[VictimGroup], float] | None = None) -> _Bundles:
        """Return the groups in bundles that free a node each, in their order or else by `cost`.

        Every group then follows alone, since quota may need more than the nodes do."""
        order = sorted(order, key=cost) if cost else order
        bundles = (
            candidates.node_by_node(self._state, self._option, self._leaving, order) if self._rules.lacks_nodes else []
        )
        if cost:
            bundles.sort(key=lambda bundle: sum(map(cost, bundle)))
        return [*bundles, *([group] for group in order)]

    def _cheaper_than(self, found: Eviction, order: list[VictimGroup]) -> Eviction | None:
        costs, taken = self._costs, [group for group, reason in found.victims.items() if reason]
        loss = sum(map(costs.loss, taken))
        pool = self._as_expendable_as(taken, order)
        least = min(map(costs.seconds, pool), default=0) * min(
            costs.size_of(self._option.size), sum(map(costs.size, taken))
        )
        if loss <= _WORTH_A_SEARCH * least or not (pool := [g for g in pool if costs.loss(g) < _WORTH_A_CHANGE * loss]):
            return None
        bundles, limits = self._bundled(pool, costs.loss), self._state.search_budget.limits
        better = self._in_turn(bundles)
        if better and (less := sum(costs.loss(g) for g, why in better.victims.items() if why)) < _WORTH_A_CHANGE * loss:
            loss = less
        else:
            better = None
        few = list(dict.fromkeys(chain(*bundles)))[: limits.exact_victims]
        return self._cheapest(few, _WORTH_A_CHANGE * loss, limits.victim_sets // 4)[0] or better

    def _as_expendable_as(self, taken: list[VictimGroup], order: list[VictimGroup]) -> list[VictimGroup]:
        """Return the candidates that may replace these victims. Loss decides across queues, and priority within one."""
        accounts = self._state.queues.accounts

        def standing(group: VictimGroup) -> tuple[int, int]:
            account, reason = accounts.get(group.queue), self._reasons[group]
            queue_priority = max(each.queue.priority for each in account.path()) if account else 0
            return _ORDER_OF_REASONS.get(reason, 3), queue_priority

        highest: dict[QueueId, int] = {}
        for group in order:
            highest[group.queue] = min(highest.get(group.queue, group.priority), group.priority)
        for group in taken:
            highest[group.queue] = max(highest.get(group.queue, group.priority), group.priority)
        worst = max(map(standing, taken), default=(-1, 0))
        return [group for group in order if group.priority <= highest[group.queue] and standing(group) <= worst]

    def _among_all_sets(self, pool: list[VictimGroup]) -> Eviction | None:
        budget = self._state.search_budget
        with Transaction(self._state) as transaction:
            VictimSearch(self._state, transaction).set_victims([*self._leaving, *pool])
            if not self._fit(within=self._within):
                return None
        few = pool[: budget.limits.exact_victims]
        found, complete = self._cheapest(few, math.inf, budget.limits.victim_sets)
        if not found and not (complete and few == pool):
            budget.reached.add(Search.VICTIMS)
        return found

    def _cheapest(self, pool: list[VictimGroup], bound: float, most: int) -> tuple[Eviction | None, bool]:
        def permits(group: VictimGroup) -> bool:
            with self._rules.reserved_quota_lifted():
                applies = self._rules.still_applies(group, self._reasons[group])
            return applies and not self._budgets.first_excess([*search.groups, group])

        losses = {group: self._costs.loss(group) for group in self._smallest_first(pool)}
        with Transaction(self._state) as transaction:
            search = VictimSearch(self._state, transaction)
            search.set_victims(self._leaving)
            best, complete = search.cheapest(losses, permits, partial(self._fit, within=self._within), bound, most)
        return self._in_turn([best]) if best else None, complete

    def _smallest_first(self, groups: list[VictimGroup]) -> list[VictimGroup]:
        """Order victims so that a queue still borrows when its last and largest is taken."""
        return sorted(groups, key=lambda group: (self._reasons[group] in CROSS_QUEUE, self._costs.size(group)))

    def _in_turn(self, bundles: _Bundles) -> Eviction | None:
        """Evict bundle after bundle until the job fits, then reprieve what it can do without."""
        rules, reasons, within = self._rules, self._reasons, self._within
        for bans in range(self._state.search_budget.limits.bans):
            fit = partial(self._fit, within=within)
            with Transaction(self._state) as transaction:
                search = VictimSearch(self._state, transaction)
                if (plan := search.evict_until(self._steps(search, bundles), fit, rules.reserved_quota_lifted)) is None:
                    return None
                self._minimise(search, plan, fit)
                if within and all(rules.reason(each, within=False) for each in search.groups if each.leaving is None):
                    fit = partial(self._fit, within=False)  # No remaining victim requires it.
                    search.reprieve_needless(fit)
                self._evict_in_part(search, fit)
                plan, victims = fit(), list(search.groups)
                excess = self._budgets.first_excess(victims)
                banned = excess or self._first_unjustified(search)
                if plan and victims and not banned:
                    return Eviction(plan, {group: reasons.get(group) for group in victims})
            self._refused, order = True, list(chain(*bundles))
            if banned not in order:
                return None
            out = {banned}
            if excess and bans >= _BANS_ONE_BY_ONE:  # The budget is spent on those before it.
                out |= set(self._budgets.shared_with(excess, order)).difference(victims[: victims.index(excess)])
            bundles = [bundle for bundle in bundles if out.isdisjoint(bundle)]
        self._state.search_budget.reached.add(Search.VICTIMS)
        return None

    def _fit(self, *, within: bool) -> Plan | None:
        if not self._rules.fits_guarantee(within=within):
            return None
        return self._option.fit_least(self._state, self._policy.placement)

    def _steps(self, search: VictimSearch, bundles: _Bundles) -> Iterator[None]:
        """Evict a bundle at each step. Those that would leave their queue with the smaller share come last."""
        for group in self._leaving:
            search.evict(group)
            yield None
        overshooting: _Bundles = []
        for bundle in bundles:
            if taken := self._take(search, bundle):
                if any(self._rules.overshoots(group, self._reasons[group]) for group in taken):
                    search.set_victims(list(search.groups)[: -len(taken)])
                    overshooting.append(bundle)
                else:
                    yield None
        yield from (None for bundle in overshooting if self._take(search, bundle))

    def _take(self, search: VictimSearch, bundle: list[VictimGroup]) -> list[VictimGroup]:
        """Evict all of a bundle or, if one of its groups may not be evicted, none. Return what is newly evicted."""
        taken = [group for group in bundle if group not in search.groups]
        for position, group in enumerate(taken := self._smallest_first(taken) if len(taken) > 1 else taken):
            if not self._rules.still_applies(group, self._reasons[group]):
                self._refused = True
                for earlier in taken[:position]:
                    search.reprieve(earlier)
                return []
            search.evict(group)
        return taken

    def _minimise(self, search: VictimSearch, plan: Plan, fit: Fit) -> None:
        taken = list(search.groups)
        search.reprieve_unaffected(self._option, plan, partial(self._rules.fits_guarantee, within=self._within))
        if not fit():  # One of them was in the way by more than its requests, as with a host port.
            search.set_victims(taken)
        search.reprieve_needless(fit)

    def _evict_in_part(self, search: VictimSearch, fit: Fit) -> None:
        """Evict only some pods of a gang or a Job where it can do without those that are in the way."""
        for whole in list(search.groups):
            is_taken = whole in search.groups and whole in self._reasons
            if not (singles := self._groups.pod_by_pod(whole) if is_taken else []):
                continue
            before = list(search.groups)
            search.set_victims([*(group for group in before if group is not whole), *singles])
            search.reprieve_needless(fit)
            lost = [*self._state.reservations.by_victim, *(uid for group in search.groups for uid in group.parts)]
            if self._groups.survives(whole, lost) and (whole.gangs or fit()):
                self._reasons |= {single: self._reasons[whole] for single in singles if single.leaving is None}
            else:
                search.set_victims(before)

    def _first_unjustified(self, search: VictimSearch) -> VictimGroup | None:
        """Return a victim whose preemption reason no longer applies, now that others have been reprieved."""
        rules, reasons = self._rules, self._reasons
        if not (cross_queue := [group for group in search.groups if reasons.get(group) in CROSS_QUEUE]):
            return None
        search.set_victims([*self._leaving, *(group for group in search.groups if group not in cross_queue)])
        spares = {group.parts[0]: group for group in reasons if group.spare}
        with rules.reserved_quota_lifted():
            for group in cross_queue:
                # Work that borrows only by its spare pods would come back within its guarantee, and reclaim in turn.
                parts = () if group.spare else group.parts
                its_spares = [each for each in map(spares.get, parts) if each and each not in search.groups]
                for spare in its_spares:
                    search.evict(spare)
                if not rules.still_applies(group, reasons[group]):
                    return group
                for spare in its_spares:
                    search.reprieve(spare)
                search.evict(group)
            # A victim whose return would leave its queue the smaller share could preempt the job in turn.
            for group in [group for group in cross_queue if reasons[group] is PreemptionReason.FAIR_SHARE]:
                search.reprieve(group)
                if not rules.still_applies(group, PreemptionReason.FAIR_SHARE):
                    return group
                search.evict(group)
        return None
