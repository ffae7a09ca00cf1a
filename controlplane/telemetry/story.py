"""A job's story: the moments that are kept of it, and those that can be read from its records."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cache.backlog.equivalence_class import EquivalenceClass
from cache.backlog.job_events import JobEvent, Moment
from cache.model.gang import JobKey
from cache.model.pod import Pod
from cache.model.reservation import Reservation
from cache.model.workload import Subject, Workload
from cache.state.cluster import ClusterState
from controlplane.telemetry.identity import Identity

FIRST_KEPT, LAST_KEPT = 6, 26


@dataclass(slots=True, eq=False)
class Story:
    key: JobKey
    record: Pod | Workload
    shard: str
    queue: str
    waits_since: float
    latest: float
    """No moment that is yet to come is dated earlier."""
    moments: tuple[Moment, ...] = ()
    count: int = 0
    """How many moments it has had, kept or not."""
    eq_class: EquivalenceClass | None = None
    heard: int = 0
    """How many of its class's rejections it has been brought up to."""
    wakes: int = 0
    """How many of its class's wakes are accounted for."""
    told: str = ""
    """The rejection that it is parked with."""
    changed: bool = False
    """Whether it has left the class in which it was parked."""
    author: str = ""
    """The replica that made its assumed reservations."""
    stage: Moment | None = None
    """The latest of the moments that its records show."""
    identity: Identity | None = None
    """Kept by the tracer."""

    def add(self, moment: Moment) -> None:
        kept = self.moments
        self.moments = (
            (*kept, moment)
            if len(kept) < FIRST_KEPT + LAST_KEPT
            else (*kept[:FIRST_KEPT], *kept[FIRST_KEPT + 1 :], moment)
        )
        self.count += 1
        self.latest = moment.time

    def has(self, moment: Moment) -> bool:
        """Return whether the story has this moment. A reservation is written again when it is extended."""
        return any(each[1:] == moment[1:] and each.time >= moment.time for each in self.moments)

    def telling(self) -> list[Moment]:
        """Return the kept moments, with one that stands for those omitted."""
        moments = list(self.moments)
        if omitted := self.count - len(moments):
            moments.insert(FIRST_KEPT, Moment(moments[FIRST_KEPT].time, JobEvent.OMITTED, counted(omitted, "moment")))
        return moments


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def placement(nodes: Collection[str]) -> str:
    """Return where the pods are, in words. `nodes` has the node of each pod."""
    distinct = set(nodes)
    where = next(iter(distinct)) if len(distinct) == 1 else counted(len(distinct), "node")
    return f"on {where}" if len(nodes) == 1 else f"{len(nodes):,} pods on {where}"


def reservation_moment(reservation: Reservation) -> Moment:
    where = f"on {counted(len(set(reservation.by_node)), 'node')}" if reservation.nodes else "in its queue"
    freed = f"room is kept {where}, and is being freed of {counted(len(reservation.victims), 'victim')}"
    reserved = f"room is reserved {where}, until the work there ends"
    return Moment(reservation.made, JobEvent.HELD, freed if reservation.victims else reserved)


def binding(pods: Iterable[Pod]) -> Moment | None:
    bound = [pod for pod in pods if pod.node]
    if not bound:
        return None
    return Moment(max(pod.started for pod in bound), JobEvent.BOUND, placement([pod.node for pod in bound]))


def stages(workload: Workload) -> list[Moment]:
    """Return the moments that the workload's present admission has reached."""
    if not (admission := workload.admission):
        return []
    if workload.admitted_at or workload.subject is Subject.GROUP:
        reached = Moment(
            workload.admitted_at or workload.created, JobEvent.ADMITTED, f"by {admission.queue or 'no queue'}"
        )
    else:
        reached = Moment(
            workload.quota_reserved_at, JobEvent.RESERVED, f"in {admission.queue}, until its admission checks pass"
        )
    evicted = Moment(workload.evicted_at, JobEvent.EVICTED, "it must give up its quota")
    return [reached, evicted] if workload.evicted_at else [reached]


def pods_of(state: ClusterState, key: JobKey) -> list[Pod]:
    if not isinstance(key, str):
        return [each.pod for gang in state.gangs.of_job(key) for each in gang.members.values() if not each.pod.finished]
    if workload := state.workloads.by_uid.get(key):
        return list(state.workloads.pods_of(workload).values())
    return [state.pods[key]] if key in state.pods else []


def shown(state: ClusterState, key: JobKey, record: Pod | Workload) -> list[Moment]:
    """Return the moments that the job's records show without a story."""
    if isinstance(record, Workload):
        return stages(record)
    bound = binding(pods_of(state, key))
    return [bound] if bound else []
