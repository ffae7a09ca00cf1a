"""Ways for the Redis at one address to lose data."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

from redis.asyncio import Redis
from redis.exceptions import RedisError

from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.network import LOOPBACK
from controlplane.sandbox.redis_server import RedisServer
from loadtests.watching import until

_LONGEST_LULL = 1.5


class FaultyRedis:
    def __init__(self, sandbox: Sandbox) -> None:
        self._first = self._master = sandbox.redis
        self._url, self._port = sandbox.redis.url, sandbox.redis.port
        self._silent_port = sandbox.reserve_port()
        self._servers = AsyncExitStack()
        self.entries_lost = self.used_bytes = self.peak_bytes = self.longest_ledger = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._servers.aclose()

    async def flush(self) -> None:
        async with Redis.from_url(self._url) as master:
            await master.flushall()

    async def restart_empty(self, seconds_down: float) -> None:
        self._master.kill()
        await asyncio.sleep(seconds_down)
        self._master = self._first
        await self._master.start()

    async def fail_over(self, seconds_cut_off: float) -> None:
        """A real replica syncs, is cut off while the master goes on, and is then promoted at the master's address."""
        heir = await self._servers.enter_async_context(RedisServer("--replicaof", LOOPBACK, self._port))
        async with Redis.from_url(heir.url) as replica, Redis.from_url(self._url) as master:

            async def in_sync() -> bool:
                return bool((await replica.info("replication"))["master_link_status"] == "up")

            async def lag() -> int:
                return max(0, await _ledger(master, "entries-added") - await _ledger(replica, "entries-added"))

            await until(in_sync, "the Redis replica to sync", 30)
            await self.next_entry()
            await replica.replicaof(LOOPBACK, self._silent_port)
            await asyncio.sleep(seconds_cut_off)
            await self.next_entry()
            self.entries_lost += await lag()
            self._master.kill()
            self._master = heir
            await replica.replicaof("NO", "ONE")
            await replica.config_set("port", self._port)

    async def next_entry(self, mentioning: str = "") -> None:
        """Returns just after the ledger gets such an entry, or after a short while without one."""
        with suppress(TimeoutError, RedisError, OSError):
            async with asyncio.timeout(_LONGEST_LULL), Redis.from_url(self._url) as master:
                while True:
                    ledgers: Any = dict.fromkeys(await master.keys("*:ledger"), "$")
                    if not ledgers or mentioning in str(await master.xread(ledgers, block=0)):
                        return

    async def measure(self) -> None:
        try:
            async with Redis.from_url(self._url) as master:
                self.used_bytes = (await master.info("memory"))["used_memory"]
                self.peak_bytes = max(self.peak_bytes, self.used_bytes)
                self.longest_ledger = max(self.longest_ledger, await _ledger(master, "length"))
        except (RedisError, OSError):
            return  # A fault is under way.


async def _ledger(redis: Redis, figure: str) -> int:
    streams: list[Any] = [await redis.xinfo_stream(key) for key in await redis.keys("*:ledger")]
    return sum(stream[figure] for stream in streams)
