import asyncio
from contextlib import suppress
from unittest.mock import AsyncMock

import pytest

from controlplane.sandbox.kubelets import Kubelets
from controlplane.sandbox.manifests import (
    DOWN,
    RUN_FOR,
    create,
    create_all,
    delete,
    gang,
    namespace,
    node,
    patch,
    pod,
    read,
)
from tests.support.waiting import eventually
from watchers.api.kinds import PODS
from watchers.api.protocol import ApiError

HERE = "sandbox-kubelets"
BOUND = {"nodeName": "anywhere"}


@pytest.fixture(scope="module")
async def api(sandbox):
    await create(sandbox.api, namespace(HERE))
    yield sandbox.api
    await sandbox.api.call("DELETE", PODS.path(HERE), {"gracePeriodSeconds": 0})


async def reaches(api, manifest, phase):
    async def status():
        status = (await read(api, manifest))["status"]
        return status if status["phase"] == phase else None

    return await eventually(status, f"{manifest['metadata']['name']} is {phase}")


def is_ready(status):
    return {condition["type"]: condition["status"] for condition in status["conditions"]}["Ready"] == "True"


async def test_a_pod_runs_once_bound_and_ends_only_if_it_says_when(api):
    waiting, endless = await create_all(api, [pod(name, namespace=HERE) for name in ("waiting", "endless")])
    await api.call(
        "POST",
        f"{PODS.path(HERE, 'endless')}/binding",
        {**endless, "apiVersion": "v1", "kind": "Binding", "target": {"name": "anywhere"}},
    )
    brief = await create(api, pod("brief", namespace=HERE, run_for="200ms", spec=BOUND))
    assert not is_ready(await reaches(api, brief, "Succeeded"))

    status = await reaches(api, endless, "Running")
    assert is_ready(status)
    assert "PodScheduled" in (condition["type"] for condition in status["conditions"])
    assert (await read(api, waiting))["status"]["phase"] == "Pending"

    await patch(api, endless, {"metadata": {"annotations": {RUN_FOR: "0s"}}})
    await reaches(api, endless, "Succeeded")


async def test_a_wrong_duration_fails_that_pod_with_the_cause(api):
    status = await reaches(api, await create(api, pod("wrong", namespace=HERE, run_for="soon", spec=BOUND)), "Failed")
    assert RUN_FOR in status["message"]
    assert "soon" in status["message"]


async def test_graceful_deletions_are_completed(api):
    pods = await create_all(api, gang(pod("many", namespace=HERE, labels={"set": "many"}, spec=BOUND), 40))
    await reaches(api, pods[0], "Running")
    for manifest in pods:
        await delete(api, manifest, grace_seconds=3600)

    async def gone():
        return not (await api.call("GET", PODS.path(HERE), query={"labelSelector": "set=many"}))["items"]

    await eventually(gone, "the pods are gone")


async def test_a_deleted_pod_that_a_finalizer_keeps_is_failed(api):
    manifest = pod("kept", namespace=HERE, spec=BOUND)
    manifest["metadata"]["finalizers"] = ["example.com/keep"]
    await reaches(api, await create(api, manifest), "Running")
    await delete(api, manifest, grace_seconds=None)
    assert not is_ready(await reaches(api, manifest, "Failed"))
    await patch(api, manifest, {"metadata": {"finalizers": None}})


async def test_a_pod_made_again_does_not_inherit_the_old_timer(api):
    manifest = await create(api, pod("again", namespace=HERE, run_for="1500ms", spec=BOUND))
    await reaches(api, manifest, "Running")
    await delete(api, manifest)
    await create(api, pod("again", namespace=HERE, run_for="1h", spec=BOUND))
    await reaches(api, await create(api, pod("clock", namespace=HERE, run_for="1500ms", spec=BOUND)), "Succeeded")
    assert (await read(api, manifest))["status"]["phase"] == "Running"


