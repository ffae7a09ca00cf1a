"""The API, the metrics and the commands off loopback, where a replica speaks TLS under the shared authority."""

import asyncio
import base64
import ssl
from contextlib import suppress
from datetime import timedelta

import aiohttp
import pytest

from controlplane.cli.client.tunnel import ServiceProxy
from controlplane.kube.authority import serving
from controlplane.kube.authority.secret import SECRETS
from controlplane.kube.authority.signer import Signer
from controlplane.kube.crds.install import install
from controlplane.kube.crds.schema import Definition, record
from controlplane.runtime.settings import Address, Settings
from controlplane.sandbox.network import LOOPBACK, get
from controlplane.server.web.server import Web
from tests.e2e.cluster import Tenant, eventually, records
from tests.e2e.test_cli import kubelet, run, service
from watchers.api.kinds import CONFIG_MAPS
from watchers.api.protocol import MERGE_PATCH, ApiError

ELSEWHERE = "127.1"
"""It leads to 127.0.0.1, but Rouse does not take it for loopback."""
IN_POD = {"KUBERNETES_SERVICE_HOST": LOOPBACK}
RBAC = "rbac.authorization.k8s.io/v1"


@pytest.fixture
async def own(cluster):
    async with Tenant(cluster) as tenant:
        yield tenant


async def bundle(tenant):
    with suppress(ApiError):
        return (await tenant.api.call("GET", CONFIG_MAPS.path("rouse", f"{tenant.name}-authority")))["data"]["ca.crt"]


