"""Looks up queues, flavors and classes for a reconciliation, and tracks which Workloads depend on each answer."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from cache.model.cluster import PriorityClass
from cache.model.queue import Check, Flavor, QueueId, QueueRef, Route, Stop
from cache.state.counts import drop_from
from cache.state.quota.queues import Queues
from watchers.readers.fields import Raw
from watchers.workloads.members import Key

_Argument = TypeVar("_Argument", bound=Hashable)
_Value = TypeVar("_Value")
_Question = tuple[Callable[[Any], object], Hashable]


class QueueFacts(NamedTuple):
    """The settings of a queue that a Workload's life cycle depends on."""

    valid: bool = False
    stop: Stop = Stop.NONE
    checks: tuple[Check, ...] = ()
    takes_suspended_jobs: bool = False
    run_time: int | None = None
    """The limit for work that states none, if run times are enforced."""


class Facts:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self.workload_classes: dict[str, int] = {}
        self.pod_classes: dict[str, PriorityClass] = {}
        self.runtimes: dict[tuple[str, str], Raw] = {}
        self._reader: Key | None = None
        self._answers: dict[_Question, object] = {}
        self._readers: dict[_Question, dict[Key, None]] = {}
        self._questions: dict[Key, list[_Question]] = {}

    def begin(self, reader: Key | None) -> None:
        """Attribute the following lookups to `reader`, and forget its earlier ones."""
        self._reader = reader
        if reader is None:
            return
        for question in self._questions.pop(reader, ()):
            drop_from(self._readers, question, reader)
            if question not in self._readers:
                self._answers.pop(question, None)

    def outdated(self) -> list[Key]:
        """Return the readers for which some lookup would now give another answer."""
        keys: list[Key] = []
        for (lookup, argument), answer in self._answers.items():
            if (current := lookup(argument)) != answer:
                self._answers[lookup, argument] = current
                keys += self._readers[lookup, argument]
        return keys

    def route(self, ref: QueueRef) -> Route | None:
        return self._ask(self._queues.route, ref)

    def direct(self, ref: QueueRef) -> Route | None:
        return self._ask(self._direct, ref)

    def policy(self, queue: QueueId) -> QueueFacts:
        return self._ask(self._policy, queue)

    def flavor(self, name: str) -> Flavor | None:
        return self._ask(self._flavor, name)

    def workload_priority(self, name: str) -> int | None:
        return self._ask(self.workload_classes.get, name)

    def pod_priority(self, name: str) -> PriorityClass | None:
        """Return the PriorityClass of this name, or for the empty name the cluster's default."""
        return self._ask(self._pod_class, name)

    def get(self, key: tuple[str, str], /) -> Raw | None:
        """Return the training runtime with this namespace and name."""
        return self._ask(self.runtimes.get, key)

    def _ask(self, lookup: Callable[[_Argument], _Value], argument: _Argument) -> _Value:
        answer, question = lookup(argument), (lookup, argument)
        if self._reader and self._reader not in self._readers.setdefault(question, {}):
            self._readers[question][self._reader] = None
            self._questions.setdefault(self._reader, []).append(question)
            self._answers.setdefault(question, answer)
        return answer

    def _direct(self, ref: QueueRef) -> Route | None:
        return self._queues.direct(ref, ref.namespace)

    def _policy(self, queue: QueueId) -> QueueFacts:
        if account := self._queues.accounts.get(queue):
            return QueueFacts(
                not account.problem,
                account.stop,
                account.queue.checks,
                account.queue.takes_suspended_jobs,
                account.policy.default_run_time,
            )
        return QueueFacts()

    def _flavor(self, name: str) -> Flavor | None:
        return self._queues.flavors.get(name)

    def _pod_class(self, name: str) -> PriorityClass | None:
        if name:
            return self.pod_classes.get(name)
        defaults = (each for each in self.pod_classes.values() if each.default)
        return min(defaults, key=lambda each: each.value, default=None)
