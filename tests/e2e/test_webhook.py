"""What the webhook does to work, as the API server calls it."""

import asyncio
import re

import orjson
import pytest

from cache.model.terms import RECOVERY_ANNOTATION
from controlplane.controllers.webhook.registration import CONFIGURATIONS
from controlplane.kube.crds.install import install
from controlplane.kube.crds.schema import Definition, record
from controlplane.sandbox import manifests
from tests.e2e.cluster import eventually
from tests.e2e.webhook import (
    CONTAINERS,
    GATE,
    KUEUE,
    QUEUED,
    editor,
    holds,
    job,
    made,
    owned_by,
    pod,
    pods_of,
    replicated,
    side,
    template,
    tried,
)
from watchers.api.kinds import DEFINITIONS
from watchers.api.protocol import ApiError
from watchers.readers import kueue_keys
from watchers.workloads.kinds import KINDS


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


async def test_an_edit_that_makes_an_annotation_malformed_is_denied(served):
    def annotate(value):
        return manifests.patch(served.api, queued, {"metadata": {"annotations": {RECOVERY_ANNOTATION: value}}})

    await served.create(queued := job(served))
    await manifests.patch(served.api, queued, {"spec": {"suspend": False}})
    with pytest.raises(ApiError, match=r"recovery-timeout.*'10min'"):
        await annotate("10min")
    assert (await annotate("10m"))["metadata"]["annotations"][RECOVERY_ANNOTATION] == "10m"
    assert RECOVERY_ANNOTATION not in (await annotate(None))["metadata"].get("annotations", {})


async def test_a_misspelt_annotation_gets_a_warning(served, tmp_path):
    notes = {"runtime": "1h", "evictable": "true", "eviction-at": "2030-01-01T00:00:00Z", "made-for": "x"}
    queued = job(
        served,
        labels=QUEUED | {"rouse.scheduler/hold": "true"},
        annotations={f"rouse.scheduler/{name}": value for name, value in notes.items()},
    )
    (file := tmp_path / "job.json").write_bytes(orjson.dumps(queued))
    printed = await served.cluster.kubectl("create", "--dry-run=server", "--filename", file)
    assert re.findall(r"Warning: metadata.(\w+).*/(.*)'.*the annotation .*/(.*)\?", printed) == [
        ("labels", "hold", "hold"),
        ("annotations", "runtime", "run-time"),
    ]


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
