"""Usage history across the lives of real replicas."""

import json
import time
from contextlib import suppress

from cache.redis.client import open_redis
from controlplane.controllers.history import KEY
from controlplane.sandbox import manifests
from tests.e2e.cluster import eventually
from watchers.api.kinds import CONFIG_MAPS
from watchers.api.protocol import ApiError


async def test_history_survives_a_kill_a_stop_and_a_wipe(operator, redis_server):
    def used(document):
        queues = json.loads(document)["queues"].values()
        return sum(tenants.get(operator.name, {}).get(manifests.GPU, 0) for tenants in queues)

    async def checkpointed():
        found = await operator.api.call("GET", CONFIG_MAPS.path("rouse", f"{operator.name}-usage-history"))
        return used(found["data"][KEY])

    quota = operator.object(
        "scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "team", spec={"min": {manifests.GPU: "100"}}
    )
    pod = operator.pod("train", gpus=100)
    began = time.time()
    await operator.create(quota, operator.node("a", gpus=100), pod)
    [first] = await operator.replicas(1, "--lease-duration=2s", redis_url=redis_server.url)
    await operator.bound(pod)

    async with open_redis(redis_server.url) as redis:

        async def shared():
            return sum([used(await redis.hget(key, "snapshot")) for key in await redis.keys("*:history:v1")])

        await eventually(shared, "Redis has the use")
        first.kill()
        before = await shared()
        with suppress(ApiError):  # A checkpoint may have come after it.
            before = max(before, await checkpointed())

    # From here on the tenant uses a hundredth, so only what was stored can make up the figures.
    await manifests.delete(operator.api, pod)
    await operator.create(operator.pod("small", gpus=1, spec={"nodeName": f"{operator.name}-a"}))
    for _ in range(2):
        rouse = operator.start(redis_url=redis_server.url)
        await rouse.wait_ready()
        assert await rouse.stop() == 0
        assert 0.98 * before <= await checkpointed() <= before + (time.time() - began)
        await redis_server.restart()
