"""Each kind of queued work, from its creation to its end."""

import asyncio
import copy

import orjson

from controlplane.controllers.workloads.additions import made
from controlplane.kube.crds.install import install
from controlplane.kube.crds.schema import Definition, record
from tests.e2e.cluster import Tenant
from tests.support.queued import Team, condition, reference, template, ungated
from tests.watchers.queues import objects as o
from tests.watchers.workloads import jobs
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.kinds import KINDS
from watchers.workloads.members import is_switched_off
from watchers.workloads.trainjob import RUNTIME_KINDS

ADMITTED, WAITING, SUCCEEDED = (True, "Admitted"), (False, "Pending"), (True, "Succeeded")
THIRD_PARTY = {kind.name: kind for kind in KINDS if "." in kind.group and kind.suspend}


def ours(**options):
    return template(schedulerName="rouse", **options)


async def stand_in(api, name, kind):
    group, version = kind.api_version.split("/")
    await install(
        api, Definition(group=group, versions=(version,), kind=name, plural=kind.plural, description="", spec=record())
    )


async def together(cluster, *stories):
    """Each has a tenant of its own, with quota for 3 cpus and a node."""

    async def tell(story):
        async with Tenant(cluster, "rouse") as tenant:
            await tenant.create(tenant.node("a"))
            await story(await Team(tenant).open(3))

    async with asyncio.TaskGroup() as tasks:
        for story in stories:
            tasks.create_task(tell(story))


def third_party(kind):
    sample = jobs.samples(template())[kind.name]

    async def story(team):
        async def switched(off):
            return await team.until(job, lambda job: is_switched_off(kind, Fields(job)) == off, f"is off: {off}")

        if kind.name == "SparkApplication":  # Its pods always ask for memory.
            quotas = [{"name": "cpu", "nominalQuota": 3}, {"name": "memory", "nominalQuota": "9Gi"}]
            group = {"coveredResources": ["cpu", "memory"], "flavors": [{"name": team.name, "resources": quotas}]}
            await team.patch(team.cluster_queue, {"spec": {"resourceGroups": [group]}})
        spec = copy.deepcopy(sample.spec)
        made({"spec": spec}, *kind.suspend[:-1])["suspend"] = True
        await team.create(job := team.queued(kind.api.api_version, kind.name, "job", spec))
        if kind.name == "TrainJob":
            assert "names no TrainingRuntime" in (await team.events(job, "CannotQueue"))[0]
            await team.create(jobs.runtime(team.name, template()))
        workload = await team.workload_of(job)
        assert {each["name"]: each["count"] for each in workload["spec"]["podSets"]} == sample.sizes
        started = await switched(off=False)
        for added in ({"pool": team.name}, {kueue_keys.WORKLOAD_ANNOTATION: workload["metadata"]["name"]}):
            assert orjson.dumps(started["spec"]).count(orjson.dumps(added)) == len(sample.sizes)
        await team.create(team.job("child", spec={"suspend": False}, ownerReferences=[reference(started)]))
        await team.patch(job, {"status": sample.ready})
        await team.shows(workload, PodsReady=(True, "Started"))

        await team.patch(workload, {"spec": {"active": False}})
        await switched(off=True)
        assert condition(await team.read(workload), "QuotaReserved")[0], "its pods still use the quota"
        await team.patch(job, {"status": sample.stopped})
        await team.shows(workload, QuotaReserved=WAITING)
        await team.until(job, lambda job: team.name not in str(job["spec"]), "is restored")
        await team.patch(workload, {"spec": {"active": True}})
        assert (await switched(off=False))["spec"] == started["spec"]

        await team.create(following := team.job("following"))
        await team.shows(await team.workload_of(following), QuotaReserved=WAITING)
        await team.workloads(2)
        if sample.done:
            await team.patch(job, {"status": sample.done})
            await team.shows(workload, Finished=SUCCEEDED)
        else:
            await team.delete(job)
        await team.runs(following)

    return story


async def test_third_party_kinds(cluster, tenant):
    kinds = {name: kind.api for name, kind in THIRD_PARTY.items()} | {"TrainingRuntime": RUNTIME_KINDS[0]}
    await asyncio.gather(*(stand_in(cluster.api, name, kind) for name, kind in kinds.items()))
    await together(cluster, *map(third_party, THIRD_PARTY.values()))


