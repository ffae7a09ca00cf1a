"""The ledger of a replica that is the only active one."""

import asyncio
import contextlib
from collections.abc import Callable

from cache.ledger.protocol import Head, LedgerPage


class MemoryLedger:
    def __init__(self, server: Callable[[], str] = lambda: "memory") -> None:
        """`server` must change whenever somebody may have scheduled without this ledger."""
        self._server = server
        self._head = self._turn = Head()
        self._entries: dict[int, bytes] = {}
        self._appended = asyncio.Event()

    async def read(self, after: int) -> LedgerPage:
        return self._page(after)

    async def append(self, head: Head, payload: bytes, keep_from: int = 0) -> LedgerPage:
        if head.epoch and head == self._head:
            self._add(payload)
            while (oldest := next(iter(self._entries))) < min(keep_from, self._head.number):
                del self._entries[oldest]
        stands = head.epoch == self._head.epoch and self._entries.get(head.number + 1) == payload
        return self._page(head.number)._replace(appended=stands)

    async def begin_turn(self, head: Head, payload: bytes) -> LedgerPage:
        is_taken = self._head == self._turn != head
        if begins := bool(head.epoch) and head.epoch == self._head.epoch and head <= self._head and not is_taken:
            self._add(payload)
            self._turn = self._head
        return self._page(head.number)._replace(appended=begins)

    async def restart(self, old_epoch: str, epoch: str, payload: bytes) -> None:
        if self._head.epoch == old_epoch:
            self._head, self._entries = Head(epoch), {}
            self._add(payload)

    async def wait(self, after: int, timeout: float) -> int | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._head.number <= after:
                    await self._appended.wait()
                return self._head.number
        return None

    async def probe(self) -> None:
        """Do nothing, since memory is always available."""

    def _add(self, payload: bytes) -> None:
        self._head = Head(self._head.epoch, self._head.number + 1)
        self._entries[self._head.number] = payload
        self._appended.set()
        self._appended.clear()

    def _page(self, after: int) -> LedgerPage:
        first = max(after + 1, next(iter(self._entries), 1))
        entries = [(number, self._entries[number]) for number in range(first, self._head.number + 1)]
        return LedgerPage(self._server(), self._head, entries)
