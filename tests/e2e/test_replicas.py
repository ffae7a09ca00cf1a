"""Two replicas, with and without Redis."""

from unittest.mock import ANY

import pytest

from cache.redis.client import open_redis
from controlplane.sandbox import manifests
from controlplane.sandbox.network import get
from controlplane.scheduler.replication.shards import owner
from tests.e2e.cluster import eventually, reaches, records

AN_HOUR = "--lease-duration=1h"  # Within it, only a handover that was asked for can happen.


def identity(rouse):
    return records(rouse, "using Redis")[0]["replica"]


async def park_a_gang(operator, replicas):
    """Returns its pods, the replica that owns it, and the other."""
    pods = manifests.gang(operator.pod("train", gpus=8), 2)
    await operator.create(operator.node("a", gpus=8), *pods)
    named = owner(operator.name, tuple(await operator.lease_holders()))
    return pods, *sorted(replicas, key=lambda replica: identity(replica) != named)


async def test_either_replica_says_why_also_after_a_wipe_and_a_clean_stop_hands_over(operator, redis_server):
    replicas = await operator.replicas(2, AN_HOUR, redis_url=redis_server.url)
    pods, first, second = await park_a_gang(operator, replicas)
    answer = await operator.answer(first, pods[0], "Parked", reason="Resources")
    assert answer["owner"] == identity(first)
    # Only the owner has all of the timeline.
    same = answer | {"timeline": ANY, "replica": ANY}
    assert await operator.answer(second, pods[1], "Parked", reason="Resources") == same
    assert [await replica.metric("rouse_parked_jobs") for replica in (first, second)] == [1, 0]

    async with open_redis(redis_server.url) as redis:
        await redis.flushall()
    assert await operator.answer(second, pods[1], "Parked") == same

    assert await first.stop() == 0
    assert records(first)[-1]["message"] == "stopped"
    assert await operator.lease_holders() == [identity(second)]
    await operator.create(operator.node("b", gpus=8))
    assert sorted(await operator.bound(*pods)) == ["a", "b"]


async def test_a_killed_replica_loses_its_shards_and_its_lease(operator):
    pods, first, second = await park_a_gang(operator, await operator.replicas(2, "--lease-duration=5s"))
    await operator.answer(first, pods[0], "Parked")
    first.kill()
    await operator.create(operator.node("b", gpus=8))
    assert sorted(await operator.bound(*pods)) == ["a", "b"]

    async def swept():
        return await operator.lease_holders() == [identity(second)]

    await eventually(swept, "the dead replica's Lease is removed")


@pytest.mark.parametrize("crash", [False, True], ids=["stop", "kill"])
async def test_without_redis_a_standby_takes_over(operator, crash):
    replicas = await operator.replicas(2, "--lease-duration=5s" if crash else AN_HOUR, redis_url="")
    by_probe = {(await get(f"{replica.url}/readyz"))[1]: replica for replica in replicas}
    leader, standby = by_probe["ok\n"], by_probe["standing by\n"]
    running, waiting = operator.pod("running", gpus=8), operator.pod("waiting", gpus=8)
    await operator.create(operator.node("a", gpus=8), running, waiting)
    answer = await operator.answer(leader, waiting, "Parked")
    await operator.events(waiting, "FailedScheduling")

    async def repeated():
        return (await operator.why(standby, waiting)).get("lastTold") == answer["message"]

    await eventually(repeated, "the standby repeats what the pod was told")
    assert await standby.metric("rouse_binds_total") == 0

    if crash:
        leader.kill()
    else:
        assert await leader.stop() == 0
    await operator.create(operator.node("b", gpus=8))
    assert await operator.bound(running, waiting) == ["a", "b"]
    await reaches(standby, "rouse_standing_by", 0)
