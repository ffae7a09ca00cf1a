import asyncio
import sys

import psutil
import pytest

from controlplane.sandbox import cluster, manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.manifests import create, delete, pod, read
from controlplane.sandbox.process import ProcessError
from tests.support.waiting import eventually
from watchers.api.client import connect
from watchers.api.kinds import PODS
from watchers.api.protocol import ApiError


async def certificate_user(sandbox):
    pair = sandbox.authority.client("ada", ["research"])
    return {"client-certificate": pair.certificate, "client-key": pair.key}


async def service_account_user(sandbox):
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot", "namespace": "default"}}
    await create(sandbox.api, account)
    request = await sandbox.api.call("POST", f"{manifests.path(account)}/token", {"spec": {}})
    return {"token": request["status"]["token"]}


@pytest.mark.parametrize(
    ("credentials", "name", "group"),
    [
        (certificate_user, "ada", "research"),
        (service_account_user, "system:serviceaccount:default:robot", "system:serviceaccounts"),
    ],
)
async def test_other_users_are_known_and_held_to_rbac(sandbox, credentials, name, group):
    async with connect(kubeconfig=sandbox.write_kubeconfig(await credentials(sandbox))) as api:
        review = await api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        assert review["status"]["userInfo"]["username"] == name
        assert group in review["status"]["userInfo"]["groups"]
        with pytest.raises(ApiError, match="403"):
            await api.call("GET", PODS.path())


async def test_a_job_runs_to_the_end_and_goes_with_its_new_namespace(sandbox):
    api = sandbox.api
    namespace = await create(api, manifests.namespace("sandbox-job"))
    worker = pod("worker", namespace="sandbox-job", run_for="10ms", spec={"nodeName": "anywhere"})
    await create(api, worker)
    spec = {"template": {"metadata": worker["metadata"], "spec": worker["spec"]}}
    metadata = {"name": "train", "namespace": "sandbox-job"}
    job = await create(api, {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})

    async def complete():
        return (await read(api, job))["status"].get("completionTime")

    async def emptied():
        return not (await api.call("GET", PODS.path("sandbox-job")))["items"]

    await eventually(complete, "the job is complete", 60)
    await delete(api, namespace)
    await eventually(emptied, "the namespace controller removed the pods", 60)


async def test_kubectl_works_with_the_kubeconfig(sandbox):
    flags = ("--kubeconfig", sandbox.kubeconfig, "--cache-dir", sandbox.folder / "kubectl-cache")
    kubectl = sandbox.spawn("kubectl", sandbox.binaries.kubectl, *flags, "version")
    assert await kubectl.wait() == 0
    assert "Server Version: v1.34" in kubectl.log


async def test_data_and_kubelets_outlast_the_api_server_but_a_crash_is_raised(binaries):
    async with Sandbox(controllers=False) as sandbox:
        supervisor = asyncio.create_task(sandbox.supervise())
        before = await create(sandbox.api, pod("before", run_for="1s", spec={"nodeName": "anywhere"}))

        async def phase_is(manifest, *phases):
            return (await read(sandbox.api, manifest))["status"]["phase"] in phases

        await eventually(lambda: phase_is(before, "Running", "Succeeded"), "the first pod starts")
        sandbox.kill_api_server()
        with pytest.raises(ApiError):
            await read(sandbox.api, before)
        await sandbox.restart_api_server()
        after = await create(sandbox.api, pod("after", spec={"nodeName": "anywhere"}))
        await eventually(lambda: phase_is(before, "Succeeded"), "the first pod finishes", 60)
        await eventually(lambda: phase_is(after, "Running"), "the second pod starts", 60)

        bystander = sandbox.spawn("bystander", sys.executable, "-c", "import signal; signal.pause()")
        sandbox.spawn("brittle", sys.executable, "-c", "raise SystemExit('broken')")
        with pytest.raises(ProcessError, match=r"(?s)brittle exited with code 1.*broken"):
            await supervisor
    assert bystander.exit_code is not None


@pytest.mark.parametrize("program", ["etcd", "kube_apiserver"])
async def test_a_failed_start_leaves_nothing(binaries, program, monkeypatch):
    async def one_wrong_program():
        return binaries._replace(**{program: binaries.etcd.with_name("etcdctl")})

    monkeypatch.setattr(cluster, "fetch_binaries", one_wrong_program)
    sandbox = Sandbox()
    with pytest.raises(ProcessError, match="etcdctl exited with code"):
        await sandbox.__aenter__()
    assert None not in (sandbox.api_server.exit_code, sandbox.redis.process.exit_code)
    assert not sandbox.folder.exists()
    assert not sandbox.redis.folder.exists()


async def test_other_users_of_the_machine_cannot_reach_etcd(sandbox):
    etcd = [each for each in psutil.Process().children() if each.name() == "etcd"]
    assert etcd
    assert [each.net_connections("inet") for each in etcd] == [[]] * len(etcd)
    assert any(file.is_socket() for file in sandbox.folder.iterdir())
    assert sandbox.folder.stat().st_mode & 0o077 == 0
