"""Probes, metrics and the reason why a pod waits."""

import ipaddress
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import orjson
from aiohttp import web

from cache.model.pod import Pod
from cache.reason_mirror import ReasonMirror
from controlplane.errors import UserError
from controlplane.replica import Replica
from controlplane.settings import Address
from controlplane.telemetry.metrics import Metrics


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
        app.router.add_get("/api/v1/namespaces/{namespace}/pods/{name}/why", self._why)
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
        wanted = (request.match_info["namespace"], request.match_info["name"])
        pods = self.replica.view.pods.values()
        found = [pod for pod in pods if (pod.namespace, pod.name) == wanted and not pod.finished]
        if not found:
            return _json({"error": f"no unfinished pod {'/'.join(wanted)}"}, 404)
        return _json(await self._standing(self.replica, found[-1]))

    async def _standing(self, replica: Replica, pod: Pod) -> dict[str, Any]:
        view, members = replica.view, replica.members
        if pod.node:
            return {"state": "Bound", "node": pod.node}
        if claim := view.claims.get(pod.uid):
            return {"state": "Claimed", "node": claim.node}
        if not pod.ours:
            return {"state": "NotScheduledByRouse"}
        if not pod.wants_node:
            return {"state": "Terminating" if pod.terminating else "Gated"}
        key, owner = view.gangs.job_key(pod), members.owner(view.shard(pod))
        record = replica.reasons.get(key)
        if self._mirror and owner and owner != members.identity:
            record = await self._mirror.get(owner, key)
        if record:
            return {"state": "Parked", "owner": owner} | {name: record[name] for name in record if name != "format"}
        # All that a standby knows, or any peer while Redis is away.
        return {"state": "Waiting", "owner": owner} | ({"lastTold": pod.told.message} if pod.told else {})


def _from_loopback(request: web.Request) -> bool:
    try:
        address = ipaddress.ip_address(request.remote or "")
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _json(body: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body) + b"\n", content_type="application/json")
