"""Two instances of Rouse in one cluster, with the default Lease. All times are virtual."""

import asyncio
import dataclasses

import pytest

from tests.simulation.store import Store
from tests.simulation.test_fallback import break_redis
from tests.simulation.test_stories import cluster, until_bound
from tests.simulation.world import NAMESPACES, simulated


async def second_instance(world, **settings):
    first_settings, world.settings = world.settings, dataclasses.replace(world.settings, instance="second", **settings)
    process = world.start(Store("another"))
    world.settings = first_settings
    await world.until(lambda: not process.replica.problem)
    return process


@simulated
async def test_an_instance_with_the_same_scheduler_name_binds_nothing_until_the_first_is_gone(world):
    [first] = await cluster(world, 3, replicas=1)
    second = await second_instance(world)
    pods = [world.submit(namespace, namespace)[0] for namespace in NAMESPACES]
    await asyncio.sleep(200)
    assert second.replica.has_rival_instance
    assert (first.replica.executor.workers.binds, second.replica.executor.workers.binds) == (3, 0)

    first.crash()
    world.add_node(3)
    assert await world.until(lambda: all(map(world.node_of, pods)), within=65) > 45
    assert not second.replica.has_rival_instance


@pytest.mark.parametrize("trouble", ["restart", "Redis is away", "the API server is away"])
@simulated
async def test_the_first_keeps_the_queues_through_trouble(world, trouble):
    [first] = await cluster(world, 1, replicas=1)
    second = await second_instance(world)
    if trouble == "restart":
        first.stop()
        await asyncio.sleep(40)
        first = world.start()
    elif trouble == "Redis is away":
        break_redis(world)
    else:
        for process, seconds in ((first, 105), (second, 100)):
            process.api.cut_until = world.loop.now + seconds
            process.api.break_watches()
    await asyncio.sleep(200)
    assert (first.replica.has_rival_instance, second.replica.has_rival_instance) == (False, True)


@simulated
async def test_a_first_instance_that_wakes_too_late_gives_way(world):
    [first] = await cluster(world, 1, replicas=1)
    second = await second_instance(world)
    first.freeze(100)
    await asyncio.sleep(99)
    await until_bound(world, *world.submit("holder"))
    world.submit("late")
    await asyncio.sleep(100)
    assert (first.replica.has_rival_instance, second.replica.has_rival_instance) == (True, False)
    assert first.replica.executor.workers.binds == 0


@simulated
async def test_a_dry_run_is_no_rival(world):
    world.add_node(1)
    await second_instance(world, dry_run=True)
    real = world.start()
    assert await until_bound(world, *world.submit("job")) < 5
    assert not real.replica.has_rival_instance
