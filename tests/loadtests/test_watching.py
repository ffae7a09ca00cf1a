import asyncio

from loadtests.watching import PodWatch, until
from watchers.api.protocol import ApiError


def version_of(uid, version):
    return {"metadata": {"uid": uid, "resourceVersion": str(version)}}


class BrokenWatches:
    """The first watch is cut, and the second finds its version gone."""

    def __init__(self):
        self.lists = [(1, [version_of("a", 1)]), (9, [version_of("c", 8), version_of("b", 7)])]
        self.watched_from = []

    async def call(self, *_, **__):
        version, items = self.lists.pop(0)
        return {"metadata": {"resourceVersion": str(version)}, "items": items}

    async def stream(self, _, query, **__):
        self.watched_from.append(query["resourceVersion"])
        if len(self.watched_from) == 1:
            yield [{"type": "ADDED", "object": version_of("b", 2)}]
            raise ApiError(0, "cut")
        if len(self.watched_from) == 2:
            yield [{"type": "ERROR", "object": {"code": 410}}]
        await asyncio.Event().wait()


async def test_resumes_where_it_was_cut_and_owns_up_to_a_relist():
    api, seen = BrokenWatches(), []
    watch = PodWatch(api, lambda kind, pod: seen.append(f"{kind} {pod['metadata']['uid']}"))
    async with watch.running():
        await until(lambda: len(api.watched_from) == 3, "a third watch", 10)
    assert (api.watched_from, watch.relists) == (["1", "2", "9"], 1)
    assert seen == ["MODIFIED a", "ADDED b", "DELETED a", "MODIFIED b", "MODIFIED c"]
