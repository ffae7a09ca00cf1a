"""The asking commands as processes, also under kubectl, with nothing but a kubeconfig."""

import asyncio
import json
import os
import signal
import ssl
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from controlplane.sandbox.network import LOOPBACK, get
from tests.controlplane.cli.fakes import forward_port
from tests.e2e.cluster import eventually
from tests.watchers.queues import objects as o

SCRIPTS = Path(sys.executable).parent
RBAC = "rbac.authorization.k8s.io"


async def start(cluster, program, *arguments, kubeconfig=None):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ROUSE_")}
    own = {"KUBECONFIG": str(kubeconfig or cluster.sandbox.kubeconfig), "PATH": str(SCRIPTS)}
    path = cluster.sandbox.binaries.kubectl if program == "kubectl" else SCRIPTS / program
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
    return await asyncio.create_subprocess_exec(path, *map(str, arguments), env=inherited | own, **pipes)


async def run(cluster, line, *more, stdin="", kubeconfig=None):
    process = await start(cluster, *line.split(), *more, kubeconfig=kubeconfig)
    out, err = (each.decode() for each in await process.communicate(stdin.encode()))
    return SimpleNamespace(status=process.returncode, out=out, err=err, words=" ".join(out.split()))


@pytest.fixture
async def busy(tenant):
    """One node, taken by the pod `first`, and the Job `train` waiting for it."""
    first, spec = tenant.pod("first", gpus=8), tenant.pod("p", gpus=8)["spec"]
    await tenant.create(tenant.node("n", gpus=8), first)
    await tenant.bound(first)
    await tenant.create(tenant.object("batch/v1", "Job", "train", spec={"template": {"spec": spec}}))

    async def pods_of_the_job():
        return [pod for pod in await tenant.pods() if pod["metadata"]["name"] != "first"]

    (pod,) = await eventually(pods_of_the_job, "the Job has its pod")
    await tenant.told(pod | {"apiVersion": "v1", "kind": "Pod"}, "Unschedulable")
    return tenant


async def test_the_questions_under_kubectl(cluster, busy):
    here = f"-n {busy.name}"
    queue = o.queue(busy.name, capability={"cpu": "4"})
    await busy.create(queue)
    why, running, missing, jobs, nodes, offers = await asyncio.gather(
        run(cluster, f"kubectl rouse why job/train {here}"),
        run(cluster, f"rouse {here} why po first -o json"),
        run(cluster, "rouse why job/train"),
        run(cluster, f"kubectl rouse jobs {here} -o name"),
        run(cluster, f"rouse nodes {busy.name}-n -o wide"),
        run(cluster, f"kubectl __complete rouse why {here} job/"),
    )
    assert (why.status, why.err) == (3, "")
    assert why.words.startswith(f"job/train in {busy.name} is waiting (Resources)")
    for part in ("Short of 8 nvidia.com/gpu", "Used by pod/first 8 nvidia.com/gpu", "To start it", "Position 1st"):
        assert part in why.words
    assert (running.status, json.loads(running.out)["nodes"]) == (0, [f"{busy.name}-n"])
    assert missing.status == 4
    assert f"did you mean job/train {here}?" in missing.err
    assert jobs.out.split() == ["job/train", "pod/first"]
    assert "8/8" in nodes.words
    assert f"pod/first in {busy.name}" in nodes.words
    assert offers.out.startswith("job/train\t")
    queues = await run(cluster, f"rouse queues {busy.name} --no-headers")
    assert queues.words.startswith(f"queue/{busy.name} 0 0")


