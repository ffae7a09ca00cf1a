"""The webhook's registration, certificates and outages."""

import asyncio
import base64
import ssl
from contextlib import suppress
from datetime import timedelta
from functools import partial

import aiohttp
import pytest

from controlplane.controllers.webhook import trust
from controlplane.controllers.webhook.registration import CONFIGURATIONS
from controlplane.kube.authority.secret import SECRETS
from controlplane.kube.authority.signer import Signer
from controlplane.runtime.settings import Address
from controlplane.sandbox import manifests
from controlplane.sandbox.network import LOOPBACK
from tests.e2e.cluster import PATIENCE, eventually
from tests.e2e.webhook import (
    QUEUED,
    editor,
    holds,
    job,
    owned_by,
    pod,
    pods_of,
    replicated,
    side,
    tried,
)
from watchers.api.protocol import MERGE_PATCH, ApiError
from watchers.readers import kueue_keys


async def test_an_outage_stops_labelled_work_and_nothing_else(served):
    deployment = replicated(served, "Deployment", "web", 0)
    await served.create(deployment)
    await served.side.stop()
    for manifest in (job(served), pod(served)):
        with pytest.raises(ApiError, match="failed calling webhook"):
            await tried(served.api, manifest)
    for manifest in (
        job(served, labels={}),
        pod(served, {}),
        *(pod(served, namespace=n) for n in ("kube-system", "rouse")),
    ):
        assert "schedulingGates" not in (await tried(served.api, manifest))["spec"]
    started = job(served, "started", labels={"app": "x"}, pod_labels=QUEUED)
    started["spec"]["template"]["metadata"]["annotations"] = assignment = {kueue_keys.WORKLOAD_ANNOTATION: "admitted"}
    owner = await manifests.create(served.api, started)
    await pods_of(served, "started", 1)
    async with editor(served) as api:
        for metadata in ({}, {"ownerReferences": owned_by(owner)}):
            with pytest.raises(ApiError, match="failed calling webhook"):
                await tried(api, pod(served, annotations=assignment, **metadata))
    await manifests.patch(served.api, deployment, {"metadata": {"annotations": {"note": "kept"}}})
    await manifests.delete(served.api, deployment)


class Secret:
    def __init__(self, tenant):
        self.api, self.name = tenant.api, f"{tenant.name}-webhook"
        self.path, self.registration = SECRETS.path("rouse", self.name), CONFIGURATIONS.path(name=tenant.name)

    async def set(self, **fields):
        data = {key.replace("_", "."): base64.b64encode(value).decode() for key, value in fields.items()}
        await self.api.call("PATCH", self.path, {"data": data}, content_type=MERGE_PATCH)

    async def authority(self):
        with suppress(ApiError):
            return base64.b64decode((await self.api.call("GET", self.path))["data"]["ca.crt"])
        return b""

    async def bundle(self):
        with suppress(ApiError):
            entry = (await self.api.call("GET", self.registration))["webhooks"][0]
            return base64.b64decode(entry["clientConfig"]["caBundle"])
        return b""


async def answers(address, bundle):
    """Whether a new connection that trusts `bundle` gets through."""
    url = f"https://{address}/hold"
    tls = ssl.create_default_context(cadata=bundle.decode())
    with suppress(aiohttp.ClientError):
        async with aiohttp.ClientSession() as session, session.post(url, data=b"{}", ssl=tls) as response:
            return response.status == 400
    return False


async def test_two_replicas_stay_trusted_through_renewal_deletion_and_corruption(bare, monkeypatch):
    monkeypatch.setattr(trust, "SETTLE", 1)
    secret = Secret(bare)
    async with side(bare) as first, side(bare, owner=False) as second:
        await eventually(lambda: not (first.controller.problem or second.controller.problem), "both have certificates")
        await eventually(lambda: holds(bare), "the webhook is called")
        assert await secret.bundle() == await secret.authority()

        async def replaced_by(change, planted=b""):
            old = await secret.authority()
            await change

            async def switched():
                assert (await tried(bare.api, job(bare)))["spec"]["suspend"]
                for replica in (first, second):
                    assert await answers(replica.address, await secret.bundle())
                new = await secret.authority()
                return (
                    new not in (b"", old, planted)
                    and await answers(first.address, new)
                    and await answers(second.address, new)
                )

            await eventually(switched, "both serve under a new authority")

        aging = Signer.create("aging", timedelta(days=30)).pems
        await replaced_by(secret.set(ca_crt=aging.certificate, ca_key=aging.key), aging.certificate)
        await replaced_by(bare.api.call("DELETE", secret.path))
        await replaced_by(secret.set(ca_key=b"garbage"))

        monkeypatch.setattr(trust, "GRACE", 1)
        await first.stop()
        second.reshard()

        async def pruned():
            return await secret.bundle() == await secret.authority()

        await eventually(pruned, "only the newest is trusted")
        await eventually(lambda: holds(bare), "the other replica is called")
        await bare.api.call("DELETE", secret.registration)
        await eventually(pruned, "it is registered again")

        authority = await secret.authority()
        await secret.set(format=b"2")
        await eventually(lambda: "has format 2" in str(second.controller._complaints), "a newer format is reported")
        assert await secret.authority() == authority
        assert await answers(second.address, authority)


async def test_a_dry_run_neither_serves_nor_registers(bare):
    secret, port = Secret(bare), bare.cluster.sandbox.reserve_port()
    await bare.start("--dry-run", f"--webhook-listen={LOOPBACK}:{port}").wait_ready(PATIENCE)
    assert (await secret.authority(), await secret.bundle()) == (b"", b"")
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(LOOPBACK, port)


async def test_behind_a_service_it_registers_that(bare):
    secret = Secret(bare)
    async with side(bare, webhook_service="hook") as replica:
        bundle = await eventually(secret.bundle, "it is registered")
        registered = await bare.api.call("GET", secret.registration)
        target = {"namespace": "rouse", "name": "hook", "path": "/hold", "port": 443}
        assert registered["webhooks"][0]["clientConfig"]["service"] == target
        assert registered["webhooks"] == replica.controller._registration._stored_as[0]
        tls = ssl.create_default_context(cadata=bundle.decode())
        _, writer = await asyncio.open_connection(*replica.address, ssl=tls, server_hostname="hook.rouse.svc")
        writer.close()


async def test_real_replicas_have_the_rights_they_need_and_a_standby_answers(bare):
    ports = [bare.cluster.sandbox.reserve_port() for _ in range(2)]
    replicas = [bare.start(f"--webhook-listen={LOOPBACK}:{port}", redis_url="") for port in ports]
    for replica in replicas:
        await replica.wait_ready(PATIENCE)
    await eventually(lambda: holds(bare), "the webhook is called")
    secret = Secret(bare)
    bundle = await secret.bundle()
    for port in ports:
        await eventually(partial(answers, Address(LOOPBACK, port), bundle), "each replica answers")
    parent = await manifests.create(bare.api, job(bare, "parent"))
    assert "schedulingGates" not in (await tried(bare.api, pod(bare, ownerReferences=owned_by(parent))))["spec"]

    url = (await bare.api.call("GET", secret.registration))["webhooks"][0]["clientConfig"]["url"]
    [leader] = [replica for replica, port in zip(replicas, ports, strict=True) if f":{port}/" in url]
    assert await leader.stop() == 0
    await eventually(lambda: holds(bare), "the standby is called")
    assert await secret.bundle() == bundle
