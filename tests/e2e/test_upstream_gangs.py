"""Indexed Jobs under the real Job controller, and Kubernetes' own PodGroups through stand-ins."""

from controlplane.kube.crds.install import install
from controlplane.sandbox import manifests
from tests.e2e.cluster import condition, eventually
from tests.e2e.newer_server import GROUP_OF, proxy, rights, stand_in
from tests.e2e.test_devices import Driver
from tests.support import bench_devices as d
from watchers.api.kinds import DEFINITIONS
from watchers.api.protocol import MERGE_PATCH, ApiError


def indexed_job(tenant, name, parallelism, completions):
    pod = tenant.pod(name, gpus=8, run_for="100ms")
    template = {"metadata": {"annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]}
    spec = {"completionMode": "Indexed", "parallelism": parallelism, "completions": completions, "template": template}
    return tenant.object("batch/v1", "Job", name, spec=spec)


async def test_an_indexed_job_is_a_gang_only_if_all_its_pods_run_at_once(tenant):
    whole, in_turns = indexed_job(tenant, "whole", 2, 2), indexed_job(tenant, "turns", 2, 3)
    await tenant.create(tenant.node("a", gpus=8), whole, in_turns)
    await tenant.until(in_turns, lambda job: job["status"].get("succeeded") == 3, "completes")
    waiting = [pod for pod in await tenant.pods() if pod["metadata"]["name"].startswith("whole")]
    assert len(waiting) == 2
    for pod in waiting:
        await tenant.told(pod | {"apiVersion": "v1", "kind": "Pod"}, "Unschedulable", "its gang at once")
    await tenant.create(tenant.node("b", gpus=8))
    await tenant.until(whole, lambda job: job["status"].get("succeeded") == 2, "completes")


async def test_an_indexed_job_outlives_a_failed_index_and_a_suspension(tenant):
    job = indexed_job(tenant, "train", 6, 6)
    job["spec"]["template"]["metadata"] = {}
    job["spec"]["backoffLimitPerIndex"] = 0
    await tenant.create(tenant.node("a", gpus=48), job)

    async def running(count):
        await tenant.until(job, lambda seen: seen["status"].get("ready") == count, f"has {count} ready pods")
        pods = [pod for pod in await tenant.pods() if pod["status"]["phase"] == "Running"]
        return [pod | {"apiVersion": "v1", "kind": "Pod"} for pod in pods]

    for pod, phase in zip(await running(6), ("Succeeded", "Failed"), strict=False):
        ended = {"status": {"phase": phase}}
        await tenant.api.call("PATCH", f"{manifests.path(pod)}/status", ended, content_type=MERGE_PATCH)
    await tenant.until(job, lambda seen: seen["status"].keys() >= {"succeeded", "failedIndexes"}, "counts both")
    await manifests.patch(tenant.api, job, {"spec": {"suspend": True}})
    await running(0)
    await manifests.patch(tenant.api, job, {"spec": {"suspend": False}})
    assert len(await running(4)) == 4


async def life_of_a_group(tenant, version, kind):
    spec = {"schedulingPolicy": {"gang": {"minCount": 2}}, "schedulingConstraints": {"topology": [{"key": "rack"}]}}
    group = tenant.object(stand_in(version).served_as(version).api_version, "PodGroup", version, spec=spec)
    pods = [tenant.pod(f"{version}-{index}", gpus=8, annotations={GROUP_OF: version}) for index in range(2)]
    nodes = [tenant.node(f"{version}-{name}", {"rack": version + name[0]}, gpus=8) for name in ("x1", "y1", "y2")]
    await tenant.create(*nodes[:2], *pods)
    await tenant.told(pods[0], "WaitingForGang", f"PodGroup {tenant.name}/{version} does not exist")
    await install(tenant.api, stand_in(version))
    await tenant.create(group)

    async def shows(status, reason):
        wanted = {"status": status, "reason": reason, "observedGeneration": 1}.items()
        return await tenant.until(group, lambda seen: wanted <= condition({"status": {}} | seen, kind).items(), reason)

    await shows("False", "Unschedulable")
    assert await tenant.unbound(*pods)
    await tenant.create(nodes[2])
    assert sorted(await tenant.bound(*pods)) == [f"{version}-y1", f"{version}-y2"]
    started = await shows("True", "Scheduled")
    for gone in (*nodes, *pods):
        await manifests.delete(tenant.api, gone)
    await tenant.create(*pods)
    await tenant.told(pods[0], "Unschedulable")
    await tenant.settle()
    assert await tenant.read(group) == started
    for pod in pods:
        await manifests.delete(tenant.api, pod)


async def life_of_a_groups_claim(tenant, version):
    """This controller manager knows no groups, so the test does its part, and the template is left out."""
    driver, shared, name = await Driver(tenant).install(), d.made_from("absent"), f"{version}-sharing"
    spec = {"schedulingPolicy": {"gang": {"minCount": 2}}} | shared
    group = tenant.object(stand_in(version).served_as(version).api_version, "PodGroup", name, spec=spec)
    pods = [tenant.pod(f"{name}-{index}", shared, annotations={GROUP_OF: name}) for index in range(2)]
    await tenant.create(tenant.node(name), driver.slice(name, 1), group, *pods)
    await tenant.told(pods[0], "WaitingForClaim", "has not been made from its template yet")
    owner = {"name": name, "uid": (await tenant.read(group))["metadata"]["uid"]}
    claim = driver.own(d.resource_claim(name, d.request(of=driver.of)))
    reference = {"apiVersion": group["apiVersion"], "kind": "PodGroup", "controller": True}
    claim["metadata"]["ownerReferences"] = [owner | reference]
    made = {"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}}
    for pod in pods:
        await tenant.api.call("PATCH", f"{manifests.path(pod)}/status", made, content_type=MERGE_PATCH)
    await tenant.create(claim)
    assert await tenant.bound(*pods) == [name] * 2
    reserved = (await tenant.read(claim))["status"]["reservedFor"]
    assert reserved == [owner | {"apiGroup": "scheduling.k8s.io", "resource": "podgroups"}]
    await manifests.patch(tenant.api, claim, {"metadata": {"finalizers": None}})


async def remove_stand_in(api):
    async def gone():
        try:
            await api.call("DELETE", DEFINITIONS.path(name=stand_in("").name))
        except ApiError as error:
            return error.status == 404
        return False

    await eventually(gone, "the stand-in CRD is gone")


async def test_each_version_of_pod_groups_is_found_and_kept(operator):
    await operator.create(*rights())
    async with proxy(operator.cluster) as kubeconfig:
        replicas = await operator.replicas(2, kubeconfig=kubeconfig)
        for version, kind in (("v1alpha2", "PodGroupScheduled"), ("v1beta1", "PodGroupInitiallyScheduled")):
            try:
                await life_of_a_group(operator, version, kind)
                if version == "v1beta1":
                    await life_of_a_groups_claim(operator, version)
            finally:
                await remove_stand_in(operator.api)
        for replica in replicas:
            replica.kill()
