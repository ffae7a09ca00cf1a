import asyncio
import gc
import weakref
from types import SimpleNamespace

import pytest

from controlplane.server import garbage
from controlplane.simulator.clock import VirtualLoop

SMALL, LARGE, HOUR = 400_000, 10_000_000, 3600


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def process(monkeypatch):
    """Its size and its share of a core are set by the test. It counts the passes over its heap."""
    loop, thresholds = VirtualLoop(0, 0), gc.get_threshold()
    process = SimpleNamespace(blocks=SMALL, share=1, measured=0, searched=0)
    process.run = lambda seconds: loop.run_until_complete(asyncio.sleep(seconds))

    def blocks():
        process.measured += 1
        return process.blocks

    def note(phase, info):
        process.searched += phase == "stop" and info["generation"] == 2

    monkeypatch.setattr(garbage, "sys", SimpleNamespace(getallocatedblocks=blocks))
    monkeypatch.setattr(garbage, "time", SimpleNamespace(process_time=lambda: process.share * loop.time()))
    garbage.GarbageCollector().install(loop)
    gc.callbacks.append(note)
    yield process
    gc.callbacks.remove(note)
    gc.unfreeze()
    gc.set_threshold(*thresholds)
    loop.close()


def test_an_old_cycle_is_freed_in_a_process_that_does_not_grow(process):
    cycle = Cycle()
    process.run(5)
    left = weakref.ref(cycle)
    del cycle
    process.run(60)
    assert left() is None


def test_an_idle_process_seldom_passes_over_its_heap(process):
    process.share = 0.003
    process.run(HOUR)
    assert 0 < process.searched == process.measured <= 12


def test_a_large_process_is_searched_only_after_growth_and_an_hour(process):
    searched = []
    for size, seconds in [(1, 2 * HOUR), (1.2, 2 * HOUR), (2, 60), (4, HOUR / 2), (4, HOUR)]:
        process.blocks = size * LARGE
        process.run(seconds)
        searched.append(process.searched)
    assert searched == [0, 0, 1, 1, 2]
