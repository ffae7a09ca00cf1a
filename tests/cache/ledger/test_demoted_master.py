"""A failover behind one address, as with a managed service: the old master stays up and keeps its connections."""

import asyncio

import pytest

from cache.ledger.protocol import LedgerError
from cache.ledger.stream import RedisLedger
from cache.redis.client import open_redis
from controlplane.sandbox.network import LOOPBACK
from controlplane.sandbox.redis_server import RedisServer


async def pass_on(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


async def test_the_ledger_follows_the_address_to_the_new_master(redis_server):
    master = redis_server

    async def relay(reader, writer):
        server_reader, server_writer = await asyncio.open_connection(LOOPBACK, master.port)
        await asyncio.gather(pass_on(reader, server_writer), pass_on(server_reader, writer))

    async with (
        RedisServer() as promoted,
        await asyncio.start_server(relay, LOOPBACK, 0) as address,
        open_redis(f"redis://{LOOPBACK}:{address.sockets[0].getsockname()[1]}") as redis,
    ):
        ledger = RedisLedger(redis, "test")
        before = await ledger.read(0)
        await redis.replicaof(LOOPBACK, promoted.port)
        master = promoted
        with pytest.raises(LedgerError, match="not a master"):
            await ledger.read(0)
        assert (await ledger.read(0)).server != before.server