async def a_job(team):
    await team.create(*(both := [team.job(name, 2, ours(run_for="1s")) for name in ("first", "second")]))
    for job in both:
        workload = await team.shows(await team.workload_of(job), Finished=SUCCEEDED)
        [held] = workload["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"]["slices"]
        assert held["valuesPerLevel"] == [{"universal": f"{team.name}-a"}]
    first, second = [(await team.read(job))["status"] for job in both]
    assert first["succeeded"] == second["succeeded"] == 2 and first["startTime"] < second["startTime"]


async def a_pod(team):
    await team.create(pod := team.pod(pod=ours(run_for="0s")))
    await team.shows(await team.workload_of(pod), Finished=SUCCEEDED)
    await team.delete(pod)
    await team.workloads(0)


async def a_pod_group(team):
    await team.create(*(pods := [team.pod(f"p{cpu}", ours(cpu=cpu, run_for="0s"), ("group", 2)) for cpu in "12"]))
    workload = await team.shows(await team.workload_of(pods[0]), Finished=SUCCEEDED)
    assert (workload["metadata"]["name"], len(workload["spec"]["podSets"])) == ("group", 2)


async def a_deployment(team):
    await team.create(deployment := team.replicated("Deployment", "web", 4, ours()))
    await team.workloads(4)
    await team.until(deployment, lambda each: each["status"].get("readyReplicas") == 3, "has what the quota allows")
    [running, *_] = await team.pods(3, ungated)
    [waiting] = await team.pods(1, lambda pod: not ungated(pod))
    await team.delete(running)
    await team.tenant.bound(waiting)
    await team.delete(deployment)
    await team.workloads(0)


async def a_stateful_set(team):
    await team.create(stateful := team.replicated("StatefulSet", "db", 3, ours()))
    await team.shows(await team.workload_of(stateful), Admitted=ADMITTED, PodsReady=(True, "Started"))
    assert (await team.workloads(1))[0]["spec"]["podSets"][0]["count"] == 3
    await team.patch(stateful, {"spec": {"replicas": 0}})
    await team.workloads(0)


async def test_built_in_kinds(cluster, tenant):
    await together(cluster, a_job, a_pod, a_pod_group, a_deployment, a_stateful_set)


async def test_a_preempted_job_comes_back(tenant):
    team = await Team(tenant).open(2, preemption={"withinClusterQueue": "LowerPriority"})
    await team.create(
        tenant.global_object(o.KUEUE, "WorkloadPriorityClass", "high", value=9), low := team.job("low", 2)
    )
    await team.runs(low)
    await team.create(high := team.job("high", labels={kueue_keys.PRIORITY_CLASS_LABEL: f"{team.name}-high"}))
    await team.runs(high)
    await team.rests(low)
    await team.shows(await team.workload_of(low), Preempted=(True, "InClusterQueue"), QuotaReserved=WAITING)
    await team.delete(high)
    await team.runs(low)


async def test_kube_queue_releases_suspended_jobs_by_priority(tenant):
    def unlabelled(name, priority):
        return team.job(
            name, labels={kueue_keys.QUEUE_LABEL: ""}, annotations={kueue_keys.ACK_PRIORITY_ANNOTATION: priority}
        )

    team, kind = Team(tenant), THIRD_PARTY["TFJob"]
    await stand_in(team.api, kind.name, kind.api)
    leaf = o.leaf(team.name, team.name, max={"cpu": 9, "kube-queue/max-jobs": 1})
    await team.create(o.tree(leaf, name=team.name), first := unlabelled("first", "9"))
    await team.runs(first)
    spec, held = jobs.samples(template())["TFJob"].spec, {kueue_keys.ACK_SUSPEND_ANNOTATION: "true"}
    late = team.queued(kind.api.api_version, kind.name, "late", spec, {kueue_keys.QUEUE_LABEL: ""}, held)
    await team.create(late, urgent := unlabelled("urgent", "5"))
    await team.shows(await team.workload_of(urgent), QuotaReserved=WAITING)
    await team.delete(first)
    await team.runs(urgent)
    assert held.items() <= (await team.read(late))["metadata"]["annotations"].items()
    await team.delete(urgent)
    await team.until(
        late, lambda job: kueue_keys.ACK_SUSPEND_ANNOTATION not in job["metadata"]["annotations"], "is released"
    )
