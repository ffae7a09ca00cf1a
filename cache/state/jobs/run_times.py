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
_KEPT = 6  # Longer memories predict worse: people work in bursts of similar jobs.
_VARYING = re.compile(r"(?<=[-.])[bcdfghj-np-tv-xz0-9]{5,10}$|[0-9a-f]{8,}|[0-9]+")


class RunTimes:
    def __init__(self) -> None:
        self.samples = OrderedDict[str, tuple[int, ...]]()
        """By the digest of a class or of a wider one, the latest run times. The least recently used come first."""
        self.changes = 0
        self.news: set[QueueId] = set()
        """The queues in which a kind of job has finished for the first time."""
        self._last: dict[str, object] = {}

    def of(self, job_class: JobClass) -> RunTime:
        """Return the run time by the narrowest class that has any samples."""
        for width, digest in enumerate(_digests(job_class)):
            if found := self.samples.get(digest):
                return RunTime(job_class.stated, sorted(found), is_close=width < 2)
        return RunTime(job_class.stated)

    def learn(self, job_class: JobClass, seconds: float, job: object) -> None:
        """Note a run time. Of the pods of one `job`, the last to end counts."""
        for digest in _digests(job_class):
            if (known := self.samples.pop(digest, None)) is None:
                self.news.add(job_class.queue)
            known = (known or ())[: -1 if self._last.get(digest) == job else None]
            self.samples[digest], self._last[digest] = (*known, max(1, int(seconds)))[-_KEPT:], job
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
    classes = [(user, queue, stem, pods, weight, stated), (user, queue, *similar), (user, queue, stem), (user, queue)]
    return tuple(hashlib.blake2b(repr(each).encode(), digest_size=6).hexdigest() for each in classes)
