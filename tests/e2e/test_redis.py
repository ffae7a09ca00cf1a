"""Redis that is away, guarded, or failing over."""

import signal
from contextlib import AsyncExitStack

from cache.redis_client import open_redis
from controlplane.sandbox.certificates import Authority
from controlplane.sandbox.network import LOOPBACK
from controlplane.sandbox.redis_server import RedisServer
from tests.e2e.cluster import PATIENCE, eventually, reaches, records, unready

ACL = (
    "~rouse:* -@all +select +client|setinfo +info +multi +exec +eval +del +expire"
    " +xadd +xrange +xrevrange +xread +hset +hget +hdel +hincrby"
)


def warnings(rouse):
    return [record for record in records(rouse) if record["level"] == "warning"]


async def test_an_outage_shows_and_passes(operator, redis_server):
    replicas = await operator.replicas(2, redis_url=redis_server.url)
    await operator.create(operator.node("a"))
    redis_server.kill()
    for rouse in replicas:
        await unready(rouse, "the ledger is away")
        assert [await rouse.metric(f"rouse_{name}") for name in ("ledger_up", "ready", "api_server_up")] == [0, 0, 1]
        assert "the ledger is away" in warnings(rouse)[0]["message"]
    pod = operator.pod("train")
    await operator.create(pod)
    await operator.answer(replicas[0], pod, "Waiting")

    await redis_server.start()
    assert await operator.bound(pod) == ["a"]
    for rouse in replicas:
        await reaches(rouse, "rouse_ready", 1)
        assert records(rouse, "the ledger answers again")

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
        await unready(replicas[1], "password")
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
