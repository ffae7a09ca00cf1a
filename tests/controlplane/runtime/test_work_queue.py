import asyncio
import math

from controlplane.runtime.pulse import now
from controlplane.runtime.work_queue import WorkQueue
from tests.watchers.api.fakes import in_virtual_time, running
from watchers.backoff import Backoff


def queue_of(log, *, takes=0, results=(), **options):
    left = list(results)

    async def work(key):
        log.append((key, round(now(), 3)))
        await asyncio.sleep(takes)
        result = left.pop(0) if left else True
        if isinstance(result, Exception):
            raise result
        return result

    return WorkQueue(work, **options)


@in_virtual_time
async def test_keys_go_by_rank_and_then_in_order_and_each_waits_once():
    queue = queue_of(log := [], takes=1)
    for key, rank in (("a", (2,)), ("b", (1,)), ("c", (2,)), ("a", (2,)), ("d", (0,))):
        queue.add(key, rank)
    queue.discard("d")
    async with running(queue):
        await asyncio.sleep(10)
    assert log == [("b", 0), ("a", 1), ("c", 2)]


@in_virtual_time
async def test_a_key_that_is_added_during_its_turn_gets_another_afterwards():
    async with running(queue_of(log := [], takes=1, workers=4)) as queue:
        for _ in range(3):
            queue.add(None)
            await asyncio.sleep(0.1)
        await asyncio.sleep(10)
    assert log == [(None, 0), (None, 1)]


@in_virtual_time
async def test_failures_back_off_until_a_success(internal_errors):
    results = [False, KeyError("bug"), False, False, True, False]
    async with running(queue_of(log := [], results=results, backoff=Backoff(1, 4))) as queue:
        queue.add("a")
        await asyncio.sleep(20)
        queue.add("a")
        await asyncio.sleep(20)
    assert [time for _, time in log] == [0, 1, 3, 7, 11, 20, 21]
    assert isinstance(internal_errors.pop(), KeyError)


@in_virtual_time
async def test_the_earliest_delay_counts():
    async with running(queue_of(log := [])) as queue:
        for seconds in (5, 2, 9):
            queue.add_after("a", seconds)
        await asyncio.sleep(20)
    assert log == [("a", 2)]


@in_virtual_time
async def test_the_pace_spaces_starts_and_can_stop_them():
    gaps = [2]
    async with running(queue_of(log := [], workers=8, pace=lambda: gaps[-1])) as queue:
        for key in "abcd":
            queue.add(key)
        await asyncio.sleep(3)
        gaps.append(math.inf)
        await asyncio.sleep(7.5)
        gaps.append(0)
        queue.notify()
        await asyncio.sleep(1)
    assert log == [("a", 0), ("b", 2), ("c", 10.5), ("d", 10.5)]


async def test_a_queue_that_is_paused_from_the_start_looks_again_at_a_real_time():
    queue = WorkQueue(lambda _: asyncio.sleep(0, True), pace=lambda: float("inf"))
    queue.add("key")
    assert 0 < queue._next_look() - asyncio.get_running_loop().time() < 2