async def status(port, authority, path="/readyz", token="", name="localhost"):
    """0 if the certificate is not of that authority."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    options = {"ssl": ssl.create_default_context(cadata=authority), "server_hostname": name, "headers": headers}
    with suppress(aiohttp.ClientConnectorError):
        async with (
            aiohttp.ClientSession() as session,
            session.get(f"https://{LOOPBACK}:{port}{path}", **options) as got,
        ):
            return got.status
    return 0


async def until_ready(port, authority):
    async def ready():
        return await status(port, authority) == 200

    await eventually(ready, "it is ready under that authority")


def start(tenant, *flags, **options):
    port = tenant.cluster.sandbox.reserve_port()
    return tenant.start(f"--listen={ELSEWHERE}:{port}", *flags, **options), port


async def token_of(tenant, name, role=None):
    await tenant.create(tenant.object("v1", "ServiceAccount", name))
    if role:
        admission = {"roleRef": {"kind": "ClusterRole", "name": role}}
        admission["subjects"] = [{"kind": "ServiceAccount", "name": name, "namespace": tenant.name}]
        await tenant.create(tenant.global_object(RBAC, "ClusterRoleBinding", name, **admission))
    made = await tenant.api.call("POST", f"/api/v1/namespaces/{tenant.name}/serviceaccounts/{name}/token", {})
    return made["status"]["token"]


async def test_in_a_pod_everything_but_the_probes_needs_tls_and_a_token(cluster, own):
    _, port = start(own, env=IN_POD)
    scraper, nobody = await token_of(own, "scraper", "rouse-metrics"), await token_of(own, "nobody")
    await until_ready(port, authority := await eventually(lambda: bundle(own), "the authority is published"))
    assert (await get(f"http://{LOOPBACK}:{port}/metrics"))[0] == 0
    name = f"{own.name}.rouse.svc"
    assert [await status(port, authority, "/metrics", each, name) for each in ("", nobody, scraper)] == [401, 403, 200]
    assert [await status(port, authority, "/api/v1/jobs", each) for each in ("", nobody)] == [401, 200]
    line = f"rouse jobs -A --url https://{LOOPBACK}:{port}"
    assert "cannot verify its certificate" in (await run(cluster, line, "--instance=absent")).err
    ran = await run(cluster, line, f"--instance={own.name}")
    assert ran.status == 0, ran.err


async def test_in_a_pod_plain_http_on_loopback_needs_a_token_too(own):
    rouse = own.start("--dry-run", env=IN_POD)
    await rouse.wait_ready()
    assert [(await get(rouse.url + path))[0] for path in ("/metrics", "/api/v1/jobs")] == [401, 401]


async def test_a_dry_run_writes_no_authority_and_takes_the_shared_one_once_there_is_one(own):
    shadow, port = start(own, "--dry-run")
    said = "a dry run serves under this authority unless it can read the Secret"
    [logged] = await eventually(lambda: records(shadow, said), "it logs its authority")
    await until_ready(port, logged["authority"])
    assert not await bundle(own)
    start(own)
    await until_ready(port, await eventually(lambda: bundle(own), "the authority is published"))


async def test_a_client_certificate_goes_through_a_port_forward(cluster, own):
    _, port = start(own, env=IN_POD)
    await until_ready(port, await eventually(lambda: bundle(own), "the authority is published"))
    pair = cluster.sandbox.authority.client("root", ["system:masters"])
    kubeconfig = cluster.sandbox.write_kubeconfig({"client-certificate": pair.certificate, "client-key": pair.key})
    published = own.object("v1", "ConfigMap", "rouse-authority", data={"ca.crt": await bundle(own)})
    await token_of(own, "rouse-viewer", "rouse-viewer")
    async with kubelet(cluster.sandbox) as kubelet_port:
        node = own.node("n")
        node["status"]["addresses"] = [{"type": "InternalIP", "address": LOOPBACK}]
        node["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": kubelet_port}}
        pod = own.pod("rouse-0", labels={"app": "rouse"})
        pod["spec"]["containers"][0]["ports"] = [{"name": "https", "containerPort": port}]
        await own.create(node, pod, service(own), published)
        await own.until(pod, lambda pod: pod["status"]["phase"] == "Running", "runs")
        line = f"rouse why pod/rouse-0 -n {own.name} --rouse-namespace {own.name} --via=port-forward"
        ran = await run(cluster, line, kubeconfig=kubeconfig)
    assert (ran.status, ran.err) == (0, "")
    assert f"Nodes {own.name}-n" in ran.words


class Unproxied:
    """An installation whose API server passes every request straight to one replica, and verifies nothing."""

    namespace = "rouse"

    def __init__(self, session, port, authority):
        self.cluster, self.session, self._port, self._authority = self, session, port, authority

    async def addressed(self, target, headers):
        return {"url": f"https://{LOOPBACK}:{self._port}{target.partition('/proxy')[2]}", "ssl": False}

    async def trust(self):
        tls = ssl.create_default_context(cadata=self._authority)
        tls.check_hostname = False
        return tls

    async def token(self):
        return "unknown"


async def test_the_authority_is_renewed_ahead_of_use_and_its_readers_are_told(cluster, own, monkeypatch):
    kind = {"group": "monitoring.coreos.com", "versions": ("v1",), "kind": "ServiceMonitor"}
    await install(own.api, Definition(**kind, plural="servicemonitors", description="", spec=record()))
    monitor = own.object("monitoring.coreos.com/v1", "ServiceMonitor", own.name, spec={})
    monitor["metadata"] |= {"namespace": "rouse", "labels": {"rouse.scheduler/instance": own.name}}
    await own.create(monitor)

    async def label():
        return (await own.read(monitor))["metadata"]["labels"].get(serving.BUNDLE_LABEL)

    async def changed(read, before):
        async def differs():
            return (found := await read()) != before and found

        return await eventually(differs, "it changes")

    monkeypatch.setattr(serving, "_CHECK_INTERVAL", 0.2)
    web, secret = Web(None), SECRETS.path("rouse", f"{own.name}-webhook")
    web.certificate = serving.ServingCertificate(own.api, Settings(instance=own.name, namespace="rouse"))
    web.starting = ""
    keeping = asyncio.create_task(web.certificate.run())
    try:
        async with web.listening(Address(LOOPBACK, 0)) as (_, port), aiohttp.ClientSession() as session:
            await until_ready(port, first := await changed(lambda: bundle(own), None))
            labelled = await changed(label, None)
            tunnel = ServiceProxy(Unproxied(session, port, first), "rouse")
            assert (await tunnel.send("GET", "/readyz", None)).body == b"ok\n"
            assert (await tunnel.send("POST", "/api/v1/what-if", b" " * 300_000)).status == 401

            ageing = Signer.create("ageing", timedelta(days=100)).pems
            data = {"ca.crt": base64.b64encode(ageing.certificate), "ca.key": base64.b64encode(ageing.key)}
            patch = {"data": {key: value.decode() for key, value in data.items()}}
            await own.api.call("PATCH", secret, patch, content_type=MERGE_PATCH)
            old = ageing.certificate.decode()

            async def successor():
                return old in (found := await bundle(own)) and found.replace(old, "")

            new = await eventually(successor, "a new authority is published beside the old")
            await changed(label, labelled)
            await until_ready(port, old)
            monkeypatch.setattr(serving, "OVERLAP", timedelta(0))
            await until_ready(port, new)

            both = await bundle(own)
            await own.api.call("DELETE", secret)
            await until_ready(port, replaced := await changed(lambda: bundle(own), both))
            assert replaced.count("BEGIN") == 1
    finally:
        keeping.cancel()
