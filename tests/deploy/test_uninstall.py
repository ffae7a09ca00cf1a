"""`rouse uninstall` by hand, on the real API server."""

import asyncio

import pytest

from controlplane.cli.main import main
from controlplane.controllers.webhook.registration import CONFIGURATIONS
from controlplane.kube.crds.install import install_all
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.replica import RouseProcess
from tests.e2e.chart import DEPLOY
from tests.e2e.cluster import Cluster, Tenant, eventually
from watchers.api.kinds import EVENTS, LEASES
from watchers.readers import kueue_keys

KUEUE = "kueue.x-k8s.io/v1beta2"
NEEDED = "LocalQueue", "Workload"
GATE, THEIRS = {"name": kueue_keys.ADMISSION_GATE}, "example.com/theirs"


@pytest.fixture(scope="module")
async def cluster(binaries):
    """Of its own, since the command sweeps every namespace."""
    async with Sandbox(controllers=False, kubelets=False) as sandbox:
        cluster = Cluster(sandbox)
        await cluster.kubectl("create", "--validate=false", "--filename", DEPLOY / "rbac.yaml")
        await install_all(sandbox.api, (each for each in DEFINITIONS if each.kind in NEEDED))
        yield cluster


@pytest.fixture
async def team(cluster):
    async with Tenant(cluster) as team:
        yield team


@pytest.fixture
def uninstall(team, capsys):
    async def uninstall(*flags):
        own = "--kubeconfig", str(team.cluster.sandbox.kubeconfig), "--namespace=rouse", "--scheduler-name", team.name
        status = await asyncio.to_thread(main, ["uninstall", *own, *flags])
        return status, "".join(capsys.readouterr())

    return uninstall


def pinned(manifest, *finalizers):
    manifest["metadata"]["finalizers"] = list(finalizers)
    return manifest


def job(team, name, **annotations):
    spec = {"suspend": not annotations, "template": {"spec": team.pod(name)["spec"]}}
    made = team.object("batch/v1", "Job", name, spec=spec)
    made["metadata"]["annotations"] = annotations
    return made


async def told(team):
    events = (await team.api.call("GET", EVENTS.path(team.name)))["items"]
    return {each["regarding"]["name"]: each["note"] for each in events if each["reason"] == "RouseUninstalled"}


async def test_it_frees_what_is_pinned_and_tells_what_waits(team, uninstall):
    queued, by_hand = job(team, "queued"), job(team, "suspended-by-hand")
    in_a_domain = job(
        team, "in-a-domain", **{kueue_keys.ADDITIONS_ANNOTATION: f'v1:{{"x":["{kueue_keys.TOPOLOGY_GATE}"]}}'}
    )
    leaving = pinned(
        team.object(KUEUE, "LocalQueue", "leaving", spec={"clusterQueue": "x"}), kueue_keys.WORKLOAD_FINALIZER
    )
    gated = pinned(team.pod("gated", {"schedulingGates": [GATE]}), kueue_keys.POD_FINALIZER, THEIRS)
    others = team.pod("unbound"), team.pod("foreign", {"schedulerName": "other"}), team.pod("runs", {"nodeName": "a"})
    await team.create(queued, by_hand, in_a_domain, leaving, gated, *others)
    sets = [{"name": "main", "count": 1, "template": queued["spec"]["template"]}]
    workload = pinned(team.object(KUEUE, "Workload", "queued", spec={"podSets": sets}), kueue_keys.WORKLOAD_FINALIZER)
    uid = (await team.read(queued))["metadata"]["uid"]
    workload["metadata"]["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", "name": "queued", "uid": uid}]
    await team.create(workload)
    await manifests.delete(team.api, leaving)

    status, output = await uninstall()
    assert status == 0, output
    assert (await told(team)).keys() == {"queued", "in-a-domain", "gated", "unbound"}
    assert f"left waiting: Job {team.name}/queued. Nobody will admit it" in output
    assert not (await team.api.call("GET", f"/apis/{KUEUE}/namespaces/{team.name}/localqueues"))["items"]
    assert "finalizers" not in (await team.read(workload))["metadata"]
    kept = await team.read(gated)
    assert (kept["metadata"]["finalizers"], kept["spec"]["schedulingGates"]) == ([THEIRS], [GATE])


async def test_asked_to_it_lifts_its_own_gates_alone(team, uninstall):
    await team.create(pod := team.pod("gated", {"schedulerName": "other", "schedulingGates": [{"name": THEIRS}, GATE]}))
    assert (await uninstall("--lift-gates"))[0] == 0
    assert (await team.read(pod))["spec"]["schedulingGates"] == [{"name": THEIRS}]
    assert not await told(team)


async def test_a_running_kueue_keeps_its_finalizers_and_gates(team, uninstall):
    labels = {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"}
    kueue = team.pod("kueue", namespace="kube-system", labels=labels)
    await team.create(kueue, gated := pinned(team.pod("gated", {"schedulingGates": [GATE]}), kueue_keys.POD_FINALIZER))
    await manifests.patch(team.api, kueue, {"status": {"phase": "Running"}}, "status")
    before = await team.read(gated)
    assert (await uninstall("--lift-gates"))[0] == 0
    assert await team.read(gated) == before


async def test_it_removes_nothing_until_the_last_replica_is_dead(team, uninstall):
    async def registered():
        return [each["metadata"]["name"] for each in (await team.api.call("GET", CONFIGURATIONS.path()))["items"]]

    sandbox = team.cluster.sandbox
    flags = "--namespace=rouse", "--lease-duration=3s", f"--webhook-listen=127.0.0.1:{sandbox.reserve_port()}"
    account = await team.cluster.account("rouse", "rouse")
    async with RouseProcess(sandbox, "--scheduler-name", team.name, *flags, kubeconfig=account) as rouse:
        await eventually(registered, "it has registered its webhook")
        status, output = await uninstall("--timeout=500ms")
        assert (status, await registered()) == (2, [team.name])
        assert "still holds a Lease" in output
        rouse.kill()
    assert (await uninstall())[0] == 0
    assert not await registered()
    assert not (await team.api.call("GET", LEASES.path("rouse")))["items"]
    assert "forbidden" not in rouse.log


async def test_a_missing_right_is_named(team, uninstall):
    status, output = await uninstall("--kubeconfig", str(await team.cluster.account("rouse", "rouse")))
    assert status == 2
    assert 'cannot get resource "mutatingwebhookconfigurations"' in output
