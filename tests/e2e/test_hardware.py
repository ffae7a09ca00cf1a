"""Cards and CPUs on the real API server, with replicas that compete for one node."""

import json
from collections import Counter
from contextlib import AsyncExitStack, aclosing

from controlplane.sandbox import manifests
from tests.e2e.cluster import PATIENCE, Tenant, eventually
from tests.support.hardware import COUNT, INDEX, MEM, PIN, WHOLE, container, cpuset, device, links, zones
from watchers.api.kinds import PODS


def offering(tenant, name, amounts, **options):
    made = tenant.node(name, **options)
    for figures in ("capacity", "allocatable"):
        made["status"][figures] = made["status"].get(figures, {}) | {key: str(n) for key, n in amounts.items()}
    return made


def asking(tenant, name, notes=None, **limits):
    made = tenant.pod(name, {"containers": [container(**limits)]})
    made["metadata"]["annotations"] = notes or {}
    return made


async def in_order_of_binding(api, node, since, count):
    """The metadata of the node's pods, as its kubelet learns of them."""
    query, seen = {"watch": "true", "resourceVersion": since, "fieldSelector": f"spec.nodeName={node}"}, []
    async with aclosing(api.stream(PODS.path(), query, idle_timeout=PATIENCE)) as stream:
        while len(seen) < count:
            seen += [event["object"]["metadata"] for event in await anext(stream) if event["type"] == "ADDED"]
    return seen


async def test_three_replicas_give_nothing_twice_and_bind_in_the_plugins_order(cluster, operator, redis_server):
    await operator.create(offering(operator, "a", {MEM: 128, COUNT: 8}), zones(f"{operator.name}-a", 16, 16))
    await operator.replicas(3, redis_url=redis_server.url)
    async with AsyncExitStack() as stack:
        teams = [await stack.enter_async_context(Tenant(cluster, operator.scheduler)) for _ in range(6)]
        pods = [asking(team, f"share-{n}", **{MEM: 10}) for n in range(2) for team in teams]
        pods += [asking(team, f"pinned-{n}", PIN, cpu=5) for n in range(2) for team in teams]
        for pod in pods:
            pod["spec"]["nodeSelector"] = {"pool": operator.name}
        before = (await cluster.api.call("GET", PODS.path(operator.name)))["metadata"]["resourceVersion"]
        await manifests.create_all(cluster.api, pods)

        async def settled():
            listed = [pod for team in teams for pod in await team.pods()]
            bound = sum("nodeName" in pod["spec"] for pod in listed)
            return bound >= 14 and all(pod["status"].get("conditions") for pod in listed) and bound

        count = await eventually(settled, "the node is full")
        bound = await in_order_of_binding(cluster.api, f"{operator.name}-a", before, count)
        for pod in pods:
            await manifests.delete(cluster.api, pod)
    shares = [each["annotations"] for each in bound if each["name"].startswith("share")]
    assert sorted(notes[INDEX] for notes in shares) == list("01234567")
    times = [int(notes["ALIYUN_COM_GPU_MEM_ASSUME_TIME"]) for notes in shares]
    assert times == sorted(times)
    cpus = Counter(cpu for each in bound if each["name"].startswith("pinned") for cpu in cpuset(each["annotations"]))
    assert (len(cpus), max(cpus.values())) == (30, 1)


async def test_published_health_and_links_are_followed(tenant):
    ack, koordinator = f"{tenant.name}-ack", f"{tenant.name}-koordinator"
    wired = links(ack, linkType=[["X", "SYS", "NV2"], ["SYS", "X", "SYS"], ["NV2", "SYS", "X"]], devices={"0": "Lost"})
    published = device(koordinator, 4, failed=[1])
    await tenant.create(wired, published, offering(tenant, "ack", {WHOLE: 3}), tenant.node("koordinator", gpus=4))
    pods = [asking(tenant, "three", **{WHOLE: 3}), tenant.pod("four", gpus=4)]
    await tenant.settle()
    await tenant.create(*pods)
    for pod in pods:
        await tenant.told(pod, "Unschedulable", "healthy GPUs")
    await manifests.patch(tenant.api, wired, {"data": {"devices": "{}"}})
    await manifests.patch(tenant.api, published, {"spec": device(koordinator, 4)["spec"]})
    assert await tenant.bound(*pods) == ["ack", "koordinator"]
    three, four = [(await tenant.read(pod))["metadata"]["annotations"] for pod in pods]
    assert three["topology.kubernetes.io/gpu-group"] == "0,1,2"
    assert len(json.loads(four["scheduling.koordinator.sh/device-allocated"])["gpu"]) == 4
