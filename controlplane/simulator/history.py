"""What happened: when each pod had its node, when each job started and ended, and who was evicted."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from cache.model.resources import Resources
from controlplane.runtime.pulse import wall
from controlplane.simulator.apiserver.store import name_of
from controlplane.simulator.cluster.kubelets import FINISHED
from controlplane.simulator.roster import SimulatedJob
from controlplane.simulator.world import World
from watchers.api.kinds import PODS
from watchers.api.protocol import Object
from watchers.readers.fields import Fields
from watchers.workloads import conditions as types
from watchers.workloads.kinds import WORKLOADS

MOST_SETBACKS = 200


@dataclass(slots=True)
class Stay:
    pod: str
    entry: SimulatedJob
    node: str
    requests: Resources
    began: float
    placed: bool
    """Or else it was bound in the files."""
    ended: float | None = None


@dataclass(slots=True)
class Course:
    queue: str = ""
    started: float | None = None
    """When its first pod got a node."""
    admitted: float | None = None
    ended: float | None = None
    evictions: int = 0


class RecordedEviction(NamedTuple):
    time: float
    entry: SimulatedJob
    what: str
    message: str


class Timeline:
    def __init__(self, world: World) -> None:
        self._state, self._roster = world.state, world.roster
        self.stays: dict[str, Stay] = {}
        self.courses = defaultdict[SimulatedJob, Course](Course)
        self.evictions: list[RecordedEviction] = []
        self.last_change = 0.0
        self.looping: SimulatedJob | None = None
        """A job that is evicted over and over while nothing ends."""
        self._setbacks = defaultdict[SimulatedJob, set[float]](set)
        self.started = 0
        """How many jobs have."""
        self.schedulers: set[str] = set()
        """The names that the placed pods gave."""
        world.store.listen(PODS, self._pod_changed)
        world.store.listen(WORKLOADS, self._workload_changed)

    def _pod_changed(self, old: Object | None, new: Object | None) -> None:
        obj = new or old or {}
        uid, name = obj["metadata"]["uid"], "/".join(name_of(obj))
        stay, entry = self.stays.get(uid), self._roster.by_uid[uid]
        if new is None or obj["status"].get("phase") in FINISHED:
            if stay and stay.ended is None:
                stay.ended = self.courses[entry].ended = self.last_change = wall()
                if new:
                    self._setbacks.clear()
        elif stay is None and (pod := self._state.pods[uid]).node:
            self.stays[uid] = Stay(name, entry, pod.node, pod.shape.requests, wall(), placed=old is not None)
            course, self.last_change = self._course(entry), wall()
            self.started += course.started is None
            if old:
                self.schedulers.add(obj["spec"].get("schedulerName") or "default-scheduler")
            course.started = min(course.started or wall(), wall() if old else pod.started or wall())
        elif old is None:
            self._course(entry)
            self.last_change = wall()
        elif stay and (said := _turned(old, new, "DisruptionTarget")):
            self._evicted(entry, f"Pod {name}", said)

    def _workload_changed(self, old: Object | None, new: Object | None) -> None:
        if new is None:
            return
        entry = self._roster.by_uid[new["metadata"]["uid"]]
        course = self._course(entry)
        if said := _turned(old, new, types.ADMITTED):
            course.admitted = course.admitted or (wall() if old else said.seconds("lastTransitionTime") or wall())
        elif old and _turned(old, new, types.FINISHED):
            course.ended = wall()
        elif old and (said := _turned(old, new, types.EVICTED)):
            self._evicted(entry, f"{entry.kind} {entry.namespace}/{entry.name}", said)
        elif old:
            return
        self.last_change = wall()

    def _course(self, entry: SimulatedJob) -> Course:
        course = self.courses[entry]
        course.queue = course.queue or self._roster.queue_of(entry)
        return course

    def _evicted(self, entry: SimulatedJob, what: str, condition: Fields) -> None:
        self.courses[entry].evictions += 1
        self._setbacks[entry].add(wall())
        self.looping = entry if len(self._setbacks[entry]) >= MOST_SETBACKS else self.looping
        self.evictions.append(RecordedEviction(wall(), entry, what, condition.text("message")))
        self.last_change = wall()


def _turned(old: Object | None, new: Object, kind: str) -> Fields | None:
    """Return the condition, if it has just become true."""

    def holding(obj: Object) -> Fields | None:
        conditions = Fields(obj).child("status").children("conditions")
        return next(
            (each for each in conditions if (each.raw.get("type"), each.raw.get("status")) == (kind, "True")), None
        )

    return (found := holding(new)) and (None if old and holding(old) else found)
