"""Finds victims without which a whole option fits, and of which none is needless."""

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
from controlplane.planning.preemption.rights import FOREIGN, Rights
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
    """With None, it is leaving anyway."""


class Preemptor:
    def __init__(self, state: ClusterState, option: Option, policy: Policy, binding: Sequence[Reservation]) -> None:
        self._state, self._option, self._job, self._policy = state, option, option.job, policy
        self._lacks_nodes = option.lacks_nodes(state, policy.placement)
        self.rights = Rights(state, option, binding, lacks_nodes=self._lacks_nodes)
        self._budgets = DisruptionAllowance(state)
        self._units = VictimGroups(state)
        self._shunned = set(shunned(state, state.reservations.by_job.get(self._job.key)))
        self._matures = math.inf
        self._misses_nodes = False

    @property
    def improves(self) -> float:
        """When time alone lets it evict more."""
        return min(self._matures, self._budgets.recovers)

    @property
    def effort(self) -> int:
        return len(self._units.found) // 4 + self._filter.looks // 64

    @cached_property
    def _queues(self) -> list[QueueId]:
        return self.rights.queues()

    @cached_property
    def _filter(self) -> CandidateFilter:
        return CandidateFilter(self._state, self._option, self.rights.exposed)

    def search(self, *, draining: bool) -> Eviction | None:
        """With `draining`, pods still terminate in room that was cleared for it, and waiting may be enough."""
        looked_at = -1
        for breadth in self._breadths():
            if not (self._state.budget.solution or self._may_meet_own_ceilings(breadth)):
                continue
            self._gather(breadth)
            if len(self._units.found) == looked_at:
                continue
            looked_at = len(self._units.found)
            waited = self._state.now - self._policy.victim_timeout
            found = [unit for unit in self._units.found if self._shunned.isdisjoint(unit.parts)]
            leaving = [unit for unit in found if unit.leaving is not None and unit.leaving > waited]
            units = [unit for unit in found if unit.leaving is None and self.may_evict(unit)]
            if units or draining or any(self.rights.reason(unit, within=True) for unit in leaving):
                for within in self.rights.modes(units):
                    if eviction := self._attempt(leaving, units, within=within):
                        return eviction
        return None

    def may_evict(self, unit: VictimGroup) -> bool:
        reason = self.rights.reason(unit, within=True)
        if reason is None or unit.starting or unit.terms.protected or self._budgets.first_excess([unit]):
            return False
        ripe = unit.started + self._policy.min_run_time
        if self._policy.min_run_time and ripe > self._state.now and reason is not PreemptionReason.RESERVATION:
            self._matures = min(self._matures, ripe)
            return False
        return True

    def _breadths(self) -> Iterator[int]:
        """Where it could only wait for leaving work, a wide search is not worth its cost: room that frees wakes it."""
        narrowest, *wider = candidates.breadths(self._state, self._option)
        yield narrowest
        if self._job.key in self._state.reservations.by_job or self.rights.may_find_victims(self._filter.is_in_the_way):
            yield from wider
            if self._misses_nodes or candidates.misses_members(self._state, self._queues, wider[-1]):
                self._state.budget.reached.add(Search.VICTIMS)

    def _may_meet_own_ceilings(self, breadth: int) -> bool:
        """Only work below a ceiling frees room under it, so a large tree need not be searched to learn that."""
        state, account = self._state, self.rights.account
        for flavor_resource, amount in self._option.demand if account else ():
            assert account
            room, limiting = account.bottleneck(flavor_resource)
            if room < amount and limiting.parent:
                below = {each.queue.id for each in limiting.subtree()}
                queues = [each for each in self._queues if each in below]
                self._add_members(candidates.lowest_members(state, queues, breadth))
                freeing = (unit for unit in self._units.found if unit.leaving is not None or self.may_evict(unit))
                parts = {uid for unit in freeing for uid in unit.parts}
                charges = filter(None, map(state.queues.charges.get, parts))
                if (
                    room + sum(dict(each.demand).get(flavor_resource, 0) for each in charges if each.queue in below)
                    < amount
                ):
                    return False
        return True

    def _gather(self, breadth: int) -> None:
        state, option = self._state, self._option
        if state.budget.solution:
            self._units.add(state.budget.solution.victims)
            return
        members = candidates.lowest_members(state, self._queues, breadth)
        if self._lacks_nodes:
            # The nodes on which the lowest priorities are enough come first.
            limits = [*state.residents.priorities_below(self._job.pod_priority)[1:], self._job.pod_priority]
            rows = dict.fromkeys(
                r for each in limits[:8] for r in candidates.useful_rows(state, option, each, queued=False)
            )
            rows |= dict.fromkeys(candidates.useful_rows(state, option, self._job.pod_priority, queued=False))
            chosen, self._misses_nodes = list(rows)[:breadth], len(rows) > breadth
            own = state.reservations.by_job.get(self._job.key)
            chosen += [state.nodes.rows[node] for node in own.by_node] if own else ()
            if members:
                useful = set(candidates.useful_rows(state, option, self._job.pod_priority, queued=True))
                theirs = dict.fromkeys(f.row for uid in members for f, _ in state.footprints_of(uid) if f.row in useful)
                chosen += islice(theirs, breadth)
                self._misses_nodes |= len(theirs) > breadth
            self._units.add(filter(self._filter.passes, candidates.residents(state, chosen)))
        if members:
            self._add_members(members)

    def _add_members(self, uids: list[str]) -> None:
        """With the queues' members that are victims already."""
        self._units.add(filter(self._filter.passes, uids))
        self._units.add(uid for uid in self._state.reservations.by_victim if uid in self._state.queues.charges)

    def _attempt(self, leaving: list[VictimGroup], units: list[VictimGroup], *, within: bool) -> Eviction | None:
        reasons = {unit: reason for unit in units if (reason := self.rights.reason(unit, within=within))}
        borrowing = set(self._queues)
        reasons = {unit: reason for unit, reason in reasons.items() if reason not in FOREIGN or unit.queue in borrowing}
        order = self._in_order(leaving, reasons)
        for bans in range(self._state.budget.limits.bans):
            fit = partial(self._fit, within=within)
            with Transaction(self._state) as transaction:
                removal = VictimSearch(self._state, transaction)
                sequence = self._lawful(removal, leaving, order, reasons)
                plan = removal.take_until(partial(self._take, sequence), fit)
                if plan is None:
                    return None
                self._minimise(removal, plan, fit, within=within)
                if within and all(self.rights.reason(u, within=False) for u in removal.units if u.leaving is None):
                    fit = partial(self._fit, within=False)  # No victim is left whose eviction rests on the promise.
                    removal.spare_needless(fit)
                self._keep_gangs(removal, reasons, fit)
                plan, victims = fit(), list(removal.units)
                excess = self._budgets.first_excess(victims)
                banned = excess or self._unlawful(removal, leaving, reasons)
                if plan and victims and not banned:
                    return Eviction(plan, {unit: reasons.get(unit) for unit in victims})
            if banned not in order:
                return None
            order.remove(banned)
            if excess and bans >= _BANS_ONE_BY_ONE:  # The budget is spent on those before it.
                spent = set(self._budgets.shared_with(excess, order)).difference(victims[: victims.index(excess)])
                order = [unit for unit in order if unit not in spent]
        self._state.budget.reached.add(Search.VICTIMS)
        return None

    def _fit(self, *, within: bool) -> Plan | None:
        if not self.rights.keeps_promise(within=within):
            return None
        return self._option.fit_least(self._state, self._policy.placement)

    def _in_order(self, leaving: list[VictimGroup], reasons: dict[VictimGroup, PreemptionReason]) -> list[VictimGroup]:
        ranks = candidates.domain_ranks(self._state, self._option, reasons) if self._lacks_nodes else {}

        def key(unit: VictimGroup) -> tuple[float, ...]:
            return (
                _ORDER_OF_REASONS.get(reasons[unit], 3),
                unit.priority,
                not unit.spare,
                ranks.get(unit, 0),
                self._loss(unit),
                -unit.version,
            )

        order = sorted(reasons, key=key)
        foreign = iter(self.rights.greediest_first([unit for unit in order if reasons[unit] in FOREIGN]))
        order = [next(foreign) if reasons[unit] in FOREIGN else unit for unit in order]
        return candidates.node_by_node(self._state, self._option, leaving, order) if self._lacks_nodes else order

    def _loss(self, unit: VictimGroup) -> float:
        """The work that is lost for the room that is gained. What it has beyond the job's need is waste."""
        state, wanted = self._state, self._option.size
        held = dict.fromkeys(wanted, 0)
        charge = state.queues.charges.get(unit.parts[0]) if unit.workload else None
        amounts = [(flavor_resource[1], amount) for flavor_resource, amount in charge.demand] if charge else []
        for name, amount in amounts or [request for pod in unit.pods for request in pod.shape.requests]:
            if name in held:
                held[name] += amount
        return (1 + max(0, int(state.now) - unit.started)) * max([1, *(held[name] / wanted[name] for name in wanted)])

    def _lawful(
        self,
        removal: VictimSearch,
        leaving: list[VictimGroup],
        order: list[VictimGroup],
        reasons: dict[VictimGroup, PreemptionReason],
    ) -> Iterator[None]:
        """Takes one unit at each step. Those that would leave their queue with the smaller share are kept for last."""
        for unit in leaving:
            removal.take(unit)
            yield None
        overshooting = []
        for unit in order:
            if self.rights.stands(unit, reasons[unit]):
                removal.take(unit)
                if self.rights.overshoots(unit, reasons[unit]):
                    removal.give_back(unit)
                    overshooting.append(unit)
                else:
                    yield None
        for unit in overshooting:
            if self.rights.stands(unit, reasons[unit]):
                removal.take(unit)
                yield None

    def _take(self, sequence: Iterator[None], count: int) -> None:
        with self.rights.true_shares():
            for _ in islice(sequence, count):
                pass

    def _minimise(self, removal: VictimSearch, plan: Plan, fit: Fit, *, within: bool) -> None:
        taken = list(removal.units)
        removal.spare_bystanders(self._option, plan, partial(self.rights.keeps_promise, within=within))
        if not fit():  # One of them was in the way by more than its requests, as with a host port.
            removal.become(taken)
        removal.spare_needless(fit)

    def _keep_gangs(self, removal: VictimSearch, reasons: dict[VictimGroup, PreemptionReason], fit: Fit) -> None:
        """A gang lives on if the pods that are in the way are few enough, whichever of its pods they are."""
        for whole in [unit for unit in removal.units if unit.gangs]:
            if not any(gang.rule and gang.count(State.BOUND) > gang.rule.minimum for gang in whole.gangs):
                continue
            before = list(removal.units)
            pieces = [self._units.lone(pod, spare=True) for pod in whole.pods]
            removal.become([*(unit for unit in before if unit is not whole), *pieces])
            removal.spare_needless(fit)
            lost = [*self._state.reservations.by_victim, *(uid for unit in removal.units for uid in unit.parts)]
            if all(may_lose(gang, roles_lost(gang, lost)) for gang in whole.gangs):
                reasons |= {piece: reasons[whole] for piece in pieces if piece.leaving is None}
            else:
                removal.become(before)

    def _unlawful(
        self, removal: VictimSearch, leaving: list[VictimGroup], reasons: dict[VictimGroup, PreemptionReason]
    ) -> VictimGroup | None:
        """Units that were given back may have been what made a ground hold."""
        foreign = [unit for unit in removal.units if reasons.get(unit) in FOREIGN]
        removal.become([*leaving, *(unit for unit in removal.units if unit not in foreign)] if foreign else [])
        with self.rights.true_shares():
            for unit in foreign:
                if not self.rights.stands(unit, reasons[unit]):
                    return unit
                removal.take(unit)
            # A victim whose return would leave its queue the smaller share could strike back.
            for unit in [unit for unit in foreign if reasons[unit] is PreemptionReason.FAIR_SHARE]:
                removal.give_back(unit)
                if not self.rights.stands(unit, PreemptionReason.FAIR_SHARE):
                    return unit
                removal.take(unit)
        return None
