"""Metrics that are counted from the stream of the jobs' moments."""

from collections import Counter
from collections.abc import Callable

from cache.backlog.job_events import JobEvent, Moment
from cache.model.pod import Pod
from cache.model.reservation import PreemptionReason
from cache.model.workload import Workload
from controlplane.telemetry.identity import kind_of
from controlplane.telemetry.series import OVERFLOW, Cap, Family, Histogram, Labels, Readings
from controlplane.telemetry.story import Story

MOST_QUEUES = 100
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_WAIT_BOUNDS = (
    *(0.1, 0.5, 1, 2.5, 5, 15, 30),
    *(_MINUTE, 2 * _MINUTE, 5 * _MINUTE, 15 * _MINUTE, 30 * _MINUTE),
    *(_HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR, _DAY, 3 * _DAY, 7 * _DAY),
)
_WRITE_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)

WAITS = Family("job_wait_seconds", "From a job's creation or requeueing to its admission or bind", ("kind", "queue"))
WRITES = Family("claim_seconds", "From a job's plan until the watch shows it carried out")
PREEMPTED = Family("preempted_jobs_total", "Jobs chosen as victims", ("ground",))
ABANDONED = Family("abandoned_jobs_total", "Jobs that went away without having started")
EVICTED = Family("evicted_workloads_total", "Workloads that had to give up their quota", ("queue", "reason"))
FINISHED = Family("finished_workloads_total", "Workloads that have run to their end", ("queue",))
FAMILIES = WAITS, WRITES, PREEMPTED, ABANDONED, EVICTED, FINISHED


class Waits:
    def __init__(self) -> None:
        self._queues = Cap(MOST_QUEUES)
        self._waits: dict[Labels, Histogram] = {}
        self._writes = Histogram.empty(_WRITE_BOUNDS)
        self._preempted = Counter[str]()
        self._abandoned = 0
        self._evicted, self._finished = Counter[Labels](), Counter[Labels]()

    def observe(self, story: Story, moment: Moment) -> None:
        if moment.event in (JobEvent.BOUND, JobEvent.ADMITTED):
            labels = kind_of(story.key, story.record), story.queue if self._queues.admits(story.queue) else OVERFLOW
            if labels not in self._waits:
                self._waits[labels] = Histogram.empty(_WAIT_BOUNDS)
            self._waits[labels].observe(max(moment.time - story.waits_since, 0))
        if moment.event in (JobEvent.BOUND, JobEvent.ADMITTED, JobEvent.RESERVED):
            if story.moments and story.moments[-1].event is JobEvent.PLANNED:
                self._writes.observe(moment.time - story.moments[-1].time)
        elif moment.event is JobEvent.PREEMPTED:
            self._preempted[moment.reason] += 1
        elif moment.event is JobEvent.EVICTED and isinstance(story.record, Workload):
            self._evicted[story.queue if self._queues.admits(story.queue) else OVERFLOW, story.record.evicted_for] += 1
        elif moment.event is JobEvent.REMOVED:
            self._abandoned += 1

    def note_end(self, owns: Callable[[str], bool], old: Pod | Workload, new: Pod | Workload | None) -> None:
        if new and isinstance(old, Workload) and old.admission and owns(queue := old.admission.queue):
            self._finished[(queue if self._queues.admits(queue) else OVERFLOW,)] += 1

    def read(self) -> Readings:
        return {
            WAITS: {labels: histogram.copy() for labels, histogram in self._waits.items()},
            WRITES: {(): self._writes.copy()},
            PREEMPTED: {(reason.value,): self._preempted[reason] for reason in PreemptionReason},
            ABANDONED: {(): self._abandoned},
            EVICTED: dict(self._evicted),
            FINISHED: dict(self._finished),
        }
