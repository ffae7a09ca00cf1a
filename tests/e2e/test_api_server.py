"""An API server that changes under a running Rouse."""

import signal
from dataclasses import replace

import pytest

from cache.model.gang import GroupApi
from controlplane.kube.crds.install import install
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.network import get
from tests.e2e.cluster import PATIENCE, Cluster, Tenant, reaches, records, unready


@pytest.fixture(scope="module")
async def bare_cluster(binaries):
    async with Sandbox(controllers=False, kubelets=False) as sandbox:
        cluster = Cluster(sandbox)
        await cluster.admission()
        yield cluster


async def test_crds_that_are_installed_later_are_picked_up(bare_cluster):
    async with Tenant(bare_cluster) as tenant:
        await tenant.replicas(1)
        pods = [
            tenant.pod("plugins", labels={"scheduling.x-k8s.io/pod-group": "train"}),
            tenant.pod("volcano", annotations={"scheduling.k8s.io/group-name": "train"}),
        ]
        await tenant.create(tenant.node("a"), *pods)
        for pod in pods:
            await tenant.told(pod, "WaitingForGang", "does not exist")
        # As some installations have it: the status is part of the object, with no subresource.
        await install(tenant.api, replace(DEFINITIONS[0], status_subresource=False))
        await bare_cluster.install_crds()
        apis = (GroupApi.COSCHEDULING, GroupApi.VOLCANO)
        groups = [tenant.object(api.value, "PodGroup", "train", spec={"minMember": 1}) for api in apis]
        await tenant.create(*groups)
        assert await tenant.bound(*pods) == ["a", "a"]
        for group in groups:
            await tenant.until(group, lambda seen: "status" in seen, "has a status")


async def test_an_outage_shows_and_passes(bare_cluster):
    async with Tenant(bare_cluster) as tenant:
        staying, leaving, impatient = await tenant.replicas(3)
        pod = tenant.pod("train")
        await tenant.create(pod)
        await tenant.told(pod, "Unschedulable")

        bare_cluster.sandbox.api_server.signal(signal.SIGSTOP)
        assert await impatient.stop() == 0
        bare_cluster.sandbox.kill_api_server()
        newcomer = tenant.start()
        for rouse in staying, newcomer:
            await unready(rouse, f"no answer from {bare_cluster.sandbox.server_url}")
            assert [await rouse.metric(f"rouse_{name}") for name in ("api_server_up", "ready")] == [0, 0]
            assert any("no answer" in record.get("cause", "") for record in records(rouse))
        assert "\nrouse_ready 0" in (await get(f"{newcomer.url}/metrics"))[1]
        assert await leaving.stop() == 0

        tenant.expects_refusals = True  # A server that is starting has not loaded the roles yet.
        await bare_cluster.sandbox.restart_api_server()
        await tenant.create(tenant.node("a"))
        assert await tenant.bound(pod) == ["a"]
        for rouse in staying, newcomer:
            await rouse.wait_ready(PATIENCE)
            await reaches(rouse, "rouse_api_server_up", 1)
