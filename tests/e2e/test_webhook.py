"""The webhook as the API server calls it."""

import asyncio
import base64
import ssl
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial

import aiohttp
import pytest

from controlplane.controllers.webhook import trust
from controlplane.controllers.webhook.controller import Webhook
from controlplane.controllers.webhook.registration import CONFIGURATIONS
from controlplane.kube.authority.secret import SECRETS
from controlplane.kube.authority.signer import Signer
from controlplane.kube.crds.install import install
from controlplane.kube.crds.schema import Definition, record
from controlplane.runtime.settings import Address
from controlplane.sandbox import manifests
from controlplane.sandbox.network import LOOPBACK
from tests.e2e.cluster import PATIENCE, Tenant, eventually
from tests.support.side import Side
from watchers.api.client import connect
from watchers.api.kinds import DEFINITIONS
from watchers.api.protocol import MERGE_PATCH, ApiError
from watchers.readers import kueue_keys
from watchers.workloads.kinds import KINDS

QUEUED = {kueue_keys.QUEUE_LABEL: "main"}
GATE = {"name": kueue_keys.ADMISSION_GATE}
KUEUE = "kueue.x-k8s.io/v1beta2"
CONTAINERS = {"containers": [{"name": "main", "image": "busybox"}]}


def template(labels=None, **spec):
    return {"metadata": {"labels": {"app": "x", **(labels or {})}}, "spec": CONTAINERS | spec}


def made(tenant, api_version, kind, name, spec, labels=QUEUED, **metadata):
    manifest = tenant.object(api_version, kind, name, spec=spec)
    manifest["metadata"] |= {"labels": labels, **metadata}
    return manifest


def job(tenant, name="job", labels=QUEUED, pod_labels=None, **metadata):
    return made(
        tenant, "batch/v1", "Job", name, {"template": template(pod_labels, restartPolicy="Never")}, labels, **metadata
    )


def pod(tenant, labels=QUEUED, spec=None, **metadata):
    return made(tenant, "v1", "Pod", "pod", CONTAINERS | (spec or {}), labels, **metadata)


def replicated(tenant, kind, name, replicas, labels=QUEUED):
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "x"}}, "template": template()}
    return made(tenant, "apps/v1", kind, name, spec, labels)


def owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]


async def tried(api, manifest):
    """What would be stored."""
    return await api.call("POST", manifests.path(manifest).rpartition("/")[0], manifest, query={"dryRun": "All"})


async def holds(tenant, manifest=None):
    with suppress(ApiError):
        return (await tried(tenant.api, manifest or job(tenant)))["spec"]["suspend"]
    return False


async def pods_of(tenant, name, count):
    async def there():
        pods = [each for each in await tenant.pods() if each["metadata"]["name"].startswith(f"{name}-")]
        return len(pods) == count and pods

    return await eventually(there, f"{name} has {count} pods")


@asynccontextmanager
async def editor(tenant):
    """A client with the built-in role `edit` in the tenant's namespace."""
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"}
    subjects = [{"kind": "ServiceAccount", "name": "editor", "namespace": tenant.name}]
    binding = tenant.object("rbac.authorization.k8s.io/v1", "RoleBinding", "editor", roleRef=role, subjects=subjects)
    await tenant.create(tenant.object("v1", "ServiceAccount", "editor"), binding)
    async with connect(kubeconfig=await tenant.cluster.account(tenant.name, "editor")) as api:

        async def allowed():
            with suppress(ApiError):
                return await tried(api, pod(tenant, {}))

        await eventually(allowed, "the role is bound")
        yield api


@asynccontextmanager
async def webhook_tenant(cluster):
    async with Tenant(cluster) as tenant:
        try:
            yield tenant
        finally:
            for replica in tenant._replicas:
                replica.kill()
            with suppress(ApiError):
                await cluster.api.call("DELETE", CONFIGURATIONS.path(name=tenant.name))


def side(tenant, **options):
    address = Address(LOOPBACK, tenant.cluster.sandbox.reserve_port())
    replica = Side(tenant.api, Webhook, instance=tenant.name, namespace="rouse", webhook_listen=address, **options)
    replica.address = address
    return replica


@pytest.fixture
async def bare(cluster):
    async with webhook_tenant(cluster) as tenant:
        yield tenant


@pytest.fixture
async def served(bare):
    async with side(bare) as bare.side:
        await eventually(lambda: holds(bare), "the webhook is called")
        yield bare


