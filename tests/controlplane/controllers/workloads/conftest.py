"""The controller on a real API server, with the test in the planner's place."""

import asyncio
import logging
from dataclasses import replace

import pytest

from cache.model.reservation import assume
from cache.model.workload import Grant, SetGrant, Subject
from controlplane.controllers.queues.controller import Queues
from controlplane.controllers.workloads.controller import Workloads
from tests.e2e.cluster import Cluster, Tenant, eventually
from tests.support.queued import Team
from tests.support.side import Side


class Controllers:
    def __init__(self, context):
        self.reasons, self.view = {}, context.view
        self.queues, self.workloads = Queues(context), Workloads(replace(context, reason=self.reasons.get))

    async def run(self):
        await asyncio.gather(self.queues.run(), self.workloads.run())


class Planned(Team):
    def __init__(self, tenant, side):
        super().__init__(tenant)
        self.side, self.view = side, side.context.view
        self.controller, self.reasons = side.controller.workloads, side.controller.reasons

    async def claim(self, workload, size=None):
        uid, queue = (await self.read(workload))["metadata"]["uid"], f"ClusterQueue/{self.name}"

        async def pending():
            version = int((await self.read(workload))["metadata"]["resourceVersion"])
            self.view.advance(self.view.now)
            known = self.view.workloads.by_uid.get(uid)
            return known and known.pending and known.version == version and queue in self.view.queues.accounts and known

        known = await eventually(pending, "the Workload is pending")
        sets = tuple(
            SetGrant(each.name, size or each.size, (((self.name, "cpu"), dict(each.pod.shape.requests)["cpu"]),))
            for each in known.templates
        )
        grant = Grant(queue, sets)
        return assume(uid, self.name, known.name, known.version, "", (), "test", subject=Subject.WORKLOAD, grant=grant)

    async def grant(self, workload, size=None):
        async def granted():
            claim = await self.claim(workload, size)
            await self.controller.admit(claim)
            return self.view.workloads.by_uid[claim.uid].grant and claim.uid

        return await eventually(granted, "the Workload has quota")

    async def start(self, job, size=None):
        await self.create(job)
        await self.grant(workload := await self.workload_of(job), size)
        await self.runs(job)
        return workload

    def charged(self, workload):
        charge = self.view.queues.charges.get(workload["metadata"]["uid"])
        return sum(amount for _, amount in charge.demand) // 1000 if charge else 0


@pytest.fixture(scope="package")
async def bare_cluster(sandbox):
    cluster = Cluster(sandbox)
    await cluster.install_crds()
    return cluster


@pytest.fixture(scope="module")
async def side(bare_cluster, request):
    async with Side(bare_cluster.api, Controllers, **getattr(request.module, "SETTINGS", {})) as side:
        yield side


@pytest.fixture
async def team(bare_cluster, side, caplog):
    async with Tenant(bare_cluster) as tenant:
        yield await Planned(tenant, side).open()
    troubles = [each for each in caplog.get_records("call") if each.levelno >= logging.WARNING]
    assert tenant.expects_refusals or not troubles, [vars(each) for each in troubles]
