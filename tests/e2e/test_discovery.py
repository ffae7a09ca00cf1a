"""HyperNodes that are made from node labels, inside the scheduler and alone."""

import asyncio
import sys
from contextlib import suppress

import pytest

from controlplane.controllers.hypernodes.controller import HyperNodes
from controlplane.controllers.hypernodes.domains import DISCOVERED_BY
from controlplane.sandbox import manifests
from tests.e2e.cluster import DEPLOY, eventually
from tests.support.side import Side
from watchers.api.protocol import ApiError
from watchers.readers.topology import HYPERNODES


class Site:
    def __init__(self, tenant):
        self.tenant, self.api = tenant, tenant.api
        self.spine, self.rack = f"{tenant.name}.example/spine", f"{tenant.name}.example/rack"
        self.flags = "--topology-level", self.spine, "--topology-level", self.rack
        self.own = {"labelSelector": f"{DISCOVERED_BY}={tenant.name}"}

    def node(self, name, rack):
        return self.tenant.node(name, {self.spine: "s", self.rack: rack})

    async def made(self):
        listed = (await self.api.call("GET", HYPERNODES.path(), query=self.own))["items"]
        return {each["metadata"]["labels"][each["spec"]["tierName"]]: each for each in listed}

    async def has(self, **counts):
        async def counted():
            made = await self.made()
            return {value: each.get("status", {}).get("nodeCount") for value, each in made.items()} == counts and made

        return await eventually(counted, f"the HyperNodes count {counts}")


@pytest.fixture
async def site(operator):
    site = Site(operator)
    yield site
    for replica in operator._replicas:
        replica.kill()
    with suppress(ApiError):
        await site.api.call("DELETE", HYPERNODES.path(), query=site.own)


class Counting:
    def __init__(self, api):
        self._api, self.stream, self.writes = api, api.stream, []

    async def call(self, method, path, *arguments, **options):
        if method != "GET":
            self.writes.append((method, path))
        return await self._api.call(method, path, *arguments, **options)


async def test_only_the_owner_writes_and_only_what_has_changed(site):
    tenant, api = site.tenant, Counting(site.api)
    a, b, c = site.node("a", "r1"), site.node("b", "r1"), site.node("c", "r2")
    members = [{"type": "Node", "selector": {"exactMatch": {"name": "elsewhere"}}}]
    foreign = tenant.global_object(HYPERNODES.api_version, "HyperNode", "theirs", spec={"tier": 1, "members": members})
    foreign["metadata"]["labels"] = {"volcano.sh/network-topology-source": "label"}
    await tenant.create(a, b, c, foreign)
    settings = {"instance": tenant.name, "topology_levels": (site.spine, site.rack)}
    async with Side(api, HyperNodes, owner=False, **settings) as side:
        await eventually(lambda: asyncio.sleep(0.3, side.feed.synced), "it is in sync")
        assert api.writes == []
        side.reshard()
        made = await site.has(r1=2, r2=1, s=3)

        await manifests.patch(site.api, made["r1"], {"spec": {"tier": 7}})
        await tenant.until(made["r1"], lambda seen: seen["spec"]["tier"] == 1, "has its tier again")
        await manifests.patch(site.api, c, {"metadata": {"labels": {site.rack: "r1"}}})
        await site.has(r1=3, s=3)

    api.writes.clear()
    async with Side(api, HyperNodes, **settings) as side:
        await eventually(lambda: asyncio.sleep(0.3, side.feed.synced), "it is in sync")
        await manifests.patch(site.api, a, {"metadata": {"labels": {"unrelated": "x"}}})
        await tenant.create(tenant.node("lone", {site.rack: "r3"}))
        last = (await site.has(r1=3, r3=1, s=3))["r3"]
    assert set(api.writes) == {("POST", HYPERNODES.path()), ("PATCH", f"{manifests.path(last)}/status")}
    assert "status" not in await tenant.read(foreign)


async def test_a_gang_is_placed_by_what_the_replicas_discover(site):
    tenant = site.tenant
    spec = {"minMember": 2, "networkTopology": {"mode": "hard", "highestTierName": site.rack}}
    group = tenant.object("scheduling.volcano.sh/v1beta1", "PodGroup", "train", spec=spec)
    pods = [tenant.pod(f"p{n}", cpu="64", annotations={"scheduling.k8s.io/group-name": "train"}) for n in range(2)]
    await tenant.create(site.node("a", "r1"), site.node("b", "r2"), site.node("c", "r2"), group, *pods)
    await tenant.replicas(2, *site.flags)
    assert sorted(await tenant.bound(*pods)) == ["b", "c"]
    await site.has(r1=1, r2=2, s=3)


async def test_it_runs_alone_with_the_rights_of_its_example(site):
    cluster, node = site.tenant.cluster, site.node("a", "r1")
    await cluster.kubectl("apply", "--validate=false", "--filename", DEPLOY / "examples/topology-rbac.yaml")
    own = "--kubeconfig", await cluster.account("kube-system", "rouse-topology"), "--instance", site.tenant.name
    own += "--topology-level", "ib=misspelt"
    process = cluster.sandbox.spawn("topology", sys.executable, "-m", "controlplane.cli", "topology", *own, *site.flags)
    try:
        await site.tenant.create(node, site.node("b", "r2"))
        await site.has(r1=1, r2=1, s=2)
        await manifests.delete(site.api, node)
        await site.has(r2=1, s=1)
    finally:
        assert await process.stop() == 0
    assert any("no node has the label" in line and "misspelt" in line for line in process.log.splitlines())
    assert "forbidden" not in process.log
    assert "Traceback" not in process.log
