import pytest
import redis.exceptions
from redis.asyncio import Redis

from controlplane.sandbox.certificates import Authority
from controlplane.sandbox.network import LOOPBACK
from controlplane.sandbox.process import ProcessError
from controlplane.sandbox.redis_server import RedisServer
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("binaries")


async def ask(server, *command, **options):
    async with Redis.from_url(server.url, decode_responses=True, **options) as client:
        return await client.execute_command(*command)


async def test_it_comes_back_empty_on_the_same_port(redis_server):
    url = redis_server.url
    await ask(redis_server, "SET", "key", "value")
    await ask(redis_server, "SAVE")
    redis_server.kill()
    with pytest.raises(redis.exceptions.ConnectionError):
        await ask(redis_server, "PING")
    await redis_server.restart()
    assert (redis_server.url, await ask(redis_server, "DBSIZE")) == (url, 0)


async def test_password_and_tls(tmp_path):
    authority = Authority(tmp_path)
    trust = {"ssl_ca_certs": str(authority.certificate)}
    async with RedisServer("--requirepass", "open sesame", tls=authority) as server:
        assert await ask(server, "PING", password="open sesame", **trust)
        with pytest.raises(redis.exceptions.AuthenticationError):
            await ask(server, "PING", **trust)
    assert server.process.exit_code is not None
    assert not server.folder.exists()


async def test_a_replica_and_a_sentinel(redis_server):
    primary = (LOOPBACK, redis_server.port)
    await ask(redis_server, "SET", "key", "value")
    async with (
        RedisServer("--replicaof", *primary) as replica,
        RedisServer("--sentinel", "monitor", "main", *primary, 1, sentinel=True) as sentinel,
    ):

        async def copied():
            return (await ask(replica, "INFO"))["master_link_status"] == "up"

        await eventually(copied, "the replica is in sync")
        assert await ask(replica, "GET", "key") == "value"
        assert (await ask(sentinel, "INFO"))["master0"]["address"] == f"{LOOPBACK}:{redis_server.port}"


async def test_a_wrong_argument_is_quoted_and_leaves_nothing():
    server = RedisServer("--no-such-setting", "1")
    with pytest.raises(ProcessError, match="no-such-setting"):
        await server.__aenter__()
    assert not server.folder.exists()