async def test_jobs_of_every_kind_are_suspended(served):
    cluster = {"headGroupSpec": {"template": template()}}
    specs = {
        "RayJob": {"shutdownAfterJobFinishes": True, "rayClusterSpec": cluster},
        "RayCluster": cluster,
        "RayService": {"rayClusterConfig": cluster},
    }

    async def check(kind):
        group, version = kind.api.api_version.split("/")
        path = DEFINITIONS.path(name=f"{kind.api.plural}.{group}")
        try:
            await served.api.call("GET", path)
        except ApiError:
            stand_in = Definition(
                group=group, versions=(version,), kind=kind.name, plural=kind.api.plural, description="", spec=record()
            )
            await install(served.api, stand_in)
        manifest = made(served, kind.api.api_version, kind.name, "job", specs.get(kind.name, {}))
        value = await tried(served.api, manifest)
        for step in kind.suspend:
            value = value[step]
        assert value is True
        await served.create(running := made(served, kind.api.api_version, kind.name, "job", manifest["spec"], {}))
        with pytest.raises(ApiError, match="'mian' is no LocalQueue"):
            await manifests.patch(served.api, running, {"metadata": {"labels": {kueue_keys.QUEUE_LABEL: "mian"}}})

    await asyncio.gather(*(check(kind) for kind in KINDS if kind.suspend and kind.name != "Job"))
    borrower = made(served, "ray.io/v1", "RayJob", "borrower", {"clusterSelector": {"ray.io/cluster": "other"}})
    assert "suspend" not in (await tried(served.api, borrower))["spec"]
    assert not await holds(served, job(served, labels={}))


async def test_pods_are_gated_unless_their_owner_is_managed(served):
    api, other = served.api, {"name": "example.com/other"}
    stored = await tried(api, pod(served, spec={"schedulingGates": [other]}))
    assert stored["spec"]["schedulingGates"] == [other, GATE]
    assert stored["metadata"]["labels"][kueue_keys.MANAGED_LABEL] == "true"

    parent = await manifests.create(api, job(served, "parent"))
    child = job(served, "child", labels={}, ownerReferences=owned_by(parent))
    child["spec"]["suspend"] = True
    child = await manifests.create(api, child)
    for metadata in (
        {"ownerReferences": owned_by(parent)},
        {"ownerReferences": owned_by(child)},
    ):
        assert "schedulingGates" not in (await tried(api, pod(served, **metadata)))["spec"]
    assert not await holds(served, job(served, ownerReferences=owned_by(parent)))

    former = [owned_by(parent)[0] | {"uid": "of-an-earlier-job"}]
    assert await holds(served, job(served, ownerReferences=former))
    # Without labels of its own, a Job would be given those of its template.
    await served.create(job(served, "unmanaged", labels={"app": "x"}, pod_labels=QUEUED))
    [held] = await pods_of(served, "unmanaged", 1)
    assert held["spec"]["schedulingGates"] == [GATE]


