"""Rouse and the real kube-scheduler on the same nodes, whose kubelets fail a pod that does not fit."""

import asyncio
import re
import signal
import ssl
from contextlib import suppress

import pytest

from controlplane.controllers.webhook.registration import CONFIGURATIONS
from controlplane.sandbox import manifests
from controlplane.sandbox.network import LOOPBACK, get
from tests.e2e.cluster import Tenant, eventually, reaches
from tests.e2e.test_preemption import classes, let_go
from tests.support.queued import Team, template
from watchers.api.kinds import PODS
from watchers.api.protocol import ApiError

STOCK = {"schedulerName": "stock"}
WEBHOOK = f"--webhook-listen={LOOPBACK}:0"


@pytest.fixture(scope="module", autouse=True)
def kube_scheduler(cluster):
    process = cluster.sandbox.spawn_kube_scheduler("stock")
    yield
    process.kill()


@pytest.fixture
async def site(cluster):
    """No test may leave a pod Failed."""
    async with Tenant(cluster) as tenant:
        yield tenant
        assert [pod["status"] for pod in await tenant.pods() if pod["status"]["phase"] == "Failed"] == []
    with suppress(ApiError):
        await cluster.api.call("DELETE", CONFIGURATIONS.path(name=tenant.name))


async def start(site, count=1, *flags, **options):
    """Returns the replicas once the API server has had them refuse a bind."""
    replicas = await site.replicas(count, *flags, **options)
    probe, taker = site.pod("probe", {"schedulerName": "nobody"}, cpu="2"), site.pod("taker", cpu="1")
    await site.create(tiny := site.node("tiny", cpu="1"), taker)
    await site.bound(taker)

    async def refuses():
        await manifests.create(site.api, probe)
        cause = await refusal(site, probe, "tiny")
        await manifests.delete(site.api, probe)
        return cause

    await eventually(refuses, "binds are reviewed")
    for manifest in (taker, tiny):
        await manifests.delete(site.api, manifest)
    return replicas


def binding(site, pod, node):
    target = {"name": f"{site.name}-{node}"}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod["metadata"]["name"]}, "target": target}


async def refusal(site, pod, node):
    """Binds the pod as a scheduler would. Returns the message with which that is refused, if it is."""
    try:
        await site.api.call("POST", f"{manifests.path(pod)}/binding", binding(site, pod, node))
    except ApiError as error:
        return error.message
    return None


async def running(site, *pods):
    """Returns the name of the first to run."""

    async def first():
        phases = {pod["metadata"]["name"]: pod["status"]["phase"] for pod in await site.pods()}
        assert "Failed" not in phases.values(), phases
        return next((name for pod in pods if phases.get(name := pod["metadata"]["name"]) == "Running"), None)

    return await eventually(first, "one of them runs")


async def slow_victim(site, **options):
    await site.create(victim := site.pod("victim", annotations={manifests.HANGS: "true"}, **options))
    await running(site, victim)
    return victim


async def is_evicted(site, pod):
    await site.until(pod, lambda pod: "deletionTimestamp" in pod["metadata"], "is evicted")


@pytest.mark.parametrize("replicas", [1, 2])
async def test_freed_gpus_go_to_one_pod_and_to_the_preemptor_if_there_is_one(site, replicas):
    urgent = await classes(site)
    await start(site, replicas, WEBHOOK)
    await site.create(site.node("only", gpus=4))
    for waits, comes_last in (({}, STOCK | urgent), (STOCK, urgent), (STOCK, {})) * 2:
        victim = await slow_victim(site, gpus=4)
        waiter, last = site.pod("waiter", waits, gpus=4), site.pod("last", comes_last, gpus=4)
        await site.create(waiter)
        await site.told(waiter, "Unschedulable")
        await site.create(last)
        if preempts := "priorityClassName" in comes_last:
            await site.until(last, lambda pod: pod["status"].get("nominatedNodeName"), "is nominated")
        else:
            await site.told(last, "Unschedulable")
            await manifests.delete(site.api, victim, grace_seconds=None)
        await is_evicted(site, victim)
        await let_go(site, victim)

        winner = await running(site, waiter, last)
        assert winner == "last" or not preempts
        await site.settle()
        assert await site.unbound(waiter if winner == "last" else last)
        for pod in (waiter, last) if winner == "last" else (last, waiter):
            await manifests.delete(site.api, pod)


