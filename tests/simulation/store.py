"""A MemoryLedger in the place of Redis, which can lose its data, and a replica's link to it."""

import contextlib
import sys

from cache.ledger.memory import MemoryLedger
from cache.ledger.protocol import LedgerError
from tests.simulation.network import Link

_TIMEOUT = 5.0


class Store:
    def __init__(self, name="redis", ledger_class=MemoryLedger):
        self.name = name
        self.losses = 0
        self.full = False
        """It answers reads and refuses writes."""
        self.on_append = lambda link, payload: None
        self.blocked = []
        self._new = lambda: ledger_class(lambda: self.name)
        self._ledger, self._writes = self._new(), []

    @property
    def head(self):
        return self.do("read", sys.maxsize).head

    def do(self, method, *args):
        if method == "read":
            return _at_once(self._ledger.read(*args))
        self.check_writable()
        before = self.head
        result = _at_once(getattr(self._ledger, method)(*args))
        if self.head != before:
            self._writes.append((method, args))
            for wake in list(self.blocked):
                wake()
        return result

    def check_writable(self):
        if self.full:
            raise LedgerError("OOM")

    def flush(self):
        """The same server goes on, empty."""
        self.losses += 1
        self._ledger, self._writes = self._new(), []

    def fail_over(self, behind):
        """To a copy that lacks this many writes. With all of them lacking, it is a restart."""
        kept = self._writes[: max(0, len(self._writes) - behind)]
        self.flush()
        self.name += "+"
        full, self.full = self.full, False
        for method, args in kept:
            self.do(method, *args)
        self.full = full


class StoreLink(Link):
    error = LedgerError

    def __init__(self, loop, rng, store):
        super().__init__(loop, rng)
        self._store = store
        self.hangs_until = 0.0

    def no_answer(self):
        return LedgerError("no answer")

    def request(self, serve, timeout):
        """A server that hangs gets to each request when it wakes, whether or not the caller still waits."""
        hang = self.hangs_until - self.loop.now
        return super().request(serve, timeout, *(("late request", hang) if hang > 0 else ()))

    async def read(self, after):
        return await self.request(lambda: self._store.do("read", after), _TIMEOUT)

    async def append(self, head, payload, keep_from=0):
        def serve():
            page = self._store.do("append", head, payload, keep_from)
            if page.appended:
                self._store.on_append(self, payload)
            return page

        return await self.request(serve, _TIMEOUT)

    async def begin_turn(self, head, payload):
        return await self.request(lambda: self._store.do("begin_turn", head, payload), _TIMEOUT)

    async def restart(self, old_epoch, epoch, payload):
        await self.request(lambda: self._store.do("restart", old_epoch, epoch, payload), _TIMEOUT)

    async def probe(self):
        await self.request(self._store.check_writable, _TIMEOUT)

    async def wait(self, after, timeout):
        store, over = self._store, self.loop.create_future()

        def wake(*, timed_out=False):
            if not over.done() and (timed_out or store.head.number > after):
                over.set_result(None)

        if not self.cut:
            timer = self.loop.after(timeout, lambda: wake(timed_out=True))
            store.blocked.append(wake)
            try:
                wake()
                await over
            finally:
                timer.cancel()
                store.blocked.remove(wake)
        # Redis names the first later entry, not the last.
        return await self.request(lambda: after + 1 if store.head.number > after else None, _TIMEOUT)


def _at_once(coroutine):
    with contextlib.closing(coroutine):
        try:
            coroutine.send(None)
        except StopIteration as done:
            return done.value
    raise AssertionError("the ledger waited")
