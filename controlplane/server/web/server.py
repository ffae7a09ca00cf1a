"""The server: probes and pages for anybody, and metrics and the JSON API for those whom `access` lets in."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

import orjson
from aiohttp import web

from cache.mirrors.reasons import ReasonMirror
from controlplane.replica import Replica
from controlplane.runtime.errors import UserError
from controlplane.runtime.forked import ChildError
from controlplane.runtime.listening import listening
from controlplane.runtime.settings import Address
from controlplane.server.metrics.table import Metrics
from controlplane.server.web.access import Authorizer, Caller
from controlplane.server.web.limits import Rate, RefusedError
from controlplane.server.web.pages import add_pages
from controlplane.server.web.tunnel import add_tunnel
from controlplane.server.web.whatif import LARGEST_BODY, WhatIf
from watchers.api.protocol import Api

if TYPE_CHECKING:
    from controlplane.accounting.archive import Archive
    from controlplane.kube.authority.serving import ServingCertificate

Route = Callable[[web.Request, Caller], Awaitable[dict[str, Any]]]

_LISTS = "summary", "queues", "jobs", "nodes", "calendar", "racks", "shards"
_ACCOUNTING = "usage", "history"
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Web:
    """The HTTP server. It listens before there is a replica, so that probes can tell what a start is waiting for."""

    def __init__(
        self, metrics: Metrics | None, api: Api | None = None, *, trusts_loopback: bool = True, secret: str = ""
    ) -> None:
        """`api` reviews tokens, and `secret` is a token that needs no review."""
        self._metrics = metrics
        self.starting = "starting"
        self.replica: Replica | None = None
        self.certificate: ServingCertificate | None = None
        """Without one it speaks plain HTTP."""
        self.archive: Archive | None = None
        self._access = Authorizer(api, trusts_loopback=trusts_loopback, secret=secret)
        self._requests = Rate("requests from you", 200, 0.02)
        self._mirror: ReasonMirror | None = None
        self._routes: dict[str, Route] = {}

    def serve(self, replica: Replica, mirror: ReasonMirror | None) -> None:
        self.replica, self._mirror, self._routes = replica, mirror, {}
        if self.archive:
            self.archive.follow(replica)
        if self._metrics:
            self._metrics.follow(replica)

    def listening(self, address: Address) -> AbstractAsyncContextManager[Address]:
        app, tls = self._application(), self.certificate.tls if self.certificate else None
        if tls:
            add_tunnel(app, self._application(), tls)
        return listening(app, address, "listen", tls=tls)

    def _application(self) -> web.Application:
        app = web.Application(client_max_size=LARGEST_BODY)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._readiness)
        if self._metrics:
            app.router.add_get("/metrics", partial(self._metrics_page, self._metrics))
        for name in (*_LISTS, *_ACCOUNTING):
            app.router.add_get(f"/api/v1/{name}", partial(self._api, name))
        app.router.add_get("/api/v1/namespaces/{namespace}/{kind}/{name}/why", partial(self._api, "why"))
        app.router.add_post("/api/v1/what-if", partial(self._api, "what-if"))
        app.router.add_route("*", "/api/{rest:.*}", _no_route)
        add_pages(app)
        return app

    async def _health(self, _: web.Request) -> web.Response:
        """Answer the liveness probe.

        A restart cures no outage of Redis or the API server. The supervisor replaces a replica that has failed."""
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.Request) -> web.Response:
        problem = self.replica.problem if self.replica else self.starting
        if problem := problem or (self.certificate.problem if self.certificate else ""):
            return web.Response(status=503, text=f"not ready: {problem}\n")
        return web.Response(text="standing by\n" if self.replica and self.replica.members.standing_by else "ok\n")

    def _route(self, replica: Replica, name: str) -> Route:
        if not self._routes:
            from controlplane.server.web.accounting import AccountingAnswers
            from controlplane.server.web.answers import Answers  # Not at the start, which it would slow down.

            accounting = AccountingAnswers(replica, self.archive, self._access)
            answers = Answers(replica, self._mirror, self._access, accounting)
            self._routes = {each: getattr(answers, each) for each in (*_LISTS, "why")}
            self._routes |= {each: getattr(accounting, each) for each in _ACCOUNTING}
            self._routes["what-if"] = WhatIf(replica, self._access).answer
        return self._routes[name]

    async def _api(self, route: str, request: web.Request) -> web.Response:
        try:
            caller = await self._access.caller(request)
            if caller.subject:
                self._requests.spend(caller.name)
            if not (self.replica and self.replica.feed.synced):
                identity = self.replica and self.replica.members.identity
                return _json({"error": "this replica is not in sync yet", "replica": identity}, 503)
            return _json(await self._route(self.replica, route)(request, caller))
        except RefusedError as error:
            return _refusal(error)
        except UserError as error:
            return _json({"error": str(error)}, 400)
        except ChildError as error:
            return _json({"error": str(error)}, 503)

    async def _metrics_page(self, metrics: Metrics, request: web.Request) -> web.Response:
        try:
            await self._access.require_path(await self._access.caller(request), "/metrics")
        except RefusedError as error:
            return _refusal(error)
        return web.Response(body=await metrics.render(), headers={"Content-Type": Metrics.CONTENT_TYPE})


def _refusal(error: RefusedError) -> web.Response:
    response = _json({"error": str(error)}, error.status)
    if error.retry_after:
        response.headers["Retry-After"] = str(error.retry_after)
    if error.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _no_route(request: web.Request) -> web.Response:
    return _json({"error": f"there is no route {request.method} {request.raw_path.partition('?')[0]!a}"}, 404)


def _json(body: object, status: int = 200) -> web.Response:
    text = orjson.dumps(body) + b"\n"
    return web.Response(status=status, body=text, content_type="application/json", headers=_HEADERS)
