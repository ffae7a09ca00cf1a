"""Volumes, with the real controllers. The tests stand in for a provisioner."""

import pytest

from cache.model.storage import SELECTED_NODE_ANNOTATION
from controlplane.sandbox import manifests
from controlplane.sandbox.manifests import HOSTNAME, gang

DRIVER = "disks.rouse.test"
STORAGE = "storage.k8s.io/v1"


class Disks:
    def __init__(self, tenant):
        self.tenant = tenant

    async def offer(self, provisioner, *nodes):
        mode = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
        offered = self.tenant.global_object(STORAGE, "StorageClass", "disks", **mode)
        self.common = {"storageClassName": offered["metadata"]["name"], "accessModes": ["ReadWriteOnce"]}
        await self.tenant.create(offered, *(self.tenant.node(name, gpus=8) for name in nodes))

    def claim(self, name, size="1Gi"):
        spec = self.common | {"resources": {"requests": {"storage": size}}}
        return self.tenant.object("v1", "PersistentVolumeClaim", name, spec=spec)

    def volume(self, name, node, size="1Gi", **source):
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [f"{self.tenant.name}-{node}"]}]}
        spec = {"capacity": {"storage": size}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        spec |= self.common | (source or {"local": {"path": "/mnt/disk"}})
        return self.tenant.global_object("v1", "PersistentVolume", name, spec=spec)

    def pod(self, name, claim, **options):
        mount = {"name": "data", "persistentVolumeClaim": {"claimName": claim}}
        return self.tenant.pod(name, spec={"volumes": [mount]}, **options)

    def gang(self, size):
        members = enumerate(gang(self.tenant.pod("train"), size))
        return [each | {"spec": self.pod("", f"data-{index}", gpus=8)["spec"]} for index, each in members]

    async def ordered(self, claim):
        def selected(seen):
            return seen["metadata"].get("annotations", {}).get(SELECTED_NODE_ANNOTATION)

        return await self.tenant.until(claim, selected, "has a selected node")

    async def provision(self, claim):
        """Returns the node for which it was ordered."""
        metadata = (await self.ordered(claim))["metadata"]
        node = metadata["annotations"][SELECTED_NODE_ANNOTATION].removeprefix(f"{self.tenant.name}-")
        reference = {name: metadata[name] for name in ("namespace", "name", "uid")}
        source = {"csi": {"driver": DRIVER, "volumeHandle": metadata["uid"]}, "claimRef": reference}
        await self.tenant.create(self.volume(metadata["name"], node, **source))
        return node

    async def give_up(self, claim):
        await self.ordered(claim)
        await manifests.patch(self.tenant.api, claim, {"metadata": {"annotations": {SELECTED_NODE_ANNOTATION: None}}})

    async def volume_of(self, claim):
        seen = await self.tenant.read(claim)
        assert seen["status"]["phase"] == "Bound"
        return seen["spec"]["volumeName"].removeprefix(f"{self.tenant.name}-")


@pytest.fixture
def disks(tenant):
    return Disks(tenant)


async def test_a_pod_follows_the_smallest_local_volume_that_will_do(tenant, disks):
    await disks.offer("kubernetes.io/no-provisioner", "a", "b")
    claim, pod = disks.claim("data", "5Gi"), disks.pod("train", "data")
    await tenant.create(pod)
    await tenant.told(pod, "WaitingForClaim", 'persistentvolumeclaim "data"')
    volumes = [disks.volume("small", "a"), disks.volume("right", "b", "5Gi"), disks.volume("huge", "b", "1Ti")]
    await tenant.create(*volumes)
    for volume in volumes:
        await tenant.until(volume, lambda seen: seen["status"]["phase"] == "Available", "is available")
    await tenant.settle()
    await tenant.create(claim)
    assert await tenant.bound(pod) == ["b"]
    assert await disks.volume_of(claim) == "right"


async def test_a_gang_takes_no_local_volume_until_there_is_one_for_each_member(tenant, disks):
    await disks.offer("kubernetes.io/no-provisioner", "a", "b", "c")
    claims, pods, first = [disks.claim("data-0"), disks.claim("data-1")], disks.gang(2), disks.volume("on-a", "a")
    await tenant.create(first, *claims, *pods)
    for pod in pods:
        await tenant.told(pod, "Unschedulable")
    assert "claimRef" not in (await tenant.read(first))["spec"]
    await tenant.create(disks.volume("on-c", "c"))
    nodes = await tenant.bound(*pods)
    assert sorted(nodes) == ["a", "c"]
    assert [await disks.volume_of(claim) for claim in claims] == [f"on-{node}" for node in nodes]


async def test_no_member_is_bound_before_every_volume_is_provisioned(tenant, disks):
    await disks.offer(DRIVER, "a", "b")
    claims, pods = [disks.claim("data-0"), disks.claim("data-1")], disks.gang(2)
    await tenant.create(*claims, *pods)
    first = await disks.provision(claims[0])
    await tenant.until(claims[0], lambda seen: seen["status"]["phase"] == "Bound", "is bound")
    await tenant.settle()
    assert await tenant.unbound(*pods)
    assert "data-1" in (await tenant.events(pods[1], "WaitingForVolumes"))[0]
    second = await disks.provision(claims[1])
    assert await tenant.bound(*pods) == [first, second]


async def test_a_spare_member_with_a_slow_volume_holds_back_nobody(tenant, disks):
    await disks.offer(DRIVER, "a")
    *needed, spare = gang(tenant.pod("train"), 3, 2)
    spare["spec"] = disks.pod("", "data")["spec"]
    await tenant.create(disks.claim("data"), spare, *needed)
    assert await tenant.bound(*needed) == ["a", "a"]
    assert await tenant.unbound(spare)


async def test_a_node_that_is_cordoned_while_a_volume_is_awaited_is_given_up(tenant, disks):
    await disks.offer(DRIVER, "a")
    claim, pod = disks.claim("data"), disks.pod("train", "data")
    await tenant.create(claim, pod)
    await disks.ordered(claim)
    await manifests.patch(tenant.api, tenant.node("a"), {"spec": {"unschedulable": True}})
    await tenant.told(pod, "Unschedulable", "cordoned")


@pytest.mark.parametrize("size", [1, 2], ids=["pod", "gang"])
async def test_after_a_provisioner_gives_up_the_pod_is_told_and_tried_again(tenant, disks, size):
    await disks.offer(DRIVER, "a", "b")
    claims = [disks.claim(f"data-{index}") for index in range(size)]
    pods = disks.gang(size) if size > 1 else [disks.pod("train", "data-0")]
    await tenant.create(*claims, *pods)
    await disks.give_up(claims[0])

    def says_why(seen):
        return any("provisioning" in each.get("message", "") for each in seen["status"].get("conditions", ()))

    await tenant.until(pods[0], says_why, "is told that provisioning failed")
    assert await tenant.unbound(*pods)
    nodes = [await disks.provision(claim) for claim in claims]
    assert await tenant.bound(*pods) == nodes


async def test_an_ephemeral_volume_is_awaited_and_provisioned(tenant, disks):
    await disks.offer(DRIVER, "a")
    claim = disks.claim("train-scratch")
    mount = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}}
    pod = tenant.pod("train", spec={"volumes": [mount]})
    await tenant.create(pod)
    assert [await disks.provision(claim)] == await tenant.bound(pod)


async def test_an_attach_limit_holds_until_a_volume_is_let_go(tenant, disks):
    await disks.offer(DRIVER, "a")
    limit = {"drivers": [{"name": DRIVER, "nodeID": "a", "allocatable": {"count": 1}}]}
    claims = [disks.claim("one"), disks.claim("two")]
    first, second = disks.pod("first", "one"), disks.pod("second", "two")
    await tenant.create(tenant.global_object(STORAGE, "CSINode", "a", spec=limit), *claims, first)
    await disks.provision(claims[0])
    await tenant.bound(first)
    await tenant.create(second)
    await tenant.told(second, "Unschedulable", f"no more volumes of {DRIVER}")
    await manifests.delete(tenant.api, first)
    assert [await disks.provision(claims[1])] == await tenant.bound(second)
