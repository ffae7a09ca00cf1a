"""Keeps Python's cycle collector from stalling the loop."""

import asyncio
import gc
import sys
import time

_YOUNG, _YOUNG_EVERY = (10_000, 5), 1.0
_WHEN_DUE, _NEVER = 20, 2**30
_QUICK_TO_SEARCH = 1_200_000  # blocks, which take about 0.1 s
_GROWTH, _PAUSE = 1.25, 3600.0


class Collector:
    """A full collection searches the whole view, which has hardly any cycles. In a large process it therefore waits
    until memory has grown by a quarter, and comes once an hour at most."""

    def __init__(self) -> None:
        self._blocks, self._time = 0, time.monotonic()

    def install(self, loop: asyncio.AbstractEventLoop) -> None:
        gc.set_threshold(*_YOUNG, _WHEN_DUE)
        gc.callbacks.append(self._on_collection)
        loop.call_later(_YOUNG_EVERY, self._collect_young, loop)

    def allows_full(self, blocks: int, now: float) -> bool:
        return blocks < _QUICK_TO_SEARCH or (blocks > _GROWTH * self._blocks and now > self._time + _PAUSE)

    def note_full(self, blocks: int, now: float) -> None:
        self._blocks, self._time = blocks, now

    def _collect_young(self, loop: asyncio.AbstractEventLoop) -> None:
        """Python counts objects made less objects freed, so records that replace others would pile up unsearched."""
        gc.collect(1)
        loop.call_later(_YOUNG_EVERY, self._collect_young, loop)

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"]:
            reading = sys.getallocatedblocks(), time.monotonic()
            if info["generation"] == 2:
                self.note_full(*reading)
            gc.set_threshold(*_YOUNG, _WHEN_DUE if self.allows_full(*reading) else _NEVER)
