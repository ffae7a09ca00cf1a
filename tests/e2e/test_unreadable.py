"""Kinds that the API server cannot list, since their stored version needs a conversion webhook that is dead."""

from contextlib import asynccontextmanager

from controlplane.sandbox import manifests
from controlplane.sandbox.network import LOOPBACK
from tests.e2e.cluster import PATIENCE, eventually, records
from tests.e2e.webhook import holds, job, webhook_tenant
from tests.support.queued import Team, condition, template
from watchers.api.kinds import DEFINITIONS
from watchers.api.protocol import MERGE_PATCH, ApiError, Kind

OLD = "kueue.x-k8s.io/v1beta1"


@asynccontextmanager
async def stored_as_v1beta1(tenant, plural, manifest):
    """Stores one object in the old version, and then has the CRD convert through a port where nobody listens."""
    api, path = tenant.api, DEFINITIONS.path(name=f"{plural}.kueue.x-k8s.io")
    versions = (await api.call("GET", path))["spec"]["versions"]

    async def respecify(**spec):
        await api.call("PATCH", path, {"spec": spec}, content_type=MERGE_PATCH)

    async def listed():
        try:
            return await api.call("GET", Kind("kueue.x-k8s.io/v1beta2", plural).path(), query={"limit": "500"})
        except ApiError:
            return None

    async def broken():
        # The server takes up each change of the CRD a moment later, so the object is written until it has.
        await respecify(conversion=none, versions=[each | {"storage": each["name"] == "v1beta1"} for each in versions])
        await eventually(listed, f"{plural} can be listed")
        try:
            await manifests.patch(api, manifest, {"metadata": {"annotations": {"try": str(len(tries))}}})
        except ApiError as error:
            assert "conversion webhook" in str(error)  # That of the last try, taken up late.
            return False
        tries.append(await respecify(conversion={"strategy": "Webhook", "webhook": webhook}, versions=versions))
        return not all([await listed() for _ in range(50)])

    url = f"https://{LOOPBACK}:{tenant.cluster.sandbox.reserve_port()}/convert"
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": url}}
    none, tries = {"strategy": "None", "webhook": None}, []
    await tenant.create(manifest)
    try:
        await eventually(broken, f"{plural} cannot be listed")
        yield
    finally:
        await respecify(conversion=none, versions=versions)
        await eventually(listed, f"{plural} can be listed again")


async def test_only_queued_work_waits_for_unreadable_local_queues_and_workloads(cluster):
    async with webhook_tenant(cluster) as tenant:
        await tenant.create(tenant.node("a"))
        team, ours = await Team(tenant).open(2), template(schedulerName=tenant.scheduler)
        listen = f"--webhook-listen={LOOPBACK}:{cluster.sandbox.reserve_port()}"
        rouse = tenant.start(listen)
        await team.create(running := team.job("running", pod=ours))
        await team.runs(running)
        admitted = await team.workload_of(running)
        old_queue = tenant.object(OLD, "LocalQueue", "default", spec={"clusterQueue": team.name})

        async with stored_as_v1beta1(tenant, "localqueues", old_queue):
            await eventually(lambda: holds(tenant, job(tenant, labels={})), "the default queue is known")
            await rouse.stop()
            rouse = tenant.start(listen)
            await rouse.wait_ready(PATIENCE)
            await team.create(plain := tenant.pod("plain"), waiting := team.job("waiting", pod=ours))
            assert await tenant.bound(plain) == ["a"]
            [note] = await team.events(await team.workload_of(waiting), "Pending")
            assert "localqueues.kueue.x-k8s.io cannot be read" in note
            assert "start their conversion webhook again" in note
            assert records(rouse, "work that needs an unreadable kind waits")
            assert await holds(tenant, job(tenant, labels={}))
        await team.runs(waiting)

        await rouse.stop()
        async with stored_as_v1beta1(tenant, "workloads", team.workload(active=False) | {"apiVersion": OLD}):
            await tenant.start(listen).wait_ready(PATIENCE)
            await team.create(plain := tenant.pod("plain-2"), over := team.job("over-quota", pod=ours))
            assert await tenant.bound(plain) == ["a"]
            [note] = await team.events(over, "CannotQueue")
            assert "workloads.kueue.x-k8s.io cannot be read" in note
            assert not (await team.read(running))["spec"]["suspend"]
        await team.shows(await team.workload_of(over), QuotaReserved=(False, "Pending"))
        assert not condition(await team.read(admitted), "Evicted")
