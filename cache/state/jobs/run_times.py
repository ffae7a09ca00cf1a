"""Learns how long work runs from the last few jobs like it. A prediction orders and backfills, and never ends a job."""

import hashlib
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from cache.model.pod import Pod
from cache.model.queue import QueueId
from cache.model.resources import CPU, is_accelerator
from cache.model.run_time import JobClass, RunTime
from cache.model.shape import Shape
from cache.model.terms import Terms
from cache.model.workload import Workload

MOST_KEYS = 8192
_KEPT = 2  # Longer memories predict worse: people work in bursts of similar jobs.
_WHOLE = 1_000_000  # parts of a stated run time
_VARYING = re.compile(r"(?<=[-.])[bcdfghj-np-tv-xz0-9]{5,10}$|[0-9a-f]{8,}|[0-9]+")


class RunTimes:
    def __init__(self) -> None:
        self.samples = OrderedDict[str, tuple[int, ...]]()
        """By the digest of a class, its latest run times. The least recently used classes come first.

        They are in seconds or, for jobs that stated a run time, in millionths of that."""
        self.changes = 0
        self.news: set[QueueId] = set()
        """The queues in which a kind of job has finished for the first time."""
        self._last: dict[str, object] = {}

    def of(self, job_class: JobClass) -> RunTime:
        """Return the run time by the last jobs of the class and of two wider ones, so the most similar count most.

        A user's first job, if it states nothing, is expected to last as long as the longest of the queue's last."""
        same, similar, named, of_user, of_queue = (self.samples.get(each, ()) for each in _digests(job_class))
        own, stated = sorted((*same, *similar, *(named or of_user))), job_class.stated
        if stated:
            return RunTime(stated, [max(1, each * stated // _WHOLE) for each in own], is_own=bool(own))
        return RunTime(None, own or sorted(of_queue)[-1:], is_own=bool(own))

    def learn(self, job_class: JobClass, seconds: float, job: object) -> None:
        """Note a run time. Of the pods of one `job`, the last to end counts."""
        sample = min(seconds / job_class.stated, 1) * _WHOLE if job_class.stated else seconds
        for digest in _digests(job_class):
            if (known := self.samples.pop(digest, None)) is None:
                self.news.add(job_class.queue)
            known = (known or ())[: -1 if self._last.get(digest) == job else None]
            self.samples[digest], self._last[digest] = (*known, max(1, int(sample)))[-_KEPT:], job
        self.changes += 1
        self._trim()

    def restore(self, stored: Mapping[str, Sequence[int]]) -> None:
        """Take in what was learned before this replica started. What it has seen itself is newer."""
        own, self.samples = self.samples, OrderedDict((key, tuple(each[-_KEPT:])) for key, each in stored.items())
        self.samples.update(own)
        self._trim()

    def _trim(self) -> None:
        while len(self.samples) > MOST_KEYS:
            self._last.pop(self.samples.popitem(last=False)[0], None)


def class_of(work: Pod | Workload, terms: Terms, queue: QueueId) -> JobClass:
    if isinstance(work, Pod):
        name = work.owner.name if work.owner else work.membership.gang.name if work.membership else work.name
        size = 1 + bool(work.membership), _weight(work.shape)
    else:
        name, sets = work.made_for.name if work.made_for else work.name, work.templates
        size = sum(each.size for each in sets), sum(each.size * _weight(each.pod.shape) for each in sets)
    return JobClass(terms.user or f"namespace {work.namespace}", queue, _VARYING.sub("", name), size, terms.run_time)


def _weight(shape: Shape) -> int:
    requests = dict(shape.requests)
    return sum(amount for name, amount in shape.requests if is_accelerator(name)) or requests.get(CPU, 0)


@lru_cache(maxsize=4096)
def _digests(job_class: JobClass) -> tuple[str, ...]:
    """Return the keys of the class and of ever wider ones. They are stored, so they must stay as they are."""
    user, queue, stem, (pods, weight), stated = job_class
    similar = (stem, stated) if stated else (stem, weight.bit_length())
    classes = [(user, stem, pods, weight, stated), (user, *similar), (user, stem), (user,), ()]
    keys = (repr((queue, bool(stated), *each)).encode() for each in classes)
    return tuple(hashlib.blake2b(key, digest_size=6).hexdigest() for key in keys)
