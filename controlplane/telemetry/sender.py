"""Hands batches to an exporter on a thread of its own.

Unlike the SDK's processor, it leaves the making of spans to that thread too, counts what it drops, logs an outage once,
and does not delay the end of the process.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


class ExportError(Exception):
    pass


class Sender(Generic[T]):
    def __init__(self, name: str, send: Callable[[list[T]], int], *, most: int, batch: int, delay: float) -> None:
        """`send` returns how many of the items it has sent rather than sampled out, or raises."""
        self._name, self._send, self._most, self._batch, self._delay = name, send, most, min(batch, most), delay
        self._items = deque[T]()
        self._some, self._enough = threading.Event(), threading.Event()
        self._closing = self.failing = False
        self.sent = self.errors = self._overflowed = self._lost = self._logged_at = 0
        self._thread = threading.Thread(target=self._run, name=f"export {name}", daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._overflowed + self._lost

    @property
    def crowded(self) -> bool:
        return 2 * len(self._items) > self._most

    @property
    def finished(self) -> bool:
        return not self._thread.is_alive()

    def put(self, item: T) -> None:
        if len(self._items) >= self._most:
            self._overflowed += 1
            return
        self._items.append(item)
        if not self._some.is_set():
            self._some.set()
        if len(self._items) >= self._batch and not self._enough.is_set():
            self._enough.set()

    def close(self) -> None:
        """Close the sender. What is queued is still sent, if the process lasts."""
        self._closing = True
        self._some.set()
        self._enough.set()

    def _run(self) -> None:
        while self._items or not self._closing:
            if not self._items:
                self._some.wait()
                self._some.clear()
                continue
            self._enough.clear()
            if len(self._items) < self._batch and not self._closing:
                self._enough.wait(self._delay)
            self._deliver([self._items.popleft() for _ in range(min(len(self._items), self._batch))])

    def _deliver(self, batch: list[T]) -> None:
        try:
            sent = self._send(batch)
        except Exception as error:
            self.errors, self._lost = self.errors + 1, self._lost + len(batch)
            # A collector that fails now and then must not fill the log either.
            if not self.failing and self.errors >= 2 * self._logged_at:
                self._logged_at = self.errors
                log.warning(f"cannot export {self._name}, so they are dropped", extra={"cause": str(error)})
            self.failing = True
        else:
            self.sent += sent
            self.failing = self.failing and not sent
