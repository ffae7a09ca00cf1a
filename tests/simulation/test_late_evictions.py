"""Evictions that are delayed on their way, with whole replicas on a virtual clock."""

import asyncio

import pytest

from tests.simulation.test_stories import cluster, half_bound_gang, until_bound
from tests.simulation.world import simulated

_DELAY = 100


@pytest.mark.parametrize("late", ["DELETE", "PATCH"])
@simulated
async def test_a_late_rollback_misses_the_gang_that_a_peer_has_completed(world, late):
    [owner] = await cluster(world, 3, replicas=1)
    gang = await half_bound_gang(world, world.namespace_of(owner.name))
    call, delayed = owner.api.call, []

    async def slow_call(method, path, body=None, **options):
        if method != late or not path.removesuffix("/status").endswith(tuple(gang[:2])):
            return await call(method, path, body, **options)
        delayed.append(path)
        return await owner.api.request(
            lambda: world.server.serve(method, path, body, None), 999, "late request", _DELAY
        )

    owner.api.call = slow_call
    await world.until(lambda: delayed, step=0.001)
    owner.freeze(_DELAY / 2)
    world.server.refusals.clear()
    world.start()  # Its deadline for the gang starts afresh.
    await until_bound(world, *gang)
    await asyncio.sleep(2 * _DELAY)
    assert not world.auditor.evictions
