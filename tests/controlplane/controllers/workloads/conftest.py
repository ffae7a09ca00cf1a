"""The controller on a real API server, with the test in the planner's place."""

import asyncio
import logging
from dataclasses import replace

import pytest

from cache.model.reservation import assume
from cache.model.workload import Admission, PodSetAssignment, Subject
from controlplane.controllers.queues.controller import QueueController
from controlplane.controllers.workloads.controller import WorkloadController
from tests.e2e.cluster import Cluster, Tenant, eventually
from tests.support.queued import Team
from tests.support.side import Side


class Controllers:
    def __init__(self, context):
        self.reasons, self.state = {}, context.state
        self.queues, self.workloads = (
            QueueController(context),
            WorkloadController(replace(context, reason=self.reasons.get)),
        )

    async def run(self):
        await asyncio.gather(self.queues.run(), self.workloads.run())


class Planned(Team):
    def __init__(self, tenant, side):
        super().__init__(tenant)
        self.side, self.state = side, side.context.state
        self.controller, self.reasons = side.controller.workloads, side.controller.reasons

    async def assume(self, workload, size=None):
        uid, queue = (await self.read(workload))["metadata"]["uid"], f"ClusterQueue/{self.name}"

        async def pending():
            version = int((await self.read(workload))["metadata"]["resourceVersion"])
            self.state.advance(self.state.now)
            known = self.state.workloads.by_uid.get(uid)
            return (
                known and known.pending and known.version == version and queue in self.state.queues.accounts and known
            )

        known = await eventually(pending, "the Workload is pending")
        sets = tuple(
            PodSetAssignment(
                each.name, size or each.size, (((self.name, "cpu"), dict(each.pod.shape.requests)["cpu"]),)
            )
            for each in known.templates
        )
        admission = Admission(queue, sets)
        return assume(
            uid, self.name, known.name, known.version, "", (), "test", subject=Subject.WORKLOAD, admission=admission
        )

    async def admission(self, workload, size=None):
        async def assignment():
            assumed = await self.assume(workload, size)
            await self.controller.admit(assumed)
            known = self.state.workloads.by_uid.get(assumed.uid)  # One that fails to start has finished at once.
            return (known is None or known.admission or not known.pending) and assumed.uid

        return await eventually(assignment, "the Workload has quota")

    async def start(self, job, size=None):
        await self.create(job)
        await self.admission(workload := await self.workload_of(job), size)
        await self.runs(job)
        return workload

    def charged(self, workload):
        charge = self.state.queues.charges.get(workload["metadata"]["uid"])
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
