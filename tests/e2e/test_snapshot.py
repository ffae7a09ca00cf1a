"""A simulated snapshot, and a what-if, agree with what the live Rouse does."""

import asyncio
import json
import sys

import aiohttp

from controlplane.sandbox import manifests
from tests.e2e.cluster import PATIENCE, condition
from tests.support.bench_queues import KUEUE

SECRET = "s3cr3t-value"


async def rouse_says(*arguments, may_fail=False):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "controlplane.cli", *map(str, arguments), stdout=-1
    )
    output, _ = await process.communicate()
    assert may_fail or process.returncode == 0
    return output.decode()


async def simulated(tenant, file):
    """Of the tenant's own work."""
    kubeconfig = tenant.cluster.sandbox.kubeconfig
    await rouse_says("snapshot", file, "--kubeconfig", kubeconfig, "--scheduler-name", tenant.scheduler)
    outcome, own = json.loads(await rouse_says("simulate", file, "-o", "json")), f"{tenant.name}/"
    parts = {key: outcome[key].items() for key in ("placed", "waiting", "alreadyBound")}
    kept = {
        key: {name.removeprefix(own): each for name, each in part if name.startswith(own)}
        for key, part in parts.items()
    }
    return kept | {"evictions": [each["what"] for each in outcome["evictions"] if each["job"].startswith(own)]}


def queue_of(tenant, cpu):
    quotas = [{"name": "cpu", "nominalQuota": cpu}, {"name": "memory", "nominalQuota": "1Ti"}]
    groups = [{"coveredResources": ["cpu", "memory"], "flavors": [{"name": f"{tenant.name}-f", "resources": quotas}]}]
    return [
        tenant.global_object(KUEUE, "ResourceFlavor", "f", spec={}),
        tenant.global_object(KUEUE, "ClusterQueue", "q", spec={"namespaceSelector": {}, "resourceGroups": groups}),
        tenant.object(KUEUE, "LocalQueue", "q", spec={"clusterQueue": f"{tenant.name}-q"}),
    ]


def queued_job(tenant, name, cpu):
    spec = tenant.pod(name, cpu=cpu)["spec"]
    spec["containers"][0] |= {"env": [{"name": "TOKEN", "value": SECRET}], "args": [SECRET]}
    job = tenant.object("batch/v1", "Job", name, spec={"suspend": True, "template": {"spec": spec}})
    notes = {"kubectl.kubernetes.io/last-applied-configuration": SECRET, "example.com/token": SECRET}
    job["metadata"] |= {"labels": {"kueue.x-k8s.io/queue-name": "q"}, "annotations": notes}
    return job


async def test_a_snapshot_and_a_what_if_agree_with_the_live_rouse(operator, tmp_path):
    tenant, file = operator, tmp_path / "cluster.json"
    [rouse] = await tenant.replicas(1)
    high = tenant.global_object("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000)
    await tenant.create(
        tenant.node("a", cpu="4"), high, *queue_of(tenant, 2), first := queued_job(tenant, "first", "2")
    )
    await tenant.until(first, lambda job: job["status"].get("ready"), "runs")
    low, gang = tenant.pod("low", cpu="2"), manifests.gang(tenant.pod("gang", cpu="3"), 2)
    await tenant.create(queued_job(tenant, "second", "1"), low)
    await tenant.bound(low)
    await tenant.create(*gang)
    told = condition(await tenant.until(gang[0], lambda pod: "cpu" in condition(pod).get("message", ""), "is told"))

    at_rest = await simulated(tenant, file)
    assert (at_rest["placed"], at_rest["evictions"], len(at_rest["alreadyBound"])) == ({}, [], 2)
    assert {name: each["reason"] for name, each in at_rest["waiting"].items()} == {
        "second": "Quota",
        "gang": "Resources",
    }
    assert at_rest["waiting"]["gang"]["message"] == told["message"]
    assert SECRET not in file.read_text()

    urgent = tenant.pod(
        "urgent",
        {
            "priorityClassName": high["metadata"]["name"],
            "nodeSelector": {"pool": tenant.name, manifests.HOSTNAME: f"{tenant.name}-a"},
        },
        cpu="2",
    )
    more = [tenant.node("b", cpu="6"), urgent]
    async with aiohttp.ClientSession(rouse.url) as session:
        reply = await session.post(
            f"/api/v1/what-if?namespace={tenant.name}", json={"objects": [*more, queued_job(tenant, "third", "1")]}
        )
        assert reply.status == 200, await reply.text()
        answer = await reply.json()
    assert [(each["starts"], each["reason"]) for each in answer["jobs"]] == [(True, None), (False, "Quota")]
    assert [each["name"] for each in (*answer["jobs"][0]["evicts"], *answer["alsoStart"])] == ["low", "gang"]

    assert await rouse.stop(PATIENCE) == 0
    await tenant.create(*more)
    await tenant.until(more[0], lambda node: not node["spec"].get("taints"), "is ready")
    foreseen = await simulated(tenant, file)
    await tenant.replicas(1)
    nodes = await tenant.bound(urgent, *gang)
    live = {name: f"{tenant.name}-{node}" for name, node in zip(("urgent", "gang-0", "gang-1"), nodes, strict=True)}
    assert (foreseen["placed"], foreseen["evictions"]) == (live, [f"Pod {tenant.name}/low"])
    assert answer["jobs"][0]["placed"] == {"urgent": live["urgent"]}
    assert "low" not in str([pod["metadata"]["name"] for pod in await tenant.pods()])
