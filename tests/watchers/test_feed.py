import asyncio
from random import Random

from cache.state.cache import ClusterCache
from tests.watchers.api.fakes import FakeApi, in_virtual_time, running
from watchers.api.protocol import ApiError, Kind
from watchers.feed import Feed


@in_virtual_time
async def test_it_is_ready_without_the_right_to_read_config_maps_and_reads_them_once_it_may(caplog):
    api, state = FakeApi(), ClusterCache()
    feed = Feed(api, state, {"rouse"}, lambda: None, Random(0))
    for informer in feed.informers:
        api[informer.kind].refusal = None
    maps = api[Kind("v1", "namespaces/kube-system/configmaps")]
    maps.refusal = ApiError(403, "forbidden")
    async with running(feed):
        await asyncio.sleep(60)
        assert (feed.synced, feed.problem) == (True, "")
        assert [each.message for each in caplog.records if each.levelname == "WARNING"] == ["cannot follow a kind"]
        maps.refusal = None
        await asyncio.sleep(5)
    assert [each.lists for each in feed.informers if each.kind.plural == "configmaps"] == [1]
