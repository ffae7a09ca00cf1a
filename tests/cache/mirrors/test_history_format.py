import pytest

from cache.mirrors import history_format
from cache.mirrors.history import HistoryStore
from cache.redis.client import open_redis
from cache.state.quota.history import UsageHistory

FORMAT_1 = b'{"format":1,"at":100.0,"queues":{"Queue/a":{"team":{"cpu":800.0}}}}'


def test_format_1_is_read_and_written():
    history = UsageHistory(10)
    history_format.merge(history, FORMAT_1, 100.0)
    assert history_format.dump(history, 100.0) == FORMAT_1
    assert history.consumed("Queue/a", "team", 120) == {"cpu": pytest.approx(200)}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"{", "not JSON"),
        (b"[]", "format is None"),
        (FORMAT_1.replace(b'"format":1', b'"format":2'), "format is 2"),
        (FORMAT_1.replace(b"100.0", b'"noon"'), "at is not a number"),
        (FORMAT_1.replace(b"}}}}", b'},"other":{"cpu":-1}}}}'), "an amount is not a number"),
        (FORMAT_1.replace(b"}}}}", b'},"other":[]}}}'), "a tenant is not an object"),
    ],
)
def test_a_bad_document_changes_nothing(document, cause):
    history = UsageHistory(10)
    with pytest.raises(history_format.UnreadableSnapshotError, match=cause):
        history_format.merge(history, document, 100)
    assert len(history) == 0


def test_the_lightest_tenants_of_each_queue_make_room():
    history, loaded = UsageHistory(10), UsageHistory(10)
    for number in range(1, 3000):
        history.merge("Queue/big", f"t{number}", {"memory": number * 1e12}, 0, 0)
    history.merge("Queue/small", "only", {"gpu": 5}, 0, 0)
    document = history_format.dump(history, 0, 10_000)
    assert 9000 < len(document) <= 10_000
    history_format.merge(loaded, document, 0)
    kept = {tenant for _, tenant, _ in loaded.everything(0)}
    assert {"only", "t2999"} <= kept
    assert "t1" not in kept


async def test_redis_keeps_a_document_and_its_absence_raises_nothing(redis_server):
    async with open_redis(redis_server.url) as redis:
        store = HistoryStore(redis, "prefix")
        assert await store.read() == b""
        assert await store.write(FORMAT_1, 60)
        assert await store.read() == FORMAT_1
        assert 0 < await redis.ttl("prefix:history:v1") <= 60
        redis_server.kill()
        assert (await store.read(), await store.write(FORMAT_1, 60)) == (None, False)
