"""Preemption and reservation through real replicas."""

from controlplane.sandbox import manifests
from tests.e2e.cluster import condition, eventually, reaches


async def classes(tenant):
    high = tenant.global_object("scheduling.k8s.io/v1", "PriorityClass", "high", value=10)
    await tenant.create(high)
    return {"priorityClassName": high["metadata"]["name"]}


async def lingering(tenant, name, cpu, grace=600):
    pod = tenant.pod(
        name, cpu=cpu, spec={"terminationGracePeriodSeconds": grace}, annotations={manifests.HANGS: "true"}
    )
    await tenant.create(pod)
    await tenant.bound(pod)
    return pod


async def let_go(tenant, pod):
    await manifests.patch(tenant.api, pod, {"metadata": {"annotations": {manifests.HANGS: None}}})


async def test_cleared_room_is_held_across_replicas_and_outlasts_their_deaths(operator, redis_server):
    high, replicas = (
        await classes(operator),
        await operator.replicas(3, "--lease-duration=4s", redis_url=redis_server.url),
    )
    await operator.create(operator.node("only", cpu="4"))
    victim = await lingering(operator, "victim", "2")
    await operator.create(preemptor := operator.pod("preemptor", high, cpu="4"))

    told = condition(
        await operator.until(victim, lambda pod: "deletionTimestamp" in pod["metadata"], "is evicted"),
        "DisruptionTarget",
    )
    message = f"Preempted by pod {operator.name}/preemptor, which has a higher priority"
    assert (told["reason"], told["message"], await operator.events(victim, "Preempted")) == (
        "PreemptionByScheduler",
        message,
        [message],
    )
    waiting = await operator.told(preemptor, "WaitingForPreemption")
    assert waiting["status"]["nominatedNodeName"] == f"{operator.name}-only"

    spaces = [f"{operator.name}-{number}" for number in range(6)]  # Some fall to each replica.
    sneaks = [operator.pod("sneak", high, cpu="2", namespace=space) for space in spaces]
    await operator.create(*map(manifests.namespace, spaces), *sneaks)
    for sneak in sneaks:
        await operator.told(sneak, "WaitingForTurn")
    [owner] = [replica for replica in replicas if await replica.metric("rouse_preemptions_total")]
    owner.kill()
    await reaches(next(replica for replica in replicas if replica is not owner), "rouse_replicas", 2)
    await let_go(operator, victim)
    assert (await operator.bound(preemptor), await operator.unbound(*sneaks)) == (["only"], True)


async def test_a_stuck_victim_is_planned_around(operator):
    high = await classes(operator)
    await operator.replicas(1, "--victim-timeout=1s")
    await operator.create(operator.node("first", cpu="2"))
    stuck = await lingering(operator, "stuck", "2", grace=1)
    await operator.create(preemptor := operator.pod("preemptor", high, cpu="2"))
    await operator.until(stuck, lambda pod: "deletionTimestamp" in pod["metadata"], "is evicted")
    placed = {"nodeName": f"{operator.name}-second", "terminationGracePeriodSeconds": 0}
    await operator.create(operator.pod("other", placed, cpu="2"), operator.node("second", cpu="2"))
    assert await operator.bound(preemptor) == ["second"]
    await let_go(operator, stuck)


async def test_a_gang_that_has_waited_gets_room_held_lent_and_an_estimate(operator):
    [rouse] = await operator.replicas(1, "--reserve-after=1s")
    quick = {"terminationGracePeriodSeconds": 0}
    running = operator.pod("running", quick | {"activeDeadlineSeconds": 3600}, cpu="3")
    await operator.create(operator.node("only", cpu="6"), running)
    await operator.bound(running)
    await operator.create(*(gang := manifests.gang(operator.pod("gang", cpu="3"), 2)))
    await operator.told(gang[0], "Unschedulable", "Room is reserved for it as it frees up")
    answer = await operator.why(rouse, gang[0])
    assert answer["position"] == 1
    assert answer["estimatedStart"]["earliest"] < answer["estimatedStart"]["latest"] != "unknown"

    endless = operator.pod("endless")
    short = operator.pod("short", quick, annotations={"rouse.scheduler/run-time": "1m"})
    guest = operator.pod("guest", quick, annotations={"rouse.scheduler/evictable": "true"})
    await operator.create(endless, short, guest)
    await operator.bound(short, guest)
    await operator.told(endless, "WaitingForTurn")
    for pod in (running, short):
        await manifests.delete(operator.api, pod)
    await operator.bound(*gang)
    assert "for which the room had been reserved" in (await operator.events(guest, "Preempted"))[0]
    await eventually(lambda: operator.unbound(endless), "the endless pod still waits")
    await reaches(rouse, "rouse_holds", 0)
