"""Objects are deleted while a replica awaits a request, at each request in turn, and the view sees that at once.

These run the product's simulator, which has the volumes, devices, cards, queues and jobs that the schedules lack.
"""

import asyncio
import itertools
from random import Random

import pytest

from controlplane.simulator.cluster.api import MemoryApi
from tests.support import bench_devices as dra
from tests.support import hardware
from tests.support.bench_objects import claim, gang, group, members, node, pod, storage_class, volume
from tests.support.bench_queues import kueue, volcano
from tests.support.simulated import at, job, priority, simulated
from watchers.api.kinds import PODS

_URGENT = {"priorityClassName": "high"}
STORIES = {
    "cards": [hardware.sharing(), *(hardware.share(f"p{i}", 10) for i in range(2))],
    "devices and CPUs": [
        *(node("a", 8), hardware.zones("a", 4, 4), dra.device_class(), dra.published("a", 4)),
        *(dra.resource_claim(name) for name in ("one", "two")),
        *(hardware.pinned("p", 2, **dra.naming("one", "two")), gang("g", 2, **dra.naming("one"))),
    ],
    "volumes": [
        *(node("a"), storage_class(), volume(on="a"), claim("static"), claim("large", 9)),
        gang("g", 2, claims=["static", "large"]),
    ],
    "groups and preemption": [
        *(node("a", 2), volcano("q"), priority("high", 9)),
        *(group("g", 2, queue="q", minResources={"cpu": "2"}), members("g", "w", 2)),
        at(5, group("h", 1, queue="q", **_URGENT), members("h", "w", 1, cpu=2, **_URGENT)),
    ],
    "workloads": [
        *(node("a", 2), kueue("q", 2, within="LowerPriority"), priority("high", 9)),
        *(job("low", pods=2, queue="q"), pod("plain", 0, labels={"kueue.x-k8s.io/queue-name": "q"})),
        at(5, job("high", 2, queue="q", lasts=5, **_URGENT)),
    ],
}


def run(story, monkeypatch, moment, choose):
    """Deletes the objects that `choose` picks as the request with this number leaves, or as its reply comes.

    Returns whether there was such a moment."""
    moments, call, struck = itertools.count(), MemoryApi.call, []

    async def strike(store):
        if next(moments) == moment:
            struck.append(True)
            for kind, name in choose([(kind, name) for kind, named in store.objects.items() for name in named]):
                store.remove(kind, name)
        await asyncio.sleep(0.001)

    async def call_and_delete(api, method, path, *arguments, **options):
        if "/namespaces/" not in path or path.endswith("/events") or options.get("query"):
            return await call(api, method, path, *arguments, **options)
        await strike(api.server.store)
        reply = await call(api, method, path, *arguments, **options)
        await strike(api.server.store)
        return reply

    with monkeypatch.context() as patched:
        patched.setattr(MemoryApi, "call", call_and_delete)
        simulated(STORIES[story], until=60, look=lambda _: None, min_run_time=0)
    return bool(struck)


@pytest.mark.slow
@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("victims", ["pods", "all", "some"])
def test_no_deletion_during_a_request_causes_an_internal_error(story, victims, monkeypatch, internal_errors):
    rng = Random(story)
    choose = {
        "pods": lambda objects: [each for each in objects if each[0] == PODS],
        "all": lambda objects: rng.sample(objects, len(objects)),
        "some": lambda objects: rng.sample(objects, len(objects) // 3),
    }[victims]
    moment = 0
    while run(story, monkeypatch, moment, choose):
        assert not internal_errors, f"at moment {moment}"
        moment += 1
    assert moment >= 4
