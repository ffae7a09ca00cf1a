import asyncio

from cache.ledger.stream import RedisLedger
from cache.redis.client import open_redis


async def test_a_cancellation_is_not_lost_at_any_point_of_a_command(redis_server):
    async with open_redis(redis_server.url) as redis:
        ledger = RedisLedger(redis, "test")

        async def follow():
            for _ in range(100):
                await ledger.read(0)

        for turns in range(40):
            await ledger.read(0)
            task = asyncio.create_task(follow())
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled(), turns
