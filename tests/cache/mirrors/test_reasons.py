import asyncio
import json

import pytest

from cache.backlog.reasons import Reasons
from cache.mirrors import reasons
from cache.mirrors.reasons import ReasonMirror
from cache.model.decision import Cause, Reason, Rejection
from cache.model.gang import GangKey
from cache.redis.client import open_redis
from tests.support.waiting import eventually

KEY = "prefix:reasons:owner"
GANG = (GangKey("team", "train", "volcano"),)
FORMAT_1 = b'{"format":1,"reason":"Resources","message":"No room: few GPUs.","wakesWhen":["the job itself changes"]}'


def rejection(text):
    return Rejection("No room", (Cause(Reason.RESOURCES, text),))


class Pair:
    """An owner that parks jobs, and a peer that asks about them."""

    def __init__(self, redis):
        self.redis, self.reasons = redis, Reasons()
        self.owner = ReasonMirror(redis, "prefix", "owner", self.reasons)
        self.peer = ReasonMirror(redis, "prefix", "peer", Reasons())

    def park(self, key, text):
        self.owner.changed(self.reasons.put(key, text and rejection(text)))

    async def peer_hears(self, key, text):
        async def heard():
            record = await self.peer.get("owner", key)
            return (record and record["message"]) == (text and rejection(text).message)

        await eventually(heard, f"the peer hears {text!r}")


@pytest.fixture
async def pair(redis_server, monkeypatch):
    monkeypatch.setattr(reasons, "_CHECK_EVERY", 0.1)
    monkeypatch.setattr(reasons, "_PAUSE", 0.01)
    async with open_redis(redis_server.url) as redis:
        pair = Pair(redis)
        running = asyncio.create_task(pair.owner.run())
        yield pair
        assert not running.done()
        running.cancel()
        await asyncio.wait([running])


async def test_jobs_share_a_record_which_goes_with_the_last_and_expires_by_itself(pair):
    jobs = [f"uid-{number}" for number in range(2500)]
    for job in jobs:
        pair.park(job, "few GPUs")
    await pair.peer_hears(jobs[-1], "few GPUs")
    assert [value for _, value in [each async for each in pair.redis.hscan_iter(KEY, "reason:*")]] == [FORMAT_1]
    assert 0 < await pair.redis.ttl(KEY) <= 60
    for job in jobs:
        pair.park(job, None)
    await pair.peer_hears(jobs[-1], None)
    assert not [name for name in await pair.redis.hkeys(KEY) if name.startswith((b"job:", b"reason:"))]


async def test_reasons_come_back_after_an_outage(pair, redis_server):
    pair.park(GANG, "few GPUs")
    await pair.peer_hears(GANG, "few GPUs")
    redis_server.kill()
    pair.park("uid", "few CPUs")
    assert await pair.peer.get("owner", GANG) is None
    await redis_server.start()
    await pair.peer_hears(GANG, "few GPUs")
    await pair.peer_hears("uid", "few CPUs")


async def test_a_stale_copy_of_the_same_size_is_replaced(pair):
    pair.park(GANG, "few GPUs")
    await pair.peer_hears(GANG, "few GPUs")
    stale = await pair.redis.dump(KEY)
    pair.park(GANG, "few CPUs")
    await pair.peer_hears(GANG, "few CPUs")
    await pair.redis.restore(KEY, 0, stale, replace=True)
    await pair.peer_hears(GANG, "few CPUs")


async def test_a_missing_permission_is_named(pair, caplog):
    await pair.redis.execute_command("ACL", "SETUSER", "default", "-hset")
    pair.park(GANG, "few GPUs")
    [record] = await eventually(lambda: caplog.records, "it warns")
    assert "'hset'" in record.cause
    await pair.redis.execute_command("ACL", "SETUSER", "default", "+hset")
    await pair.peer_hears(GANG, "few GPUs")


@pytest.mark.parametrize(
    ("stored", "read"), [(FORMAT_1, json.loads(FORMAT_1)), (b'{"format":2}', None), (b"[1]", None), (b"{", None)]
)
async def test_only_a_record_of_format_1_is_read(pair, stored, read):
    await pair.redis.hset("prefix:reasons:other", mapping={"job:team/train/volcano": "ab", "reason:ab": stored})
    assert await pair.peer.get("other", GANG) == read
