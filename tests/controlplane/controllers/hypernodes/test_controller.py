import asyncio

from controlplane.controllers.hypernodes.controller import Discoverer
from controlplane.runtime.settings import Settings
from tests.watchers.api.fakes import FakeApi, in_virtual_time, running
from watchers.api.kinds import DEFINITIONS, NODES
from watchers.api.protocol import ApiError
from watchers.informers.discovery import Discovery
from watchers.readers.topology import HYPERNODES


@in_virtual_time
async def test_it_sleeps_until_hypernodes_are_served():
    api, passes = FakeApi(), []
    api[HYPERNODES].refusal = ApiError(404, "not found")
    api[NODES].add("node")
    api[DEFINITIONS].add("another.example.com")
    discovery = Discovery(api)

    def follow(kind, sink, **_):
        return discovery.follow(kind, sink)

    discoverer = Discoverer(api, Settings(topology_levels=("rack",)), follow, lambda: passes.append(True))
    async with running(discovery), running(discoverer):
        await asyncio.sleep(1000)
        assert not passes
        api[HYPERNODES].refusal = None
        api[DEFINITIONS].add("hypernodes.topology.volcano.sh")
        await asyncio.sleep(1)
        assert passes
