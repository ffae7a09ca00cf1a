"""Redis that is away, guarded, or failing over."""

import asyncio
import json
import signal
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from cache.redis.client import open_redis
from controlplane.sandbox.certificates import Authority
from controlplane.sandbox.network import LOOPBACK, get
from controlplane.sandbox.redis_server import RedisServer
from tests.e2e.cluster import PATIENCE, eventually, reaches, records

ACL = (
    "~rouse:* -@all +select +client|setinfo +info +multi +exec +eval +del +expire"
    " +xadd +xrange +xrevrange +xread +hset +hget +hdel +hincrby"
)


def warnings(rouse):
    return [record for record in records(rouse) if record["level"] == "warning"]


async def stay_ready(replicas):
    while True:
        for rouse in replicas:
            status, text = await get(f"{rouse.url}/readyz")
            assert status == 200, text
        await asyncio.sleep(0.1)


@asynccontextmanager
async def gone(server):
    server.kill()
    yield
    await server.start()


@asynccontextmanager
async def full(server):
    async with open_redis(server.url) as admin:
        await admin.config_set("maxmemory", 1)
        yield
        await admin.config_set("maxmemory", 0)


@asynccontextmanager
async def hanging(server):
    server.process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.signal(signal.SIGCONT)


@pytest.mark.parametrize("outage", [gone, full, hanging])
async def test_one_leader_schedules_while_redis_is_away_and_all_return(operator, redis_server, outage):
    replicas = await operator.replicas(2, "--lease-duration=5s", redis_url=redis_server.url)
    during, extra = operator.pod("during", gpus=8), operator.pod("extra", gpus=8)
    await operator.create(operator.node("a", gpus=8))
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(stay_ready(replicas))
        async with outage(redis_server):
            await operator.create(during)
            assert await operator.bound(during) == ["a"]
            await operator.create(extra)
            for rouse in replicas:
                await reaches(rouse, "rouse_ledger_fallback", 1)
                assert await rouse.metric("rouse_ledger_up") == 0
                ledger = json.loads((await get(f"{rouse.url}/api/v1/shards"))[1])["ledger"]
                assert (ledger["kind"], ledger["up"], ledger["fallback"]) == ("memory", False, True)
                assert "the ledger is away" in warnings(rouse)[0]["message"]
        for rouse in replicas:
            await reaches(rouse, "rouse_ledger_fallback", 0)
            await reaches(rouse, "rouse_replicas", 2)
            await operator.answer(rouse, extra, "Parked")
        await operator.create(operator.node("b", gpus=8))
        assert await operator.bound(extra) == ["b"]
        watching.cancel()


async def test_replicas_start_without_redis_and_outlive_their_leader(operator, redis_server):
    redis_server.kill()
    replicas = [operator.start("--lease-duration=5s", redis_url=redis_server.url) for _ in range(2)]
    first, second = operator.pod("first"), operator.pod("second")
    await operator.create(operator.node("a"), first)
    await operator.bound(first)
    for rouse in replicas:
        await rouse.wait_ready(PATIENCE)
    [leader] = [rouse for rouse in replicas if await rouse.metric("rouse_ledger_epochs_total")]
    leader.kill()
    await operator.create(second)
    await operator.bound(second)


async def test_replicas_stop_cleanly_as_redis_goes(operator, redis_server):
    replicas = await operator.replicas(2, "--lease-duration=30s", redis_url=redis_server.url)
    # One is stopped while Redis hangs, the other while it is gone.
    redis_server.process.signal(signal.SIGSTOP)
    assert await replicas[0].stop() == 0
    redis_server.kill()
    assert await replicas[1].stop() == 0
    assert await operator.lease_holders() == []


async def test_a_limited_user_is_enough_and_no_password_is_logged(operator, redis_server, tmp_path):
    right, wrong, file = "right-s3cret", "wrong-s3cret", tmp_path / "password"
    file.write_text(wrong)
    address = f"{LOOPBACK}:{redis_server.port}/3"
    async with open_redis(redis_server.url) as admin:
        await admin.execute_command("ACL", "SETUSER", "rouse", "on", f">{right}", *ACL.split())
        replicas = [
            operator.start("--log-level=debug", redis_url=f"redis://rouse:{right}@{address}"),
            operator.start("--log-level=debug", "--redis-password-file", file, redis_url=f"redis://rouse@{address}"),
        ]
        await eventually(
            lambda: any("password" in each.get("cause", "") for each in warnings(replicas[1])), "a warning"
        )
        file.write_text(right)
        for rouse in replicas:
            await rouse.wait_ready(PATIENCE)
            await reaches(rouse, "rouse_replicas", 2)

        pod = operator.pod("train")
        await operator.create(pod)
        for rouse in replicas:
            await operator.answer(rouse, pod, "Parked")
        await operator.create(operator.node("a"))
        await operator.bound(pod)
        await operator.settle()
        assert [await rouse.stop() for rouse in replicas] == [0, 0]
        assert [entry for entry in await admin.acl_log() if entry["reason"] != "auth"] == []
    assert not any("s3cret" in rouse.log for rouse in replicas)


async def test_a_sentinel_failover_over_tls(operator, tmp_path):
    tls = Authority(tmp_path)
    trust = f"ssl_ca_certs={tls.certificate}"
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        master = await enter(RedisServer(tls=tls))
        await enter(RedisServer("--replicaof", LOOPBACK, master.port, tls=tls))
        sentinel = await enter(RedisServer(tls=tls, sentinel=True))
        direct, admin = [await enter(open_redis(f"{server.url}?{trust}")) for server in (master, sentinel)]
        await eventually(lambda: direct.wait(1, 100), "the copy is in sync")
        await admin.execute_command("SENTINEL", "MONITOR", "main", LOOPBACK, master.port, 1)
        await admin.execute_command("SENTINEL", "SET", "main", "down-after-milliseconds", 1500)
        await admin.execute_command("SENTINEL", "SET", "main", "failover-timeout", 3000)
        replicas = await operator.replicas(2, redis_url=f"rediss+sentinel://{LOOPBACK}:{sentinel.port}/main?{trust}")
        before, during, extra = (operator.pod(name, gpus=4) for name in ("before", "during", "extra"))
        await operator.create(operator.node("a", gpus=8), before)
        await operator.bound(before)
        epochs = await replicas[0].metric("rouse_ledger_epochs_total")

        master.kill()
        await operator.create(during, extra)
        assert await operator.bound(during) == ["a"]
        for rouse in replicas:
            await rouse.wait_ready(PATIENCE)
            await operator.answer(rouse, extra, "Parked")
        assert await replicas[0].metric("rouse_ledger_epochs_total") > epochs
