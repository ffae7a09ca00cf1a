"""What has changed in the state since it was last asked."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cache.model.gang import JobKey
from cache.model.hints import Signal, Topic
from cache.model.queue import QueueId


@dataclass(slots=True)
class Changes:
    rows: set[int] = field(default_factory=set)
    """Nodes that may now take a pod which they could not take before."""
    signals: set[Signal] = field(default_factory=set)
    queues: set[QueueId] = field(default_factory=set)
    """Those whose use has changed."""
    jobs: dict[JobKey, None] = field(default_factory=dict)
    """In order of change, so that a run can be repeated."""


class Journal:
    """Where the parts of the state record their changes. A transaction mutes it, and so leaves no trace."""

    def __init__(self) -> None:
        self.muted = False
        self.events = 0
        """Rises with all that it records, unless that is `uncounted`."""
        self._changes = Changes()

    def room(self, row: int) -> None:
        if not self.muted:
            self.events += 1
            self._changes.rows.add(row)

    def signal(self, topic: Topic, subject: Hashable = None) -> None:
        if not self.muted:
            self.events += 1
            self._changes.signals.add(Signal(topic, subject))

    def queue(self, queue: QueueId) -> None:
        if not self.muted:
            self._changes.queues.add(queue)

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        before = self.events
        try:
            yield
        finally:
            self.events = before

    def job(self, key: JobKey) -> None:
        self.events += 1
        self._changes.jobs[key] = None

    def take(self) -> Changes:
        taken, self._changes = self._changes, Changes()
        return taken
