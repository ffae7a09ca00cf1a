"""The status of PodGroups."""

import pytest

from cache.model.gang import GroupApi
from controlplane.sandbox import manifests


def group_and_pods(tenant, api, size=2, **spec):
    group = tenant.object(api.value, "PodGroup", "train", spec={"minMember": size, **spec})
    joining = {
        GroupApi.COSCHEDULING: {"labels": {"scheduling.x-k8s.io/pod-group": "train"}},
        GroupApi.COSCHEDULING_LEGACY: {"labels": {"pod-group.scheduling.sigs.k8s.io": "train"}},
        GroupApi.VOLCANO: {"annotations": {"scheduling.k8s.io/group-name": "train"}},
    }[api]
    return group, [tenant.pod(f"train-{index}", gpus=8, **joining) for index in range(size)]


async def shows(tenant, group, **wanted):
    def matches(seen):
        status = seen.get("status", {})
        flat = status | {"conditions": [(each["type"], each["reason"]) for each in status.get("conditions", ())]}
        return all(flat.get(name, 0) == value for name, value in wanted.items())

    return await tenant.until(group, matches, f"shows {wanted}")


async def stays(tenant, seen):
    await tenant.settle()
    assert await tenant.read(seen) == seen


async def end(tenant, pod, phase):
    await manifests.patch(tenant.api, pod, {"status": {"phase": phase}}, "status")


@pytest.mark.parametrize(
    ("api", "last_pod", "ending"),
    [
        (GroupApi.COSCHEDULING, "Succeeded", {"phase": "Finished", "succeeded": 2}),
        (GroupApi.COSCHEDULING_LEGACY, "Failed", {"phase": "Failed", "succeeded": 1, "failed": 1}),
    ],
)
async def test_the_life_of_a_scheduler_plugins_group(tenant, api, last_pod, ending):
    group, pods = group_and_pods(tenant, api)
    await tenant.create(tenant.node("a", gpus=8), group, pods[0])
    await shows(tenant, group, phase="Pending")
    await tenant.create(pods[1])
    began = (await shows(tenant, group, phase="Scheduling"))["status"]["scheduleStartTime"]
    await tenant.create(tenant.node("b", gpus=8))
    await stays(tenant, await shows(tenant, group, phase="Running", running=2))
    await end(tenant, pods[0], "Succeeded")
    await end(tenant, pods[1], last_pod)
    await shows(tenant, group, running=0, scheduleStartTime=began, **ending)
    await manifests.delete(tenant.api, pods[1])
    await tenant.settle()
    assert (await tenant.read(group))["status"]["phase"] == ending["phase"]


async def test_the_life_of_a_volcano_group(tenant):
    group, pods = group_and_pods(tenant, GroupApi.VOLCANO)
    await tenant.create(tenant.node("a", gpus=8), group)
    await shows(tenant, group, phase="Inqueue", conditions=[])
    await tenant.create(pods[0])
    await shows(tenant, group, phase="Inqueue", conditions=[("Unschedulable", "NotEnoughTasks")])
    await tenant.create(pods[1])
    await stays(tenant, await shows(tenant, group, conditions=[("Unschedulable", "NotEnoughResources")]))
    await tenant.create(tenant.node("b", gpus=8))
    await shows(tenant, group, phase="Running", running=2, conditions=[("Scheduled", "MinimumMet")])
    for pod in pods:
        await end(tenant, pod, "Succeeded")
    await shows(tenant, group, phase="Completed", running=0, succeeded=2)
    await manifests.delete(tenant.api, pods[0])
    await stays(tenant, await shows(tenant, group, phase="Completed", succeeded=1))


async def test_a_volcano_group_that_is_refused_is_not_queued_until_it_is_mended(tenant):
    group, _ = group_and_pods(tenant, GroupApi.VOLCANO, minResources={"cpu": "1e30"})
    await tenant.create(group)
    refused = await shows(tenant, group, phase="Pending", conditions=[("Unschedulable", "Invalid")])
    assert "minResources" in refused["status"]["conditions"][0]["message"]
    await manifests.patch(tenant.api, group, {"spec": {"minResources": None}})
    await shows(tenant, group, phase="Inqueue", conditions=[])


async def test_the_group_of_another_scheduler_is_left_alone(tenant):
    group, pods = group_and_pods(tenant, GroupApi.COSCHEDULING)
    for pod in pods:
        pod["spec"]["schedulerName"] = "another"
    await tenant.create(group, *pods)
    await tenant.settle()
    assert "status" not in await tenant.read(group)
