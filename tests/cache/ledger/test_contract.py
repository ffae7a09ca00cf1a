"""What both ledgers promise, and what only a real Redis can show."""

import asyncio

import pytest

from cache.ledger.memory import MemoryLedger
from cache.ledger.protocol import Head, LedgerError
from cache.ledger.stream import RedisLedger
from cache.redis.client import open_redis
from controlplane.sandbox.redis_server import RedisServer
from tests.support.waiting import eventually


@pytest.fixture
async def redis(redis_server):
    async with open_redis(redis_server.url) as redis:
        yield redis


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.slow)])
def ledger(request):
    return MemoryLedger() if request.param == "memory" else RedisLedger(request.getfixturevalue("redis"), "test")


async def filled(ledger, count, epoch="e"):
    await ledger.restart("", epoch, b"1")
    for number in range(1, count):
        assert (await ledger.append(Head(epoch, number), b"%d" % (number + 1))).appended


async def numbers(ledger):
    return [number for number, _ in (await ledger.read(0)).entries]


async def test_an_empty_ledger_takes_no_entry_before_an_epoch(ledger):
    for head in (Head(), Head("e", 1)):
        assert (await ledger.append(head, b"x"))[1:] == (Head(), [], False)


async def test_entries_come_back_in_order_and_unchanged(ledger):
    await filled(ledger, 11)
    payload = bytes(range(256)) * 1000
    assert (await ledger.append(Head("e", 11), payload))[1:] == (Head("e", 12), [(12, payload)], True)
    assert (await ledger.read(9)).entries == [(10, b"10"), (11, b"11"), (12, payload)]
    assert (await ledger.read(99))[1:] == (Head("e", 12), [], False)


@pytest.mark.parametrize(("head", "missed"), [(Head("e", 1), [2, 3]), (Head("e", 4), []), (Head("other", 3), [])])
async def test_an_append_at_another_head_fails_and_tells_what_was_missed(ledger, head, missed):
    await filled(ledger, 3)
    page = await ledger.append(head, b"x", keep_from=3)
    assert (page.appended, page.head, [number for number, _ in page.entries]) == (False, Head("e", 3), missed)
    assert await numbers(ledger) == [1, 2, 3]


async def test_one_of_racing_appends_wins(ledger):
    await filled(ledger, 1)
    pages = await asyncio.gather(*(ledger.append(Head("e", 1), b"racer %d" % number) for number in range(10)))
    [winner] = [number for number, page in enumerate(pages) if page.appended]
    assert (await ledger.read(1)).entries == [(2, b"racer %d" % winner)]


async def test_a_repeat_stands_and_adds_nothing(ledger):
    await filled(ledger, 3)
    assert (await ledger.append(Head("e", 1), b"2")).appended
    assert not (await ledger.append(Head("other", 1), b"2")).appended
    assert await numbers(ledger) == [1, 2, 3]


@pytest.mark.parametrize(("keep_from", "kept"), [(0, [1, 2, 3, 4, 5]), (3, [3, 4, 5]), (99, [5])])
async def test_trimming_is_exact_and_keeps_the_head(ledger, keep_from, kept):
    await filled(ledger, 4)
    await ledger.append(Head("e", 4), b"5", keep_from)
    assert await numbers(ledger) == kept
    assert not (await ledger.append(Head("e", 1), b"late")).appended
    assert (await ledger.append(Head("e", 5), b"6")).appended


async def test_one_of_racing_restarts_wins_and_a_late_one_does_nothing(ledger):
    await filled(ledger, 3)
    await asyncio.gather(*(ledger.restart("e", epoch, epoch.encode()) for epoch in "abc"))
    page = await ledger.read(0)
    assert page.entries == [(1, page.head.epoch.encode())]
    await ledger.append(page.head, b"2")
    for old in ("e", ""):
        await ledger.restart(old, page.head.epoch, page.entries[0][1])
    assert await numbers(ledger) == [1, 2]


async def test_wait_ends_with_a_later_entry_or_the_timeout(ledger):
    assert await ledger.wait(0, 0.01) is None
    await filled(ledger, 2)
    assert await ledger.wait(1, 3) == 2
    waiting = asyncio.create_task(ledger.wait(2, 3))
    assert await ledger.wait(2, 0.01) is None
    await ledger.append(Head("e", 2), b"3")
    assert await waiting == 3


async def test_two_prefixes_share_a_redis(redis):
    one, other = RedisLedger(redis, "one"), RedisLedger(redis, "other")
    await filled(one, 3)
    await filled(other, 2)
    await other.restart("e", "f", b"1")
    assert [(await each.read(0)).head for each in (one, other)] == [Head("e", 3), Head("f", 1)]
    assert sorted(await redis.keys()) == [b"one:ledger", b"other:ledger"]


async def test_a_restart_is_an_error_and_then_another_server(redis_server, redis):
    ledger = RedisLedger(redis, "test")
    before = (await ledger.read(0)).server
    await filled(ledger, 2)
    assert (await ledger.read(0)).server == before
    redis_server.kill()
    for call in (ledger.read(0), ledger.wait(0, 1), ledger.append(Head("e", 2), b"3"), ledger.restart("e", "f", b"1")):
        with pytest.raises(LedgerError):
            await call
    await redis_server.start()
    assert (await ledger.read(0)).server != before


async def test_a_copy_is_refused_until_its_promotion_makes_it_another_server(redis_server, redis):
    await filled(RedisLedger(redis, "test"), 2)
    async with RedisServer("--replicaof", "127.0.0.1", redis_server.port) as server, open_redis(server.url) as copy:
        await eventually(lambda: copy.exists("test:ledger"), "the copy has the stream")
        ledger, original = RedisLedger(copy, "test"), await RedisLedger(redis, "test").read(0)
        for call in (ledger.read(0), ledger.append(original.head, b"3")):
            with pytest.raises(LedgerError):
                await call
        await copy.replicaof("NO", "ONE")
        promoted = await ledger.read(0)
    assert promoted[1:] == original[1:]
    assert promoted.server != original.server


async def test_a_turn_begins_behind_unread_entries_but_not_within_another_turn(ledger):
    await filled(ledger, 3)
    assert (await ledger.begin_turn(Head("e", 1), b"mine"))[1:] == (
        Head("e", 4),
        [(2, b"2"), (3, b"3"), (4, b"mine")],
        True,
    )
    for head in (Head("e", 3), Head("other", 4), Head("e", 9)):
        assert not (await ledger.begin_turn(head, b"theirs")).appended
    assert (await ledger.begin_turn(Head("e", 4), b"it has seen that turn end")).appended
