"""Which reserved capacity a job may use."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from cache.model.hints import FreeInTotal, QueueingHint, QuotaRoom, Room, Signal, Topic
from cache.model.job import Job
from cache.model.queue import Demand, FlavorResource, QueueId
from cache.model.reservation import PreemptionReason, Reservation, ReservationKind
from cache.model.search import FEW_RESERVATIONS
from cache.model.shape import shape
from cache.state.cluster import ClusterState
from cache.state.counts import bump
from cache.state.footprint import Footprint
from cache.state.transaction import lifted
from controlplane.planning.backfill import large_jobs
from controlplane.planning.options import Option
from controlplane.planning.place import AssignedRows
from controlplane.planning.preemption.rules import CROSS_QUEUE
from controlplane.planning.preemption.victim_groups import is_present

_COMMON_REASONS = PreemptionReason.RECLAIM, PreemptionReason.POD_PRIORITY


def blocks(state: ClusterState, reservation: Reservation, option: Option) -> bool:
    """Return whether a waiting job's reservation keeps its capacity from this option.

    The other kinds of reservation block all work but their owner's pods, like pods that run."""
    job = option.job
    own = state.reservations.by_job.get(job.key)
    if reservation is own or job.half_started or any(pod_set.admitted_as for pod_set in job.sets):
        return False  # A job that is under way was given its capacity before anything else was reserved.
    if reservation.kind is ReservationKind.MOVED:
        return reservation.mover != job.mover
    if reservation.victims and any(victim.reason is PreemptionReason.MOVE for victim in reservation.victims):
        return True  # Or the work that is moved might take its old place back.
    if reservation.foreign:  # Other schedulers know only the priority of pods.
        return (-job.pod_priority, *job.seniority[1:]) >= reservation.rank
    if has_better_title(state, option, reservation):
        return False
    # Once a preemptor's victims have left, neither backfill nor a later preemptor keeps it from their capacity.
    cleared = own if own and own.victims and not any(is_present(state, each) for each in own.victims) else None
    if reservation.kind is ReservationKind.BACKFILL:
        return not (cleared or _passes(state, option, reservation, own))
    return not ((cleared and reservation.made >= cleared.made) or _outranks(option, reservation))


def usable_reservations(state: ClusterState, option: Option) -> list[Reservation]:
    """Return the reservations whose capacity this option may use, including its job's own."""
    own, by_job = state.reservations.by_job.get(option.job.key), state.reservations.by_job
    if len(by_job) <= FEW_RESERVATIONS or (own and own.victims):
        return [each for each in by_job.values() if not blocks(state, each, option)]
    usable, verdicts = [], dict[Hashable, bool]()
    for each in by_job.values():
        # Preemptions for alike jobs of one queue get the same verdict, and hundreds may be under way.
        reason = each.victims[0].reason if each.victims else None
        is_common = reason in _COMMON_REASONS and each.victims[-1].reason is reason
        if (blocked := verdicts.get(key := (each.quota, each.rank[0], reason) if is_common else each.owner)) is None:
            blocked = verdicts[key] = blocks(state, each, option)
        if not blocked:
            usable.append(each)
    return usable


def spare_quota(state: ClusterState, usable: Sequence[Reservation]) -> list[Reservation]:
    """Return the part of the other reservations' quota that work in their way will free in time, as one to lift.

    A job that stays within the rest delays no holder, however long it runs."""
    passed, by_queue = {each.owner for each in usable}, dict[QueueId, list[Reservation]]()
    for each in sorted(state.reservations.backfill.values(), key=lambda each: each.rank):
        if each.quota and each.owner not in passed:
            by_queue.setdefault(each.queue, []).append(each)
    quota = tuple((queue, spare) for queue, each in by_queue.items() if (spare := _spare_in(state, queue, each)))
    return [Reservation(ReservationKind.BACKFILL, "", quota=quota)] if quota else []


def _spare_in(state: ClusterState, queue: QueueId, in_order: Sequence[Reservation]) -> Demand:
    """Each holder needs, when it starts, its own quota and that of the holders before it."""
    reserved, uncovered = dict[FlavorResource, int](), dict[FlavorResource, int]()
    for reservation in in_order:
        for flavor_resource, amount in reservation.quota[0][1]:
            bump(reserved, flavor_resource, amount)
        lacking = dict(reserved)
        for charge in map(state.queues.charges.get, reservation.awaited):
            for flavor_resource, amount in charge.demand if charge and charge.queue == queue else ():
                bump(lacking, flavor_resource, -amount)
        uncovered |= {each: amount for each, amount in lacking.items() if amount > uncovered.get(each, 0)}
    return tuple((each, spare) for each, amount in reserved.items() if (spare := amount - uncovered.get(each, 0)))


