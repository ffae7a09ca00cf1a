"""Turns victims and openings into reservations, with what their jobs and their victims are told."""

from collections.abc import Iterator

from cache.model.allocation import Allocations
from cache.model.decision import Cause, Plan, Reason, Rejection, Reserving
from cache.model.hints import At, Paced, QueueingHint, Signal, Topic
from cache.model.job import Job
from cache.model.reservation import NodeAssignment, PreemptionReason, Reservation, ReservationKind, Victim
from cache.model.workload import Subject
from cache.state.cluster import ClusterState
from controlplane.planning.backfill import hints
from controlplane.planning.backfill.search import Opening
from controlplane.planning.options import Option
from controlplane.planning.policy import Policy
from controlplane.planning.preemption.victim_choice import Eviction
from controlplane.planning.preemption.victim_groups import VictimGroup, is_leaving, is_present, shunned
from controlplane.planning.preemption.victim_search import places_of

_RESERVED_LEAD = "Room is reserved for it as it frees up"
_CLEARED_LEAD = "Waiting for the room that it has cleared"
_PREEMPTING = Cause(Reason.PREEMPTING, "the work that was preempted for it has not left yet")
_SHORTEST_RESERVATION = 1.0  # seconds between two searches for better room
_SECONDS_FOR_EFFORT = 0.005
_EFFORT_WHILE_VICTIMS_LEAVE = 100
_OVERRUNS_FORGIVEN = 9
_LENT_AFTER_AN_OVERRUN, _LEAST_LENT = 0.25, 60  # a part of the time until the start, and seconds
_WHY = {
    PreemptionReason.POD_PRIORITY: "which has a higher priority",
    PreemptionReason.PRIORITY: "which comes first in their queue",
    PreemptionReason.RECLAIM: "whose queue takes back quota that it had lent",
    PreemptionReason.FAIR_SHARE: "whose queue has the smaller share",
    PreemptionReason.BORROWING: "which has a higher priority and may preempt work that borrows quota",
    PreemptionReason.MOVE: "which needs the node in one piece; a new place is reserved",
    PreemptionReason.RESERVATION: "for which the room had been reserved",
}


def preempting(
    state: ClusterState, option: Option, eviction: Eviction, rejection: Rejection, policy: Policy
) -> Reserving:
    named = (each for unit, reason in eviction.victims.items() for each in _victims(option.job, unit, reason))
    victims = tuple({victim.uid: victim for victim in named}.values())
    due = min(state.now if unit.leaving is None else unit.leaving for unit in eviction.victims)
    notice = max(min(unit.terms.notice, policy.max_notice) for unit in eviction.victims)
    reservation = _reservation(state, option, eviction.plan, due + notice + policy.victim_timeout)
    reservation = reservation._replace(kind=ReservationKind.NOMINATED, victims=victims)
    return Reserving(reservation, _awaiting_victims(option.job, reservation, rejection), plan=eviction.plan)


def reserving(state: ClusterState, option: Option, opening: Opening, rejection: Rejection, effort: int) -> Reserving:
    until = state.now + _SHORTEST_RESERVATION + effort * _SECONDS_FOR_EFFORT
    reservation = _reservation(state, option, opening.plan, until)
    start, overruns = _lent_until(state, option.job, opening)
    # A start that moved with the clock would make each search a change, and reservations would wake each other.
    start = reservation.made if start == state.now else start
    reservation = reservation._replace(start=start, awaited=opening.awaited, overruns=overruns)
    rejection = _awaiting_room(state, option.job, reservation, rejection)
    if state.evictable_count and not option.job.reserved:  # From now on it may evict them.
        rejection = rejection.with_hints(At(until))
    return Reserving(reservation, rejection.with_hints(*_when_overdue(state, reservation)), plan=opening.plan)


def _lent_until(state: ClusterState, job: Job, opening: Opening) -> tuple[float | None, int]:
    """Return the time by which backfilled work must be expected to end, and the overruns so far.

    Work that was backfilled on a prediction may outlast it. Were all the time gained always lent again, the next such
    work could too, and the holder would never start."""
    old = state.reservations.backfill.get(job.key)
    last, start, overruns = opening.last, opening.start, old.overruns if old else 0
    if old and old.start and last and start and last.started > old.made and last.run_time.samples and start > old.start:
        if job.may_overtake and overruns < _OVERRUNS_FORGIVEN:
            return start, overruns + 1
        lent = (start - state.now) * _LENT_AFTER_AN_OVERRUN
        start = old.start if old.start > state.now else state.now + lent * (lent >= _LEAST_LENT)
    return start, overruns


