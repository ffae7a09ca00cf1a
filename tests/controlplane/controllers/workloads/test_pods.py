"""Gated pods, alone and in groups."""

from cache.model.reservation import PreemptionReason
from tests.e2e.cluster import eventually
from tests.support.queued import template, ungated
from watchers.readers import kueue_keys


async def end(team, pod, phase):
    await team.patch(pod, {"status": {"phase": phase}}, "status")


async def test_an_evicted_pod_is_deleted_and_others_are_left_alone(team):
    plain = team.queued("v1", "Pod", "plain", template()["spec"])
    await team.create(plain, pod := team.pod())
    uid = await team.admission(await team.workload_of(pod))
    started = await team.until(pod, ungated, "is ungated")
    assert started["spec"]["nodeSelector"] == {"pool": team.name}
    await team.controller.evict(uid, PreemptionReason.PRIORITY, "A better job came")
    await team.workloads(0)
    assert [each["metadata"]["name"] for each in await team.pods(1)] == ["plain"]
    assert await team.events(pod, "Stopped") == ["A better job came"]


async def test_a_group_forms_replaces_and_finishes(team):
    def member(name, cpu="1"):
        return team.pod(name, template(cpu), ("group", 3))

    await team.create(lead := member("lead", "2"), first := member("first"))
    await team.start(team.job(spec={"parallelism": 0}))
    assert len(await team.workloads()) == 1, "an incomplete group asks for nothing"
    await team.create(second := member("second"))
    workload = await team.workload_of(lead)
    assert sorted(each["count"] for each in workload["spec"]["podSets"]) == [1, 2]
    await team.admission(workload)
    await team.pods(3, ungated)

    await team.create(extra := member("extra"), odd := member("odd", "3"))
    await team.events(extra, "ExcessPodDeleted")
    await team.events(odd, "NoRoomInGroup")
    await team.delete(odd)
    await end(team, lead, "Succeeded")
    await end(team, first, "Failed")
    await eventually(lambda: team.charged(workload) == 2, "only the failed pod keeps its quota")
    await team.create(spare := member("spare"))
    await team.until(spare, ungated, "is ungated")
    await team.workload_of(spare)
    for pod in (second, spare):
        await end(team, pod, "Succeeded")
    await team.shows(workload, Finished=(True, "Succeeded"))


async def test_a_group_that_may_not_be_retried_fails(team):
    notes = {kueue_keys.GROUP_RETRIABLE_ANNOTATION: "false"}
    await team.create(*(pods := [team.pod(f"p{i}", group=("group", 2), annotations=notes) for i in range(2)]))
    await team.admission(workload := await team.workload_of(pods[0]))
    await team.pods(2, ungated)
    await end(team, pods[0], "Failed")
    await end(team, pods[1], "Succeeded")
    await team.shows(workload, Finished=(True, "Failed"))


async def test_a_group_whose_pods_disagree_is_refused(team):
    await team.create(first := team.pod("a", group=("group", 2)), team.pod("b", group=("group", 3)))
    assert "pod 'b' has another queue or total count" in (await team.events(first, "CannotQueue"))[0]
    assert not await team.workloads()


async def test_a_stateful_set_keeps_its_workload_and_is_requeued_when_it_needs_more(team):
    def size(workload):
        [pod_set] = workload["spec"]["podSets"]
        return pod_set["count"], pod_set["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"]

    stateful = team.replicated("StatefulSet", "db", 2)
    stateful["spec"]["podManagementPolicy"] = "Parallel"
    await team.create(stateful)
    workload = await team.workload_of(stateful)
    assert size(workload) == (2, "1")
    uid = await team.admission(workload)
    await team.pods(2, ungated)
    await team.controller.evict(uid, PreemptionReason.PRIORITY, "")
    await team.pods(2, lambda pod: not ungated(pod))
    assert await team.admission(workload) == uid
    [pod, _] = await team.pods(2, ungated)

    bigger = {"spec": {"containers": template("2")["spec"]["containers"]}}
    await team.patch(stateful, {"spec": {"template": bigger}})
    await team.delete(pod)
    await team.shows(workload, Evicted=(True, "OutOfSync"))
    await team.until(workload, lambda w: size(w) == (2, "2"), "asks for more")
    await team.patch(stateful, {"spec": {"replicas": 0}})
    await team.workloads(0)


async def test_a_replacement_keeps_the_workload_alive_while_the_group_is_short(team):
    await team.create(*(pods := [team.pod(f"p{i}", group=("group", 2)) for i in range(2)]))
    uid = await team.admission(await team.workload_of(pods[0]))
    await team.pods(2, ungated)
    for pod in pods:
        await end(team, pod, "Failed")
    await team.create(spare := team.pod("spare", group=("group", 2)))
    await team.until(spare, ungated, "is ungated")
    assert (await team.workload_of(spare))["metadata"]["uid"] == uid


async def test_the_gated_pods_of_an_admitted_job_are_let_through(team):
    pod = team.pod()
    await team.start(team.job(pod={"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}))
    await team.pods(1, ungated)
    assert len(await team.workloads()) == 1
