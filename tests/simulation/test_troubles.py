"""One job's or one tenant's trouble must not become everyone's. All times are virtual."""

import asyncio
import math

import pytest

from tests.simulation.test_stories import cluster, until_bound
from tests.simulation.world import NAMESPACES, simulated
from watchers.api.protocol import ApiError


def delay_commits(process, seconds, slow=lambda entry: entry.assumed):
    """Stands for the time that planning takes, which a virtual clock does not count."""
    commit = process.replica.sync.commit

    async def delayed(entry, *rest):
        await asyncio.sleep(seconds if slow(entry) else 0)
        return await commit(entry, *rest)

    process.replica.sync.commit = delayed


@simulated
async def test_a_job_that_is_slow_to_plan_gets_a_turn_beside_a_busy_peer(world):
    slow, busy = await cluster(world, 100, 100)
    delay_commits(slow, 0.3)
    namespace = world.namespace_of(busy.name)
    for number in range(150):
        world.loop.after(number / 10, lambda number=number: world.submit(f"stream{number}", namespace, priority=1))
    await asyncio.sleep(1)
    assert await until_bound(world, *world.submit("gang", world.namespace_of(slow.name), pods=4, minimum=4)) < 3
    assert slow.replica.sync.conflicts >= 1


@simulated
async def test_a_gang_may_be_deleted_while_a_commit_is_under_way(world):
    [process] = await cluster(world, 1, replicas=1)
    gang = world.submit("gang", pods=2, minimum=2)
    await asyncio.sleep(0.5)
    delay_commits(process, 2)
    small = world.submit("small", NAMESPACES[1])
    await asyncio.sleep(0.2)
    for name in gang:
        world.delete(name)
    await until_bound(world, *small)
    assert world.processes == [process]


@simulated
async def test_binds_that_hang_in_one_namespace_hold_up_others_only_once(world):
    [process] = await cluster(world, 100, 100, 100, replicas=1)
    call = process.api.call

    async def hanging(method, path, *rest, **options):
        if path.endswith("/binding") and f"/{NAMESPACES[0]}/" in path:
            await asyncio.sleep(10)
            raise ApiError(500, "failed calling webhook")
        return await call(method, path, *rest, **options)

    process.api.call = hanging
    world.submit("bad", NAMESPACES[0], pods=200)
    await asyncio.sleep(1)
    assert await until_bound(world, *world.submit("first", NAMESPACES[1])) < 11
    await asyncio.sleep(60)
    assert await until_bound(world, *world.submit("later", NAMESPACES[1])) < 1


@pytest.mark.parametrize("redis", [True, False])
@simulated
async def test_a_stop_does_not_wait_for_a_bind_that_is_refused(world, redis):
    world.store = world.store if redis else None
    [process] = await cluster(world, 3, replicas=1)
    gang = world.submit("gang", pods=3, minimum=3)
    world.server.refusals[gang[2]] = math.inf
    await asyncio.sleep(5)
    process.stop()
    assert await world.until(lambda: not world.processes) < 4


@simulated
async def test_a_spare_member_takes_the_room_of_one_that_cannot_bind(world):
    await cluster(world, 3, replicas=1)
    gang = world.submit("gang", pods=4, minimum=3)
    world.server.refusals[gang[0]] = math.inf
    assert await until_bound(world, *gang[1:]) < 10


@simulated
async def test_a_lone_replica_without_redis_keeps_its_claims_through_a_long_stall(world):
    world.store = None
    [process] = await cluster(world, 2, replicas=1)
    commit = process.replica.sync.commit

    async def stalling(entry, *rest):
        process.freeze(8 if entry.assumed else 0)
        await asyncio.sleep(0.001)
        return await commit(entry, *rest)

    process.replica.sync.commit = stalling
    assert await until_bound(world, *world.submit("gang", pods=2, minimum=2)) < 12
