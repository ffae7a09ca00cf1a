"""Parked classes that wait for quota. Freed quota costs one test for each queue and flavor resource it may help."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from cache.heap import KeyedHeap
from cache.model.hints import QuotaRoom, Topic
from cache.model.queue import FlavorResource, QueueId
from cache.state.counts import drop_from
from cache.state.journal import Changes
from cache.state.quota.queues import Queues

S = TypeVar("S", bound=Hashable)

_Want = tuple[QueueId, FlavorResource]
_UNKNOWN = ""


class QuotaHints(Generic[S]):
    """Files each want under the queue whose ceiling last stopped it, since only a change below that queue can help."""

    def __init__(self, queues: Queues) -> None:
        self._queues, self._version = queues, queues.version
        self._waits: dict[_Want, KeyedHeap[tuple[S, int], int]] = {}
        self._limit_of: dict[_Want, QueueId] = {}
        self._by_limit: dict[QueueId, dict[_Want, None]] = {}

    def add(self, parked: S, hint: QuotaRoom) -> None:
        want = hint.queue, hint.flavor_resource
        self._waits.setdefault(want, KeyedHeap()).put((parked, hint.amount), hint.amount)
        self._file(want, _UNKNOWN)

    def remove(self, parked: S, hint: QuotaRoom) -> None:
        if (waits := self._waits.get(want := (hint.queue, hint.flavor_resource))) is not None:
            waits.discard((parked, hint.amount))
            if not waits:
                del self._waits[want]
                drop_from(self._by_limit, self._limit_of.pop(want), want)

    def requeued_by(self, changes: Changes) -> list[S]:
        roots = {signal.subject for signal in changes.signals if signal.topic is Topic.QUOTA_FREED}
        if not (roots and self._waits):
            return []
        if self._version != self._queues.version:
            self._version = self._queues.version
            for want in self._waits:
                self._file(want, _UNKNOWN)
        accounts = self._queues.accounts
        changed = filter(None, map(accounts.get, {*changes.queues, *map(str, roots)}))
        limits = sorted({_UNKNOWN, *(above.queue.id for account in changed for above in account.path())})
        requeued: list[S] = []
        for want in [want for limit in limits for want in self._by_limit.get(limit, ())]:
            account, waits = accounts.get(want[0]), self._waits[want]
            if account and account.root.queue.id in roots and (least := waits.first()):
                room, limit = account.bottleneck(want[1])
                if least[0] <= room:
                    requeued += [parked for parked, amount in waits if amount <= room]
                self._file(want, limit.queue.id if room < least[0] else _UNKNOWN)
        return requeued

    def _file(self, want: _Want, limit: QueueId) -> None:
        if (old := self._limit_of.get(want, limit)) != limit:
            drop_from(self._by_limit, old, want)
        self._limit_of[want] = limit
        self._by_limit.setdefault(limit, {})[want] = None
