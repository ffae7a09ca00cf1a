"""Runs Python's cycle collector by the clock, so that it neither stalls the loop nor lets garbage pile up.

Left alone, it starts only when more objects have been made than freed, which in a steady process is never. Yet each
broken connection leaves a cycle that holds its buffers.
"""

import asyncio
import ctypes
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG, _NEVER = (200_000, 1), 2**30
"""More objects than a page of a list has, or each page would be searched several times before it is dropped."""
_YOUNG_EVERY, _FULL_EVERY = 1.0, 30.0
_LEAST_WORK, _MOST_SHARE = 1.0, 0.02  # of CPU: seconds between two searches, and their part of all
_QUICK_TO_SEARCH = 750_000  # blocks. Half are frozen modules, and the rest take about 0.1 s.
_GROWTH, _PAUSE = 1.25, 3600.0


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause garbage collection. Imports make many objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class GarbageCollector:
    """Collects young objects every second, and all objects when that is cheap or memory has grown.

    A full collection searches the whole state, which has hardly any cycles. In a large process it therefore waits
    until memory has grown by a quarter, and comes once an hour at most."""

    def __init__(self) -> None:
        self._looked_at = self._due_at_cpu = 0.0
        self._blocks = 0
        """Of a large process: after its last full collection, or once it has been large for an hour."""
        self._paused_at = 0.0

    def install(self, loop: asyncio.AbstractEventLoop) -> None:
        gc.freeze()  # The modules stay for good, and would be most of each search.
        gc.set_threshold(*_YOUNG, _NEVER)
        self._looked_at = self._paused_at = loop.time()
        loop.call_later(_YOUNG_EVERY, self._collect, loop)

    def _collect(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.call_later(_YOUNG_EVERY, self._collect, loop)
        gc.collect(1)
        if loop.time() >= self._looked_at + _FULL_EVERY and (began := time.process_time()) >= self._due_at_cpu:
            self._consider_full(loop.time())
            pause = max(_LEAST_WORK, (time.process_time() - began) / _MOST_SHARE)
            self._looked_at, self._due_at_cpu = loop.time(), began + pause

    def _consider_full(self, now: float) -> None:
        blocks = sys.getallocatedblocks()  # Itself a pass over the whole heap.
        if blocks < _QUICK_TO_SEARCH:
            _collect_all()
            self._blocks, self._paused_at = 0, now
        elif now >= self._paused_at + _PAUSE:
            if not self._blocks:
                self._blocks = blocks
            elif blocks > _GROWTH * self._blocks:
                _collect_all()
                self._blocks, self._paused_at = sys.getallocatedblocks(), now


def _collect_all() -> None:
    gc.collect()
    # glibc keeps what is freed in the midst of its heap, and the buffers of TLS connections wander through all of it.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
