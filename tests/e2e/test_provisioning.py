"""The ProvisioningRequest admission check, with a stand-in autoscaler."""

import asyncio

import pytest

from controlplane.controllers.checks.provisioning.order import REQUESTS, TEMPLATES
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from tests.e2e.cluster import PATIENCE, Cluster, Tenant, eventually
from tests.support.autoscaler import BOOKING, BY_HAND, RACK, Autoscaler, answer, lease
from tests.support.queued import Team, condition, template, ungated
from tests.watchers.queues import objects as o
from watchers.readers import kueue_keys

CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"
BY_BOOKING = {"nodeSelector": [{"key": BOOKING, "valueFromProvisioningClassDetail": "booking"}]}


class Provisioned(Team):
    async def with_check(self, kind=BY_HAND, flavor=None, **spec):
        name = self.name
        self.config = o.manifest(o.KUEUE, "ProvisioningRequestConfig", name, provisioningClassName=kind, **spec)
        reference = {"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": name}
        self.check = o.manifest(
            o.KUEUE, "AdmissionCheck", name, controllerName=kueue_keys.PROVISIONING, parameters=reference
        )
        await self.create(self.config, self.check)
        return await self.open(16, flavor, admissionChecksStrategy={"admissionChecks": [{"name": name}]})

    async def on_racks(self, kind):
        levels = [{"nodeLabel": RACK}, {"nodeLabel": manifests.HOSTNAME}]
        await self.create(o.manifest(o.KUEUE, "Topology", self.name, levels=levels))
        return await self.with_check(kind, {"nodeLabels": {"pool": self.name}, "topologyName": self.name})

    async def submit(self, job):
        await self.create(job)
        return await self.workload_of(job)

    async def listed(self, kind):
        return (await self.api.call("GET", kind.path(self.name)))["items"]

    async def request(self, attempt=1, unlike=None):
        async def only():
            found = await self.listed(REQUESTS)
            fits = len(found) == 1 and found[0]["metadata"]["name"].endswith(f"-{attempt}")
            return fits and found[0]["metadata"]["uid"] != (unlike and unlike["metadata"]["uid"]) and found[0]

        return await eventually(only, f"the only request is of attempt {attempt}")

    async def is_tidy(self):
        async def nothing():
            return not (await self.listed(REQUESTS) or await self.listed(TEMPLATES))

        await eventually(nothing, "the requests and their templates are gone")

    async def told(self, workload, text):
        def says(obj):
            return any(text in each["message"] for each in obj.get("status", {}).get("admissionChecks", ()))

        return await self.until(workload, says, f"has a check that says {text!r}")


def in_one_rack(**options):
    pod = template(**options)
    return pod | {"metadata": {"annotations": {kueue_keys.REQUIRED_TOPOLOGY_ANNOTATION: RACK}}}


@pytest.fixture(scope="module")
async def cluster(binaries):
    """Its own, since it begins without the autoscaler's CRD, and its Rouse is restarted."""
    async with Sandbox() as sandbox:
        cluster = Cluster(sandbox)
        await cluster.admission()
        await cluster.install_crds()
        yield cluster


async def start(cluster, count):
    replicas = [cluster.rouse("--lease-duration=5s") for _ in range(count)]
    for rouse in replicas:
        await rouse.wait_ready(PATIENCE)
    return replicas


async def a_pool_grows_from_nothing(team):
    await team.with_check("atomic", podSetUpdates=BY_BOOKING, parameters={"zone": "a", "ttl": "60"})
    job = team.job(pods=3, pod=template(schedulerName="rouse"), annotations={"provreq.kueue.x-k8s.io/ttl": "5"})
    await team.create(team.tenant.node("old", cpu="2"))
    workload = await team.submit(job)
    pods = await team.pods(3, lambda pod: pod["spec"].get("nodeName"))
    request, name = await team.request(), f"{workload['metadata']['name']}-{team.name}-1"
    pod_sets = [{"podTemplateRef": {"name": f"ppt-{name}-main"}, "count": 3}]
    parameters = {"zone": "a", "ttl": "5"}
    assert request["spec"] == {"provisioningClassName": "atomic", "parameters": parameters, "podSets": pod_sets}
    assert {pod["metadata"]["annotations"][CONSUMES] for pod in pods} == {name}
    assert all(pod["spec"]["nodeName"].startswith("new-") for pod in pods)

    await answer(team.api, request, "Provisioned", "BookingExpired")
    for pod in pods:
        await team.patch(pod, {"status": {"phase": "Succeeded"}}, "status")
    ended = await team.shows(workload, Finished=(True, "Succeeded"))
    assert condition(ended, "Evicted") is None
    await team.is_tidy()


