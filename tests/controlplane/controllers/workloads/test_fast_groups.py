"""Groups whose pods come to differ from what was admitted."""

from tests.e2e.cluster import eventually
from tests.support.queued import condition, template, ungated
from watchers.readers import kueue_keys


def needing(cpu):
    return {"spec": {"template": {"spec": {"containers": template(cpu)["spec"]["containers"]}}}}


async def running_set(team, replicas, **spec):
    stateful = team.replicated("StatefulSet", "db", replicas)
    stateful["spec"] |= {"podManagementPolicy": "Parallel", **spec}
    await team.create(stateful)
    await team.admission(workload := await team.workload_of(stateful))
    await team.pods(replicas, ungated)
    return stateful, workload


async def test_a_smaller_pod_starts_on_the_grant_and_a_larger_one_waits(team):
    def member(name, cpu):
        return team.pod(name, template(cpu), ("group", 3), annotations={kueue_keys.GROUP_FAST_ANNOTATION: "true"})

    await team.create(driver := member("driver", "2"))
    await team.admission(workload := await team.workload_of(driver))
    await team.until(driver, ungated, "is ungated")
    await team.create(small := member("small", "1"), large := member("large", "3"))
    await team.until(small, ungated, "is ungated")
    await team.events(large, "NoRoomInGroup")
    assert not ungated(await team.read(large))
    assert condition(await team.read(workload), "Evicted") is None


async def test_a_larger_canary_waits_until_the_partition_is_lifted(team):
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"partition": 1}}
    stateful, workload = await running_set(team, 2, updateStrategy=strategy)
    await team.patch(stateful, needing("2"))
    [canary] = await team.pods(1, lambda pod: not ungated(pod))
    await team.events(canary, "NoRoomInGroup")
    assert condition(await team.read(workload), "Evicted") is None
    await team.patch(stateful, {"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}})
    await team.shows(workload, Evicted=(True, "OutOfSync"))


async def test_a_scaled_down_set_gives_quota_back_and_is_requeued_to_grow(team):
    stateful, workload = await running_set(team, 3)
    await team.patch(stateful, {"spec": {"replicas": 1}}, "scale")
    await eventually(lambda: team.charged(workload) == 1, "only the remaining pod is charged")
    assert condition(await team.read(workload), "Evicted") is None
    await team.patch(stateful, {"spec": {"replicas": 2}}, "scale")
    resized = await team.until(workload, lambda w: w["spec"]["podSets"][0]["count"] == 2, "asks for two")
    assert not resized["status"].get("reclaimablePods")


async def test_a_pod_that_joins_a_finished_group_is_told(team):
    await team.create(first := team.pod("first", group=("group", 1)))
    await team.admission(workload := await team.workload_of(first))
    await team.until(first, ungated, "is ungated")
    await team.patch(first, {"status": {"phase": "Succeeded"}}, "status")
    await team.shows(workload, Finished=(True, "Succeeded"))
    await team.create(late := team.pod("late", group=("group", 1)))
    assert "has finished: use another name" in (await team.events(late, "CannotQueue"))[0]