@pytest.fixture
async def small(api):
    """A node that lasts for one test. Gives a function that makes pods bound to it."""
    made = [node("small", cpu="4", memory="4Gi", gpus=2, resources={"pods": "3", "example.com/assignment": "1"})]
    await create(api, made[0])

    async def bound(name, spec=None, port=0, **options):
        manifest = pod(name, namespace=HERE, spec={"nodeName": "small", **(spec or {})}, **options)
        manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": port}]
        made.append(await create(api, manifest))
        return manifest

    bound.node = made[0]
    yield bound
    for manifest in made:
        with suppress(ApiError):
            await delete(api, manifest)


@pytest.mark.parametrize(
    ("asks", "reason"),
    [
        ({"cpu": "3001m"}, "OutOfcpu"),
        ({"memory": "4Gi"}, "OutOfmemory"),
        ({"resources": {"example.com/assignment": "2"}}, "OutOfexample.com/assignment"),
        ({"gpus": 2, "cpu": "9"}, "UnexpectedAdmissionError"),
        ({"port": 8080}, "NodePorts"),
        ({"spec": {"nodeSelector": {"disk": "fast"}}}, "NodeAffinity"),
    ],
)
async def test_a_pod_that_does_not_fit_is_rejected_and_takes_no_room(api, small, asks, reason):
    await small("first", gpus=1, port=8080)
    assert (await reaches(api, await small("second", **asks), "Failed"))["reason"] == reason
    await reaches(api, await small("rest", cpu="3", gpus=1, resources={"example.com/unlisted": "1"}), "Running")


async def test_a_pod_keeps_its_place_until_it_has_ended_and_a_critical_pod_needs_none(api, small):
    pods = [await small(f"p{index}") for index in range(4)]
    assert (await reaches(api, pods[3], "Failed"))["reason"] == "OutOfpods"
    await patch(api, pods[0], {"metadata": {"annotations": {RUN_FOR: "0s"}}})
    await reaches(api, pods[0], "Succeeded")
    await reaches(api, await small("next"), "Running")
    await reaches(api, await small("critical", {"priorityClassName": "system-node-critical"}), "Running")


async def test_a_node_that_is_down_is_not_ready_and_its_pods_stand_still_until_it_is_back(api, small):
    stays, evicted = await small("stays"), await small("evicted")
    await reaches(api, evicted, "Running")

    async def shows(up):
        seen = await read(api, small.node)
        ready = is_ready(seen["status"]), is_ready((await read(api, stays))["status"]), not seen["spec"].get("taints")
        return ready == (up, up, up)

    async def is_gone():
        return not (await api.call("GET", PODS.path(HERE), query={"fieldSelector": "metadata.name=evicted"}))["items"]

    await patch(api, small.node, {"metadata": {"annotations": {DOWN: "true"}}})
    await eventually(lambda: shows(False), "the node is down")
    await delete(api, evicted, grace_seconds=1)
    late = await small("late")
    await reaches(api, await create(api, pod("elsewhere", namespace=HERE, spec=BOUND)), "Running")
    assert (await read(api, late))["status"]["phase"] == "Pending"
    assert not await is_gone()

    await patch(api, small.node, {"metadata": {"annotations": {DOWN: None}}})
    await eventually(lambda: shows(True), "the node is back")
    await eventually(is_gone, "the evicted pod is gone")
    await reaches(api, late, "Running")


async def test_a_deletion_that_the_api_server_left_half_done_is_completed():
    half_done = pod("half", namespace=HERE, spec=BOUND) | {"status": {"phase": "Running"}}
    half_done["metadata"] |= {"uid": "u", "resourceVersion": "1", "deletionGracePeriodSeconds": 0}
    kubelets = Kubelets(api := AsyncMock())
    worker = asyncio.create_task(kubelets._work())
    kubelets.put(half_done)
    await eventually(lambda: api.call.await_args, "the kubelet acts")
    worker.cancel()
    assert api.call.await_args.args[:2] == ("DELETE", PODS.path(HERE, "half"))
