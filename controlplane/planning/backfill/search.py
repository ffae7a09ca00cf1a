"""Finds the room that will be free soonest, so that it can be held for a job which has waited long."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from cache.model.decision import Plan
from cache.model.gang import JobKey
from cache.model.hints import Paced, QueueingHint, QuotaRoom, Room, Signal, Topic
from cache.model.job import Job
from cache.model.queue import FlavorResource, QueueId, Tenancy
from cache.model.reservation import Reservation
from cache.model.search import Search
from cache.state.cluster import ClusterState
from cache.state.nodes.residents import FIXED
from cache.state.quota.account import Account
from cache.state.transaction import Transaction
from controlplane.planning.backfill.failures import FailedSearch
from controlplane.planning.options import Option
from controlplane.planning.policy import Policy
from controlplane.planning.preemption import candidates
from controlplane.planning.preemption.victim_groups import VictimGroup, VictimGroups
from controlplane.planning.preemption.victim_search import VictimSearch

_PATIENCE = 3600  # seconds


class Opening(NamedTuple):
    plan: Plan
    start: float | None
    """By when the work in its way says that it will have ended."""


def displaced(state: ClusterState, job: Job, policy: Policy) -> JobKey | None:
    """Who must go without a reservation if this job asks for one, be it the job itself. Queues share them evenly."""
    others = [
        (reservation.queue, reservation.rank, key)
        for key, reservation in state.reservations.backfill.items()
        if key != job.key
    ]
    if len(others) < policy.reservations:
        return None
    contenders = [*others, (job.queue, job.seniority, job.key)]
    counts = Counter(queue for queue, _, _ in contenders)
    return max(contenders, key=lambda each: (counts[each[0]], each[1]))[2]


def has_place(state: ClusterState, job: Job, policy: Policy) -> bool:
    return displaced(state, job, policy) != job.key


def conditions_before_reserving(state: ClusterState, option: Option) -> list[QueueingHint]:
    """While none at all is free of something that it needs, nobody passes it for being smaller, and a hold would only
    upset the fair order. Returns what would end that."""
    hints, account = _first_crumbs(state, option), state.queues.accounts.get(option.job.queue)
    if hints and account and (account.parent or account.queue.tenancy is not Tenancy.IGNORED):
        # Here younger jobs can come first, and take each crumb before it is tried.
        outsized = partial(_needs_several_to_leave, state, option, list(hints))
        return [] if outsized() else [*hints, Paced(Signal(Topic.EVICTABLE), test=outsized)]
    return hints


def _first_crumbs(state: ClusterState, option: Option) -> list[QueueingHint]:
    if account := state.queues.accounts.get(option.job.queue):
        for flavor_resource, _ in option.demand:
            if account.available(flavor_resource) <= 0:
                return [QuotaRoom(account.queue.id, flavor_resource, 1)]
    nodes, hints = state.nodes, list[QueueingHint]()
    for shape, *_ in option.on_nodes.sets if option.on_nodes else ():
        crumbs = [((name, 1),) for name, _ in shape.requests]
        lacking = [crumb for crumb in crumbs if not nodes.fitting(crumb, nodes.traits.usable(shape.rule)).any()]
        if not lacking:
            return []
        hints += [Room(shape.rule, lacking[0], 1, 0)]
    return hints


def _needs_several_to_leave(state: ClusterState, option: Option, crumbs: list[QueueingHint]) -> bool:
    """Whether it wants more of what it lacks than the smallest work that runs would free."""
    for crumb in crumbs:
        if isinstance(crumb, QuotaRoom):
            wanted, sizes = dict(option.demand)[crumb.flavor_resource], state.queues.sizes.get(crumb.flavor_resource)
        elif isinstance(crumb, Room):
            name = crumb.requests[0][0]
            wanted, sizes = option.size[name], state.residents.sizes(name)
        if sizes and wanted > min(sizes):
            return True
    return False


def _entitled_elsewhere(state: ClusterState, option: Option, units: Iterable[VictimGroup]) -> set[VictimGroup]:
    """A borrower cannot count on the end of what other queues are entitled to, since they may always replace it."""
    accounts, found = state.queues.accounts, set[VictimGroup]()
    account, taken = accounts.get(option.job.queue), Counter[tuple[str, FlavorResource]]()
    if account is None or account.entitled_to(option.demand):
        return found
    wanted = dict(option.demand)
    staying = (unit for unit in units if unit.leaving is None and not unit.spare)
    # Those on held nodes are found first. If that broke ties, a hold would drive itself away.
    for unit in sorted(staying, key=lambda unit: (unit.started, min(unit.parts, default=""))):
        other = accounts.get(unit.queue)
        if other and other is not account and other.root is account.root:
            charges = (charge.demand for uid in unit.parts if (charge := state.queues.charges.get(uid)))
            counted = [each for demand in charges for each in demand if each[0] in wanted and each[0] in other.nominal]
            for flavor_resource, amount in counted:
                taken[unit.queue, flavor_resource] += amount
            if counted and all(
                taken[unit.queue, flavor_resource] <= other.nominal[flavor_resource] for flavor_resource, _ in counted
            ):
                found.add(unit)
    return found


def earliest(
    state: ClusterState, option: Option, policy: Policy, may_evict: Callable[[VictimGroup], bool], impasse: FailedSearch
) -> Opening | None:
    """None if it would not fit even when all that is expected to end has ended. `impasse` is then told why."""
    own = state.reservations.by_job.get(option.job.key)
    held = [state.nodes.rows[node] for node in own.by_node] if own else []
    if solution := state.budget.solution:
        held += [state.nodes.rows[node] for _, node in solution.nodes if node in state.nodes.rows]
    lacks_nodes = option.lacks_nodes(state, policy.placement)
    account = state.queues.accounts.get(option.job.queue)
    tree = _nearest_first(state, account) if account and option.quota_shortage(state) else []
    crowds, units, looked_at = state.residents.on_row, VictimGroups(state), -1
    outstayed = _outstayed_before(own, state.now)
    opening = None
    # The nodes that it holds, with those that are free, are mostly still the best.
    for breadth in [*([0] if own else ()), *candidates.breadths(state, option)[1:]]:
        rows = candidates.useful_rows(state, option, FIXED, queued=True) if lacks_nodes and breadth else []
        rows.sort(key=lambda row: len(crowds.get(row, ())))
        units.add(candidates.residents(state, [*held, *rows[:breadth]]))
        units.add(candidates.oldest_members(state, tree, breadth))
        if len(units.found) > looked_at:
            looked_at = len(units.found)
            ends = {
                each: state.now if may_evict(each) else each.ends(state.now) for each in units.found if not each.spare
            }
            ends |= dict.fromkeys(_entitled_elsewhere(state, option, ends), math.inf)
            opening = _earliest(state, option, policy, ends, set(held), outstayed, impasse, lacks_nodes=lacks_nodes)
            suspect = any(end is None and unit.started < outstayed for unit, end in ends.items())
            if opening and (breadth or not suspect):
                break
    if opening is None and (len(rows) > breadth or candidates.misses_members(state, tree, breadth)):
        state.budget.reached.add(Search.RESERVATION)
    return opening


def _nearest_first(state: ClusterState, account: Account) -> list[QueueId]:
    """The queues of its tree in which anything runs."""
    near = dict.fromkeys(each.queue.id for above in account.path() for each in above.subtree())
    return [queue for queue in near if queue in state.queues.members]


def _outstayed_before(own: Reservation | None, now: float) -> float:
    """Work with no stated end that started before this may never end. The patience doubles, so as to outlast any."""
    if own is None or now - own.made < _PATIENCE:
        return -math.inf
    return own.made + _PATIENCE * (2.0 ** math.floor(math.log2((now - own.made) / _PATIENCE)) - 1) / 2 + 1


def _earliest(
    state: ClusterState,
    option: Option,
    policy: Policy,
    ends: dict[VictimGroup, float | None],
    held: set[int],
    outstayed: float,
    impasse: FailedSearch,
    *,
    lacks_nodes: bool,
) -> Opening | None:
    crowds, fit = state.residents.on_row, partial(option.fit_least, state, policy.placement)
    with Transaction(state) as transaction:
        removal = VictimSearch(state, transaction)

        def key(unit: VictimGroup) -> tuple[float, ...]:
            if (end := ends[unit]) is not None:
                return 0, end
            # Nodes that are held already come first, or it could move on for ever and never see one drained.
            rows = list(removal.rows_of(unit))
            crowd = max((len(crowds.get(row, ())) for row in rows), default=0)
            age = int(max(0, state.now - unit.started) // policy.reserve_after).bit_length()  # The old tend to last.
            return 1, unit.started < outstayed, held.isdisjoint(rows), age, crowd, unit.started

        order = sorted((unit for unit, end in ends.items() if end != math.inf), key=key)
        if lacks_nodes and not option.quota_shortage(state):
            order = candidates.node_by_node(state, option, (), order)
        if not removal.take_in_order(order, fit):
            impasse.note(removal.units)
            return None
        # With a known start, free nodes are better left to others. Without one, each that is free is a step nearer.
        known = all(ends[unit] is not None for unit in removal.units)
        preferred = state.nodes.mask_of(
            state.nodes.names[row] for unit in removal.units for row in removal.rows_of(unit)
        )
        plan = fit(preferred if known or not lacks_nodes else ~preferred)
        if plan is None:
            return None
        removal.spare_bystanders(option, plan)
        times = [end for unit in removal.units if (end := ends[unit]) is not None]
        return Opening(plan, max(times, default=None) if len(times) == len(removal.units) else None)
