"""Claims that a replica finds in the ledger when it starts. All times are virtual."""

import asyncio

import pytest

from tests.simulation.test_stories import cluster, half_bound_gang, until_bound
from tests.simulation.world import NAMESPACES, simulated


@pytest.mark.parametrize("priority", [0, 9])
@simulated
async def test_a_new_replica_completes_a_half_bound_gang_before_any_rival(world, priority):
    [first] = await cluster(world, 3, replicas=1)
    gang = await half_bound_gang(world, NAMESPACES[0])
    first.crash()
    await asyncio.sleep(1)
    world.server.refusals[gang[2]] = 0
    [rival] = world.submit("rival", NAMESPACES[1], priority=priority)
    world.start()
    await until_bound(world, *gang)
    await world.settle()
    assert not world.auditor.evictions
    assert not world.node_of(rival)
