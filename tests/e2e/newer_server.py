"""Makes the sandbox look like a Kubernetes with PodGroups: a stand-in CRD, and a proxy that adds the pod field."""

import re
import ssl
from contextlib import asynccontextmanager, suppress

import aiohttp
import orjson
import yaml
from aiohttp import web

from controlplane.kube.crds.schema import CONDITIONS, Definition, record
from tests.e2e.cluster import DEPLOY

GROUP_OF = "test.rouse.scheduler/pod-group"
"""The annotation that the proxy shows as `spec.schedulingGroup.podGroupName`."""
_REAL, _STAND_IN = "scheduling.k8s.io", "stand-in.rouse.test"
"""The API server serves no CRD in a group of its own, so the proxy turns one name into the other."""
_NEWER = re.compile(rf"^/apis/{re.escape(_REAL)}/(?=v1alpha2|v1beta1)")


def stand_in(version):
    return Definition(
        group=_STAND_IN,
        versions=(version,),
        kind="PodGroup",
        plural="podgroups",
        description="Stands in for the built-in kind.",
        spec=record(),
        status=record(conditions=CONDITIONS),
    )


def rights():
    """Over the stand-in, those that deploy/rbac.yaml gives over the real kind."""
    objects = yaml.safe_load_all((DEPLOY / "rbac.yaml").read_text())
    role, binding = (each for each in objects if each["metadata"] == {"name": "rouse"} and "Role" in each["kind"])
    rules = [rule | {"apiGroups": [_STAND_IN]} for rule in role["rules"] if _REAL in rule["apiGroups"]]
    named = {"name": _STAND_IN}
    return role | {"metadata": named, "rules": rules}, binding | {
        "metadata": named,
        "roleRef": binding["roleRef"] | named,
    }


def _with_groups(text):
    if GROUP_OF.encode() not in text:
        return text
    answer = orjson.loads(text)
    for pod in answer.get("items") or [answer.get("object", answer)]:
        if name := pod["metadata"].get("annotations", {}).get(GROUP_OF):
            pod["spec"]["schedulingGroup"] = {"podGroupName": name}
    return orjson.dumps(answer)


@asynccontextmanager
async def proxy(cluster):
    """Yields a kubeconfig with Rouse's own rights, which leads to the sandbox through loopback."""
    sandbox = cluster.sandbox
    trust = ssl.create_default_context(cafile=sandbox.authority.certificate)

    async def forward(request):
        headers = {
            key: request.headers[key] for key in ("Accept", "Authorization", "Content-Type") if key in request.headers
        }
        url, body = sandbox.server_url + _NEWER.sub(f"/apis/{_STAND_IN}/", request.raw_path), await request.read()
        async with session.request(request.method, url, headers=headers, data=body or None) as answer:
            if answer.status != 200 or request.query.get("watch") != "true":
                return web.Response(
                    status=answer.status, body=_with_groups(await answer.read()), content_type="application/json"
                )
            response, rest = web.StreamResponse(headers={"Content-Type": "application/json"}), b""
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    await response.write(b"".join(_with_groups(line) + b"\n" for line in lines))
            return response

    connector = aiohttp.TCPConnector(ssl=trust, limit=0)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
        runner = web.ServerRunner(web.Server(forward, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            user = orjson.loads(cluster.kubeconfig.read_bytes())["users"][0]["user"]
            yield sandbox.write_kubeconfig(user, url=f"http://127.0.0.1:{runner.addresses[0][1]}")
        finally:
            await runner.cleanup()