def nominated_rows(state: ClusterState, option: Option) -> AssignedRows:
    """Return the nodes that were cleared for the job.

    Its pods go first to the room that was cleared for them, and so leave other preemptors theirs."""
    own, nodes = state.reservations.by_job.get(option.job.key), state.nodes
    if not (own and own.victims) and (moved := state.reservations.moved.get(option.job.mover)):
        own = next(iter(moved.values()))
    if not (own and (own.victims or own.mover) and option.on_nodes):
        return ()
    left, assigned_rows = {nodes.rows[node]: dict(requests) for node, requests in own.by_node.items()}, []
    for pod_set in option.on_nodes.sets:
        requests, rows = pod_set.shape.requests, list[int]()
        for row, room in left.items():
            pods = min(len(pod_set.pods) - len(rows), *(room.get(name, 0) // amount for name, amount in requests))
            room |= {name: room.get(name, 0) - amount * pods for name, amount in requests}
            rows += [row] * pods
        assigned_rows.append(rows)
    return assigned_rows


def may_gain(state: ClusterState, options: Sequence[Option], hints: Sequence[QueueingHint]) -> bool:
    """Return whether reservations that do not block it cover any of what it waits for."""
    reservations = [*{each.owner: each for option in options for each in usable_reservations(state, option)}.values()]
    reservations += spare_quota(state, reservations)
    if not reservations:
        return False
    if any(each.allocations for reservation in reservations for each in reservation.nodes):
        return True
    nodes, accounts = state.nodes, state.queues.accounts
    wants_room = any(isinstance(hint, Room) for hint in hints)
    reserved = nodes.mask_of(each.node for reservation in reservations for each in reservation.nodes if wants_room)
    with lifted(state, reservations, nodes=wants_room):
        for hint in hints:
            match hint:
                case Room() if nodes.fitting(hint.requests, reserved).any():
                    return True
                case QuotaRoom() if (
                    hint.queue in accounts and accounts[hint.queue].available(hint.flavor_resource) >= hint.amount
                ):
                    return True
                case FreeInTotal() | Signal(topic=Topic.QUOTA_FREED):
                    return True
    return False


@contextmanager
def assignments_lifted(
    state: ClusterState, job: Job, reservations: Sequence[Reservation], *, nodes: bool = True
) -> Iterator[AssignedRows]:
    """Free each pod's node assignment. `reservations` are lifted first, so that they make none look useless."""
    with lifted(state, reservations, nodes=nodes) as transaction:
        for footprint in _imposed(state, job, reservations):
            transaction.charge_node(footprint)
        footprints, assigned_rows, taken = [], [], dict[str, Counter[str]]()
        for pod_set in job.sets:
            pod, own = pod_set.sample, []
            if pod_set.admitted_as and (assigned := state.workloads.assignments_of(pod)):
                used = taken.setdefault(pod_set.admitted_as, Counter())  # Several sets may come from one template.
                free = Counter(assigned.next_free(pod, used.total() + len(pod_set.pods))) - used
                names = list(islice(free.elements(), len(pod_set.pods)))
                used.update(names)
                own = [assigned.footprint(node) for node in names]
            footprints += own
            assigned_rows.append([footprint.row for footprint in own])
        for footprint in footprints:
            transaction.charge_node(footprint, -1)
        yield assigned_rows


def _imposed(state: ClusterState, job: Job, passed: Sequence[Reservation]) -> list[Footprint]:
    """Return the footprints of the reservations that block the job, so that their ports and anti-affinity count."""
    footprints = []
    if state.reservations.entangled:
        rules = [pod_set.shape.pod_rules for pod_set in job.sets]
        attracting = {term.query for each in rules for term in each.affinity}
        for key in state.reservations.entangled.keys() - {reservation.owner for reservation in passed}:
            workload = state.workloads.by_uid.get(key) if isinstance(key, str) else None
            templates = {each.pod.uid: each.pod for each in workload.templates if each.pod.ours} if workload else {}
            for uid, node in ((uid, on.node) for on in state.reservations.entangled[key].nodes for uid in on.entangled):
                if (pod := templates.get(uid) or state.pods.get(uid)) and not pod.finished:
                    form = shape((), ports=pod.shape.ports, pod_rules=pod.shape.pod_rules)
                    footprints.append(Footprint(state.nodes.rows[node], (), form, pod.matches - attracting))
    return footprints


def _outranks(option: Option, reservation: Reservation) -> bool:
    """Priorities of different queues say nothing about who may have room that was cleared."""
    job = option.job
    if job.priority <= -reservation.rank[0] or job.queue != reservation.queue:
        return False
    # What was taken from other queues was justified by that much demand, and no more.
    cleared = dict(reservation.quota[0][1]) if reservation.quota else {}
    from_others = any(victim.reason in CROSS_QUEUE for victim in reservation.victims)
    return not from_others or all(
        amount <= cleared.get(flavor_resource, 0) for flavor_resource, amount in option.demand
    )


def _passes(state: ClusterState, option: Option, reservation: Reservation, own: Reservation | None) -> bool:
    job = option.job
    if job.turn < reservation.rank or job.terms.evictable:
        return True
    if reservation.start is not None and state.now + job.run_time <= reservation.start:
        return True
    is_equal = (job.queue, job.turn[0]) == (reservation.queue, reservation.rank[0])
    if is_equal and not reservation.recovers and large_jobs.goes_first(state, job):
        return True
    # A reservation that came later covers capacity that was cleared for this job.
    return bool(own and own.victims and own.made <= reservation.made)


def has_better_title(state: ClusterState, option: Option, reservation: Reservation) -> bool:
    """Return whether the option is within its queue's guarantee, while another queue's reservation would borrow."""
    account = state.queues.accounts.get(option.job.queue)
    if account is None or reservation.queue == option.job.queue or not would_borrow(state, reservation):
        return False
    return account.guarantees(option.demand)


def would_borrow(state: ClusterState, reservation: Reservation) -> bool:
    account = state.queues.accounts.get(reservation.queue)
    if account is None or account.parent is None:
        return False
    if not (net := Counter(dict(reservation.quota[0][1]))):  # It is for a repair.
        return account.borrows(list(account.own))
    for charge in filter(None, (state.queues.charges.get(victim.uid) for victim in reservation.victims)):
        net.subtract(dict(charge.demand) if charge.queue == reservation.queue else {})
    return not account.guarantees(tuple(net.items()))
