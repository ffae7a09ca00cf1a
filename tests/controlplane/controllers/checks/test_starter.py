"""When the controllers of checks run at all."""

import asyncio

import pytest

from controlplane.controllers.checks.starter import Checks
from controlplane.controllers.queues.controller import QueueController
from controlplane.controllers.workloads.controller import WorkloadController
from tests.e2e.cluster import Cluster, Tenant, eventually
from tests.support.queued import Team
from tests.support.side import Side
from tests.watchers.queues import objects as o
from watchers.readers import kueue_keys


class Controllers:
    def __init__(self, context):
        self.checks = Checks(context)
        self.queues, self.workloads = QueueController(context), WorkloadController(context)

    async def run(self):
        await self.checks.run(self.workloads.share())


class Recorded:
    def __init__(self, api):
        self._api, self.stream, self.paths = api, api.stream, []

    async def call(self, method, path, *arguments, **options):
        self.paths.append(path)
        return await self._api.call(method, path, *arguments, **options)

    @property
    def for_checks(self):
        return [path for path in self.paths if any(part in path for part in ("provisioning", "multikueue", "podtempl"))]


@pytest.fixture
async def team(sandbox):
    await (cluster := Cluster(sandbox)).install_crds()
    async with Tenant(cluster) as tenant:
        yield Team(tenant)


async def seen(side, check):
    async def known():
        return side.feed.synced and check["metadata"]["name"] in side.controller.checks._checks.objects

    await eventually(known, "the check has been seen")
    await asyncio.sleep(0.2)


@pytest.mark.parametrize("controller", [kueue_keys.PROVISIONING, kueue_keys.MULTIKUEUE])
async def test_nothing_is_listed_without_a_check_in_a_dry_run_or_beside_kueue(team, controller):
    foreign = o.manifest(o.KUEUE, "AdmissionCheck", f"{team.name}-foreign", controllerName="example.org/check")
    own = o.manifest(o.KUEUE, "AdmissionCheck", team.name, controllerName=controller)
    live_api, dry_api = Recorded(team.api), Recorded(team.api)
    async with Side(live_api, Controllers) as live, Side(dry_api, Controllers, dry_run=True) as dry:
        await team.create(foreign)
        await seen(live, foreign)
        assert not live_api.for_checks

        live.context.rivals.kueue = True
        await team.create(own)
        await asyncio.gather(seen(live, own), seen(dry, own))
        assert not live_api.for_checks and "status" not in await team.read(own)

        live.context.rivals.kueue = False
        live.reshard()
        await team.shows(own, Active=(False, "BadParametersRef"))
        assert live_api.for_checks and not dry_api.for_checks and "status" not in await team.read(foreign)
