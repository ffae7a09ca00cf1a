import pytest

from controlplane.sandbox.manifests import RUN_FOR, create, create_all, delete, gang, namespace, patch, pod, read
from tests.support.waiting import eventually
from watchers.api.kinds import PODS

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
