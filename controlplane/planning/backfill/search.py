"""Finds the room that will be free soonest, so that it can be held for a job which has waited long."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from cache.model.decision import Plan
from cache.model.gang import JobKey
from cache.model.hints import Hint, QuotaRoom, Room, Signal, Topic, Wake
from cache.model.job import Job
from cache.model.queue import QueueId, Stock, Tenancy
from cache.model.reservation import Reservation
from cache.model.search import Search
from cache.state.cluster import ClusterState
from cache.state.nodes.residents import FIXED
from cache.state.quota.account import Account
from cache.state.transaction import Transaction
from controlplane.planning.backfill.failures import Impasse
from controlplane.planning.options import Option
from controlplane.planning.policy import Policy
from controlplane.planning.preemption import candidates
from controlplane.planning.preemption.victim_groups import Unit, Units
from controlplane.planning.preemption.victim_search import Removal

_PATIENCE = 3600  # seconds


class Opening(NamedTuple):
    plan: Plan
    start: float | None
    """By when the work in its way says that it will have ended."""


def displaced(view: ClusterState, job: Job, policy: Policy) -> JobKey | None:
    """Who must go without a reservation if this job asks for one, be it the job itself. Queues share them evenly."""
    others = [(hold.queue, hold.rank, key) for key, hold in view.reservations.backfill.items() if key != job.key]
    if len(others) < policy.reservations:
        return None
    contenders = [*others, (job.queue, job.seniority, job.key)]
    counts = Counter(queue for queue, _, _ in contenders)
    return max(contenders, key=lambda each: (counts[each[0]], each[1]))[2]


def has_place(view: ClusterState, job: Job, policy: Policy) -> bool:
    return displaced(view, job, policy) != job.key


def nothing_to_hold(view: ClusterState, option: Option) -> list[Wake]:
    """While none at all is free of something that it needs, nobody passes it for being smaller, and a hold would only
    upset the fair order. Returns what would end that."""
    wakes, account = _first_crumbs(view, option), view.queues.accounts.get(option.job.queue)
    if wakes and account and (account.parent or account.queue.tenancy is not Tenancy.IGNORED):
        # Here younger jobs can come first, and take each crumb before it is tried.
        outsized = partial(_needs_several_to_leave, view, option, list(wakes))
        return [] if outsized() else [*wakes, Hint(Signal(Topic.EVICTABLE), test=outsized)]
    return wakes


def _first_crumbs(view: ClusterState, option: Option) -> list[Wake]:
    if account := view.queues.accounts.get(option.job.queue):
        for stock, _ in option.demand:
            if account.available(stock) <= 0:
                return [QuotaRoom(account.queue.id, stock, 1)]
    nodes, wakes = view.nodes, list[Wake]()
    for shape, *_ in option.on_nodes.sets if option.on_nodes else ():
        crumbs = [((name, 1),) for name, _ in shape.requests]
        lacking = [crumb for crumb in crumbs if not nodes.fitting(crumb, nodes.traits.usable(shape.rule)).any()]
        if not lacking:
            return []
        wakes += [Room(shape.rule, lacking[0], 1, 0)]
    return wakes


def _needs_several_to_leave(view: ClusterState, option: Option, crumbs: list[Wake]) -> bool:
    """Whether it wants more of what it lacks than the smallest work that runs would free."""
    for crumb in crumbs:
        if isinstance(crumb, QuotaRoom):
            wanted, sizes = dict(option.demand)[crumb.stock], view.queues.sizes.get(crumb.stock)
        elif isinstance(crumb, Room):
            name = crumb.requests[0][0]
            wanted, sizes = option.size[name], view.residents.sizes(name)
        if sizes and wanted > min(sizes):
            return True
    return False


def _entitled_elsewhere(view: ClusterState, option: Option, units: Iterable[Unit]) -> set[Unit]:
    """A borrower cannot count on the end of what other queues are entitled to, since they may always replace it."""
    accounts, found = view.queues.accounts, set[Unit]()
    account, taken = accounts.get(option.job.queue), Counter[tuple[str, Stock]]()
    if account is None or account.entitled_to(option.demand):
        return found
    wanted = dict(option.demand)
    staying = (unit for unit in units if unit.leaving is None and not unit.spare)
    # Those on held nodes are found first. If that broke ties, a hold would drive itself away.
    for unit in sorted(staying, key=lambda unit: (unit.started, min(unit.parts, default=""))):
        other = accounts.get(unit.queue)
        if other and other is not account and other.root is account.root:
            charges = (charge.demand for uid in unit.parts if (charge := view.queues.charges.get(uid)))
            counted = [each for demand in charges for each in demand if each[0] in wanted and each[0] in other.nominal]
            for stock, amount in counted:
                taken[unit.queue, stock] += amount
            if counted and all(taken[unit.queue, stock] <= other.nominal[stock] for stock, _ in counted):
                found.add(unit)
    return found


def earliest(
    view: ClusterState, option: Option, policy: Policy, may_evict: Callable[[Unit], bool], impasse: Impasse
) -> Opening | None:
    """None if it would not fit even when all that is expected to end has ended. `impasse` is then told why."""
    own = view.reservations.by_job.get(option.job.key)
    held = [view.nodes.rows[node] for node in own.by_node] if own else []
    if solution := view.budget.solution:
        held += [view.nodes.rows[node] for _, node in solution.nodes if node in view.nodes.rows]
    lacks_nodes = option.lacks_nodes(view, policy.placement)
    account = view.queues.accounts.get(option.job.queue)
    tree = _nearest_first(view, account) if account and option.quota_shortage(view) else []
    crowds, units, looked_at = view.residents.on_row, Units(view), -1
    outstayed = _outstayed_before(own, view.now)
    opening = None
    # The nodes that it holds, with those that are free, are mostly still the best.
    for breadth in [*([0] if own else ()), *candidates.breadths(view, option)[1:]]:
        rows = candidates.useful_rows(view, option, FIXED, queued=True) if lacks_nodes and breadth else []
        rows.sort(key=lambda row: len(crowds.get(row, ())))
        units.add(candidates.residents(view, [*held, *rows[:breadth]]))
        units.add(candidates.oldest_members(view, tree, breadth))
        if len(units.found) > looked_at:
            looked_at = len(units.found)
            ends = {
                each: view.now if may_evict(each) else each.ends(view.now) for each in units.found if not each.spare
            }
            ends |= dict.fromkeys(_entitled_elsewhere(view, option, ends), math.inf)
            opening = _earliest(view, option, policy, ends, set(held), outstayed, impasse, lacks_nodes=lacks_nodes)
            suspect = any(end is None and unit.started < outstayed for unit, end in ends.items())
            if opening and (breadth or not suspect):
                break
    if opening is None and (len(rows) > breadth or candidates.misses_members(view, tree, breadth)):
        view.budget.reached.add(Search.RESERVATION)
    return opening


def _nearest_first(view: ClusterState, account: Account) -> list[QueueId]:
    """The queues of its tree in which anything runs."""
    near = dict.fromkeys(each.queue.id for above in account.path() for each in above.subtree())
    return [queue for queue in near if queue in view.queues.members]


def _outstayed_before(own: Reservation | None, now: float) -> float:
    """Work with no stated end that started before this may never end. The patience doubles, so as to outlast any."""
    if own is None or now - own.made < _PATIENCE:
        return -math.inf
    return own.made + _PATIENCE * (2.0 ** math.floor(math.log2((now - own.made) / _PATIENCE)) - 1) / 2 + 1


def _earliest(
    view: ClusterState,
    option: Option,
    policy: Policy,
    ends: dict[Unit, float | None],
    held: set[int],
    outstayed: float,
    impasse: Impasse,
    *,
    lacks_nodes: bool,
) -> Opening | None:
    crowds, fit = view.residents.on_row, partial(option.fit_least, view, policy.placement)
    with Transaction(view) as transaction:
        removal = Removal(view, transaction)

        def key(unit: Unit) -> tuple[float, ...]:
            if (end := ends[unit]) is not None:
                return 0, end
            # Nodes that are held already come first, or it could move on for ever and never see one drained.
            rows = list(removal.rows_of(unit))
            crowd = max((len(crowds.get(row, ())) for row in rows), default=0)
            age = int(max(0, view.now - unit.started) // policy.reserve_after).bit_length()  # The old tend to last.
            return 1, unit.started < outstayed, held.isdisjoint(rows), age, crowd, unit.started

        order = sorted((unit for unit, end in ends.items() if end != math.inf), key=key)
        if lacks_nodes and not option.quota_shortage(view):
            order = candidates.node_by_node(view, option, (), order)
        if not removal.take_in_order(order, fit):
            impasse.note(removal.units)
            return None
        # With a known start, free nodes are better left to others. Without one, each that is free is a step nearer.
        known = all(ends[unit] is not None for unit in removal.units)
        preferred = view.nodes.mask_of(view.nodes.names[row] for unit in removal.units for row in removal.rows_of(unit))
        plan = fit(preferred if known or not lacks_nodes else ~preferred)
        if plan is None:
            return None
        removal.spare_bystanders(option, plan)
        times = [end for unit in removal.units if (end := ends[unit]) is not None]
        return Opening(plan, max(times, default=None) if len(times) == len(removal.units) else None)
