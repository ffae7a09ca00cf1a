"""What the owner of a pod or a workload sees."""

import re

from controlplane.sandbox import manifests
from controlplane.sandbox.manifests import GANG_MINIMUM, GANG_NAME, gang
from tests.e2e.cluster import DEPLOY, condition, eventually


async def test_kubectl_describe_shows_the_wait_and_the_bind(tenant):
    pod = tenant.pod("train", gpus=8)
    await tenant.create(tenant.node("small", gpus=4), pod)
    told = await tenant.told(pod, "Unschedulable", "Insufficient nvidia.com/gpu")
    assert (condition(told)["status"], bool(condition(told)["lastTransitionTime"])) == ("False", True)

    await tenant.create(tenant.node("large", gpus=8))
    assert await tenant.bound(pod) == ["large"]
    await tenant.events(pod, "Scheduled")
    described = await tenant.cluster.kubectl("describe", "pod", "train", "--namespace", tenant.name)
    assert re.search(r"PodScheduled +True", described)
    assert re.findall(r"^  (Normal|Warning) +(\w+) +\S+ +rouse +(.*)$", described, re.MULTILINE) == [
        ("Warning", "FailedScheduling", condition(told)["message"]),
        ("Normal", "Scheduled", f"Successfully assigned {tenant.name}/train to {tenant.name}-large"),
    ]


async def test_a_reason_is_written_once_whatever_nodes_come_and_across_a_restart(operator):
    pods = [operator.pod("lone", cpu="48", gpus=8), *gang(operator.pod("gang", cpu="48", gpus=4), 2)]
    await operator.create(operator.node("first", gpus=4), *pods)
    [rouse] = await operator.replicas(1)
    versions = [(await operator.told(pod, "Unschedulable"))["metadata"]["resourceVersion"] for pod in pods]

    taint = {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}
    await operator.create(operator.node("few", gpus=2), operator.node("tainted", spec=taint))
    await operator.create(operator.node("short-of-cpu-instead", cpu="8", gpus=8))
    await operator.settle()
    assert await rouse.stop() == 0
    [rouse] = await operator.replicas(1)
    await operator.settle()
    assert "Insufficient cpu" in (await operator.why(rouse, pods[0]))["message"]
    assert [(await operator.read(pod))["metadata"]["resourceVersion"] for pod in pods] == versions
    assert [len(await operator.events(pod, "FailedScheduling")) for pod in pods] == [1, 1, 1]


async def test_a_reason_that_has_become_untrue_is_replaced(tenant):
    node, pod = tenant.node("only", spec={"unschedulable": True}), tenant.pod("train", gpus=1)
    await tenant.create(node, pod)
    first = condition(await tenant.told(pod, "Unschedulable", "cordoned"))
    await manifests.patch(tenant.api, node, {"spec": {"unschedulable": False}})
    second = condition(await tenant.told(pod, "Unschedulable", "Insufficient nvidia.com/gpu"))
    assert first["lastTransitionTime"] == second["lastTransitionTime"]


async def test_pods_that_more_nodes_would_not_help_say_why_while_others_run(tenant):
    waiting = [
        (tenant.pod("minimum", labels={GANG_NAME: "bad", GANG_MINIMUM: "many"}), "InvalidSpec", GANG_MINIMUM),
        (gang(tenant.pod("few"), 1, minimum=3)[0], "WaitingForGang", "needs 3 pods"),
        (tenant.pod("orphan", labels={"scheduling.x-k8s.io/pod-group": "absent"}), "WaitingForGang", "does not exist"),
    ]
    fine = tenant.pod("fine")
    await tenant.create(tenant.node("only"), *(pod for pod, _, _ in waiting), fine)
    assert await tenant.bound(fine) == ["only"]
    for pod, reason, text in waiting:
        told = await tenant.told(pod, reason, text)
        assert await tenant.events(pod, "FailedScheduling") == [condition(told)["message"]]
        assert await tenant.unbound(pod)

    mended = waiting[0][0]
    await manifests.patch(tenant.api, mended, {"metadata": {"labels": {GANG_MINIMUM: "1"}}})
    assert await tenant.bound(mended) == ["only"]


async def test_the_example_job_waits_whole_and_then_runs_to_its_end(tenant):
    nodes = manifests.fleet(8, 2)
    await tenant.create(*nodes[:3])
    await tenant.cluster.kubectl("apply", "--namespace", tenant.name, "--filename", DEPLOY / "examples/gang.yaml")

    async def all_wait():
        return [condition(pod).get("reason") for pod in await tenant.pods()] == ["Unschedulable"] * 4

    await eventually(all_wait, "all four pods wait, though three would fit")
    await tenant.create(*nodes[3:])
    job = tenant.object("batch/v1", "Job", "train")
    done = await tenant.until(job, lambda job: condition(job, "Complete"), "is complete")
    assert (done["status"]["completedIndexes"], done["status"].get("failed")) == ("0-3", None)
    assert len({pod["spec"]["nodeName"] for pod in await tenant.pods()}) == 4


async def test_a_deployment_starts_as_a_gang_and_gets_a_lost_member_back(tenant):
    member = gang(tenant.pod("serve", gpus=8, spec={"restartPolicy": "Always"}), 3)[0]
    labels = member["metadata"]["labels"]
    template = {"metadata": {"labels": labels}, "spec": member["spec"]}
    spec = {"replicas": 3, "selector": {"matchLabels": labels}, "template": template}
    deployment = tenant.object("apps/v1", "Deployment", "serve", spec=spec)
    await tenant.create(tenant.node("a", gpus=8), tenant.node("b", gpus=8), deployment)

    async def all_wait():
        return [condition(pod).get("reason") for pod in await tenant.pods()] == ["Unschedulable"] * 3

    async def running():
        pods = await tenant.pods()
        return [pod["status"]["phase"] for pod in pods] == ["Running"] * 3 and {pod["metadata"]["name"] for pod in pods}

    await eventually(all_wait, "all three pods wait, though two would fit")
    await tenant.create(tenant.node("c", gpus=8))
    first = await eventually(running, "all three run")
    await manifests.delete(tenant.api, tenant.pod(min(first)))
    assert first - await eventually(running, "a replacement runs") == {min(first)}
    await tenant.until(deployment, lambda seen: seen["status"].get("availableReplicas") == 3, "is available")
