"""Finds victims without which a whole option fits, and of which none is needless."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from cache.model.decision import Plan
from cache.model.queue import QueueId
from cache.model.reservation import Ground, Reservation
from cache.model.search import Search
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import State
from cache.state.transaction import Transaction
from controlplane.planning.options import Option
from controlplane.planning.policy import Policy
from controlplane.planning.preemption import candidates
from controlplane.planning.preemption.candidate_filter import Sieve
from controlplane.planning.preemption.disruption_budgets import Allowance
from controlplane.planning.preemption.rights import FOREIGN, Rights
from controlplane.planning.preemption.victim_groups import Unit, Units, may_lose, roles_lost, shunned
from controlplane.planning.preemption.victim_search import Fit, Removal

_BANS_ONE_BY_ONE = 3
_ORDER_OF_GROUNDS = {Ground.RESERVATION: 0, Ground.RECLAIM: 1, Ground.FAIR_SHARE: 1, Ground.BORROWING: 2}


class Eviction(NamedTuple):
    plan: Plan
    victims: dict[Unit, Ground | None]
    """With None, it is leaving anyway."""


class Preemptor:
    def __init__(self, view: ClusterState, option: Option, policy: Policy, binding: Sequence[Reservation]) -> None:
        self._view, self._option, self._job, self._policy = view, option, option.job, policy
        self._lacks_nodes = option.lacks_nodes(view, policy.placement)
        self.rights = Rights(view, option, binding, lacks_nodes=self._lacks_nodes)
        self._budgets = Allowance(view)
        self._units = Units(view)
        self._shunned = set(shunned(view, view.reservations.by_job.get(self._job.key)))
        self._matures = math.inf
        self._misses_nodes = False

    @property
    def improves(self) -> float:
        """When time alone lets it evict more."""
        return min(self._matures, self._budgets.recovers)

    @property
    def effort(self) -> int:
        return len(self._units.found) // 4 + self._sieve.looks // 64

    @cached_property
    def _queues(self) -> list[QueueId]:
        return self.rights.queues()

    @cached_property
    def _sieve(self) -> Sieve:
        return Sieve(self._view, self._option, self.rights.exposed)

    def search(self, *, draining: bool) -> Eviction | None:
        """With `draining`, pods still terminate in room that was cleared for it, and waiting may be enough."""
        looked_at = -1
        for breadth in self._breadths():
            if not (self._view.budget.solution or self._may_meet_own_ceilings(breadth)):
                continue
            self._gather(breadth)
            if len(self._units.found) == looked_at:
                continue
            looked_at = len(self._units.found)
            waited = self._view.now - self._policy.victim_timeout
            found = [unit for unit in self._units.found if self._shunned.isdisjoint(unit.parts)]
            leaving = [unit for unit in found if unit.leaving is not None and unit.leaving > waited]
            units = [unit for unit in found if unit.leaving is None and self.may_evict(unit)]
            if units or draining or any(self.rights.ground(unit, within=True) for unit in leaving):
                for within in self.rights.modes(units):
                    if eviction := self._attempt(leaving, units, within=within):
                        return eviction
        return None

    def may_evict(self, unit: Unit) -> bool:
        ground = self.rights.ground(unit, within=True)
        if ground is None or unit.starting or unit.terms.protected or self._budgets.first_excess([unit]):
            return False
        ripe = unit.started + self._policy.min_run_time
        if self._policy.min_run_time and ripe > self._view.now and ground is not Ground.RESERVATION:
            self._matures = min(self._matures, ripe)
            return False
        return True

    def _breadths(self) -> Iterator[int]:
        """Where it could only wait for leaving work, a wide search is not worth its cost: room that frees wakes it."""
        narrowest, *wider = candidates.breadths(self._view, self._option)
        yield narrowest
        if self._job.key in self._view.reservations.by_job or self.rights.may_find_victims(self._sieve.is_in_the_way):
            yield from wider
            if self._misses_nodes or candidates.misses_members(self._view, self._queues, wider[-1]):
                self._view.budget.reached.add(Search.VICTIMS)

    def _may_meet_own_ceilings(self, breadth: int) -> bool:
        """Only work below a ceiling frees room under it, so a large tree need not be searched to learn that."""
        view, account = self._view, self.rights.account
        for stock, amount in self._option.demand if account else ():
            assert account
            room, limiting = account.bottleneck(stock)
            if room < amount and limiting.parent:
                below = {each.queue.id for each in limiting.subtree()}
                queues = [each for each in self._queues if each in below]
                self._add_members(candidates.lowest_members(view, queues, breadth))
                freeing = (unit for unit in self._units.found if unit.leaving is not None or self.may_evict(unit))
                parts = {uid for unit in freeing for uid in unit.parts}
                charges = filter(None, map(view.queues.charges.get, parts))
                if room + sum(dict(each.demand).get(stock, 0) for each in charges if each.queue in below) < amount:
                    return False
        return True

    def _gather(self, breadth: int) -> None:
        view, option = self._view, self._option
        if view.budget.solution:
            self._units.add(view.budget.solution.victims)
            return
        members = candidates.lowest_members(view, self._queues, breadth)
        if self._lacks_nodes:
            # The nodes on which the lowest priorities are enough come first.
            limits = [*view.residents.priorities_below(self._job.pod_priority)[1:], self._job.pod_priority]
            rows = dict.fromkeys(
                r for each in limits[:8] for r in candidates.useful_rows(view, option, each, queued=False)
            )
            rows |= dict.fromkeys(candidates.useful_rows(view, option, self._job.pod_priority, queued=False))
            chosen, self._misses_nodes = list(rows)[:breadth], len(rows) > breadth
            own = view.reservations.by_job.get(self._job.key)
            chosen += [view.nodes.rows[node] for node in own.by_node] if own else ()
            if members:
                useful = set(candidates.useful_rows(view, option, self._job.pod_priority, queued=True))
                theirs = dict.fromkeys(f.row for uid in members for f, _ in view.footprints_of(uid) if f.row in useful)
                chosen += islice(theirs, breadth)
                self._misses_nodes |= len(theirs) > breadth
            self._units.add(filter(self._sieve.passes, candidates.residents(view, chosen)))
        if members:
            self._add_members(members)

    def _add_members(self, uids: list[str]) -> None:
        """With the queues' members that are victims already."""
        self._units.add(filter(self._sieve.passes, uids))
        self._units.add(uid for uid in self._view.reservations.by_victim if uid in self._view.queues.charges)

    def _attempt(self, leaving: list[Unit], units: list[Unit], *, within: bool) -> Eviction | None:
        grounds = {unit: ground for unit in units if (ground := self.rights.ground(unit, within=within))}
        borrowing = set(self._queues)
        grounds = {unit: ground for unit, ground in grounds.items() if ground not in FOREIGN or unit.queue in borrowing}
        order = self._in_order(leaving, grounds)
        for bans in range(self._view.budget.limits.bans):
            fit = partial(self._fit, within=within)
            with Transaction(self._view) as transaction:
                removal = Removal(self._view, transaction)
                sequence = self._lawful(removal, leaving, order, grounds)
                plan = removal.take_until(partial(self._take, sequence), fit)
                if plan is None:
                    return None
                self._minimise(removal, plan, fit, within=within)
                if within and all(self.rights.ground(u, within=False) for u in removal.units if u.leaving is None):
                    fit = partial(self._fit, within=False)  # No victim is left whose eviction rests on the promise.
                    removal.spare_needless(fit)
                self._keep_gangs(removal, grounds, fit)
                plan, victims = fit(), list(removal.units)
                excess = self._budgets.first_excess(victims)
                banned = excess or self._unlawful(removal, leaving, grounds)
                if plan and victims and not banned:
                    return Eviction(plan, {unit: grounds.get(unit) for unit in victims})
            if banned not in order:
                return None
            order.remove(banned)
            if excess and bans >= _BANS_ONE_BY_ONE:  # The budget is spent on those before it.
                spent = set(self._budgets.shared_with(excess, order)).difference(victims[: victims.index(excess)])
                order = [unit for unit in order if unit not in spent]
        self._view.budget.reached.add(Search.VICTIMS)
        return None

    def _fit(self, *, within: bool) -> Plan | None:
        if not self.rights.keeps_promise(within=within):
            return None
        return self._option.fit_least(self._view, self._policy.placement)

    def _in_order(self, leaving: list[Unit], grounds: dict[Unit, Ground]) -> list[Unit]:
        ranks = candidates.domain_ranks(self._view, self._option, grounds) if self._lacks_nodes else {}

        def key(unit: Unit) -> tuple[float, ...]:
            return (
                _ORDER_OF_GROUNDS.get(grounds[unit], 3),
                unit.priority,
                not unit.spare,
                ranks.get(unit, 0),
                self._loss(unit),
                -unit.version,
            )

        order = sorted(grounds, key=key)
        foreign = iter(self.rights.greediest_first([unit for unit in order if grounds[unit] in FOREIGN]))
        order = [next(foreign) if grounds[unit] in FOREIGN else unit for unit in order]
        return candidates.node_by_node(self._view, self._option, leaving, order) if self._lacks_nodes else order

    def _loss(self, unit: Unit) -> float:
        """The work that is lost for the room that is gained. What it has beyond the job's need is waste."""
        view, wanted = self._view, self._option.size
        held = dict.fromkeys(wanted, 0)
        charge = view.queues.charges.get(unit.parts[0]) if unit.workload else None
        amounts = [(stock[1], amount) for stock, amount in charge.demand] if charge else []
        for name, amount in amounts or [request for pod in unit.pods for request in pod.shape.requests]:
            if name in held:
                held[name] += amount
        return (1 + max(0, int(view.now) - unit.started)) * max([1, *(held[name] / wanted[name] for name in wanted)])

    def _lawful(
        self, removal: Removal, leaving: list[Unit], order: list[Unit], grounds: dict[Unit, Ground]
    ) -> Iterator[None]:
        """Takes one unit at each step. Those that would leave their queue with the smaller share are kept for last."""
        for unit in leaving:
            removal.take(unit)
            yield None
        overshooting = []
        for unit in order:
            if self.rights.stands(unit, grounds[unit]):
                removal.take(unit)
                if self.rights.overshoots(unit, grounds[unit]):
                    removal.give_back(unit)
                    overshooting.append(unit)
                else:
                    yield None
        for unit in overshooting:
            if self.rights.stands(unit, grounds[unit]):
                removal.take(unit)
                yield None

    def _take(self, sequence: Iterator[None], count: int) -> None:
        with self.rights.true_shares():
            for _ in islice(sequence, count):
                pass

    def _minimise(self, removal: Removal, plan: Plan, fit: Fit, *, within: bool) -> None:
        taken = list(removal.units)
        removal.spare_bystanders(self._option, plan, partial(self.rights.keeps_promise, within=within))
        if not fit():  # One of them was in the way by more than its requests, as with a host port.
            removal.become(taken)
        removal.spare_needless(fit)

    def _keep_gangs(self, removal: Removal, grounds: dict[Unit, Ground], fit: Fit) -> None:
        """A gang lives on if the pods that are in the way are few enough, whichever of its pods they are."""
        for whole in [unit for unit in removal.units if unit.gangs]:
            if not any(gang.rule and gang.count(State.BOUND) > gang.rule.minimum for gang in whole.gangs):
                continue
            before = list(removal.units)
            pieces = [self._units.lone(pod, spare=True) for pod in whole.pods]
            removal.become([*(unit for unit in before if unit is not whole), *pieces])
            removal.spare_needless(fit)
            lost = [*self._view.reservations.by_victim, *(uid for unit in removal.units for uid in unit.parts)]
            if all(may_lose(gang, roles_lost(gang, lost)) for gang in whole.gangs):
                grounds |= {piece: grounds[whole] for piece in pieces if piece.leaving is None}
            else:
                removal.become(before)

    def _unlawful(self, removal: Removal, leaving: list[Unit], grounds: dict[Unit, Ground]) -> Unit | None:
        """Units that were given back may have been what made a ground hold."""
        foreign = [unit for unit in removal.units if grounds.get(unit) in FOREIGN]
        removal.become([*leaving, *(unit for unit in removal.units if unit not in foreign)] if foreign else [])
        with self.rights.true_shares():
            for unit in foreign:
                if not self.rights.stands(unit, grounds[unit]):
                    return unit
                removal.take(unit)
            # A victim whose return would leave its queue the smaller share could strike back.
            for unit in [unit for unit in foreign if grounds[unit] is Ground.FAIR_SHARE]:
                removal.give_back(unit)
                if not self.rights.stands(unit, Ground.FAIR_SHARE):
                    return unit
                removal.take(unit)
        return None