def continued(state: ClusterState, job: Job, rejection: Rejection) -> Reserving | None:
    """Return the job's reservation as it is, unless it is time to look for room afresh."""
    reservation = state.reservations.by_job.get(job.key)
    if (
        reservation is None
        or state.now >= reservation.until
        or not all(state.nodes.get(node) for node in reservation.by_node)
    ):
        return None
    if not reservation.victims:
        return Reserving(
            reservation, _awaiting_room(state, job, reservation, rejection).with_hints(At(reservation.until))
        )
    present = [victim for victim in reservation.victims if is_present(state, victim)]
    # One that it only waits for may have been reprieved.
    if present and all(is_leaving(state, victim.uid) for victim in present):
        return Reserving(reservation, _awaiting_victims(job, reservation, rejection))
    return None


def left_to_peer(job: Job) -> Rejection:
    """Return the rejection of a peer's preemptor, whose room a peer reservation would count twice."""
    return Rejection(_CLEARED_LEAD, (_PREEMPTING,), hints=(Signal(Topic.RESERVATION, job.key),))


def draining(job: Job, reservation: Reservation, rejection: Rejection) -> Reserving:
    """Return the reservation as it is, for a job whose victims have given up their quota but not yet their nodes."""
    return Reserving(reservation, _awaiting_victims(job, reservation, rejection).with_hints(Paced(Signal(Topic.ROOM))))


def at_rest(state: ClusterState, job: Job, rejection: Rejection) -> Reserving | None:
    """Return the job's reservation as it is, if only reservations have changed.

    Otherwise they could chase each other for ever."""
    reservation = state.reservations.backfill.get(job.key)
    if (
        reservation is None
        or not state.reservations.is_up_to_date(job.key)
        or (reservation.start and reservation.until <= reservation.start <= state.now)
    ):
        return None
    return Reserving(
        reservation, _awaiting_room(state, job, reservation, rejection).with_hints(*_when_overdue(state, reservation))
    )


def _when_overdue(state: ClusterState, reservation: Reservation) -> list[At]:
    return [At(reservation.start + 1)] if reservation.start and reservation.start > state.now else []


def _reservation(state: ClusterState, option: Option, plan: Plan, until: float) -> Reservation:
    job, old = option.job, state.reservations.by_job.get(option.job.key)
    given, entangled = dict[str, list[Allocations]](), dict[str, list[str]]()
    for pod, node, _, _, allocations in plan.assignments:
        if allocations:
            given.setdefault(node, []).append(allocations)
        if pod.shape.entangles(pod.matches):
            entangled.setdefault(node, []).append(pod.uid)
    nodes = (
        NodeAssignment(node, requests, tuple(given.get(node, ())), entangled=tuple(entangled.get(node, ())))
        for node, requests in sorted(places_of(plan).items())
    )
    return Reservation(
        ReservationKind.BACKFILL,
        job.key,
        tuple(nodes),
        option.charges(state, plan),
        shard=job.shard,
        rank=job.turn,
        made=old.made if old else state.now,
        until=until,
        shunned=shunned(state, old),
    )


def _victims(job: Job, unit: VictimGroup, reason: PreemptionReason | None) -> Iterator[Victim]:
    subject = Subject.WORKLOAD if unit.workload else Subject.POD
    names = {pod_set.sample.namespace for pod_set in job.sets}
    for each in [unit.workload] if unit.workload else unit.pods:
        by = job.title if names == {each.namespace} else "work in another namespace"
        yield Victim(subject, each.uid, each.version, reason, f"Preempted by {by}, {_WHY[reason]}" if reason else "")


def _awaiting_victims(job: Job, reservation: Reservation, rejection: Rejection) -> Rejection:
    """Return the rejection of a preemptor whose victims have not left.

    It still takes free room that turns up elsewhere."""
    hints: list[QueueingHint] = [
        Signal(Topic.VICTIM, job.key),
        Signal(Topic.RESERVATION, job.key),
        At(reservation.until),
    ]
    # What other work frees, its own reservation hides from the rejection's conditions. Its victims leave soon, so it
    # looks only now and then.
    hints.append(Paced(Signal(Topic.ANY_RESERVATION), _EFFORT_WHILE_VICTIMS_LEAVE))
    return Rejection(_CLEARED_LEAD, (_PREEMPTING,), hints=rejection.hints).with_hints(*hints)


def _awaiting_room(state: ClusterState, job: Job, reservation: Reservation, rejection: Rejection) -> Rejection:
    rejection = rejection.with_hints(Signal(Topic.RESERVATION, job.key), Signal(Topic.NODES))
    return rejection._replace(lead=_RESERVED_LEAD).with_hints(*hints.hints(state, job, reservation, rejection))
