"""Repair, resizing, bookings and notice, with Kubernetes' own controllers."""

import json
from datetime import UTC, datetime

import pytest

from controlplane.sandbox import manifests
from tests.e2e.cluster import eventually
from tests.e2e.test_cli import run
from tests.support.queued import Team, condition, template
from watchers.readers import kueue_keys

ROUSE = "rouse.scheduler/"


@pytest.fixture
async def team(tenant):
    return await Team(tenant).open(cpus=3, preemption={"withinClusterQueue": "LowerPriority"})


def is_running(pod):
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def ours(cpu="1"):
    return template(cpu, schedulerName="rouse", terminationGracePeriodSeconds=1)


async def test_a_member_on_a_node_that_goes_down_is_replaced_without_counting_as_a_failure(team):
    nodes, job = [team.tenant.node(name, cpu="1") for name in "abc"], team.job(pods=2, pod=ours())
    await team.create(*nodes, job)
    lost, survivor = await team.pods(2, is_running)
    node = next(each for each in nodes if each["metadata"]["name"] == lost["spec"]["nodeName"])
    await team.patch(node, {"metadata": {"annotations": {"sandbox.rouse.scheduler/down": "true"}}})
    after = await team.pods(2, lambda pod: is_running(pod) and pod["spec"]["nodeName"] != lost["spec"]["nodeName"])
    assert survivor["metadata"]["uid"] in uids(after) and not (await team.read(job))["status"].get("failed")
    assert condition(await team.workload_of(job), "Amended") == (True, "Repaired")


async def test_a_drained_job_that_finds_no_node_says_so_and_is_requeued(team):
    nodes = [team.tenant.node(name, cpu="1") for name in "ab"]
    await team.create(*nodes, job := team.job(pods=2, pod=ours(), annotations={ROUSE + "recovery-timeout": "3s"}))
    lost, _ = await team.pods(2, is_running)
    await team.patch(
        next(each for each in nodes if each["metadata"]["name"] == lost["spec"]["nodeName"]),
        {"spec": {"unschedulable": True}},
    )
    await team.delete(lost)
    workload = await team.shows(await team.workload_of(job), Repairing=(True, "NodeFailures"))
    assert workload["status"]["unhealthyNodes"] == [{"name": lost["spec"]["nodeName"]}]
    await team.shows(workload, Evicted=(True, "NodeFailures"), Requeued=(True, "NodeFailures"))


async def test_an_elastic_job_and_a_stateful_set_are_resized_in_place_and_within_quota(team):
    job = team.job(pods=1, pod=ours(), spec={"completions": 50}, annotations={kueue_keys.ELASTIC_ANNOTATION: "true"})
    await team.create(team.tenant.node("n"), job, db := team.replicated("StatefulSet", "db", 1, ours()))
    first = await team.pods(2, is_running)
    await team.patch(job, {"spec": {"parallelism": 5}})
    await team.shows(await team.workload_of(job), Growing=(True, "Pending"), PodsReady=(True, "Started"))
    assert uids(first) < uids(await team.pods(3, is_running))
    await team.patch(db, {"spec": {"replicas": 2}}, "scale")
    await team.patch(job, {"spec": {"parallelism": 1}})
    kept = await team.pods(2, lambda pod: is_running(pod) and pod["metadata"]["name"].startswith("db-"))
    assert uids(first) & uids(kept) and len(await team.pods(3, is_running)) == 3


async def test_a_victim_is_told_and_goes_as_soon_as_it_reports_a_checkpoint(team):
    victim = team.job("victim", pod=ours("3"), annotations={ROUSE + "notice": "5m"})
    high = team.tenant.global_object("kueue.x-k8s.io/v1beta2", "WorkloadPriorityClass", "high", value=9)
    await team.create(team.tenant.node("n"), high, victim)
    await team.pods(1, is_running)
    urgent = team.job("urgent", pod=ours("3"), labels={kueue_keys.PRIORITY_CLASS_LABEL: high["metadata"]["name"]})

    def is_told(pod):
        return is_running(pod) and ROUSE + "eviction-at" in pod["metadata"]["annotations"]

    await team.create(urgent)
    await team.pods(1, is_told)
    await team.delete(urgent)
    await team.pods(1, lambda pod: is_running(pod) and not is_told(pod))
    await team.create(urgent)
    await team.pods(1, is_told)
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    await team.patch(victim, {"metadata": {"annotations": {ROUSE + "checkpointed-at": now}}})
    await team.runs(urgent)


async def test_book_says_whom_it_evicts_and_bookings_lists_it(cluster, tenant):
    await tenant.create(tenant.node("n"), old := tenant.pod("old"))
    await tenant.bound(old)
    booked = await run(cluster, f"rouse book {tenant.name} --start +4s --duration 1h -l pool={tenant.name}")
    try:
        assert (booked.status, f"Would evict Pod {tenant.name}/old" in booked.words) == (0, True), booked
        await tenant.events(old, "Preempted")
        await tenant.create(new := tenant.pod("new"))
        await tenant.told(new, "WaitingForBooking", f"Booking {tenant.name}")
        assert (await run(cluster, "rouse bookings")).words.count(f"{tenant.name} Active") == 1
        snapshot = await run(cluster, "rouse snapshot")
        assert any(json.loads(line)["kind"] == "Booking" for line in snapshot.out.splitlines())
    finally:
        await manifests.delete(
            tenant.api, {"apiVersion": ROUSE + "v1alpha1", "kind": "Booking", "metadata": {"name": tenant.name}}
        )
    assert await tenant.bound(new) == ["n"]


async def test_a_malformed_booking_or_policy_gets_a_condition_that_names_the_field(tenant):
    booking = tenant.global_object(
        ROUSE + "v1alpha1", "Booking", "b", spec={"start": "soon", "duration": "1h", "nodeSelector": {}}
    )
    policy = tenant.global_object(
        ROUSE + "v1alpha1", "QueuePolicy", "p", spec={"queue": "Queue/x", "runTime": {"maxx": "1h"}}
    )
    await tenant.create(booking, policy, tenant.node("n"), pod := tenant.pod("p"))
    for obj, field in (
        (booking, "spec.start: 'soon'"),
        (policy, "spec.runTime.maxx: is not a field; did you mean max?"),
    ):
        await tenant.until(obj, lambda seen, field=field: field in json.dumps(seen.get("status")), f"names {field}")
    assert await eventually(lambda: tenant.bound(pod), "other work goes on")
