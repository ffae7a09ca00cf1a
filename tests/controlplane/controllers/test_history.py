"""Keepers on a virtual clock."""

import asyncio
import copy
import functools
from random import Random
from types import SimpleNamespace

import pytest
from pytest import approx

from cache.state.quota.history import UsageHistory
from controlplane.controllers.history import KEY, HistoryKeeper
from controlplane.runtime.pulse import wall
from controlplane.runtime.settings import Settings
from tests.simulation.loop import Loop
from watchers.api.protocol import ApiError

GPU = ((("", "gpu"), 1),)


class World:
    """One ConfigMap and one Redis key."""

    def __init__(self):
        self.config_map, self.shared, self.refusal, self.redis_up = None, b"", None, True
        self.writes, self.events, self.replicas = 0, [], []

    async def call(self, method, path, body=None, timeout=None):
        await asyncio.sleep(0.01)
        if self.refusal is not None:
            raise ApiError(self.refusal, "no")
        if method != "POST" and not self.config_map:
            raise ApiError(404, "not found")
        if method != "GET":
            if self.config_map and body["metadata"].get("resourceVersion") != self.writes:
                raise ApiError(409, "conflict")
            self.writes += 1
            self.config_map = copy.deepcopy(body)
            self.config_map["metadata"] |= {"uid": "uid", "resourceVersion": self.writes}
        return copy.deepcopy(self.config_map)

    async def read(self):
        return self.shared if self.redis_up else None

    async def write(self, document, lifetime):
        self.shared = document if self.redis_up else self.shared
        return self.redis_up

    async def start(self, *, owns=True, redis=True, busy=False, dry_run=False):
        replica = SimpleNamespace(history=UsageHistory(1e12), owns=owns)
        replica.used = lambda: replica.history.consumed("queue", "team", wall()).get("gpu", 0)
        replica.charge = lambda sign: replica.history.charge("queue", "team", GPU, sign, wall())
        if busy:
            replica.charge(1)
        context = SimpleNamespace(
            api=self,
            state=replica,
            settings=Settings(namespace="rouse", dry_run=dry_run),
            rng=Random(0),
            wake=lambda: None,
            events=SimpleNamespace(post=lambda *event, warns: self.events.append(event)),
            owns=lambda _: replica.owns,
            may_write=lambda: not dry_run,
        )
        replica.keeper = HistoryKeeper(context, self if redis else None)
        replica.task = asyncio.create_task(replica.keeper.run())
        self.replicas.append(replica)
        await asyncio.sleep(0.1)
        return replica


@pytest.fixture
def world():
    return World()


def simulated(test):
    @functools.wraps(test)
    def run(world, **arguments):
        async def whole():
            await test(world, **arguments)
            for replica in world.replicas:
                replica.task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await replica.task

        loop = Loop()
        loop.wall = loop.time
        loop.run_until_complete(whole())
        loop.close()

    return run


@pytest.mark.parametrize(("redis", "wiped", "loss"), [(True, False, 4), (True, True, 31), (False, False, 31)])
@simulated
async def test_a_crash_loses_seconds(world, redis, wiped, loss):
    first = await world.start(redis=redis, busy=True)
    await asyncio.sleep(1000)
    first.task.cancel()
    world.shared = b"" if wiped else world.shared
    second = await world.start(redis=redis, busy=True)
    assert second.keeper.loaded
    assert first.used() - loss <= second.used() <= first.used()


@simulated
async def test_replicas_that_hand_the_shard_to_and_fro_count_use_once(world):
    first = await world.start(busy=True, redis=False)
    await asyncio.sleep(500)
    second = await world.start(owns=False, busy=True, redis=False)
    await asyncio.sleep(40)
    assert second.used() == approx(first.used(), abs=1)
    for _ in range(20):
        first.owns, second.owns = second.owns, first.owns
        await asyncio.sleep(50)
    assert [first.used(), second.used()] == approx([wall(), wall()], abs=1)


@simulated
async def test_nothing_is_written_while_nothing_is_used(world):
    replica = await world.start()
    await asyncio.sleep(500)
    await replica.keeper.flush()
    assert (world.writes, world.shared) == (0, b"")
    replica.charge(1)
    await asyncio.sleep(100)
    replica.charge(-1)
    await asyncio.sleep(40)
    written = world.writes, world.shared
    await asyncio.sleep(500)
    assert (world.writes, world.shared) == written
    assert (await world.start(redis=False)).used() == approx(100, abs=1.1)


@simulated
async def test_a_clean_stop_loses_nothing_and_a_dry_run_writes_nothing(world):
    shadow, replica = await world.start(busy=True, dry_run=True), await world.start(busy=True, owns=False)
    await asyncio.sleep(10)
    await shadow.keeper.flush()
    assert world.writes == 0
    await replica.keeper.flush()
    assert (await world.start(redis=False)).used() == approx(10, abs=1)


@pytest.mark.parametrize("data", [{KEY: '{"format":2}'}, {KEY: "garbage"}, {}])
@simulated
async def test_an_unreadable_checkpoint_is_reported_and_kept(world, data):
    world.config_map = {"metadata": {"uid": "uid"}, "data": data}
    replica = await world.start(busy=True)
    await asyncio.sleep(200)
    await replica.keeper.flush()
    assert (replica.keeper.loaded, world.writes, len(world.events)) == (True, 0, 1)
    assert "ConfigMap rouse/rouse-usage-history" in world.events[0][-1]
    world.config_map = None
    await asyncio.sleep(35)
    assert world.writes


@simulated
async def test_a_start_waits_for_the_api_server_but_not_for_a_permission_or_redis(world):
    first = await world.start(busy=True)
    await asyncio.sleep(100)
    await first.keeper.flush()
    first.task.cancel()
    world.refusal, world.redis_up = 0, False
    second = await world.start(busy=True)
    await asyncio.sleep(60)
    assert not second.keeper.loaded
    world.refusal = 403
    await asyncio.sleep(4)
    assert second.keeper.loaded
    world.refusal = None
    await asyncio.sleep(35)
    assert second.used() == approx(wall(), abs=2)
