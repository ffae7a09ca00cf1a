"""Noticing a node autoscaler, on a real API server."""

from controlplane.controllers.checks.autoscalers import NODE_POOLS, Autoscalers
from controlplane.kube.crds.install import install
from controlplane.kube.crds.schema import Definition, record
from controlplane.sandbox import manifests
from tests.e2e.cluster import Cluster, Tenant, eventually
from tests.support.autoscaler import lease
from tests.support.side import Side
from watchers.api.kinds import DEFINITIONS


async def comes_to(side, present):
    async def agrees():
        return side.feed.synced and side.context.state.queues.autoscaler == present

    await eventually(agrees, f"an autoscaler is present: {present}")


async def test_a_live_lease_or_a_node_pool_counts_unless_the_setting_decides(sandbox):
    api = sandbox.api
    async with Tenant(Cluster(sandbox)) as tenant:
        await manifests.create(api, lease(tenant.name, 600))
        async with Side(api, Autoscalers) as auto, Side(api, Autoscalers, autoscaling="off") as off:
            await comes_to(auto, False)
            await manifests.create(api, real := lease("kube-system", 1))
            try:
                await comes_to(auto, True)
                await comes_to(off, False)
                await comes_to(auto, False)
            finally:
                await manifests.delete(api, real)

            names = {"group": "karpenter.sh", "kind": "NodePool", "plural": NODE_POOLS.plural}
            await install(api, Definition(**names, versions=("v1",), description="", spec=record(), namespaced=False))
            try:
                pool = {"apiVersion": NODE_POOLS.api_version, "kind": "NodePool", "metadata": {"name": "gpus"}}
                await api.call("POST", NODE_POOLS.path(), pool)
                await comes_to(auto, True)
            finally:
                await api.call("DELETE", DEFINITIONS.path(name="nodepools.karpenter.sh"))
            await comes_to(auto, False)
    async with Side(api, Autoscalers, autoscaling="on") as on:
        await comes_to(on, True)