async def without_a_check_the_pods_of_an_autoscaled_flavor_ask_for_nodes(team):
    await team.create(o.manifest(o.KUEUE, "Topology", team.name, levels=[{"nodeLabel": RACK}]))
    autoscaled = {"annotations": {"rouse.scheduler/autoscaled": "true"}}
    await team.open(16, {"nodeLabels": {"pool": team.name}, "topologyName": team.name, "metadata": autoscaled})
    near = {"metadata": {"annotations": {kueue_keys.PREFERRED_TOPOLOGY_ANNOTATION: RACK}}}
    await team.create(team.job(pod=template(schedulerName="rouse") | near))
    [pod] = await team.pods(1, ungated)
    await team.tenant.told(pod, "Unschedulable")
    await team.create(team.tenant.node("new", {RACK: "a"}))
    await team.tenant.bound(pod)


async def unchanged_manifests_get_nodes_once_an_autoscaler_runs(team):
    await team.open(16)
    workload = await team.submit(team.job(pod=template(schedulerName="rouse")))
    await team.until(workload, lambda obj: "rouse.scheduler/autoscaled" in str(obj.get("status")), "names the remedy")
    await team.create(lease("kube-system", 600))
    [pod] = await team.pods(1, ungated)
    await team.tenant.told(pod, "Unschedulable")
    await team.create(team.tenant.node("new"))
    await team.tenant.bound(pod)


async def required_domains_are_assigned_once_the_nodes_are_there(team):
    await team.on_racks("atomic")
    jobs = [team.job(name, 2, in_one_rack(schedulerName=name)) for name in ("rouse", "another")]
    await team.create(*jobs)
    pods = await team.pods(
        4, lambda pod: ungated(pod) and (pod["spec"].get("nodeName") or "another" in str(pod["spec"]))
    )
    hosts = {"rouse": set(), "another": set()}
    for spec in (pod["spec"] for pod in pods):
        hosts[spec["schedulerName"]].add(spec.get("nodeName") or spec["nodeSelector"][manifests.HOSTNAME])
    assert len(hosts["rouse"] | hosts["another"]) == 4
    assert all(len({host.rpartition("-")[0] for host in each}) == 1 for each in hosts.values())


async def nodes_in_several_racks_do_not_admit_a_job_that_requires_one(team):
    await team.on_racks(BY_HAND)
    workload = await team.submit(job := team.job(pods=2, pod=in_one_rack()))
    await team.create(*(team.tenant.node(rack, {RACK: rack}, cpu="1") for rack in "ab"))
    await answer(team.api, await team.request(), "Provisioned")
    assert condition(await team.told(workload, "waiting for room in a domain"), "Admitted") is None
    await team.create(team.tenant.node("b2", {RACK: "b"}, cpu="1"))
    await team.runs(job)


async def failures_are_retried_and_then_rejected(team):
    await team.with_check(retryStrategy={"backoffLimitCount": 2, "backoffBaseSeconds": 1, "backoffMaxSeconds": 1})
    workload = await team.submit(team.job())
    for attempt, kind in enumerate(("Failed", "BookingExpired", "Failed"), 1):
        await answer(team.api, await team.request(attempt), kind, message="no stock")
    await team.until(workload, lambda obj: obj["spec"].get("active") is False, "is deactivated")
    assert "Attempt 3 was the last" in (await team.events(workload, "AdmissionCheckRejected"))[0]
    await team.is_tidy()
    await team.patch(workload, {"spec": {"active": True}})
    await team.request(1)


async def a_failure_gives_the_quota_back_for_the_pause(team):
    await team.with_check(retryStrategy={"backoffBaseSeconds": 600})
    workload = await team.submit(team.job())
    await answer(team.api, await team.request(), "Failed")
    waiting = await team.shows(workload, QuotaReserved=(False, "Pending"), Requeued=(False, "AdmissionCheck"))
    assert waiting["status"]["requeueState"]["requeueAt"]
    await team.is_tidy()


