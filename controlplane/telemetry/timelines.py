"""The one stream of the jobs' moments, from the engine, the ledger and the state. Traces and metrics listen."""

from collections.abc import Callable, Collection

from cache.backlog.backlog import Backlog
from cache.backlog.equivalence_class import EquivalenceClass
from cache.backlog.job_events import JobEvent, Moment
from cache.ledger.entry import Entry
from cache.model.decision import Decision
from cache.model.gang import GangsKey, JobKey
from cache.model.job import Job
from cache.model.pod import Pod
from cache.model.reservation import Reservation
from cache.model.workload import Subject, Workload
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import State
from controlplane.scheduler.recorder import Recorder
from controlplane.telemetry.class_follower import ClassFollower
from controlplane.telemetry.identity import identify, record_of
from controlplane.telemetry.stories import Stories
from controlplane.telemetry.story import Story, binding, placement, pods_of, reservation_moment, shown, stages

Listener = Callable[[Story, Moment], None]
"""Hears each moment for which this replica answers, before the story has it."""


class Timelines(Recorder):
    def __init__(
        self, state: ClusterState, backlog: Backlog, clock: Callable[[], float], answers_for: Callable[[str, str], bool]
    ) -> None:
        """`answers_for` takes a shard and the author of a reservation, if there is one."""
        self._state, self._clock, self._answers_for = state, clock, answers_for
        self.listeners: list[Listener] = []
        self.on_untold: Callable[[Collection[JobKey]], None] = lambda _: None
        """Called with jobs that have a rejection to catch up with."""
        self._stories = Stories(state)
        self._classes = ClassFollower(state, backlog, self._add)

    def __len__(self) -> int:
        return len(self._stories)

    def of(self, key: JobKey) -> list[Moment]:
        """Return the job's moments, oldest first.

        A workload's timeline goes on to the binding of its pods, and theirs begins with the workload's."""
        record = record_of(self._state, key)
        if record is None:
            return []
        moments = self._own_moments(key, record)
        if isinstance(record, Workload):
            if bound := binding(pods_of(self._state, key)):
                before = [
                    moment.time
                    for moment in moments
                    if moment.event is JobEvent.ADMITTED and moment.time < bound.time + 1
                ]
                moments.append(bound._replace(time=max([bound.time, *before])))
        elif workload := self._state.workloads.named_by(record):
            moments[:1] = self._own_moments(workload.uid, workload)
        for gang in () if isinstance(key, str) else self._state.gangs.of_job(key):
            group_charges = (self._stories.started.get(group.uid) for group in gang.groups.values())
            moments[1:1] = [moment for story in group_charges if story for moment in story.telling()]
        return sorted(moments, key=lambda moment: moment.time)

    def trace_id(self, key: JobKey) -> str | None:
        record = record_of(self._state, key)
        return f"{identify(self._state, key, record).ids()[0]:032x}" if record else None

    def catch_up(self, key: JobKey) -> None:
        if story := self._stories.waiting.get(key):
            self._classes.follow(story)

    def reviewed(self, key: JobKey, job: Job | None) -> None:
        story = self._stories.waiting.get(key)
        if job:
            story = story or self._stories.open(job)
            story.shard, story.queue, story.record = job.shard, job.queue, job.workload or job.sets[0].sample
        if story:
            self._classes.follow(story)
        if not isinstance(key, str):
            self._review_gangs(key, story)
        elif workload := self._state.workloads.by_uid.get(key):
            self._review_workload(workload, story)
        elif story and job is None:
            self._review_pod(story, self._state.pods.get(key))

    def tried(self, eq_class: EquivalenceClass, job: Job, decision: Decision) -> None:
        if story := self._stories.waiting.get(job.key):
            self._classes.tried(story, eq_class, decision)

    def parked(self, eq_class: EquivalenceClass, job: Job) -> None:
        self.catch_up(job.key)
        if len(eq_class.newly_told) > (job.key in eq_class.newly_told):
            self.on_untold(eq_class.newly_told)

    def deferred(self, key: JobKey, cause: str) -> None:
        if story := self._stories.get(key):
            self._add(story, Moment(self._clock(), JobEvent.DEFERRED, cause))

    def committed(self, entry: Entry) -> None:
        now = self._clock()
        for uid in (each.uid for each in entry.released if each.is_assumed):
            if (story := self._stories.waiting.get(self._key_of(uid))) and story.author:
                self._add(story, Moment(now, JobEvent.ABORTED, "it changed before the plan was carried out"))
                story.author = ""
        by_job: dict[JobKey, list[Reservation]] = {}
        for assumed in entry.assumed:
            by_job.setdefault(self._key_of(assumed.uid), []).append(assumed)
        for key, reservations in by_job.items():
            if story := self._stories.waiting.get(key):
                admission, story.author, story.told = reservations[0].admission, reservations[0].author, ""
                where = (
                    f"in {admission.queue or 'no queue'}"
                    if admission
                    else placement([assumed.node for assumed in reservations])
                )
                self._add(story, Moment(now, JobEvent.PLANNED, where))
        for reservation in entry.waiting:
            if story := self._stories.waiting.get(reservation.owner):
                self._note_reservation(story, reservation)

    def _key_of(self, uid: str) -> JobKey:
        pod = self._state.pods.get(uid)
        return self._state.gangs.job_key(pod) if pod else uid

    def _add(self, story: Story, moment: Moment, shard: str = "") -> None:
        if moment.time < story.latest:
            moment = moment._replace(time=story.latest)
        if self._answers_for(shard or story.shard, "" if shard else story.author):
            for listener in self.listeners:
                listener(story, moment)
        story.add(moment)

    def _note_reservation(self, story: Story, reservation: Reservation) -> None:
        if not story.has(moment := reservation_moment(reservation)):
            self._add(story, moment)
        for victim in reservation.victims:
            key = self._key_of(victim.uid)
            if victim.reason and (record := record_of(self._state, key)):
                moment = Moment(reservation.made, JobEvent.PREEMPTED, victim.message, victim.reason)
                if not (other := self._stories.recall(key, record)).has(moment):
                    self._add(other, moment, reservation.shard)

    def _reach(self, story: Story, moment: Moment) -> None:
        self._add(story, moment._replace(time=self._state.now))
        story.stage, story.author = moment, ""

    def _review_pod(self, story: Story, pod: Pod | None) -> None:
        if pod and pod.node:
            story.record = pod
            self._reach(story, Moment(0, JobEvent.BOUND, f"on {pod.node}"))
            self._stories.close(story)
        elif pod is None or pod.membership or not pod.wants_node:
            self._remove(story)

    def _review_gangs(self, key: GangsKey, story: Story | None) -> None:
        gangs = self._state.gangs.of_job(key)
        states = {state for gang in gangs for state in gang.counts}
        if story is None:
            if not gangs:
                self._stories.started.pop(key, None)
        elif State.ASSUMED not in states:
            waits = State.WAITING in states
            pods = pods_of(self._state, key) if story.author or not waits else ()
            bound = binding(pod for pod in pods if not pod.terminating)
            if bound and bound != story.stage:
                self._reach(story, bound)
            if not waits:
                self._stories.close(story) if bound else self._remove(story)

    def _review_workload(self, workload: Workload, waiting: Story | None) -> None:
        story = waiting or self._stories.started.get(workload.uid)
        if story is None and not workload.evicted_at:
            return
        story = story or self._stories.recall(workload.uid, workload)
        story.record, reached = workload, stages(workload)
        if reached and (story.stage is None or reached[-1].event is not story.stage.event):
            self._reach(story, reached[-1])
        elif story.stage and not reached:
            self._reach(story, Moment(0, JobEvent.RELEASED, "it has given back its quota"))
            story.stage = None
        if (
            waiting
            and not workload.pending
            and (workload.admitted_at or workload.subject is Subject.GROUP or not reached)
        ):
            self._stories.close(story)

    def _remove(self, story: Story) -> None:
        record, pod = story.record, self._state.pods.get(story.record.uid)
        # A pod may go on in another gang or alone, and a PodGroup's charge makes way for its pods.
        if not ((pod and pod.wants_node) or (isinstance(record, Workload) and record.subject is Subject.GROUP)):
            self._add(story, Moment(self._state.now, JobEvent.REMOVED, "it no longer waits, and has not started"))
        del self._stories.waiting[story.key]

    def _own_moments(self, key: JobKey, record: Pod | Workload) -> list[Moment]:
        created = identify(self._state, key, record).created
        moments = [Moment(created, JobEvent.CREATED)]
        if (story := self._stories.get(key)) is None:
            return moments + shown(self._state, key, record)
        self._classes.follow(story)
        moments += story.telling()
        if passed := self._classes.passed_lately(story):
            moments.append(passed)
        elif isinstance(record, Pod) and record.told and story.eq_class and not story.eq_class.own:
            moments.append(Moment(story.latest, JobEvent.REJECTED, record.told.message))
        return moments
