"""Probes, metrics and the reason why work waits."""

import ipaddress
import os
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import orjson
from aiohttp import web

from cache.model.pod import Pod
from cache.model.workload import Subject, Workload
from cache.reason_mirror import ReasonMirror
from controlplane.errors import UserError
from controlplane.replica import Replica
from controlplane.settings import Address
from controlplane.telemetry.metrics import Metrics
from controlplane.web.standing import standing


class Web:
    """It listens before there is a replica, so that probes can tell what a start is waiting for."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.starting = "starting"
        self.replica: Replica | None = None
        self._mirror: ReasonMirror | None = None

    def serve(self, replica: Replica, mirror: ReasonMirror | None) -> None:
        self.replica, self._mirror = replica, mirror
        self._metrics.replica = replica

    @asynccontextmanager
    async def listening(self, address: Address) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._readiness)
        app.router.add_get("/metrics", self._metrics_page)
        app.router.add_get("/api/v1/namespaces/{namespace}/{kind:pods|workloads}/{name}/why", self._why)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, address.host, address.port).start()
            except OSError as error:
                # The event loop's own text repeats the address.
                plain = error.errno and not isinstance(error, socket.gaierror) and os.strerror(error.errno)
                raise UserError(f"listen: cannot listen on {address}: {plain or error.strerror or error}") from error
            yield
        finally:
            await runner.cleanup()

    async def _health(self, _: web.Request) -> web.Response:
        """A restart cures no outage of Redis or the API server. A failed task ends the process by itself."""
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.Request) -> web.Response:
        if problem := self.replica.problem if self.replica else self.starting:
            return web.Response(status=503, text=f"not ready: {problem}\n")
        return web.Response(text="standing by\n" if self.replica and self.replica.members.standing_by else "ok\n")

    async def _metrics_page(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.page(), headers={"Content-Type": Metrics.CONTENT_TYPE})

    async def _why(self, request: web.Request) -> web.Response:
        if not _from_loopback(request):
            return _json({"error": "only callers on loopback may ask, as through kubectl port-forward"}, 403)
        if not (self.replica and self.replica.feed.synced):
            return _json({"error": "this replica is not in sync yet"}, 503)
        view, kind = self.replica.view, request.match_info["kind"]
        wanted = (request.match_info["namespace"], request.match_info["name"])
        records: Iterable[Pod | Workload] = (
            (pod for pod in view.pods.values() if not pod.finished)
            if kind == "pods"
            else (workload for workload in view.workloads.by_uid.values() if workload.subject is Subject.WORKLOAD)
        )
        found = [record for record in records if (record.namespace, record.name) == wanted]
        if not found:
            return _json({"error": f"no {'unfinished pod' if kind == 'pods' else 'workload'} {'/'.join(wanted)}"}, 404)
        return _json(await standing(self.replica, self._mirror, found[-1]))


def _from_loopback(request: web.Request) -> bool:
    try:
        address = ipaddress.ip_address(request.remote or "")
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _json(body: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body) + b"\n", content_type="application/json")
