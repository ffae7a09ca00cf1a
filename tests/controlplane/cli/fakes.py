"""A Rouse that gives set answers, and an API server that leads to it. Both listen on loopback."""

import socket
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from aiohttp import web

from controlplane.kube.authority.serving import load_certificate
from controlplane.kube.authority.signer import Signer
from controlplane.server.web.splice import splice


def from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def job(name, **fields):
    usual = {"namespace": "team", "kind": "Job", "state": "waiting", "queue": "q", "priority": 0, "pods": 2}
    return usual | {"name": name, "requests": {"cpu": 2}, "created": from_now(-3 * 3600)} | fields


@asynccontextmanager
async def serving(fake):
    runner = web.ServerRunner(web.Server(fake.handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    fake.port = runner.addresses[0][1]
    fake.url = f"http://127.0.0.1:{fake.port}"
    fake.signer, tls = Signer.create("fake", timedelta(days=1)), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_certificate(tls, fake.signer, "rouse.rouse.svc")
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    fake.tls_port = runner.addresses[1][1]
    try:
        yield fake
    finally:
        await runner.cleanup()


class FakeRouse:
    """`answers` has, by path, an object, a handler, or a list that is served two to a page."""

    def __init__(self):
        self.answers = {"summary": {"replica": "one", "reasons": []}, "jobs": [job("train")]}
        self.token = ""
        self.requests = []

    async def handle(self, request):
        path = request.path.removeprefix("/api/v1/")
        seen = SimpleNamespace(path=path, query=dict(request.query), headers=request.headers, body=await request.read())
        self.requests.append(seen)
        if self.token and request.headers.get("X-Rouse-Token") != self.token:
            return web.json_response({"error": "the token is not valid"}, status=401)
        answer = self.answers.get(path)
        if answer is None:
            return web.json_response({"error": f"nothing at {path}"}, status=404)
        if callable(answer):
            return await answer(request)
        return web.json_response(_page(answer, seen.query) if isinstance(answer, list) else answer)

    @property
    def tokens(self):
        names = ("Authorization", "X-Rouse-Token")
        return {each.headers[name] for each in self.requests for name in names if name in each.headers}


def _page(items, query):
    items = [each for each in items if query.get("search", "") in each["name"]]
    items = [each for each in items if query.get("namespace") in (None, each.get("namespace"))]
    start = int(query.get("continue", 0))
    further = str(start + 2) if start + 2 < len(items) else None
    return {"items": items[start : start + 2], "total": len(items), "continue": further}


def _status(code, message):
    return web.json_response({"kind": "Status", "code": code, "message": message}, status=code)


class FakeCluster:
    """`objects` has lists by namespace and plural. It refuses the cluster scope, and paths that end as `forbidden`."""

    def __init__(self, rouse):
        self.rouse, self.objects, self.forbidden, self.paths = rouse, {}, [], []
        self.forward_error = b""

    def add_lease(self, address, *, namespace="kube-system", holder="one", instance="rouse", silent_for=0):
        metadata = {
            "name": holder,
            "labels": {"rouse.scheduler/instance": instance},
            "annotations": {"rouse.scheduler/address": address},
        }
        spec = {"holderIdentity": holder, "renewTime": from_now(-silent_for), "leaseDurationSeconds": 600}
        self.objects.setdefault((namespace, "leases"), []).append({"metadata": metadata, "spec": spec})

    def install(self, namespace="rouse", name="rouse"):
        spec = {"selector": {"app": name}, "ports": [{"name": "https", "port": 80, "targetPort": "web"}]}
        service = {"metadata": {"namespace": namespace, "name": name}, "spec": spec}
        self.objects.setdefault((namespace, "services"), []).append(service)
        containers = [{"ports": [{"name": "web", "containerPort": self.rouse.tls_port}]}]
        pod = {"metadata": {"name": f"{name}-0"}, "spec": {"containers": containers}, "status": {"phase": "Running"}}
        self.objects.setdefault((namespace, "pods"), []).append(pod)
        self.publish(self.rouse.signer, namespace, name)

    def publish(self, signer, namespace="rouse", name="rouse"):
        self.objects[namespace, "configmaps", f"{name}-authority"] = {
            "data": {"ca.crt": signer.pems.certificate.decode()}
        }

    async def handle(self, request):
        self.paths.append(request.path)
        head, proxied, rest = request.path.partition("/proxy/")
        if "/namespaces/" not in head or (head + proxied).endswith(tuple(self.forbidden)):
            return _status(403, f"{head} is forbidden")
        namespace, plural, *name = head.partition("/namespaces/")[2].split("/")
        listed = self.objects.get((namespace, plural), [])
        if rest == "tunnel" and any(name == [f"https:{each['metadata']['name']}:https"] for each in listed):
            return await _relay(request, self.rouse.tls_port)
        if name[1:] == ["portforward"]:
            return await forward_port(request, int(request.query["ports"]), self.forward_error)
        if name == ["rouse-viewer", "token"]:
            return web.json_response({"status": {"token": "viewer"}})
        if name and (found := self.objects.get((namespace, plural, *name))):
            return web.json_response(found)
        return _status(404, "not found") if name else web.json_response({"items": listed})


async def forward_port(request, port, error=b""):
    """As a kubelet does."""
    first = [channel + port.to_bytes(2, "little") for channel in (b"\0", b"\1")] + [b"\1" + error] * bool(error)
    return await _relay(request, port, first, b"\0")


async def _relay(request, port, first=(), channel=b""):
    """Sends pieces that keep to no boundary of the answer."""
    messages = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
    await messages.prepare(request)
    for each in first:
        await messages.send_bytes(each)

    async def send(piece):
        for start in range(0, len(piece), 97):
            await messages.send_bytes(channel + piece[start : start + 97])

    incoming = (each.data[len(channel) :] async for each in messages)
    await splice(socket.create_connection(("127.0.0.1", port)), incoming, send)
    return messages
