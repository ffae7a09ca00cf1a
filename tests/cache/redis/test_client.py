import asyncio
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

import pytest
from cryptography import x509
from redis.exceptions import AuthenticationError, ConnectionError, RedisError

from cache.redis.client import describe, open_redis, passwords
from controlplane.sandbox.certificates import Authority
from controlplane.sandbox.redis_server import RedisServer
from tests.support.waiting import eventually

EVERYTHING = ("~*", "&*", "+@all")


async def ping(url, password_file=None):
    async with open_redis(url, password_file) as client:
        return await client.ping()


async def until(holds):
    """Polls through the errors of a server that is starting or failing over."""

    async def attempt():
        with suppress(RedisError):
            return await holds()

    await eventually(attempt, holds.__name__, seconds=60)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("localhost:6379", "must start with one of redis://"),
        ("http://:hunter@localhost", "must start with one of redis://"),
        ("redis://:hunter", "needs HOST"),
        ("redis://me:hunter", "needs HOST"),
        ("redis://:hunter@localhost:65536", "port from 1 to 65535"),
        ("redis://:hunter@a..b", "needs HOST"),
        ("redis://:hunter/hunter@localhost", "%2F"),
        ("redis://me:1?hunter@localhost", "%3F"),
        ("redis://:hunter#hunter@localhost", "%23"),
        ("redis://hunter@localhost", "could be a user or a password"),
        ("redis://localhost/hunter", "database must be a number"),
        ("redis://localhost/1?db=2", "gives db twice"),
        ("redis://localhost,localhost", "only redis\\+sentinel://"),
        ("redis://localhost?password=hunter&hunter", "option number 2 is unknown"),
        ("redis://localhost?ssl_ca_certs=ca", "unknown to redis://"),
        ("rediss://localhost?ssl_ca_cert=ca", "did you mean ssl_ca_certs"),
        ("rediss://localhost?ssl_check_hostname=false", "option number 1 is unknown"),
        ("rediss://localhost?ssl_ca_certs=", "has no value"),
        ("rediss://localhost?ssl_ca_certs=absent", "ssl_ca_certs: No such file"),
        ("rediss://localhost?ssl_keyfile=key", "without ssl_certfile"),
        ("unix://relative.sock", "absolute path"),
        ("redis+sentinel://:hunter@localhost", "must name the master"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        open_redis(url)
    assert "hunter" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "shown", "secrets"),
    [
        ("redis://[::1]:1/2", "redis://[::1]:1/2", []),
        ("rediss://me:a:b@c%2F@localhost", "rediss://me:***@localhost", ["a:b@c/"]),
        ("unix://:a@/run/r.sock?db=1", "unix://:***@/run/r.sock?db=1", ["a"]),
        (
            "redis+sentinel://:a@x,y:1/m?sentinel_password=b+",
            "redis+sentinel://:***@x,y:1/m?sentinel_password=***",
            ["a", "b+"],
        ),
    ],
)
def test_describing(url, shown, secrets):
    assert (describe(url), list(passwords(url))) == (shown, secrets)


def test_a_bad_url_is_not_described():
    assert describe("redis://:hunter/2@localhost") == "(an invalid Redis URL)"


@pytest.mark.parametrize(
    ("login", "content", "cause"),
    [("", b"\n", "one line"), ("", b"a\nb", "one line"), ("", b"\xff", "not UTF-8"), (":a@", b"a", "give only one")],
)
def test_a_bad_password_file_is_refused(tmp_path, login, content, cause):
    (tmp_path / "password").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        open_redis(f"redis://{login}localhost", tmp_path / "password")


async def test_password_acl_user_database_and_socket(binaries):
    async with RedisServer(
        "--requirepass", "a/b", "--user", "me", "on", ">mine", *EVERYTHING, "--unixsocket", "s"
    ) as server:
        host = f"127.0.0.1:{server.port}"
        async with open_redis(f"redis://:a%2Fb@{host}/3") as client:
            await client.set("key", "value")
        async with open_redis(f"unix://me:mine@{server.folder}/data/s?db=3") as client:
            assert await client.get("key") == b"value"
            assert (await client.client_info())["user"] == "me"
            assert "mine" not in repr(client)
        for login in ("", ":mine@", "me:wrong@"):
            with pytest.raises(AuthenticationError):
                await ping(f"redis://{login}{host}")


