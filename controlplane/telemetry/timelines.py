"""The one stream of the jobs' moments, from the engine, the ledger and the view. Traces and metrics listen to it.

A line keeps its own rejections. A job catches up with them when it is tried, leaves or is asked about, so a verdict
costs the same however many jobs share it.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection
from itertools import islice

from cache.backlog.backlog import Backlog, Line
from cache.backlog.moments import Event, Moment
from cache.ledger.entry import Entry
from cache.model.claim import Claim
from cache.model.gang import GangsKey, GroupApi, JobKey
from cache.model.hold import Hold
from cache.model.job import Job
from cache.model.pod import Pod
from cache.model.verdict import Rejection, Verdict
from cache.model.workload import Subject, Workload
from cache.view.gang import State
from cache.view.view import View
from controlplane.scheduling.witness import Witness
from controlplane.telemetry.identity import identify, record_of
from controlplane.telemetry.passes import LineWakes
from controlplane.telemetry.story import Story, binding, held, placement, pods_of, shown, stages
from watchers.readers.gangs import group_key

Listener = Callable[[Story, Moment], None]
"""Hears each moment for which this replica answers, before the story has it."""

STARTED_KEPT = 20_000


class Timelines(Witness):
    def __init__(
        self, view: View, backlog: Backlog, clock: Callable[[], float], answers_for: Callable[[str, str], bool]
    ) -> None:
        """`answers_for` takes a shard and the author of a claim, if there is one."""
        self._view, self._backlog, self._clock, self._answers_for = view, backlog, clock, answers_for
        self.listeners: list[Listener] = []
        self.on_untold: Callable[[Collection[JobKey]], None] = lambda _: None
        """Called with jobs that have a rejection to catch up with."""
        self._waiting: dict[JobKey, Story] = {}
        self._started: OrderedDict[JobKey, Story] = OrderedDict()
        self._wakes = LineWakes()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._started)

    def of(self, key: JobKey) -> list[Moment]:
        """Oldest first. A workload's goes on to the binding of its pods, and theirs begins with the workload's."""
        record = record_of(self._view, key)
        if record is None:
            return []
        moments = self._own_moments(key, record)
        if isinstance(record, Workload):
            if bound := binding(pods_of(self._view, key)):
                before = [
                    moment.time for moment in moments if moment.event is Event.ADMITTED and moment.time < bound.time + 1
                ]
                moments.append(bound._replace(time=max([bound.time, *before])))
        elif workload := self._view.workloads.named_by(record):
            moments[:1] = self._own_moments(workload.uid, workload)
        for gang in () if isinstance(key, str) else self._view.gangs.of_job(key):
            deposits = (self._started.get(group.uid) for group in gang.groups.values())
            moments[1:1] = [moment for story in deposits if story for moment in story.telling()]
        return sorted(moments, key=lambda moment: moment.time)

    def trace_id(self, key: JobKey) -> str | None:
        record = record_of(self._view, key)
        return f"{identify(self._view, key, record).ids()[0]:032x}" if record else None

    def catch_up(self, key: JobKey) -> None:
        if story := self._waiting.get(key):
            self._follow_line(story)

    def reviewed(self, key: JobKey, job: Job | None) -> None:
        story = self._waiting.get(key)
        if job:
            story = story or self._open(job)
            story.shard, story.queue, story.record = job.shard, job.queue, job.workload or job.sets[0].sample
        if story:
            self._follow_line(story)
        if not isinstance(key, str):
            self._review_gangs(key, story)
        elif workload := self._view.workloads.by_uid.get(key):
            self._review_workload(workload, story)
        elif story and job is None:
            self._review_pod(story, self._view.pods.get(key))

    def tried(self, line: Line, job: Job, verdict: Verdict) -> None:
        if (story := self._waiting.get(job.key)) is None:
            return
        self._follow_line(story)
        self._wakes.note(line, self._view.now)
        cause = "the watchdog tried it again" if line.overdue else line.woken_by
        self._note_passes(story, line, line.wakes - bool(line.woken_by))
        story.wakes = line.wakes
        # Each member of a gang changes it by coming, mostly to no effect.
        if story.changed:
            cause = (
                "" if isinstance(verdict, Rejection) and verdict.message == story.told else "it or its queue changed"
            )
        if story.told and cause:
            self._add(story, Moment(self._view.now, Event.WOKEN, cause))
            story.told = ""
        story.latest, story.changed = max(story.latest, self._view.now), False

    def parked(self, line: Line, job: Job) -> None:
        self.catch_up(job.key)
        if len(line.newly_told) > (job.key in line.newly_told):
            self.on_untold(line.newly_told)

    def deferred(self, key: JobKey, cause: str) -> None:
        if story := self._waiting.get(key) or self._started.get(key):
            self._add(story, Moment(self._clock(), Event.DEFERRED, cause))

    def committed(self, entry: Entry) -> None:
        now = self._clock()
        for uid, _ in entry.releases:
            if (story := self._waiting.get(self._key_of(uid))) and story.author:
                self._add(story, Moment(now, Event.ABORTED, "it changed before the plan was carried out"))
                story.author = ""
        by_job: dict[JobKey, list[Claim]] = {}
        for claim in entry.claims:
            by_job.setdefault(self._key_of(claim.uid), []).append(claim)
        for key, claims in by_job.items():
            if story := self._waiting.get(key):
                grant, story.author, story.told = claims[0].grant, claims[0].author, ""
                where = f"in {grant.queue or 'no queue'}" if grant else placement([claim.node for claim in claims])
                self._add(story, Moment(now, Event.PLANNED, where))
        for key, hold in entry.holds:
            if hold and (story := self._waiting.get(key)):
                self._note_hold(story, hold)

    def _key_of(self, uid: str) -> JobKey:
        pod = self._view.pods.get(uid)
        return self._view.gangs.job_key(pod) if pod else uid

    def _open(self, job: Job) -> Story:
        record, now = job.workload or job.sets[0].sample, self._view.now
        story = self._started.pop(job.key, None)
        if story and identify(self._view, job.key, record).created <= story.latest:
            story.waits_since = now
        else:
            # A creation time has whole seconds, so for a job that is seen at once the clock is more exact.
            story = Story(job.key, record, job.shard, job.queue, now if now - job.created < 1 else job.created, now)
        self._waiting[job.key] = story
        return story

    def _close(self, story: Story) -> None:
        self._waiting.pop(story.key, None)
        story.told, self._started[story.key] = "", story
        if len(self._started) > STARTED_KEPT:
            self._started.popitem(last=False)
        # Nothing tells of a running pod's deletion, so each start checks two earlier ones.
        for earlier in list(islice(self._started.values(), 2)):
            if earlier is story or self._exists(earlier):
                self._started.move_to_end(earlier.key)
            else:
                del self._started[earlier.key]

    def _exists(self, story: Story) -> bool:
        record = story.record
        if isinstance(record, Workload) and record.subject is Subject.GROUP:  # Its gang's timeline begins with it.
            return group_key(record.namespace, record.name, GroupApi.VOLCANO) in self._view.gangs.by_key
        return record_of(self._view, story.key) is not None

    def _recall(self, key: JobKey, record: Pod | Workload) -> Story:
        """Of work that runs, and may have started before this replica did."""
        if story := self._waiting.get(key) or self._started.get(key):
            return story
        shard = self._view.shard(record) if isinstance(record, Pod) else self._view.workload_shard(record)
        charge = self._view.queues.charges.get(record.uid)
        story = Story(key, record, shard, charge.queue if charge else "", record.created, record.created)
        for moment in shown(self._view, key, record)[:1]:
            story.add(moment)
            story.stage = moment
        self._close(story)
        return story

    def _add(self, story: Story, moment: Moment, shard: str = "") -> None:
        if moment.time < story.latest:
            moment = moment._replace(time=story.latest)
        if self._answers_for(shard or story.shard, "" if shard else story.author):
            for listener in self.listeners:
                listener(story, moment)
        story.add(moment)

    def _follow_line(self, story: Story) -> None:
        old, line = story.line, self._backlog.line_of(story.key)
        if old and old.parks > story.heard:
            self._hear(story, old)
        if line is old:
            return
        if old:
            self._note_passes(story, old, old.wakes)
        story.line, story.changed = line, bool(story.told) and not (old and line and old.signature == line.signature)
        if line:
            story.heard, story.wakes = line.parks - line.parked, line.wakes
            story.latest = max(story.latest, self._view.now)
            if line.parked:
                self._hear(story, line)

    def _hear(self, story: Story, line: Line) -> None:
        for moment in line.rejections_since(story.heard):
            if moment.detail != story.told:
                self._note_passes(story, line, self._wakes.count_at(line, moment.time))
                self._add(story, moment)
            story.told, story.changed = moment.detail, False
        story.heard = line.parks

    def _note_passes(self, story: Story, line: Line, wakes: int) -> None:
        if story.told and wakes > story.wakes:
            self._add(story, self._wakes.passed(line, story.wakes, wakes, self._view.now))
        story.wakes = max(story.wakes, wakes)

    def _note_hold(self, story: Story, hold: Hold) -> None:
        if not story.has(moment := held(hold)):
            self._add(story, moment)
        for victim in hold.victims:
            key = self._key_of(victim.uid)
            if victim.ground and (record := record_of(self._view, key)):
                moment = Moment(hold.made, Event.PREEMPTED, victim.message, victim.ground)
                if not (other := self._recall(key, record)).has(moment):
                    self._add(other, moment, hold.shard)

    def _reach(self, story: Story, moment: Moment) -> None:
        self._add(story, moment._replace(time=self._view.now))
        story.stage, story.author = moment, ""

    def _review_pod(self, story: Story, pod: Pod | None) -> None:
        if pod and pod.node:
            story.record = pod
            self._reach(story, Moment(0, Event.BOUND, f"on {pod.node}"))
            self._close(story)
        elif pod is None or pod.membership or not pod.wants_node:
            self._remove(story)

    def _review_gangs(self, key: GangsKey, story: Story | None) -> None:
        gangs = self._view.gangs.of_job(key)
        states = {state for gang in gangs for state in gang.counts}
        if story is None:
            if not gangs:
                self._started.pop(key, None)
        elif State.CLAIMED not in states:
            waits = State.WAITING in states
            pods = pods_of(self._view, key) if story.author or not waits else ()
            bound = binding(pod for pod in pods if not pod.terminating)
            if bound and bound != story.stage:
                self._reach(story, bound)
            if not waits:
                self._close(story) if bound else self._remove(story)

    def _review_workload(self, workload: Workload, waiting: Story | None) -> None:
        story = waiting or self._started.get(workload.uid)
        if story is None and not workload.evicted_at:
            return
        story = story or self._recall(workload.uid, workload)
        story.record, reached = workload, stages(workload)
        if reached and (story.stage is None or reached[-1].event is not story.stage.event):
            self._reach(story, reached[-1])
        elif story.stage and not reached:
            self._reach(story, Moment(0, Event.RELEASED, "it has given back its quota"))
            story.stage = None
        if (
            waiting
            and not workload.pending
            and (workload.admitted_at or workload.subject is Subject.GROUP or not reached)
        ):
            self._close(story)

    def _remove(self, story: Story) -> None:
        record, pod = story.record, self._view.pods.get(story.record.uid)
        # A pod may go on in another gang or alone, and a group's deposit makes way for its pods.
        if not ((pod and pod.wants_node) or (isinstance(record, Workload) and record.subject is Subject.GROUP)):
            self._add(story, Moment(self._view.now, Event.REMOVED, "it no longer waits, and has not started"))
        del self._waiting[story.key]

    def _own_moments(self, key: JobKey, record: Pod | Workload) -> list[Moment]:
        created = identify(self._view, key, record).created
        moments = [Moment(created, Event.CREATED)]
        if (story := self._waiting.get(key) or self._started.get(key)) is None:
            return moments + shown(self._view, key, record)
        self._follow_line(story)
        moments += story.telling()
        if story.told and story.line and story.line.wakes > story.wakes:
            passed = self._wakes.passed(story.line, story.wakes, story.line.wakes, self._view.now)
            moments.append(passed._replace(time=max(story.latest, passed.time)))
        elif isinstance(record, Pod) and record.told and story.line and not story.line.own:
            moments.append(Moment(story.latest, Event.REJECTED, record.told.message))
        return moments
