"""Network topology on the API server: gangs among several replicas, and the topology gate."""

import asyncio

from controlplane.sandbox import manifests
from tests.e2e.cluster import Tenant
from tests.support.bench_network import apart, hard, matching
from tests.support.queued import Team, template, ungated
from tests.watchers.queues import objects as o
from watchers.readers import kueue_keys

HOST, INDEX = "kubernetes.io/hostname", "batch.kubernetes.io/job-completion-index"


def rack_of(name):
    return name.split("-")[-2]


async def test_replicas_keep_each_group_in_a_rack_of_its_own(operator):
    def gang(name):
        spec = {"minMember": 2} | hard(1) | apart(namespaceSelector={})
        group = operator.object("scheduling.volcano.sh/v1beta1", "PodGroup", "g", spec=spec)
        group["metadata"] |= {"namespace": name, "labels": {"model": "m"}}
        notes = {"scheduling.k8s.io/group-name": "g"}
        return group, [operator.pod(f"p{i}", namespace=name, annotations=notes) for i in range(2)]

    def rack(name):
        spec = {"tier": 1, "members": [matching(f"^{operator.name}-{name}-")]}
        return operator.global_object("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)

    spaces = [f"{operator.name}-{index}" for index in range(4)]
    groups, pods = zip(*map(gang, spaces), strict=True)
    await manifests.create_all(operator.api, list(map(manifests.namespace, spaces)))
    await operator.create(*(operator.node(f"{name}-{i}") for name in "abcd" for i in range(2)), *groups)
    await operator.create(*(pod for each in pods for pod in each))
    await operator.replicas(2)
    await operator.told(pods[0][0], "Unschedulable", "no node is in a domain of tier 1")
    await operator.create(*map(rack, "abcd"))
    taken = [{rack_of(node) for node in await operator.bound(*each)} for each in pods]
    assert sorted(map(sorted, taken)) == [["a"], ["b"], ["c"], ["d"]]


def asking(notes, **spec):
    made = template(**spec)
    made["metadata"]["annotations"] = notes
    return made


async def another_schedulers_job(team):
    pod = asking({kueue_keys.REQUIRED_TOPOLOGY_ANNOTATION: "rack"})
    await team.create(job := team.job("job", 3, pod, spec={"completionMode": "Indexed"}))
    pods = await team.pods(3, ungated)
    hosts = {each["metadata"]["labels"][INDEX]: each["spec"]["nodeSelector"][HOST] for each in pods}
    workload = await team.read(await team.workload_of(job))
    assignment = workload["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"]
    assert assignment["levels"] == [HOST]
    assert [hosts[rank] for rank in "012"] == assignment["slices"][0]["valuesPerLevel"][0]["individual"]["roots"]
    assert {rack_of(host) for host in hosts.values()} == {"b"}
    await team.patch(workload, {"spec": {"active": False}})
    assert "schedulingGates" not in (await team.rests(job))["spec"]["template"]["spec"]


async def a_job_in_slices(team):
    pod = asking(
        {kueue_keys.SLICE_TOPOLOGY_ANNOTATION: "rack", kueue_keys.SLICE_SIZE_ANNOTATION: "2"}, schedulerName="rouse"
    )
    await team.create(team.job("job", 4, pod, spec={"completionMode": "Indexed"}))
    pods = await team.pods(4, lambda pod: pod["spec"].get("nodeName"))
    racks = {each["metadata"]["labels"][INDEX]: rack_of(each["spec"]["nodeName"]) for each in pods}
    assert racks["0"] == racks["1"] != racks["2"] == racks["3"]


async def a_job_whose_rack_is_lost(team):
    pod = asking({kueue_keys.REQUIRED_TOPOLOGY_ANNOTATION: "rack"}, schedulerName="rouse")
    await team.create(job := team.job("job", 2, pod))
    pods = await team.pods(2, lambda pod: pod["spec"].get("nodeName"))
    for each in (*(team.tenant.node(f"a-{index}") for index in range(2)), *pods):
        await team.delete(each)
    lost = rack_of(pods[0]["spec"]["nodeName"])
    again = await team.pods(2, lambda pod: pod["spec"].get("nodeName") and rack_of(pod["spec"]["nodeName"]) != lost)
    assert len({rack_of(pod["spec"]["nodeName"]) for pod in again}) == 1
    await team.shows(await team.workload_of(job), Amended=(True, "Repaired"))


async def a_group_of_pods(team):
    pod = asking({kueue_keys.REQUIRED_TOPOLOGY_ANNOTATION: "rack"})
    await team.create(*(team.pod(f"p{index}", pod, group=("group", 2)) for index in range(2)))
    hosts = {each["spec"]["nodeSelector"][HOST] for each in await team.pods(2, ungated)}
    assert hosts == {f"{team.name}-a-0", f"{team.name}-a-1"}


async def test_pods_on_a_topology_flavor_are_told_their_domains(cluster, rouse):
    async def tell(story):
        async with Tenant(cluster, "rouse") as tenant:
            levels = [{"nodeLabel": "rack"}, {"nodeLabel": HOST}]
            nodes = (("a", 0), ("a", 1), ("b", 0), ("b", 1), ("b", 2))
            await tenant.create(*(tenant.node(f"{rack}-{i}", {"rack": rack}, cpu="1") for rack, i in nodes))
            await tenant.create(o.manifest(o.KUEUE, "Topology", tenant.name, levels=levels))
            flavor = {"nodeLabels": {"pool": tenant.name}, "topologyName": tenant.name}
            await story(await Team(tenant).open(8, flavor))

    stories = another_schedulers_job, a_job_in_slices, a_job_whose_rack_is_lost, a_group_of_pods
    await asyncio.gather(*map(tell, stories))
    assert "Traceback" not in rouse.log
