"""The README's way: `helm install`, and then every example by `kubectl apply`, side by side in one cluster."""

import asyncio
import base64
import json
from collections import Counter

import aiohttp
import pytest
import yaml

from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from tests.deploy.node import open_site
from tests.e2e.chart import DEPLOY
from tests.e2e.cluster import Cluster, Tenant, condition, eventually
from tests.support import bench_devices, hardware
from tests.support.autoscaler import BOOKING, Autoscaler

EXAMPLES = DEPLOY / "examples"
KUEUE = "kueue.x-k8s.io/v1beta2"
ELSEWHERE = {
    "topology-rbac.yaml": "e2e/test_discovery.py",
    "multicluster-worker-rbac.yaml": "deploy/test_examples.py",
    "values/shadow.yaml": "deploy/test_release.py",
    "values/discovery.yaml": "deploy/test_release.py",
    "values/production.yaml": "deploy/test_chart.py",
    "values/traces.yaml": "deploy/test_chart.py",
    "simulate/two-jobs.yaml": "deploy/test_wheel.py",
}
"""Examples that are no workload, and the tests that use them."""
EXPECTED = {}


def example(expectation):
    EXPECTED[f"{expectation.__name__.replace('_', '-')}.yaml"] = expectation
    return expectation


async def settled(team, running, waiting=0):
    """The pods that run and those that wait, once there are so many of each."""

    async def counted():
        pods = [pod for pod in await team.pods() if "deletionTimestamp" not in pod["metadata"]]
        bound = [pod for pod in pods if "nodeName" in pod["spec"]]
        told = [pod for pod in pods if condition(pod).get("status") == "False"]
        return (len(bound), len(told), len(pods)) == (running, waiting, running + waiting) and (bound, told)

    return await eventually(counted, f"{running} pods run and {waiting} wait")


async def zones(team, pods):
    nodes = [await team.read(manifests.node(pod["spec"]["nodeName"])) for pod in pods]
    return Counter(node["metadata"]["labels"].get(manifests.ZONE) for node in nodes)


@example
async def notice(team):
    await settled(team, 1)


@example
async def hello(team):
    await settled(team, 3)


@example
async def gang(team):
    await team.until(team.object("batch/v1", "Job", "train"), lambda job: condition(job, "Complete"), "is complete")
    assert len({pod["spec"]["nodeName"] for pod in await team.pods()}) == 4


@example
async def pod_group(team):
    await settled(team, 3)
    group = team.object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "learn")
    await team.until(group, lambda seen: seen.get("status", {}).get("phase") == "Running", "runs")


@example
async def placement(team):
    running, _ = await settled(team, 4)
    assert await zones(team, running) == {"zone-a": 2, "zone-b": 2}


@example
async def kueue_queues(team):
    def borrows_two(queue):
        usage = queue.get("status", {}).get("flavorsUsage", ())
        return [each["borrowed"] for flavor in usage for each in flavor["resources"]] == ["2"]

    await settled(team, 4)
    queue = {"apiVersion": KUEUE, "kind": "ClusterQueue", "metadata": {"name": "lab-vision"}}
    await team.until(queue, borrows_two, "borrows 2 GPUs")


@example
async def volcano_queues(team):
    _, [waiting] = await settled(team, 1, 1)
    assert condition(waiting)["reason"] == "WaitingForQuota"


@example
async def elastic_quota(team):
    _, [waiting] = await settled(team, 2, 1)
    assert condition(waiting)["reason"] == "WaitingForQuota"


@example
async def partial_admission(team):
    await settled(team, 3)
    assert (await team.read(team.object("batch/v1", "Job", "render")))["spec"]["parallelism"] == 3


@example
async def webhook(team):
    _, [waiting] = await settled(team, 2, 1)
    assert condition(waiting)["reason"] == "SchedulingGated"


@example
async def preemption(team):
    [first], _ = await settled(team, 1)
    assert first["metadata"]["labels"]["job-name"] == "explore"
    [hint] = [line for line in (EXAMPLES / "preemption.yaml").read_text().splitlines() if "kubectl" in line]
    await team.cluster.kubectl("--namespace", team.name, *hint.split()[2:])
    await team.until(team.object("batch/v1", "Job", "rerun"), lambda job: job["status"].get("ready"), "runs")
    assert (await team.read(team.object("batch/v1", "Job", "explore")))["spec"]["suspend"]


@example
async def run_time(team):
    async def estimated():
        [url] = team.cluster.node.urls.values()
        token = await team.api.call("POST", "/api/v1/namespaces/rouse/serviceaccounts/rouse-viewer/token", {})
        async with aiohttp.request(
            "GET",
            f"{url}/api/v1/namespaces/{team.name}/pods/second/why",
            headers={"Authorization": f"Bearer {token['status']['token']}"},
            ssl=False,
        ) as response:
            answer = await response.json()
        return isinstance(answer.get("estimatedStart"), dict) and answer["estimatedStart"]["latest"] != "unknown"

    await settled(team, 1, 1)
    await eventually(estimated, "the second pod has an estimated start")


@example
async def hypernodes(team):
    running, _ = await settled(team, 3)
    assert (await zones(team, running)).keys() in ({"zone-a"}, {"zone-b"})