async def test_the_workload_annotation_counts_only_for_a_pod_of_that_admitted_workload(served):
    api = served.api

    def naming(name, **metadata):
        return pod(served, annotations={kueue_keys.WORKLOAD_ANNOTATION: name}, **metadata)

    async def gated(manifest):
        stored = await tried(api, manifest)
        held = "schedulingGates" in stored["spec"]
        assert held != (kueue_keys.WORKLOAD_ANNOTATION in stored["metadata"].get("annotations", ()))
        return held

    async def workload(name, *conditions, **metadata):
        spec = {"queueName": "main", "podSets": [{"name": "main", "count": 1, "template": template()}]}
        await served.create(manifest := made(served, KUEUE, "Workload", name, spec, {}, **metadata))
        rest = {"status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        admission = {"clusterQueue": "any", "podSetAssignments": [{"name": "main"}]}
        status = {"admission": admission, "conditions": [{"type": each} | rest for each in conditions]}
        await manifests.patch(api, manifest, {"status": status}, "status")

    owner = job(served, "owner", labels={"app": "x"})
    owner["spec"]["suspend"] = True
    owner = await manifests.create(api, owner)
    await workload("reserved", "QuotaReserved")
    await workload("evicted", "Admitted", "Evicted")
    await workload("finished", "Admitted", "Finished")
    await workload("prebuilt", "Admitted", ownerReferences=owned_by(owner))
    await workload("written-by-hand", "Admitted")
    for name in ("absent", "../pods", "reserved", "evicted", "finished", "prebuilt"):
        assert await gated(naming(name)), name
    assert not await gated(naming("written-by-hand"))
    assert not await gated(naming("prebuilt", ownerReferences=owned_by(owner)))
    assert await gated(naming("absent", ownerReferences=owned_by(owner)))

    assignment = {kueue_keys.WORKLOAD_ANNOTATION: "written-by-hand"}
    assert await holds(served, job(served, annotations=assignment))
    deployment = replicated(served, "Deployment", "web", 1)
    deployment["metadata"]["annotations"] = assignment
    deployment["spec"]["template"]["metadata"]["annotations"] = {kueue_keys.WORKLOAD_ANNOTATION: "absent"}
    await served.create(deployment)
    [held] = await pods_of(served, "web", 1)
    assert held["spec"]["schedulingGates"] == [GATE]


async def test_running_work_cannot_be_relabelled_to_a_queue_that_does_not_exist(served):
    def relabel(manifest, queue):
        return manifests.patch(served.api, manifest, {"metadata": {"labels": {kueue_keys.QUEUE_LABEL: queue}}})

    running = job(served), pod(served), replicated(served, "Deployment", "web", 1)
    waiting = job(served, "waiting"), replicated(served, "Deployment", "idle", 0)
    unqueued = replicated(served, "StatefulSet", "db", 1, {})
    await served.create(*running, *waiting, unqueued)
    await manifests.patch(served.api, running[0], {"spec": {"suspend": False}})
    await manifests.patch(served.api, running[1], {"spec": {"schedulingGates": None}})
    for manifest in (*running, unqueued):
        with pytest.raises(ApiError, match=f"queue-name.*'mian' is no LocalQueue in namespace {served.name}"):
            await relabel(manifest, "mian")
    for manifest in waiting:
        await relabel(manifest, "mian")
    await served.create(served.object(KUEUE, "LocalQueue", "other", spec={"clusterQueue": "any"}))
    for manifest in running:
        await relabel(manifest, "other")


async def test_a_deployment_hands_its_labels_to_its_pods(served):
    deployment = replicated(served, "Deployment", "web", 1, QUEUED | {kueue_keys.PRIORITY_CLASS_LABEL: "high"})
    queues = (served.object(KUEUE, "LocalQueue", name, spec={"clusterQueue": "any"}) for name in ("main", "other"))
    await served.create(deployment, *queues)
    [held] = await pods_of(served, "web", 1)
    assert held["spec"]["schedulingGates"] == [GATE]
    assert held["metadata"]["labels"][kueue_keys.PRIORITY_CLASS_LABEL] == "high"

    async def relabelled(labels):
        changed = await manifests.patch(served.api, deployment, {"metadata": {"labels": labels}})
        return changed["spec"]["template"]["metadata"]["labels"]

    moved = await relabelled({kueue_keys.QUEUE_LABEL: "other", kueue_keys.PRIORITY_CLASS_LABEL: None})
    assert moved == {"app": "x", kueue_keys.QUEUE_LABEL: "other"}
    assert await relabelled({kueue_keys.QUEUE_LABEL: None}) == {"app": "x"}
    assert await relabelled(QUEUED) == {"app": "x"} | QUEUED


async def test_a_stateful_set_is_one_serving_group(served):
    api, manifest = served.api, replicated(served, "StatefulSet", "db", 0)
    rival = (await tried(api, manifest))["spec"]["template"]["metadata"]["labels"][kueue_keys.GROUP_NAME]
    await served.create(manifest)
    first = (await served.read(manifest))["spec"]["template"]
    group = first["metadata"]["labels"][kueue_keys.GROUP_NAME]
    assert group.startswith("statefulset-db-")
    assert group != rival
    assert (await api.call("PUT", manifests.path(manifest), manifest))["spec"]["template"] == first

    await manifests.patch(api, manifest, {"spec": {"replicas": 3}}, "scale")
    [held] = await pods_of(served, "db", 1)
    assert held["spec"]["schedulingGates"] == [GATE]
    assert held["metadata"]["labels"][kueue_keys.GROUP_NAME] == group
    wanted = {
        kueue_keys.GROUP_TOTAL_ANNOTATION: "3",
        kueue_keys.GROUP_SERVING_ANNOTATION: "true",
        kueue_keys.GROUP_FAST_ANNOTATION: "true",
    }
    assert wanted.items() <= held["metadata"]["annotations"].items()

    with pytest.raises(ApiError, match=r"StatefulSet 'db': .*scale to 0 first"):
        await manifests.patch(api, manifest, {"metadata": {"labels": {kueue_keys.QUEUE_LABEL: "other"}}})
    before = (await manifests.read(api, manifest))["spec"]["template"]
    assert (await manifests.patch(api, manifest, {"spec": {"replicas": 4}}))["spec"]["template"] == before
    await manifests.patch(api, manifest, {"spec": {"replicas": 0}})
    grown = await manifests.patch(api, manifest, {"spec": {"replicas": 5}})
    assert grown["spec"]["template"]["metadata"]["annotations"][kueue_keys.GROUP_TOTAL_ANNOTATION] == "5"
    freed = await manifests.patch(api, manifest, {"metadata": {"labels": None}})
    assert freed["spec"]["template"]["metadata"]["labels"] == {"app": "x"}
    assert list(freed["spec"]["template"]["metadata"]["annotations"]) == ["rouse.scheduler/user"]


async def test_bad_marks_are_denied_with_the_field_and_the_cause(served):
    grouped = QUEUED | {kueue_keys.GROUP_NAME: "group"}
    cases = [
        (
            job(served, labels={kueue_keys.QUEUE_LABEL: ""}),
            r"Job 'job': metadata.labels.*queue-name.*cannot name a Local",
        ),
        (job(served, labels=QUEUED | {kueue_keys.PRIORITY_CLASS_LABEL: "Very_High"}), "'Very_High' cannot name"),
        (job(served, labels=QUEUED | {kueue_keys.MAX_EXECUTION_LABEL: "1h"}), "'1h' is not an integer"),
        (job(served, annotations={kueue_keys.MIN_PARALLELISM_ANNOTATION: "2"}), "more than the job's 1 pods"),
        (pod(served, grouped), "pod-group-total-count.*is missing"),
        (pod(served, grouped, annotations={kueue_keys.GROUP_TOTAL_ANNOTATION: "0"}), "'0' is not an integer from 1"),
        (pod(served, annotations={kueue_keys.GROUP_TOTAL_ANNOTATION: "2"}), "pod-group-name.*is missing"),
        (pod(served, annotations={kueue_keys.GROUP_SERVING_ANNOTATION: "yes"}), "'yes' is not one of true, false"),
        (pod(served, spec={"nodeName": "a"}), "spec.nodeName: 'a' would start the pod without admission"),
    ]
    for manifest, message in cases:
        with pytest.raises(ApiError, match=f"denied the request: .*{message}"):
            await tried(served.api, manifest)


async def test_a_default_queue_takes_unlabelled_jobs_and_a_live_kueue_takes_all(served):
    queue = served.object(KUEUE, "LocalQueue", "default", spec={"clusterQueue": "any"})
    plain = job(served, labels={})
    await served.create(queue)
    await eventually(lambda: holds(served, plain), "an unlabelled job is held")
    assert (await tried(served.api, plain))["metadata"]["labels"][kueue_keys.QUEUE_LABEL] == "default"
    assert "schedulingGates" not in (await tried(served.api, pod(served, {})))["spec"]

    served.side.context.rivals.kueue = True
    assert not await holds(served, plain)
    assert not (await tried(served.api, job(served)))["spec"]["suspend"]
    served.side.reshard()

    async def withdrawn():
        return "webhooks" not in await served.api.call("GET", CONFIGURATIONS.path(name=served.name))

    await eventually(withdrawn, "no entry is left")
    served.side.context.rivals.kueue = False
    served.side.reshard()
    await eventually(lambda: holds(served, plain), "it is back")

    await served.side.stop()
    assert not (await tried(served.api, plain))["spec"]["suspend"]


async def test_an_outage_stops_labelled_work_and_nothing_else(served):
    deployment = replicated(served, "Deployment", "web", 0)
    await served.create(deployment)
    await served.side.stop()
    for manifest in (job(served), pod(served)):
        with pytest.raises(ApiError, match="failed calling webhook"):
            await tried(served.api, manifest)
    for manifest in (
        job(served, labels={}),
        pod(served, {}),
        *(pod(served, namespace=n) for n in ("kube-system", "rouse")),
    ):
        assert "schedulingGates" not in (await tried(served.api, manifest))["spec"]
    started = job(served, "started", labels={"app": "x"}, pod_labels=QUEUED)
    started["spec"]["template"]["metadata"]["annotations"] = assignment = {kueue_keys.WORKLOAD_ANNOTATION: "admitted"}
    owner = await manifests.create(served.api, started)
    await pods_of(served, "started", 1)
    async with editor(served) as api:
        for metadata in ({}, {"ownerReferences": owned_by(owner)}):
            with pytest.raises(ApiError, match="failed calling webhook"):
                await tried(api, pod(served, annotations=assignment, **metadata))
    await manifests.patch(served.api, deployment, {"metadata": {"annotations": {"note": "kept"}}})
    await manifests.delete(served.api, deployment)


class Secret:
    def __init__(self, tenant):
        self.api, self.name = tenant.api, f"{tenant.name}-webhook"
        self.path, self.registration = SECRETS.path("rouse", self.name), CONFIGURATIONS.path(name=tenant.name)

    async def set(self, **fields):
        data = {key.replace("_", "."): base64.b64encode(value).decode() for key, value in fields.items()}
        await self.api.call("PATCH", self.path, {"data": data}, content_type=MERGE_PATCH)

    async def authority(self):
        with suppress(ApiError):
            return base64.b64decode((await self.api.call("GET", self.path))["data"]["ca.crt"])
        return b""

    async def bundle(self):
        with suppress(ApiError):
            entry = (await self.api.call("GET", self.registration))["webhooks"][0]
            return base64.b64decode(entry["clientConfig"]["caBundle"])
        return b""


async def answers(address, bundle):
    """Whether a new connection that trusts `bundle` gets through."""
    url = f"https://{address}/hold"
    tls = ssl.create_default_context(cadata=bundle.decode())
    with suppress(aiohttp.ClientError):
        async with aiohttp.ClientSession() as session, session.post(url, data=b"{}", ssl=tls) as response:
            return response.status == 400
    return False


async def test_two_replicas_stay_trusted_through_renewal_deletion_and_corruption(bare, monkeypatch):
    monkeypatch.setattr(trust, "SETTLE", 1)
    secret = Secret(bare)
    async with side(bare) as first, side(bare, owner=False) as second:
        await eventually(lambda: not (first.controller.problem or second.controller.problem), "both have certificates")
        await eventually(lambda: holds(bare), "the webhook is called")
        assert await secret.bundle() == await secret.authority()

        async def replaced_by(change, planted=b""):
            old = await secret.authority()
            await change

            async def switched():
                assert (await tried(bare.api, job(bare)))["spec"]["suspend"]
                for replica in (first, second):
                    assert await answers(replica.address, await secret.bundle())
                new = await secret.authority()
                return (
                    new not in (b"", old, planted)
                    and await answers(first.address, new)
                    and await answers(second.address, new)
                )

            await eventually(switched, "both serve under a new authority")

        aging = Signer.create("aging", timedelta(days=30)).pems
        await replaced_by(secret.set(ca_crt=aging.certificate, ca_key=aging.key), aging.certificate)
        await replaced_by(bare.api.call("DELETE", secret.path))
        await replaced_by(secret.set(ca_key=b"garbage"))

        monkeypatch.setattr(trust, "GRACE", 1)
        await first.stop()
        second.reshard()

        async def pruned():
            return await secret.bundle() == await secret.authority()

        await eventually(pruned, "only the newest is trusted")
        await eventually(lambda: holds(bare), "the other replica is called")
        await bare.api.call("DELETE", secret.registration)
        await eventually(pruned, "it is registered again")

        authority = await secret.authority()
        await secret.set(format=b"2")
        await eventually(lambda: "has format 2" in str(second.controller._complaints), "a newer format is reported")
        assert await secret.authority() == authority
        assert await answers(second.address, authority)


async def test_a_dry_run_neither_serves_nor_registers(bare):
    secret, port = Secret(bare), bare.cluster.sandbox.reserve_port()
    await bare.start("--dry-run", f"--webhook-listen={LOOPBACK}:{port}").wait_ready(PATIENCE)
    assert (await secret.authority(), await secret.bundle()) == (b"", b"")
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(LOOPBACK, port)


async def test_behind_a_service_it_registers_that(bare):
    secret = Secret(bare)
    async with side(bare, webhook_service="hook") as replica:
        bundle = await eventually(secret.bundle, "it is registered")
        registered = await bare.api.call("GET", secret.registration)
        target = {"namespace": "rouse", "name": "hook", "path": "/hold", "port": 443}
        assert registered["webhooks"][0]["clientConfig"]["service"] == target
        assert registered["webhooks"] == replica.controller._registration._stored_as[0]
        tls = ssl.create_default_context(cadata=bundle.decode())
        _, writer = await asyncio.open_connection(*replica.address, ssl=tls, server_hostname="hook.rouse.svc")
        writer.close()


async def test_real_replicas_have_the_rights_they_need_and_a_standby_answers(bare):
    ports = [bare.cluster.sandbox.reserve_port() for _ in range(2)]
    replicas = [bare.start(f"--webhook-listen={LOOPBACK}:{port}", redis_url="") for port in ports]
    for replica in replicas:
        await replica.wait_ready(PATIENCE)
    await eventually(lambda: holds(bare), "the webhook is called")
    secret = Secret(bare)
    bundle = await secret.bundle()
    for port in ports:
        await eventually(partial(answers, Address(LOOPBACK, port), bundle), "each replica answers")
    parent = await manifests.create(bare.api, job(bare, "parent"))
    assert "schedulingGates" not in (await tried(bare.api, pod(bare, ownerReferences=owned_by(parent))))["spec"]

    url = (await bare.api.call("GET", secret.registration))["webhooks"][0]["clientConfig"]["url"]
    [leader] = [replica for replica, port in zip(replicas, ports, strict=True) if f":{port}/" in url]
    assert await leader.stop() == 0
    await eventually(lambda: holds(bare), "the standby is called")
    assert await secret.bundle() == bundle


USER = "rouse.scheduler/user"


def users(obj):
    return [each["metadata"].get("annotations", {}).get(USER) for each in (obj, obj["spec"]["template"])]


async def test_work_bears_its_submitter_whom_no_tenant_can_forge_or_change(served):
    me, forged = f"system:serviceaccount:{served.name}:editor", {USER: "boss"}
    async with editor(served) as api:
        stated = job(served, annotations=forged)
        stated["spec"]["template"]["metadata"]["annotations"] = forged
        assert users(await manifests.create(api, stated)) == [me, me]
        for change in (forged, {USER: None}):
            assert users(await manifests.patch(api, stated, {"metadata": {"annotations": change}})) == [me, me]
        assert users(await tried(api, job(served, "stranger", labels={}))) == [None, None]
        owned = pod(served, {}, annotations=forged, ownerReferences=owned_by(await served.read(stated)))
        assert (await tried(api, owned))["metadata"]["annotations"][USER] == me
        web = replicated(served, "Deployment", "web", 1, labels={})
        web["spec"]["template"] = template(schedulerName="rouse")
        await manifests.create(api, web)
        edit = {"spec": {"template": {"metadata": {"annotations": forged}}}}
        assert users(await manifests.patch(api, web, edit)) == [me, me]
        hourly = {"schedule": "0 0 1 1 *", "jobTemplate": {"metadata": {"labels": QUEUED}, "spec": job(served)["spec"]}}
        assert users(
            (await tried(api, made(served, "batch/v1", "CronJob", "c", hourly, {})))["spec"]["jobTemplate"]
        ) == [me, me]
    [replica] = await pods_of(served, "web", 1)
    assert replica["metadata"]["annotations"][USER] == me


async def test_a_trusted_submitter_may_state_the_user(bare):
    async with side(bare, trusted_submitters=(f"system:serviceaccount:{bare.name}:editor",)), editor(bare) as api:
        await eventually(lambda: holds(bare), "the webhook is called")
        assert users(await tried(api, job(bare, annotations={USER: "ann"}))) == ["ann", "ann"]


async def test_a_leader_worker_sets_pod_joins_the_group_of_its_leader(served):
    lws = "leaderworkerset.sigs.k8s.io/"
    marks = {"labels": QUEUED | {lws + "name": "llm"}, "annotations": {lws + "size": "2"}}
    named = [made(served, "v1", "Pod", name, CONTAINERS, **marks) for name in ("llm-0", "llm-0-1", "llm-1")]
    groups = [(await tried(served.api, each))["metadata"]["labels"][kueue_keys.GROUP_NAME] for each in named]
    assert groups[0] == groups[1] != groups[2]
