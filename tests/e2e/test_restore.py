"""A restore of etcd from a snapshot, which takes objects and their resourceVersions back."""

import shutil

import pytest

from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from tests.e2e.cluster import PATIENCE, Cluster, Tenant, reaches, records
from tests.support.queued import Team


class Snapshot:
    def __init__(self, sandbox):
        self.sandbox, self.file = sandbox, sandbox.folder / "snapshot.db"

    async def etcdctl(self, *arguments):
        command = self.sandbox.spawn("etcdctl", self.sandbox.binaries.etcd.with_name("etcdctl"), *arguments, env={})
        assert await command.wait(PATIENCE) == 0, command.log

    async def save(self):
        await self.etcdctl("--endpoints", f"unix://{self.sandbox.folder}/localhost:2379", "snapshot", "save", self.file)

    async def restore(self):
        sandbox, data = self.sandbox, self.sandbox.folder / "restored"
        sandbox.kill_api_server()
        sandbox._etcd.kill()
        for socket in sandbox.folder.glob("localhost:*"):
            socket.unlink()
        shutil.rmtree(data, ignore_errors=True)
        await self.etcdctl("snapshot", "restore", self.file, "--data-dir", data / "etcd")
        sandbox._start_etcd(data)
        await sandbox.restart_api_server()


@pytest.fixture(scope="module")
async def own_cluster(binaries):
    """Without controllers and kubelets, whose own watches would wait in silence."""
    async with Sandbox(controllers=False, kubelets=False) as sandbox:
        cluster = Cluster(sandbox)
        await cluster.admission()
        await cluster.install_crds()
        yield cluster


async def test_replicas_start_over_after_a_restore_and_give_nothing_twice(own_cluster):
    snapshot = Snapshot(own_cluster.sandbox)
    async with Tenant(own_cluster) as tenant:
        tenant.expects_refusals = True  # An API server that is starting answers before it has read the roles.
        team = await Team(tenant).open(1)
        replicas = await tenant.replicas(2, "--lease-duration=3s")
        await tenant.create(tenant.node("a", gpus=8), first := tenant.pod("first", gpus=8))
        await tenant.bound(first)
        await team.create(second := tenant.pod("second", gpus=8), early := team.workload("early"))
        await team.shows(early, Admitted=(True, "Admitted"))
        await team.create(late := team.workload("late"))
        await tenant.told(second, "Unschedulable")
        await team.shows(late, QuotaReserved=(False, "Pending"))
        await snapshot.save()

        async def move_on():
            for done in (first, early):
                await tenant.api.call("DELETE", manifests.path(done), {"gracePeriodSeconds": 0})
            await tenant.bound(second)
            await team.shows(late, Admitted=(True, "Admitted"))

        async def is_back_at_the_snapshot():
            await tenant.create(plain := tenant.pod("plain"))
            assert await tenant.bound(plain) == ["a"]
            await tenant.settle()
            assert await tenant.unbound(second)
            assert "admission" not in (await team.read(late))["status"]

        # The ledger now gets claims at the snapshot's versions, and at versions far beyond it.
        await move_on()
        await tenant.create(*(lost := [tenant.pod(f"lost-{n}", cpu="100m") for n in range(60)]))
        await tenant.bound(*lost)
        await snapshot.restore()
        await is_back_at_the_snapshot()
        await move_on()
        for replica in replicas:
            await reaches(replica, "rouse_replicas", 2)
            assert records(replica, "etcd has been restored, so all is read anew")
        for replica in replicas:
            assert await replica.stop() == 0

        # A replica that never saw the later state must not act on the claims that Redis has kept of it.
        await snapshot.restore()
        tenant.start("--lease-duration=3s")
        await is_back_at_the_snapshot()
        await move_on()