@example
async def kueue_topology(team):
    running, _ = await settled(team, 3)
    [zone] = await zones(team, running)
    assert {pod["spec"]["nodeSelector"][manifests.ZONE] for pod in running} == {zone}


@example
async def devices(team):
    cards = bench_devices.device("small", "24Gi"), bench_devices.device("large", "80Gi")
    published = bench_devices.published("gpu-0", *cards, driver="gpu.example.com")["spec"]
    await team.create(team.global_object(bench_devices.API, "ResourceSlice", "cards", spec=published))
    await settled(team, 1)
    [claim] = (await team.api.call("GET", f"/apis/{bench_devices.API}/namespaces/{team.name}/resourceclaims"))["items"]
    assert [each["device"] for each in claim["status"]["allocation"]["devices"]["results"]] == ["large"]


@example
async def gpu_share(team):
    await team.create(
        team.node("shared", {"ack.node.gpu.placement": "binpack"}, resources={hardware.MEM: "32", hardware.COUNT: "2"})
    )
    running, _ = await settled(team, 2)
    assert len({pod["metadata"]["annotations"][hardware.INDEX] for pod in running}) == 1


@example
async def cpu_pinning(team):
    await team.create(team.node("numa", cpu="32"), hardware.zones(f"{team.name}-numa", 16, 16))
    [pod], _ = await settled(team, 1)
    assert len(hardware.cpuset(pod["metadata"]["annotations"])) == 4


@example
async def fpga(team):
    for billing in ("prepaid", "spot"):
        labels = {"fpga.k8s.aliyun.com": "f3", "example.com/billing": billing}
        await team.create(team.node(billing, labels, resources={"xilinx.com/fpga-aliyun-f3": "4"}))
    running, _ = await settled(team, 3)
    assert Counter(pod["spec"]["nodeName"].rpartition("-")[2] for pod in running) == {"prepaid": 2, "spot": 1}


@example
async def provisioning(team):
    async with Autoscaler(team.api):
        running, _ = await settled(team, 2)
        for pod in running:
            assert BOOKING in (await team.read(manifests.node(pod["spec"]["nodeName"])))["metadata"]["labels"]


@example
async def scale_from_zero(team):
    _, waiting = await settled(team, 0, 2)
    assert {condition(pod)["reason"] for pod in waiting} == {"Unschedulable"}
    await team.create(team.node("added", {"pool": "from-zero"}, cpu="8"))
    await settled(team, 2)


@example
async def multicluster(team):
    async with Sandbox() as sandbox:
        worker = Cluster(sandbox)
        await asyncio.gather(worker.admission(), worker.install_crds())
        worker.rouse(redis_url="")
        account, *rights = yaml.safe_load_all((EXAMPLES / "multicluster-worker-rbac.yaml").read_text())
        *_, flavor, queue, local, _ = yaml.safe_load_all((EXAMPLES / "multicluster.yaml").read_text())
        del queue["spec"]["admissionChecksStrategy"]
        local["metadata"]["namespace"] = team.name
        objects = manifests.namespace(team.name), manifests.node("east"), account, *rights, flavor, queue, local
        await manifests.create_all(worker.api, objects, concurrency=1)

        file = await worker.account(account["metadata"]["namespace"], account["metadata"]["name"])
        kubeconfig = json.loads(file.read_text())
        authority = base64.b64encode(sandbox.authority.certificate.read_bytes()).decode()
        kubeconfig["clusters"][0]["cluster"] = {"server": sandbox.server_url, "certificate-authority-data": authority}
        file.write_text(json.dumps(kubeconfig))
        await team.cluster.kubectl(
            "-n", "rouse", "create", "secret", "generic", "east", f"--from-file=kubeconfig={file}"
        )
        await team.until(team.object("batch/v1", "Job", "roam"), lambda job: job["status"].get("ready"), "runs")
        assert not await team.pods()
        assert len((await worker.api.call("GET", f"/api/v1/namespaces/{team.name}/pods"))["items"]) == 1


@pytest.fixture(scope="module")
async def outcomes(binaries):
    async def try_out(name):
        team = await Tenant(site, "rouse").__aenter__()
        async with one_at_a_time:
            await site.kubectl("apply", "--namespace", team.name, "--filename", EXAMPLES / name)
        await EXPECTED[name](team)

    async def registered():
        path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/rouse"
        return (await site.api.call("GET", path)).get("webhooks")

    one_at_a_time = asyncio.Lock()
    async with open_site() as site:
        await manifests.create_all(site.api, manifests.fleet(24))
        await site.deploy("--set=replicas=1,settings.watchdog=off")
        await eventually(registered, "the webhook is registered")
        failures = await asyncio.gather(*map(try_out, EXPECTED), return_exceptions=True)
        assert "forbidden: User" not in site.node.logs()
    return dict(zip(EXPECTED, failures, strict=True))


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_does_what_it_says(outcomes, name):
    if outcomes[name]:
        raise outcomes[name]


def test_every_example_has_an_expectation():
    files = {str(file.relative_to(EXAMPLES)) for file in EXAMPLES.rglob("*.yaml")}
    assert files == {*EXPECTED, *ELSEWHERE}
    for name, test in ELSEWHERE.items():
        assert name in (DEPLOY.parent / "tests" / test).read_text()