async def test_what_if_changes_nothing(cluster, busy):
    small, large = (json.dumps(busy.pod(name, gpus=gpus)) for name, gpus in (("small", 0), ("large", 8)))
    line = f"rouse what-if -n {busy.name} -f -"
    starts = await run(cluster, line, stdin=small)
    assert (starts.status, starts.err) == (0, "")
    assert f"pod/small in {busy.name} would start now Nodes {busy.name}-n" in starts.words
    assert (await run(cluster, line, stdin=large)).status == 3
    grown = await run(cluster, line, "-o", "name", stdin=json.dumps(busy.node("new", gpus=8)))
    assert (grown.status, grown.out) == (0, "job/train\n")
    wrong = await run(cluster, line, stdin=f"{small}\n{json.dumps(busy.pod('wrong', cpu='lots'))}")
    assert wrong.status == 2
    assert "standard input, line 2: Pod" in wrong.err
    assert len(await busy.pods()) == 2


async def test_the_dashboard_is_relayed_until_ctrl_c(cluster, rouse):
    process = await start(cluster, "rouse", "dashboard", "--no-browser")
    try:
        url = (await process.stdout.readline()).decode().strip()
        assert await get(url) == await get(f"{rouse.url}/")
        assert json.loads((await get(f"{url}api/v1/summary"))[1])["ready"]
    finally:
        process.send_signal(signal.SIGINT)
    assert await process.wait() == 130


async def test_with_no_rouse_a_dry_run_answers(cluster, operator):
    await operator.create(operator.node("n"), operator.pod("fits"), operator.pod("large", gpus=1))
    ran = await run(cluster, f"rouse why pod fits large -n {operator.name} --instance {operator.scheduler}")
    assert ran.status == 3
    assert ran.err.startswith("rouse: no running Rouse answered")
    assert ran.err.count("\n") == 1
    assert f"pod/fits in {operator.name} could start now" in ran.words
    assert f"pod/large in {operator.name} is waiting (Resources)" in ran.words
    assert not any(pod["spec"].get("nodeName") for pod in await operator.pods())


def service(tenant):
    spec = {"selector": {"app": "rouse"}, "ports": [{"name": "https", "port": 80, "targetPort": "https"}]}
    made = tenant.object("v1", "Service", "rouse", spec=spec)
    made["metadata"]["labels"] = {"app.kubernetes.io/name": "rouse"}
    return made


async def test_the_rights_that_a_tenant_needs(cluster, tenant):
    """There is no pod network, so the proxy gets as far as looking for the Service's endpoints."""
    nowhere = tenant.object("v1", "Endpoints", "rouse") | {"subsets": []}
    await tenant.api.call("POST", f"/api/v1/namespaces/{tenant.name}/endpoints", nowhere)
    await tenant.create(service(tenant), tenant.object("v1", "ServiceAccount", "ann"))
    kubeconfig = await cluster.account(tenant.name, "ann")
    line = f"rouse jobs --rouse-namespace {tenant.name}"
    refused = await run(cluster, line, kubeconfig=kubeconfig)
    assert refused.status == 5
    assert 'cannot get resource "services/proxy"' in refused.err
    assert "local: you are not allowed to list" in refused.err
    rule = {
        "apiGroups": [""],
        "resources": ["services/proxy"],
        "resourceNames": ["https:rouse:https"],
        "verbs": ["get"],
    }
    subjects, role = [{"kind": "ServiceAccount", "name": "ann"}], {"apiGroup": RBAC, "kind": "Role", "name": "ask"}
    await tenant.create(
        tenant.object(f"{RBAC}/v1", "Role", "ask", rules=[rule]),
        tenant.object(f"{RBAC}/v1", "RoleBinding", "ask", subjects=subjects, roleRef=role),
    )

    async def let_through():
        return "no endpoints available" in (await run(cluster, line, "--via=service", kubeconfig=kubeconfig)).err

    await eventually(let_through, "the proxy takes the request")


@asynccontextmanager
async def kubelet(sandbox):
    """Gives its port. All that it does is to forward ports."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*sandbox.authority.server())
    runner = web.ServerRunner(web.Server(lambda request: forward_port(request, int(request.query["port"]))))
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls).start()
    try:
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
