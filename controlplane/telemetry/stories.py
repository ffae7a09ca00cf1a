"""Whose stories are kept: those of all jobs that wait, and of a bounded number that run."""

from collections import OrderedDict
from itertools import islice

from cache.model.gang import GroupApi, JobKey
from cache.model.job import Job
from cache.model.pod import Pod
from cache.model.workload import Subject, Workload
from cache.state.cluster import ClusterState
from controlplane.telemetry.identity import identify, record_of
from controlplane.telemetry.story import Story, shown
from watchers.readers.gangs import group_key

STARTED_KEPT = 20_000


class Stories:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.waiting: dict[JobKey, Story] = {}
        self.started: OrderedDict[JobKey, Story] = OrderedDict()

    def __len__(self) -> int:
        return len(self.waiting) + len(self.started)

    def get(self, key: JobKey) -> Story | None:
        return self.waiting.get(key) or self.started.get(key)

    def open(self, job: Job) -> Story:
        record, now = job.workload or job.sets[0].sample, self._state.now
        story = self.started.pop(job.key, None)
        if story and identify(self._state, job.key, record).created <= story.latest:
            story.waits_since = now
        else:
            # A creation time has whole seconds, so for a job that is seen at once the clock is more exact.
            story = Story(job.key, record, job.shard, job.queue, now if now - job.created < 1 else job.created, now)
        self.waiting[job.key] = story
        return story

    def close(self, story: Story) -> None:
        self.waiting.pop(story.key, None)
        story.told, self.started[story.key] = "", story
        if len(self.started) > STARTED_KEPT:
            self.started.popitem(last=False)
        # Nothing tells of a running pod's deletion, so each start checks two earlier ones.
        for earlier in list(islice(self.started.values(), 2)):
            if earlier is story or self._exists(earlier):
                self.started.move_to_end(earlier.key)
            else:
                del self.started[earlier.key]

    def recall(self, key: JobKey, record: Pod | Workload) -> Story:
        """Make the story of work that runs, and may have started before this replica did."""
        if story := self.get(key):
            return story
        shard = self._state.shard(record) if isinstance(record, Pod) else self._state.workload_shard(record)
        charge = self._state.queues.charges.get(record.uid)
        story = Story(key, record, shard, charge.queue if charge else "", record.created, record.created)
        for moment in shown(self._state, key, record)[:1]:
            story.add(moment)
            story.stage = moment
        self.close(story)
        return story

    def _exists(self, story: Story) -> bool:
        record = story.record
        if isinstance(record, Workload) and record.subject is Subject.GROUP:  # Its gang's timeline begins with it.
            return group_key(record.namespace, record.name, GroupApi.VOLCANO) in self._state.gangs.by_key
        return record_of(self._state, story.key) is not None