async def revoked_capacity_stops_the_job(team):
    await team.with_check()
    workload = await team.submit(job := team.job())
    await answer(team.api, request := await team.request(), "Provisioned")
    await team.runs(job)
    await answer(team.api, request, "Provisioned", "CapacityRevoked")
    assert CONSUMES not in str((await team.rests(job))["spec"])
    await team.until(workload, lambda obj: obj["spec"].get("active") is False, "is deactivated")
    await team.is_tidy()


async def only_managed_resources_are_asked_for(team):
    await team.with_check(managedResources=["example.org/widget"])
    await team.create(job := team.job())
    await team.runs(job)
    assert not await team.listed(REQUESTS)


async def pod_sets_merge_and_a_request_follows_its_config(team):
    await team.with_check()
    other = template()
    other["spec"]["containers"][0] |= {"image": "other", "volumeMounts": [{"name": "own", "mountPath": "/own"}]}
    sets = {"a": template(), "b": template(), "c": other, "d": template("2")}
    workload = team.workload("w" * 253)
    workload["spec"]["podSets"] = [{"name": name, "count": 2, "template": pod} for name, pod in sets.items()]
    await team.create(workload)
    policies = {
        None: [2, 2, 2, 2],
        "IdenticalPodTemplates": [4, 2, 2],
        "IdenticalWorkloadSchedulingRequirements": [6, 2],
    }
    for policy, counts in policies.items():
        await team.patch(team.config, {"spec": {"podSetMergePolicy": policy}})

        async def merged(counts=counts):
            asked = [[each["count"] for each in request["spec"]["podSets"]] for request in await team.listed(REQUESTS)]
            return asked == [counts] and len(await team.listed(TEMPLATES)) == len(counts)

        await eventually(merged, f"the request is for {counts}")
    await team.delete(request := await team.request())
    await team.request(unlike=request)


async def a_request_that_is_refused_is_a_failed_attempt(team):
    await team.with_check(retryStrategy={"backoffLimitCount": 0})
    workload = await team.submit(team.job(annotations={"provreq.kueue.x-k8s.io/long": "x" * 300}))
    assert "spec.parameters.long" in (await team.events(workload, "AdmissionCheckRejected"))[0]


async def a_bad_config_makes_the_check_inactive(team):
    await team.with_check(podSetMergePolicy="Sometimes")
    assert "podSetMergePolicy" in str(await team.shows(team.check, Active=(False, "BadConfig")))
    await team.delete(team.config)
    await team.shows(team.check, Active=(False, "BadParametersRef"))


STORIES = (
    a_pool_grows_from_nothing,
    without_a_check_the_pods_of_an_autoscaled_flavor_ask_for_nodes,
    unchanged_manifests_get_nodes_once_an_autoscaler_runs,
    required_domains_are_assigned_once_the_nodes_are_there,
    nodes_in_several_racks_do_not_admit_a_job_that_requires_one,
    failures_are_retried_and_then_rejected,
    a_failure_gives_the_quota_back_for_the_pause,
    revoked_capacity_stops_the_job,
    only_managed_resources_are_asked_for,
    pod_sets_merge_and_a_request_follows_its_config,
    a_request_that_is_refused_is_a_failed_attempt,
    a_bad_config_makes_the_check_inactive,
)


async def test_provisioning(cluster):
    async def tell(story):
        async with Tenant(cluster, "rouse") as tenant:
            await story(Provisioned(tenant))

    replicas = await start(cluster, 2)
    async with Tenant(cluster, "rouse") as tenant:
        team = await Provisioned(tenant).with_check()
        await team.shows(team.check, Active=(False, "NoAutoscaler"))
        async with Autoscaler(cluster.api), asyncio.TaskGroup() as tasks:
            for story in STORIES:
                tasks.create_task(tell(story))
        await team.submit(job := team.job())
        request = await team.request()
        for rouse in replicas:
            await rouse.stop(PATIENCE)
        await answer(team.api, request, "Provisioned")
        [successor] = await start(cluster, 1)
        await team.runs(job)
        assert (await team.request())["metadata"]["uid"] == request["metadata"]["uid"]
    for each in (*replicas, successor):
        assert "Traceback" not in each.log and "forbidden: User" not in each.log, each.log
    successor.kill()
