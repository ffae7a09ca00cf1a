"""Finds the capacity that will be free soonest, to reserve it for a job that has waited long."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

from cache.model.decision import Plan
from cache.model.gang import JobKey
from cache.model.hints import Mask, Paced, QueueingHint, QuotaRoom, Room, Signal, Topic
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

_FIRST_WAIT = 3600  # seconds
_MOST_AWAITED = 256  # The quota of any more is not counted on.


class Opening(NamedTuple):
    plan: Plan
    start: float | None
    """When the work in the way says that it will have ended."""
    last: VictimGroup | None = None
    """That of it which ends last."""
    awaited: tuple[str, ...] = ()
    """The uids under which all that has ended by then is charged to a queue."""


def displaced(state: ClusterState, job: Job, policy: Policy) -> JobKey | None:
    """Return the job, maybe this one, that goes without a reservation if this one asks. Queues share them evenly."""
    others = [(each.queue, each.rank, key) for key, each in state.reservations.backfill.items() if key != job.key]
    if len(others) < policy.reservations:
        return None
    contenders = [*others, (job.queue, job.turn, job.key)]
    counts = Counter(queue for queue, _, _ in contenders)
    return max(contenders, key=lambda each: (counts[each[0]], each[1]))[2]


def has_place(state: ClusterState, job: Job, policy: Policy) -> bool:
    return displaced(state, job, policy) != job.key


def conditions_before_reserving(state: ClusterState, option: Option) -> list[QueueingHint]:
    """Return the hints to wait for before reserving, or an empty list to reserve now.

    While a needed resource is exhausted, smaller jobs cannot overtake, so reserving would only upset the fair order."""
    hints, account = _exhausted_resources(state, option), state.queues.accounts.get(option.job.queue)
    if hints and account and (account.parent or option.job.user or account.queue.tenancy is not Tenancy.IGNORED):
        # Here younger jobs can come first, and take whatever is freed before this job is tried.
        outsized = partial(_needs_several_to_leave, state, option, list(hints))
        return [] if outsized() else [*hints, Paced(Signal(Topic.EVICTABLE), test=outsized)]
    return hints


def _exhausted_resources(state: ClusterState, option: Option) -> list[QueueingHint]:
    """Return hints that hold once any amount of an exhausted resource is free."""
    if account := state.queues.accounts.get(option.job.queue):
        for flavor_resource, _ in option.demand:
            if account.available(flavor_resource) <= 0:
                return [QuotaRoom(account.queue.id, flavor_resource, 1)]
    nodes, hints = state.nodes, list[QueueingHint]()
    for shape, *_ in option.on_nodes.sets if option.on_nodes else ():
        smallest = [((name, 1),) for name, _ in shape.requests]
        lacking = [least for least in smallest if not nodes.fitting(least, nodes.traits.usable(shape.rule)).any()]
        if not lacking:
            return []
        hints += [Room(shape.rule, lacking[0], 1, 0)]
    return hints


def _needs_several_to_leave(state: ClusterState, option: Option, smallest: list[QueueingHint]) -> bool:
    """Return whether the job needs more of an exhausted resource than the smallest running work would free."""
    for least in smallest:
        if isinstance(least, QuotaRoom):
            wanted, sizes = dict(option.demand)[least.flavor_resource], state.queues.sizes.get(least.flavor_resource)
        elif isinstance(least, Room):
            name = least.requests[0][0]
            wanted, sizes = option.size[name], state.residents.sizes(name)
        if sizes and wanted > min(sizes):
            return True
    return False


def _guaranteed_elsewhere(state: ClusterState, option: Option, groups: Iterable[VictimGroup]) -> set[VictimGroup]:
    """Return the groups within other queues' guarantees. A borrower cannot count on their end, since those queues may
    always replace them."""
    accounts, found = state.queues.accounts, set[VictimGroup]()
    account, taken = accounts.get(option.job.queue), Counter[tuple[str, FlavorResource]]()
    if account is None or account.within_guarantee(option.demand):
        return found
    wanted = dict(option.demand)
    staying = (group for group in groups if group.leaving is None and not group.spare)
    # Groups on reserved nodes are found first. If that broke ties, a reservation would drive itself away.
    for group in sorted(staying, key=lambda group: (group.started, min(group.parts, default=""))):
        other = accounts.get(group.queue)
        if other and other is not account and other.root is account.root:
            charges = (charge.demand for uid in group.parts if (charge := state.queues.charges.get(uid)))
            counted = [each for demand in charges for each in demand if each[0] in wanted and each[0] in other.nominal]
            for flavor_resource, amount in counted:
                taken[group.queue, flavor_resource] += amount
            if counted and all(taken[group.queue, fr] <= other.nominal[fr] for fr, _ in counted):
                found.add(group)
    return found


def earliest(
    state: ClusterState, option: Option, policy: Policy, may_evict: Callable[[VictimGroup], bool], failure: FailedSearch
) -> Opening | None:
    """Return the earliest start. If the job would not fit after all expected ends, record why in `failure`."""
    own = state.reservations.by_job.get(option.job.key)
    reserved = [state.nodes.rows[node] for node in own.by_node] if own else []
    if solution := state.search_budget.solution:
        reserved += [state.nodes.rows[node] for _, node in solution.nodes if node in state.nodes.rows]
    lacks_nodes = option.lacks_nodes(state, policy.placement)
    account = state.queues.accounts.get(option.job.queue)
    tree = _nearest_first(state, account) if account and option.quota_shortage(state) else []
    pods_on, groups, looked_at = state.residents.on_row, VictimGroups(state), -1
    suspect_before = _suspect_before(own, state.now)
    opening = None
    # The reserved nodes, with those that are free, are mostly still the best.
    for breadth in [*([0] if own else ()), *candidates.breadths(state, option)[1:]]:
        rows = candidates.useful_rows(state, option, FIXED, queued=True) if lacks_nodes and breadth else []
        rows.sort(key=lambda row: len(pods_on.get(row, ())))
        groups.add(candidates.residents(state, [*reserved, *rows[:breadth]]))
        groups.add(candidates.oldest_members(state, tree, breadth))
        if len(groups.found) > looked_at:
            looked_at = len(groups.found)
            ends = {
                each: state.now if may_evict(each) else each.ends(state.now) for each in groups.found if not each.spare
            }
            ends |= dict.fromkeys(_guaranteed_elsewhere(state, option, ends), math.inf)
            opening = _earliest(
                state, option, policy, ends, set(reserved), suspect_before, failure, lacks_nodes=lacks_nodes
            )
            suspect = any(end is None and group.started < suspect_before for group, end in ends.items())
            if opening and (breadth or not suspect):
                break
    if opening is None and (len(rows) > breadth or candidates.misses_members(state, tree, breadth)):
        state.search_budget.reached.add(Search.RESERVATION)
    return opening


def _nearest_first(state: ClusterState, account: Account) -> list[QueueId]:
    """Return the queues of this tree in which anything runs, the nearest first."""
    near = dict.fromkeys(each.queue.id for above in account.path() for each in above.subtree())
    return [queue for queue in near if queue in state.queues.members]


def _suspect_before(own: Reservation | None, now: float) -> float:
    """Return the start time before which work with no stated end is suspected never to end. The wait doubles each time,
    so that it outlasts any finite run."""
    if own is None or now - own.made < _FIRST_WAIT:
        return -math.inf
    return own.made + _FIRST_WAIT * (2.0 ** math.floor(math.log2((now - own.made) / _FIRST_WAIT)) - 1) / 2 + 1


def _earliest(
    state: ClusterState,
    option: Option,
    policy: Policy,
    ends: dict[VictimGroup, float | None],
    reserved: set[int],
    suspect_before: float,
    failure: FailedSearch,
    *,
    lacks_nodes: bool,
) -> Opening | None:
    pods_on, fit = state.residents.on_row, partial(option.fit_least, state, policy.placement)
    with Transaction(state) as transaction:
        search = VictimSearch(state, transaction)

        def key(group: VictimGroup) -> tuple[float, ...]:
            if (end := ends[group]) is not None:
                return 0, end
            # Reserved nodes come first, or the reservation could move on for ever and never see one drained.
            rows = list(group.rows(state))
            pods = max((len(pods_on.get(row, ())) for row in rows), default=0)
            age = int(max(0, state.now - group.started) // policy.reserve_after).bit_length()  # The old tend to last.
            return 1, group.started < suspect_before, reserved.isdisjoint(rows), age, pods, group.started

        order = sorted((group for group, end in ends.items() if end != math.inf), key=key)
        if lacks_nodes and not option.quota_shortage(state):
            order = list(dict.fromkeys(chain(*candidates.node_by_node(state, option, (), order), order)))
        if not (found := search.evict_until(map(search.evict, order), fit)):
            failure.record(search.groups)
            return None
        # With a known start, free nodes are better left to others. Without one, each that is free is a step nearer.
        known = all(ends[group] is not None for group in search.groups)
        wanted = len({each.node for each in found.assignments}) if known else math.inf
        preferred = _freed_last(state, list(search.groups), wanted)
        plan = fit(preferred if known or not lacks_nodes else ~preferred)
        if plan is None:
            return None
        search.reprieve_unaffected(option, plan)
        times = {group: end for group in search.groups if (end := ends[group]) is not None}
        if not times or len(times) < len(search.groups):
            return Opening(plan, None)
        last = max(times, key=times.__getitem__)
        ended = (group for group in order if (end := ends[group]) is not None and end <= times[last])
        awaited = sorted({uid for group in ended for uid in group.parts if uid in state.queues.charges})
        return Opening(plan, times[last], last, tuple(awaited[:_MOST_AWAITED]))


def _freed_last(state: ClusterState, groups: list[VictimGroup], wanted: float) -> Mask:
    """Return about so many of the groups' nodes, the last group's first. Others can use the rest sooner."""
    rows: set[int] = set()
    while groups and len(rows) < wanted:
        rows.update(groups.pop().rows(state))
    return state.nodes.mask_of(state.nodes.names[row] for row in rows)
