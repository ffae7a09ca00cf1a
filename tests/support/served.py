"""The real web server in front of a bench, with a table for the API server's reviews."""

from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import aiohttp

from cache.backlog.reasons import Reasons
from controlplane.controllers.workloads.controller import Known
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.inventory import Inventory
from controlplane.planning.policy import Policy
from controlplane.runtime.settings import Address
from controlplane.scheduler.forecaster import Forecaster
from controlplane.scheduler.replication.members import Members, Role
from controlplane.server.web.server import Web
from controlplane.telemetry.timelines import Timelines
from watchers.api.protocol import ApiError


def owned(made, kind, name, **labels):
    """Objects as a controller would have made them."""
    if isinstance(made, list):
        return [owned(each, kind, name, **labels) for each in made]
    owner = {"apiVersion": "example.com/v1", "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}
    metadata = made["metadata"]
    return made | {"metadata": metadata | {"ownerReferences": [owner], "labels": metadata["labels"] | labels}}


class Reviews:
    """A token is a user's name, and `rights` has each user's namespaces, with "" for all."""

    def __init__(self, **rights):
        self.rights, self.calls, self.failure = rights, 0, None

    async def call(self, method, path, body, timeout):
        self.calls += 1
        if self.failure is not None:
            raise ApiError(self.failure, "10.1.2.3 is away")
        spec = body["spec"]
        if body["kind"] == "TokenReview":
            return {"status": {"authenticated": spec["token"] in self.rights, "user": {"username": spec["token"]}}}
        return {"status": {"allowed": spec["resourceAttributes"]["namespace"] in self.rights[spec["user"]]}}


def replica_of(bench):
    members, reasons, backlog = Members("me"), Reasons(), bench.engine.backlog
    members.become(Role.ACTIVE)
    for job in backlog.waiting():
        reasons.put(job.key, backlog.reason(job.key))
    forecaster = Forecaster(bench.state, bench.engine, Policy(), lambda: None)
    forecaster.catch_up = lambda: bench.engine.absorb(bench.now)
    return SimpleNamespace(
        state=bench.state,
        engine=bench.engine,
        members=members,
        reasons=reasons,
        forecaster=forecaster,
        timelines=Timelines(bench.state, backlog, lambda: bench.state.now, lambda *_: True),
        feed=SimpleNamespace(synced=True),
        sync=SimpleNamespace(head=SimpleNamespace(epoch="first"), unreachable=""),
        controllers=SimpleNamespace(
            workloads=SimpleNamespace(known=Known(Inventory(list), Facts(bench.state.queues), None))
        ),
        problem="",
        ledger_up=True,
    )


class Served:
    def __init__(self, session, web):
        self.session, self.web = session, web

    async def ask(self, path, token=None, *, method="GET", headers=None, **options):
        headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
        async with self.session.request(method, f"/api/v1/{path}", headers=headers, **options) as response:
            self.headers = response.headers
            return response.status, await response.json()

    async def get(self, path, token=None):
        status, body = await self.ask(path, token)
        assert status == 200, body
        return body

    async def why(self, what, token=None, namespace="ns"):
        return await self.get(f"namespaces/{namespace}/{what}/why", token)


@asynccontextmanager
async def served(bench, reviews=None, **options):
    web = Web(Mock(), reviews, **options)
    if bench:
        bench.run()
        web.serve(replica_of(bench), None)
    async with web.listening(Address("127.0.0.1", 0)) as address, aiohttp.ClientSession(f"http://{address}") as session:
        yield Served(session, web)
