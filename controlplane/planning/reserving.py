"""Turns victims and openings into holds, with what their jobs and their victims are told."""

from collections.abc import Iterator

from cache.model.allocation import Allotments
from cache.model.decision import Cause, Holding, Plan, Reason, Rejection
from cache.model.hints import At, Hint, Signal, Topic, Wake
from cache.model.job import Job
from cache.model.reservation import Ground, NodeAssignment, Reservation, ReservationKind, Victim
from cache.model.workload import Subject
from cache.state.cluster import ClusterState
from controlplane.planning.backfill import hints
from controlplane.planning.backfill.search import Opening
from controlplane.planning.options import Option
from controlplane.planning.policy import Policy
from controlplane.planning.preemption.preemptor import Eviction
from controlplane.planning.preemption.victim_groups import Unit, is_leaving, is_present, shunned
from controlplane.planning.preemption.victim_search import places_of

_RESERVED_LEAD = "Room is held for it as it frees up"
_PREEMPTING = Cause(Reason.PREEMPTING, "the work that was preempted for it has not left yet")
_SHORTEST_RESERVATION = 1.0  # seconds between two searches for better room
_SECONDS_FOR_EFFORT = 0.005
_WHY = {
    Ground.POD_PRIORITY: "which has a higher priority",
    Ground.PRIORITY: "which comes first in their queue",
    Ground.RECLAIM: "whose queue takes back quota that it had lent",
    Ground.FAIR_SHARE: "whose queue has the smaller share",
    Ground.BORROWING: "which has a higher priority and may preempt work that borrows quota",
    Ground.RESERVATION: "for which the room had been reserved",
}


def preempting(view: ClusterState, option: Option, eviction: Eviction, rejection: Rejection, policy: Policy) -> Holding:
    named = (each for unit, ground in eviction.victims.items() for each in _victims(option.job, unit, ground))
    victims = tuple({victim.uid: victim for victim in named}.values())
    due = min(view.now if unit.leaving is None else unit.leaving for unit in eviction.victims)
    hold = _hold(view, option, eviction.plan, due + policy.victim_timeout)
    hold = hold._replace(kind=ReservationKind.NOMINATED, victims=victims)
    return Holding(hold, _awaiting_victims(option.job, hold, rejection), plan=eviction.plan)


def reserving(view: ClusterState, option: Option, opening: Opening, rejection: Rejection, effort: int) -> Holding:
    until = view.now + _SHORTEST_RESERVATION + effort * _SECONDS_FOR_EFFORT
    hold = _hold(view, option, opening.plan, until)
    # A start that moved with the clock would make each search a change, and reservations would wake each other.
    hold = hold._replace(start=hold.made if opening.start == view.now else opening.start)
    rejection = _awaiting_room(view, option.job, hold, rejection)
    if view.yielders and not option.job.holds:  # From now on it may evict them.
        rejection = rejection.waking(At(until))
    return Holding(hold, rejection.waking(*_when_overdue(view, hold)), plan=opening.plan)


def continued(view: ClusterState, job: Job, rejection: Rejection) -> Holding | None:
    """The job's hold as it is, unless it is time to look for room afresh."""
    hold = view.reservations.by_job.get(job.key)
    if hold is None or view.now >= hold.until or not all(view.nodes.get(node) for node in hold.by_node):
        return None
    if not hold.victims:
        return Holding(hold, _awaiting_room(view, job, hold, rejection).waking(At(hold.until)))
    present = [victim for victim in hold.victims if is_present(view, victim)]
    # One that it only waits for may have been reprieved.
    if present and all(is_leaving(view, victim.uid) for victim in present):
        return Holding(hold, _awaiting_victims(job, hold, rejection))
    return None


def at_rest(view: ClusterState, job: Job, rejection: Rejection) -> Holding | None:
    """Its reservation as it is, if only holds have changed: otherwise they could chase each other for ever."""
    hold = view.reservations.backfill.get(job.key)
    if (
        hold is None
        or not view.reservations.is_up_to_date(job.key)
        or (hold.start and hold.until <= hold.start <= view.now)
    ):
        return None
    return Holding(hold, _awaiting_room(view, job, hold, rejection).waking(*_when_overdue(view, hold)))


def _when_overdue(view: ClusterState, hold: Reservation) -> list[At]:
    return [At(hold.start + 1)] if hold.start and hold.start > view.now else []


def _hold(view: ClusterState, option: Option, plan: Plan, until: float) -> Reservation:
    job, old = option.job, view.reservations.by_job.get(option.job.key)
    given, entangled = dict[str, list[Allotments]](), dict[str, list[str]]()
    for pod, node, _, _, allotments in plan.assignments:
        if allotments:
            given.setdefault(node, []).append(allotments)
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
        option.charges(plan),
        shard=job.shard,
        rank=job.seniority,
        made=old.made if old else view.now,
        until=until,
        shunned=shunned(view, old),
    )


def _victims(job: Job, unit: Unit, ground: Ground | None) -> Iterator[Victim]:
    subject = Subject.WORKLOAD if unit.workload else Subject.POD
    names = {pod_set.sample.namespace for pod_set in job.sets}
    for each in [unit.workload] if unit.workload else unit.pods:
        by = job.title if names == {each.namespace} else "work in another namespace"
        yield Victim(subject, each.uid, each.version, ground, f"Preempted by {by}, {_WHY[ground]}" if ground else "")


def _awaiting_victims(job: Job, hold: Reservation, rejection: Rejection) -> Rejection:
    """It still takes free room that turns up elsewhere."""
    wakes: list[Wake] = [Signal(Topic.VICTIM, job.key), Signal(Topic.HOLD, job.key), At(hold.until)]
    wakes.append(Hint(Signal(Topic.HELD)))  # What other work frees, its own hold hides from the rejection's conditions.
    return Rejection("Waiting for the room that it has cleared", (_PREEMPTING,), wakes=rejection.wakes).waking(*wakes)


def _awaiting_room(view: ClusterState, job: Job, hold: Reservation, rejection: Rejection) -> Rejection:
    rejection = rejection.waking(Signal(Topic.HOLD, job.key), Signal(Topic.NODES))
    return rejection._replace(lead=_RESERVED_LEAD).waking(*hints.wakes(view, job, hold, rejection))
