"""On a virtual clock."""

import asyncio

import pytest

from controlplane.runtime.cached import Cached
from controlplane.runtime.steps import at_once, paced
from tests.simulation.loop import Loop


def on_a_virtual_clock(story):
    with asyncio.Runner(loop_factory=Loop) as runner:
        return runner.run(story())


class Maker:
    def __init__(self, seconds):
        self.seconds, self.made = seconds, 0

    async def __call__(self):
        await asyncio.sleep(self.seconds)
        self.made += 1
        return self.made


def test_it_is_made_once_for_all_and_kept_for_ten_times_its_cost():
    async def story():
        kept, make = Cached(), Maker(0.1)
        assert await asyncio.gather(kept.get(make), kept.get(make)) == [1, 1]
        await asyncio.sleep(0.9)
        assert await kept.get(make) == 1
        await asyncio.sleep(0.2)
        assert None not in kept
        assert await kept.get(make) == 2

    on_a_virtual_clock(story)


def test_a_slow_one_serves_while_the_next_is_made_but_a_right_never_outlives_its_time():
    async def story():
        slow, right, make, review = Cached(), Cached(seconds=30), Maker(2), Maker(2)
        await asyncio.gather(slow.get(make), right.get(review))
        await asyncio.sleep(31)
        assert (await slow.get(make), await right.get(review)) == (1, 2)
        await asyncio.sleep(1)
        assert await slow.get(make) == 2

    on_a_virtual_clock(story)


def test_it_is_bounded_and_keeps_no_error():
    async def fail():
        raise OSError

    async def story():
        kept = Cached(2, seconds=30)
        for key in "abc":
            await kept.get(Maker(0), key)
        with pytest.raises(OSError):
            await kept.get(fail, "d")
        assert [key in kept for key in "abcd"] == [False, True, True, False]

    on_a_virtual_clock(story)


async def test_paced_work_lets_the_loop_run():
    def until(flag):
        while not flag:
            yield
        return "done"

    flag = []
    asyncio.get_running_loop().call_soon(flag.append, True)
    assert await paced(until(flag)) == at_once(until(flag)) == "done"
