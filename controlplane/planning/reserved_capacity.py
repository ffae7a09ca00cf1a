"""Which of the room that is held, or kept as seats, a job may use."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from cache.model.hints import FreeInTotal, QuotaRoom, Room, Signal, Topic, Wake
from cache.model.job import Job
from cache.model.reservation import Reservation, ReservationKind
from cache.model.shape import shape
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint
from cache.state.transaction import lifted
from controlplane.planning.options import Option
from controlplane.planning.place import Seating
from controlplane.planning.preemption.rights import FOREIGN
from controlplane.planning.preemption.victim_groups import is_present


def blocks(view: ClusterState, reservation: Reservation, option: Option) -> bool:
    """Return whether a waiting job's reservation keeps its capacity from this option.

    The other kinds of reservation block all work but their owner's pods, like pods that run."""
    job = option.job
    own = view.reservations.by_job.get(job.key)
    if reservation is own or job.half_started or any(pod_set.seats for pod_set in job.sets):
        return False  # A job that is under way was given its capacity before anything else was reserved.
    if reservation.foreign:  # Other schedulers know only the priority of pods.
        return (-job.pod_priority, *job.seniority[1:]) >= reservation.rank
    # Once a preemptor's victims have left, neither backfill nor a later preemptor keeps it from their capacity.
    cleared = own if own and own.victims and not any(is_present(view, each) for each in own.victims) else None
    if reservation.kind is ReservationKind.BACKFILL:
        return not (cleared or _passes(view, option, reservation, own))
    return not ((cleared and reservation.made >= cleared.made) or _outranks(option, reservation))


def usable_reservations(view: ClusterState, option: Option) -> list[Reservation]:
    """Return the reservations whose capacity this option may use, including its job's own."""
    return [each for each in view.reservations.by_job.values() if not blocks(view, each, option)]


def cleared_seating(view: ClusterState, option: Option) -> Seating:
    """Its pods go first to the room that was cleared for them, and so leave other preemptors theirs."""
    own, nodes = view.reservations.by_job.get(option.job.key), view.nodes
    if not (own and own.victims and option.on_nodes):
        return ()
    left, seating = {nodes.rows[node]: dict(requests) for node, requests in own.by_node.items()}, []
    for pod_set in option.on_nodes.sets:
        requests, rows = pod_set.shape.requests, list[int]()
        for row, room in left.items():
            pods = min(len(pod_set.pods) - len(rows), *(room.get(name, 0) // amount for name, amount in requests))
            room |= {name: room.get(name, 0) - amount * pods for name, amount in requests}
            rows += [row] * pods
        seating.append(rows)
    return seating


def may_gain(view: ClusterState, options: Sequence[Option], wakes: Sequence[Wake]) -> bool:
    """Whether holds that do not bind it cover any of what it waits for."""
    holds = {hold.owner: hold for option in options for hold in usable_reservations(view, option)}.values()
    if not holds:
        return False
    if any(each.allotments for hold in holds for each in hold.nodes):
        return True
    nodes, accounts = view.nodes, view.queues.accounts
    rows = {nodes.rows[node] for hold in holds for node in hold.by_node}
    with lifted(view, holds):
        for wake in wakes:
            match wake:
                case Room() if any(nodes.slots_on(row, wake.requests) for row in rows):
                    return True
                case QuotaRoom() if (
                    wake.queue in accounts and accounts[wake.queue].available(wake.stock) >= wake.amount
                ):
                    return True
                case FreeInTotal() | Signal(topic=Topic.QUOTA_FREED):
                    return True
    return False


@contextmanager
def seats_lifted(view: ClusterState, job: Job, holds: Sequence[Reservation]) -> Iterator[Seating]:
    """Frees one seat for each pod that has one. `holds` are lifted first, so that they make no seat look useless."""
    with lifted(view, holds) as transaction:
        for footprint in _imposed(view, job, holds):
            transaction.charge_node(footprint)
        footprints, seating, taken = [], [], dict[str, Counter[str]]()
        for pod_set in job.sets:
            pod, own = pod_set.sample, []
            if pod_set.seats and (seats := view.workloads.seats_of(pod)):
                used = taken.setdefault(pod_set.seats, Counter())  # Several sets may come from one template.
                free = Counter(seats.next_free(pod, used.total() + len(pod_set.pods))) - used
                nodes = list(islice(free.elements(), len(pod_set.pods)))
                used.update(nodes)
                own = [seats.footprint(node) for node in nodes]
            footprints += own
            seating.append([footprint.row for footprint in own])
        for footprint in footprints:
            transaction.charge_node(footprint, -1)
        yield seating


def _imposed(view: ClusterState, job: Job, passed: Sequence[Reservation]) -> list[Footprint]:
    """The pods of the holds that bind it keep it away by their ports and anti-affinity, as if they ran already."""
    footprints = []
    if view.reservations.entangled:
        rules = [pod_set.shape.pod_rules for pod_set in job.sets]
        attracting = {term.query for each in rules for term in each.affinity}
        for key in view.reservations.entangled.keys() - {hold.owner for hold in passed}:
            workload = view.workloads.by_uid.get(key) if isinstance(key, str) else None
            templates = {each.pod.uid: each.pod for each in workload.templates if each.pod.ours} if workload else {}
            for uid, node in ((uid, on.node) for on in view.reservations.entangled[key].nodes for uid in on.entangled):
                if (pod := templates.get(uid) or view.pods.get(uid)) and not pod.finished:
                    form = shape((), ports=pod.shape.ports, pod_rules=pod.shape.pod_rules)
                    footprints.append(Footprint(view.nodes.rows[node], (), form, pod.matches - attracting))
    return footprints


def _outranks(option: Option, hold: Reservation) -> bool:
    """Priorities of different queues say nothing about who may have room that was cleared."""
    job = option.job
    if job.priority <= -hold.rank[0] or job.queue != hold.queue:
        return False
    # What was taken from other queues was justified by that much demand, and no more.
    cleared = dict(hold.quota[0][1]) if hold.quota else {}
    from_others = any(victim.ground in FOREIGN for victim in hold.victims)
    return not from_others or all(amount <= cleared.get(stock, 0) for stock, amount in option.demand)


def _passes(view: ClusterState, option: Option, reservation: Reservation, own: Reservation | None) -> bool:
    job = option.job
    if job.seniority < reservation.rank or job.terms.yields:
        return True
    if reservation.start is not None and view.now + job.run_time <= reservation.start:
        return True
    if own and own.victims and own.made <= reservation.made:  # It came later, and covers room that was cleared.
        return True
    return _has_better_title(view, option, reservation)


def _has_better_title(view: ClusterState, option: Option, reservation: Reservation) -> bool:
    """A queue's own quota is not kept from it for the sake of a job that would borrow."""
    accounts = view.queues.accounts
    account = accounts.get(option.job.queue)
    for queue, demand in reservation.quota if account else ():
        other = accounts.get(queue)
        if account and other and other is not account and other.root is account.root:
            return other.borrows([stock for stock, _ in demand]) and account.entitled_to(option.demand)
    return False
