import pytest

from cache.ledger.protocol import Head, LedgerError
from cache.ledger.stream import RedisLedger
from cache.redis.client import open_redis


async def test_a_probe_fails_for_as_long_as_redis_is_full_and_adds_no_entry(redis_server):
    async with open_redis(redis_server.url) as redis:
        ledger = RedisLedger(redis, "test")
        await ledger.probe()
        await redis.config_set("maxmemory", 1)
        for _ in range(2):
            with pytest.raises(LedgerError, match="maxmemory"):
                await ledger.probe()
        await redis.config_set("maxmemory", 0)
        await ledger.probe()
        assert (await ledger.read(0)).head == Head()
        assert await redis.xlen("test:probe") == 1
