"""Moves running work elsewhere, so that free capacity which is scattered comes together for a waiting job."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from cache.model.decision import Plan
from cache.model.job import Job, MinMembers, PodSet
from cache.model.queue import demand
from cache.model.reservation import MOVE, NodeAssignment, PreemptionReason, Reservation, ReservationKind
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint
from cache.state.transaction import Transaction
from controlplane.planning.bookings import outside_bookings
from controlplane.planning.options import Option, confined
from controlplane.planning.place import place_least
from controlplane.planning.policy import Policy
from controlplane.planning.preemption import candidates
from controlplane.planning.preemption.costs import Costs
from controlplane.planning.preemption.disruption_budgets import DisruptionAllowance
from controlplane.planning.preemption.victim_choice import Eviction
from controlplane.planning.preemption.victim_groups import VictimGroup, VictimGroups
from controlplane.planning.preemption.victim_search import VictimSearch, places_of

MOST_ROUNDS = 3
"""How many times work is moved for one job that then fails to start."""
_NODES, _TRIES = 64, 16
_TO_COME_BACK = 120  # seconds for which a new place is kept, beyond the victim's notice and timeout


def may_move_for(state: ClusterState, job: Job) -> bool:
    may_never_run = job.workload is not None and job.workload.quota_only
    return (
        job.terms.preempts
        and not (job.running or job.mover or may_never_run)
        and state.moves_made[job.key] < MOST_ROUNDS
    )


def is_fragmented(state: ClusterState, option: Option) -> bool:
    """Return whether the option has its quota, and the nodes that it may use have enough free capacity in total."""
    if option.on_nodes is None or option.quota_shortage(state):
        return False
    nodes, sets = state.nodes, option.on_nodes.sets
    usable = np.logical_or.reduce([nodes.traits.usable(each.shape.rule) for each in sets])
    wanted = option.on_nodes.total(sets if option.on_nodes.minimums else sets[:1]).items()
    return all(name in nodes.free and nodes.free[name].sum(where=usable, dtype=float) >= n for name, n in wanted)


class Moves:
    """Searches for the fewest moves after which an option fits, and every moved pod does too."""

    def __init__(self, state: ClusterState, option: Option, policy: Policy) -> None:
        self._state, self._option, self._job, self._policy = state, option, option.job, policy
        self._groups, self._costs, self._budgets = VictimGroups(state), Costs(state), DisruptionAllowance(state)
        self._movable_at = math.inf

    @property
    def effort(self) -> int:
        return len(self._groups.found) // 4

    @property
    def improves(self) -> float:
        """When more work becomes movable through time alone."""
        return min(self._movable_at, self._budgets.recovers)

    def find(self) -> tuple[Eviction, tuple[Reservation, ...]] | None:
        state, costs = self._state, self._costs
        self._groups.add(candidates.residents(state, self._nearest_rows()))
        movable = sorted(filter(self._may_move, self._groups.found), key=lambda group: -costs.size(group))
        fit = partial(self._option.fit_least, state, self._policy.placement)
        for _ in range(_TRIES):
            bundles = candidates.node_by_node(state, self._option, (), movable)
            bundles.sort(key=lambda each: (sum(len(group.pods) for group in each), sum(map(costs.loss, each))))
            with Transaction(state) as transaction:
                search = VictimSearch(state, transaction)
                if not search.evict_until(map(search.evict, dict.fromkeys(chain(*bundles, movable))), fit):
                    return None
                search.reprieve_needless(fit)
                plan, victims, places = fit(), list(search.groups), []
                if not (plan and victims):
                    return None
                self._take(transaction, plan)
                stuck = self._budgets.first_excess(victims)
                for group in () if stuck else sorted(victims, key=lambda group: -costs.size(group)):
                    if (place := self._new_place(group)) is None:
                        stuck = group
                        break
                    self._take(transaction, place)
                    places.append((group, place))
            if stuck is None:
                eviction = Eviction(plan, dict.fromkeys(victims, PreemptionReason.MOVE))
                return eviction, tuple(self._reservation(*each) for each in places)
            movable.remove(stuck)
        return None

    def _nearest_rows(self) -> list[int]:
        """Return the nodes with the fewest pods to move, among those that have movable pods and could then help."""
        state, on_row = self._state, self._state.residents.on_row
        rows = candidates.useful_rows(state, self._option, math.inf, queued=True)

        def movable(row: int) -> int:
            pods = filter(None, map(state.pods.get, on_row.get(row, ())))
            return sum(
                pod.is_replica or state.terms_of(state.workloads.covering(pod) or pod, "").evictable for pod in pods
            )

        counts = {row: count for row in rows if (count := movable(row))}
        most = max(_NODES, 2 * sum(need.pods for need in self._job.minimums))
        return sorted(counts, key=lambda row: (len(on_row[row]) - counts[row], counts[row]))[:most]

    def _may_move(self, group: VictimGroup) -> bool:
        state, pods = self._state, group.pods
        if group.leaving is not None or group.starting or group.spare or group.terms.protected:
            return False
        if not (pods and all(pod.ours and pod.node and pod.owner for pod in pods)) or self._is_tied(group):
            return False  # Without a controller, nothing would bring a pod back.
        is_replica = (
            len(pods) == 1
            and pods[0].is_replica
            and pods[0].priority <= max(self._job.pod_priority, self._job.priority)
        )
        if not (group.terms.evictable or is_replica) or self._budgets.first_excess([group]):
            return False
        least = max(self._policy.min_run_time, state.queues.policy(group.queue).min_run_time or 0)
        if least and group.started + least > state.now:
            self._movable_at = min(self._movable_at, group.started + least)
            return False
        return True

    def _is_tied(self, group: VictimGroup) -> bool:
        """Return whether the group has a layout or allocations, which the search for its new place ignores."""
        if group.workload and any(each.layout for each in group.workload.templates):
            return True
        rules = (self._state.gangs.rule_of(pod) for pod in group.pods)
        return any(rule and rule.layout for rule in rules) or any(pod.allocations for pod in group.pods)

    def _new_place(self, group: VictimGroup) -> Plan | None:
        state, account = self._state, self._state.queues.accounts.get(group.queue)
        sets = tuple(
            PodSet(confined(pod.shape, account.queue) if account else pod.shape, pod.matches, (pod,))
            for pod in group.pods
        )
        needs = (MinMembers(len(sets), tuple(range(len(sets)))),)
        job = Job(group.parts[0], "", group.priority, 0, 0, sets, needs, queue=group.queue, terms=group.terms)
        if state.bookings.open:
            job = outside_bookings(state, replace(job, workload=group.workload), state.now)
        return place_least(state, replace(job, workload=None), self._policy.placement)

    def _take(self, transaction: Transaction, plan: Plan) -> None:
        for pod, node, volumes, _, allocations in plan.assignments:
            row, shape = self._state.nodes.rows[node], pod.shape
            transaction.charge_node(Footprint(row, shape.requests, shape, pod.matches, volumes, None, allocations))

    def _reservation(self, group: VictimGroup, place: Plan) -> Reservation:
        state, policy, first = self._state, self._policy, group.pods[0]
        charged: Counter[tuple[str, str]] = Counter()
        for charge in filter(None, map(state.queues.charges.get, group.parts)):
            charged.update(dict(charge.demand))
        # A Deployment's queued pod comes back as a new Workload, which that pod controls.
        mover = group.workload.uid if group.workload and not first.is_replica else first.owner and first.owner.uid
        return Reservation(
            ReservationKind.MOVED,
            f"{MOVE}{mover}/{first.uid}",
            tuple(NodeAssignment(*each) for each in sorted(places_of(place).items())),
            ((group.queue, demand(charged)),) if group.queue else (),
            shard=self._job.shard,
            rank=group.seniority,
            made=state.now,
            until=state.now + min(group.terms.notice, policy.max_notice) + policy.victim_timeout + _TO_COME_BACK,
        )
