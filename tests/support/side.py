"""A side controller in the test's own process, on a real API server. The test says who owns the shards."""

import asyncio
from random import Random

from cache.state.cache import ClusterCache
from controlplane.controllers.context import Context
from controlplane.kube.writers.events import Events
from controlplane.kube.writers.outbox import Outbox
from controlplane.runtime.settings import Settings
from watchers.feed import Feed


class Side:
    def __init__(self, api, controller, *, owner=True, **settings):
        self._owner = owner
        state, rng, outbox = ClusterCache(), Random(), Outbox(binds_queued=bool)
        self.feed = feed = Feed(api, state, frozenset(), lambda: None, rng)
        self.context = Context(
            api=api,
            state=state,
            settings=Settings(**settings),
            rng=rng,
            follow=feed.follow,
            wake=lambda: None,
            outbox=outbox,
            events=Events(api, outbox, controller="rouse", identity="side", rng=rng),
            owns=lambda _: self._owner,
            may_write=lambda: feed.synced and not settings.get("dry_run"),
            reason=lambda _: None,
        )
        self.controller = controller(self.context)
        self._tasks = [asyncio.create_task(each) for each in (feed.run(), outbox.run(), self.controller.run())]
        self._tasks.append(asyncio.create_task(self._announce_sync()))

    async def _announce_sync(self):
        await self.feed.relist()
        for informer in self.feed.informers:
            await informer.wait_synced()
        self.reshard(owner=self._owner)

    def reshard(self, *, owner=True):
        self._owner = owner
        for callback in self.context.on_reshard:
            callback()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def stop(self):
        for task in self._tasks:
            task.cancel()
        for result in await asyncio.gather(*self._tasks, return_exceptions=True):
            if isinstance(result, Exception):
                raise result