async def test_the_password_file_rotates(binaries, tmp_path):
    file = tmp_path / "password"
    file.write_bytes(b"\xef\xbb\xbffirst\r\n")
    async with (
        RedisServer("--user", "me", "on", ">first", *EVERYTHING) as server,
        open_redis(f"redis://me@127.0.0.1:{server.port}", file) as client,
    ):
        await client.execute_command("ACL", "SETUSER", "me", "resetpass", ">second")
        await client.connection_pool.disconnect()
        with pytest.raises(AuthenticationError):
            await client.ping()
        file.unlink()
        with pytest.raises(AuthenticationError, match="cannot read the password file"):
            await client.ping()
        file.write_text("second\n")
        assert await client.ping()


async def test_a_command_whose_connection_breaks_is_not_sent_again(redis_server):
    async with open_redis(redis_server.url) as client, open_redis(redis_server.url) as admin:

        async def blocked():
            return (await admin.info("clients"))["blocked_clients"]

        waiting = asyncio.create_task(client.blpop(["never"], 4))
        await until(blocked)
        await admin.client_kill_filter(_type="normal", skipme=True)
        with pytest.raises(ConnectionError):
            await waiting
        assert await client.ping()


async def test_tls_checks_both_ends(binaries, tmp_path):
    authority = Authority(tmp_path)
    pair = authority.client("rouse")
    async with RedisServer("--tls-auth-clients", "yes", tls=authority) as server:
        trust, identity = (
            f"ssl_ca_certs={authority.certificate}",
            f"ssl_certfile={pair.certificate}&ssl_keyfile={pair.key}",
        )
        assert await ping(f"{server.url}?{trust}&{identity}")
        with pytest.raises(ConnectionError, match="certificate verify failed"):
            await ping(f"{server.url}?{identity}")
        with pytest.raises(ConnectionError):
            await ping(f"{server.url}?{trust}")


async def test_tls_checks_the_host_name(binaries, tmp_path):
    class ForAnotherHost(Authority):
        def server(self):
            hosts = x509.SubjectAlternativeName([x509.DNSName("other.invalid")])
            return self._write(self._signer.issue(x509.Name.from_rfc4514_string("CN=other"), timedelta(days=1), hosts))

    authority = ForAnotherHost(tmp_path)
    async with RedisServer(tls=authority) as server:
        with pytest.raises(ConnectionError, match="mismatch"):
            await ping(f"{server.url}?ssl_ca_certs={authority.certificate}")


@pytest.mark.parametrize("scheme", ["redis", "rediss"])
async def test_sentinel_fails_over_and_closes_with_the_client(binaries, tmp_path, scheme):
    tls = Authority(tmp_path) if scheme == "rediss" else None
    trust = f"ssl_ca_certs={tls.certificate}" if tls else ""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        master = await enter(RedisServer("--requirepass", "data", tls=tls))
        following = ("--replicaof", "127.0.0.1", master.port, "--masterauth", "data")
        replica = await enter(RedisServer("--requirepass", "data", *following, tls=tls))
        gone = await enter(RedisServer(tls=tls, sentinel=True))
        gone.kill()
        sentinel = await enter(RedisServer("--requirepass", "watch", tls=tls, sentinel=True))
        direct = await enter(open_redis(f"{master.url}/2?password=data&{trust}"))
        await direct.set("key", "kept")
        await until(lambda: direct.wait(1, 100))
        admin = await enter(open_redis(f"{sentinel.url}?password=watch&{trust}"))
        await admin.execute_command("SENTINEL", "MONITOR", "main", "127.0.0.1", master.port, 1)
        timing = ("down-after-milliseconds", 1000, "failover-timeout", 3000)
        await admin.execute_command("SENTINEL", "SET", "main", "auth-pass", "data", *timing)

        async def replica_is_known():
            return any(each.get("master-link-status") == "ok" for each in await admin.sentinel_slaves("main"))

        async def only_the_admin_is_connected():
            return (await admin.info("clients"))["connected_clients"] == 1

        await until(replica_is_known)
        hosts = f"127.0.0.1:{gone.port},127.0.0.1:{sentinel.port}"
        client = open_redis(f"{scheme}+sentinel://:data@{hosts}/main/2?sentinel_password=watch&{trust}")
        async with client:
            await until(lambda: client.get("key"))
            master.kill()
            await until(lambda: client.set("after", 1))
            assert (await client.get("key"), (await client.info("server"))["tcp_port"]) == (b"kept", replica.port)
            assert not await only_the_admin_is_connected()
        await until(only_the_admin_is_connected)