async def test_an_admitted_job_keeps_its_node_and_a_stranger_is_led_to_another(site):
    urgent = await classes(site)
    await start(site, 1, WEBHOOK)
    await site.create(site.node("held", cpu="8"))
    team = await Team(site).open(8)
    await site.create(admitted := team.workload(pod=template("8", schedulerName=site.scheduler)))
    await team.shows(admitted, Admitted=(True, "Admitted"))

    # By kube-scheduler's scores, the node that the pod would fill is the worse one.
    await site.create(site.node("small", cpu="2", memory="1Gi"), stranger := site.pod("stranger", STOCK, cpu="2"))
    assert await site.bound(stranger) == ["small"]
    await site.create(second := site.pod("second", STOCK, cpu="2"))
    await site.told(second, "SchedulerError", f"on node {site.name}-held, the room is reserved for a job")

    daemon = site.pod("daemon", STOCK)
    owner = {"apiVersion": "example.com/v1", "kind": "DaemonSet", "name": "agent", "uid": "agent", "controller": True}
    daemon["metadata"]["ownerReferences"] = [owner]
    await site.create(daemon, higher := site.pod("higher", STOCK | urgent))
    assert (await site.bound(daemon, higher), await site.unbound(second)) == (["held", "held"], True)
    await team.delete(admitted)
    assert await site.bound(second) == ["held"]


async def test_a_reservation_keeps_its_room_and_the_stranger_is_next_in_line(site):
    [rouse] = await start(site, 1, WEBHOOK, "--reserve-after=1s")
    await site.create(site.node("only", cpu="4"), first := site.pod("first", cpu="2"))
    await site.bound(first)
    await site.create(*(gang := manifests.gang(site.pod("gang", cpu="2"), 2)))
    await site.told(gang[0], "Unschedulable", "Room is reserved for it")
    await site.create(stranger := site.pod("stranger", STOCK, cpu="2"))
    await site.told(stranger, "SchedulerError", "the room is reserved")
    await reaches(rouse, "rouse_holds", 2)
    await site.create(later := site.pod("later", cpu="4"))

    await manifests.delete(site.api, first)
    await site.bound(*gang)
    assert await site.unbound(stranger)
    for member in gang:
        await manifests.delete(site.api, member)
    await site.bound(stranger)
    assert await site.unbound(later)


async def test_binds_that_race_with_those_of_two_replicas_overfill_no_node(site):
    await start(site, 2, WEBHOOK)
    spaces = [f"{site.name}-{number}" for number in range(4)]  # Some fall to each replica.
    await site.create(*map(manifests.namespace, spaces))
    pods = [site.pod(f"p{n}", STOCK if n % 2 else {}, gpus=1, namespace=spaces[n // 2 % 4]) for n in range(48)]
    await site.create(*pods)
    await site.create(*(site.node(f"n{number}", gpus=4) for number in range(6)))

    async def phases():
        listed = await asyncio.gather(*(site.api.call("GET", PODS.path(space)) for space in spaces))
        bound = [pod["status"]["phase"] for each in listed for pod in each["items"] if pod["spec"].get("nodeName")]
        return len(bound) >= 24 and "Pending" not in bound and bound

    assert await eventually(phases, "the nodes are full") == ["Running"] * 24


async def test_only_the_binds_of_other_schedulers_are_reviewed(site, cluster):
    trust = ssl.create_default_context(cafile=cluster.sandbox.authority.certificate)
    trust.load_cert_chain(*cluster.sandbox.authority.client("monitor", ["system:monitoring"]))

    async def reviews():
        _, page = await get(f"{cluster.sandbox.server_url}/metrics", trust)
        counts = re.findall(r'apiserver_admission_webhook_request_total{.*name="bind.rouse.scheduler".*} (\d+)', page)
        return sum(map(int, counts))

    await start(site, 1, WEBHOOK)
    before = await reviews()
    await site.create(site.node("only", cpu="8"), *(own := [site.pod(f"own-{n}") for n in range(5)]))
    await site.bound(*own)
    assert await reviews() == before
    await site.create(stranger := site.pod("stranger", STOCK))
    await site.bound(stranger)
    assert await reviews() == before + 1


async def test_strangers_are_bound_while_rouse_hangs(site):
    [rouse] = await start(site, 1, WEBHOOK)
    rouse.signal(signal.SIGSTOP)
    await site.create(site.node("only"), stranger := site.pod("stranger", STOCK))
    assert await site.bound(stranger) == ["only"]
