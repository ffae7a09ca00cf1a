from dataclasses import replace

import pytest

from cache.model.terms import USER_ANNOTATION
from controlplane.insight.sight import EVERYTHING, Sight
from controlplane.insight.whatif import what_if
from controlplane.runtime.errors import UserError
from controlplane.runtime.settings import Address
from controlplane.sandbox.manifests import RUN_FOR
from tests.support import bench_devices as dra
from tests.support.bench_objects import HOST, gang, node, pod
from tests.support.bench_queues import VOLCANO, booking, custom, kueue, queue_policy, volcano
from tests.support.simulated import at, job, of_kind, priority, simulated, template, whole

HIGH = priority("high", 100)


def asked(cluster, *objects, sight=EVERYTHING, removed=(), user=""):
    def look(ended):
        ended.replica.settings = replace(ended.replica.settings, webhook_listen=Address("127.0.0.1", 1))
        return what_if(ended.replica, whole(objects), "ns", sight, removed, user)

    return simulated(cluster, look=look)


def test_jobs_start_or_wait_and_compete_with_each_other():
    starts, waits = asked([node("n"), pod("old", 1)], job("a", 1, 2), gang("b", 2))["jobs"]
    assert (starts["kind"], starts["starts"], starts["placed"]) == ("Job", True, {"a-0": "n", "a-1": "n"})
    assert (waits["name"], waits["starts"], waits["reason"], waits["placed"]) == ("b", False, "Resources", {})


def test_a_queued_job_goes_by_the_live_quota():
    cluster = [node("n", 9), kueue("q", 3), job("old", 1, queue="q")]
    starts, waits = asked(cluster, job("new", 1, 2, queue="q"), job("more", queue="q"))["jobs"]
    assert (starts["starts"], starts["queue"], list(starts["placed"].values())) == (True, "ClusterQueue/q", ["n", "n"])
    assert (waits["starts"], waits["reason"]) == (False, "Quota")


@pytest.mark.parametrize("queue", [None, "q"])
def test_victims_of_other_tenants_are_only_counted(queue):
    queues = kueue("q", 4, within="LowerPriority", spaces=("ns", "secret"))
    cluster = [node("n"), HIGH, queues, job("mine", 2, queue=queue), job("secret/theirs", 2, queue=queue)]
    answer = asked(
        cluster, job("urgent", 4, queue=queue, priorityClassName="high"), sight=Sight(frozenset(["ns"]), ["secret"])
    )
    [row] = answer["jobs"]
    assert (row["starts"], row["otherEvictions"]) == (True, 1)
    assert [(each["kind"], each["name"]) for each in row["evicts"]] == [("Job", "mine")]
    assert "secret" not in str(answer) and "theirs" not in str(answer)


def test_an_edited_queue_and_an_added_node_start_what_waits():
    cluster = [node("n"), kueue("q", 1), job("a", 1, queue="q"), job("b", 1, queue="q"), pod("secret/big", 8)]
    assert asked(cluster, kueue("q", 2))["alsoStart"] == [{"namespace": "ns", "kind": "Job", "name": "b"}]
    answer = asked(cluster, node("m", 8), sight=Sight(frozenset(["ns"])))
    assert (answer["alsoStart"], answer["otherStarts"]) == ([], 1)


def test_a_volcano_job_passes_its_queue_and_is_placed():
    spec = {"queue": "v", "tasks": [{"name": "w", "replicas": 2, "template": template()}]}
    made = of_kind("Job", "j", spec) | {"apiVersion": "batch.volcano.sh/v1alpha1"}
    assert asked([node("n"), volcano("v", capability=2)], made)["jobs"][0]["placed"] == {"j-w-0": "n", "j-w-1": "n"}
    assert asked([node("n"), volcano("v", capability=1)], made)["jobs"][0]["reason"] == "OverLimit"


def test_a_pod_group_and_the_job_that_makes_its_pods_are_one_answer():
    pods_group = custom(VOLCANO, "PodGroup", "g", namespaced=True, queue="v", minMember=2)
    made = job("j", 1, 2, notes={"scheduling.k8s.io/group-name": "g"})
    for capability, reason in ((2, None), (1, "OverLimit")):
        rows = asked([node("n")], volcano("v", capability=capability), pods_group, made)["jobs"]
        assert [(each["name"], each["reason"]) for each in rows] == [("j", reason)]
    answer = asked([node("n"), volcano("v", capability=1), pods_group, made], volcano("v", capability=2), pods_group)
    assert (answer["jobs"], len(answer["alsoStart"])) == ([], 1)


def test_a_live_claim_template_serves_new_pods():
    cluster = [node("a"), node("b"), dra.device_class(), dra.published("b", 1), dra.claim_template("t")]
    first, second = asked(cluster, [pod(name, **dra.made_from("t")) for name in "pq"])["jobs"]
    assert (first["placed"], second["reason"]) == ({"p": "b"}, "Devices")


def test_what_rouse_would_not_touch_does_not_start():
    rows = asked([node("n")], pod("a", schedulerName="other"), job("b", priorityClassName="absent"))["jobs"]
    assert [(each["starts"], each["reason"]) for each in rows] == [(False, "NotScheduled"), (False, "Invalid")]


def test_wrong_and_foreign_objects_are_refused():
    with pytest.raises(UserError, match=r"object 1: Pod 'p': spec.containers\[0\].resources.requests.cpu: 'lots'"):
        asked([node("n")], pod("p", "lots"))
    with pytest.raises(UserError, match="nothing to try: DaemonSet"):
        asked([node("n")], job("j") | {"apiVersion": "apps/v1", "kind": "DaemonSet"})
    with pytest.raises(UserError, match="namespace secret"):
        asked([node("n")], pod("secret/p"), sight=Sight(frozenset(["ns"])))


def evicted(answer):
    return {each["name"]: each["why"] for each in answer["evicts"]}


def test_the_victims_of_a_job_that_a_queues_edit_lets_reclaim_are_named():
    cluster = [node("n"), kueue("own", 4, cohort="c"), kueue("guest", 0, cohort="c")]
    cluster += [at(0, job("x", 2, queue="guest"), job("y", 2, queue="guest")), at(9, job("owner", 4, queue="own"))]
    answer = asked(cluster, kueue("own", 4, cohort="c", reclaim="Any"))
    assert (sorted(evicted(answer)), [each["name"] for each in answer["alsoStart"]]) == (["x", "y"], ["owner"])


def test_a_queue_that_is_drained_names_its_jobs():
    cluster = [node("n"), kueue("q", 4), job("x", queue="q")]
    assert list(evicted(asked(cluster, kueue("q", 4, stopPolicy="HoldAndDrain")))) == ["x"]
    assert evicted(asked(cluster, kueue("q", 4, stopPolicy="Hold"))) == {}


def test_a_taint_evicts_what_does_not_tolerate_it_and_a_removal_evicts_all():
    tolerant = pod("tolerant", on="n", tolerations=[{"key": "k", "operator": "Exists"}])
    cluster = [node("n"), node("spare", 1), job("x", 2), tolerant]
    answer = asked(cluster, node("n", taints=[{"key": "k", "effect": "NoExecute"}]))
    assert evicted(answer) == {"x": "Its node n gets the taint k:NoExecute"}
    assert evicted(asked(cluster, node("n", taints=[{"key": "k", "effect": "NoSchedule"}]))) == {}
    assert sorted(evicted(asked(cluster, removed=["n"]))) == ["tolerant", "x"]
    [moved] = asked(cluster, node("new"), removed=["n"])["evicts"][-1:]
    assert (moved["name"], moved["restarts"]) == ("x", True)
    with pytest.raises(UserError, match="no node 'nowhere'"):
        asked(cluster, removed=["nowhere"])


@pytest.mark.parametrize(("start", "victims"), [(-1, ["long", "short"]), (7200, ["long"])])
def test_a_booking_names_the_work_that_it_would_evict(start, victims):
    cluster = [node("n"), job("long"), job("short", activeDeadlineSeconds=3600, notes={RUN_FOR: "50m"})]
    booked = booking(start=start, duration="9h", nodeSelector={HOST: "n"})
    answer = simulated(cluster, until=60, look=lambda ended: what_if(ended.replica, whole([booked]), "ns", EVERYTHING))
    assert sorted(evicted(answer)) == victims


@pytest.mark.parametrize("queue", [None, "q"])
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_an_object_that_exists_is_an_edit(kind, queue):
    def replicas(number, cpu=1):
        return of_kind(kind, "web", {"replicas": number, "template": template(cpu)}, queue=queue)

    cluster = [node("n", 9), kueue("q", 9), at(0, replicas(8)), at(60, pod("waits", 2))]
    [grown] = asked(cluster, replicas(9))["jobs"]
    assert (grown["edits"], grown["starts"], len(grown["placed"])) == (True, True, 1)
    [same] = asked(cluster, replicas(8))["jobs"]
    assert (same["starts"], same["placed"]) == (True, {})
    assert not asked(cluster, replicas(10))["jobs"][0]["starts"]
    assert [each["name"] for each in asked(cluster, replicas(7))["alsoStart"]] == ["waits"]
    assert len(asked(cluster, replicas(3, cpu=2))["jobs"][0]["placed"]) == 3


def test_an_edit_of_a_waiting_job_keeps_its_place():
    cluster = [node("n", 9), kueue("q", 2, queueingStrategy="StrictFIFO"), at(0, job("x", 1, queue="q"))]
    cluster += [at(30, job("first", 2, queue="q")), at(60, job("second", 1, queue="q"))]
    answer = asked(cluster, job("first", 1, queue="q"))
    assert (answer["jobs"][0]["starts"], answer["alsoStart"]) == (True, [])


@pytest.mark.parametrize("queue", ["q", None])
def test_new_work_counts_against_the_limits_of_the_user_who_asks(queue):
    def made(name, **notes):
        return job(name, 2, queue=queue, notes=notes | ({} if queue else {"scheduling.volcano.sh/queue-name": "v"}))

    limits = queue_policy("ClusterQueue/q" if queue else "Queue/v", perUser={"max": {"cpu": 3}})
    old = made("old", **{USER_ANNOTATION: "ann"})
    old["metadata"]["annotations"][USER_ANNOTATION] = "ann"
    cluster = [node("n", 9), kueue("q", 9), volcano("v"), limits, old]
    assert [asked(cluster, made("new"), user=user)["jobs"][0]["starts"] for user in ("ann", "bob")] == [False, True]
    assert asked(cluster, made("old"), user="bob")["jobs"][0]["starts"]


def test_a_job_that_shrinks_loses_only_the_pods_that_it_would():
    sweep = job("sweep", 1, 8, queue="guest")
    sweep["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"] = "1"
    cluster = [node("n"), node("m"), kueue("own", 4, cohort="c", reclaim="Any"), kueue("guest", 4, cohort="c"), sweep]
    [row] = asked(cluster, job("owner", 3, queue="own"))["jobs"]
    [victim] = row["evicts"]
    assert (row["starts"], victim["lostPods"], victim["keptPods"], victim["restarts"]) == (True, 3, 5, False)


@pytest.mark.parametrize("owners", [4, 6, 8, 12])
def test_many_preemptors_at_once_take_only_spare_pods_though_each_looks_at_few(owners):
    sweep = job("sweep", 1, 32, queue="guest")
    sweep["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"] = "4"
    cluster = [[node(f"n{n}", 8) for n in range(4)], kueue("own", 24, cohort="c", reclaim="Any")]
    cluster += [kueue("guest", 8, cohort="c"), sweep]
    rows = asked(cluster, [job(f"j{n}", 2, queue="own") for n in range(owners)])["jobs"]
    assert all(row["starts"] for row in rows)
    assert {(each["lostPods"], each["keptPods"]) for row in rows for each in row["evicts"]} == {
        (2 * owners, 32 - 2 * owners)
    }


@pytest.mark.parametrize("is_one_job", [False, True])
@pytest.mark.parametrize("owners", [20, 27])
def test_a_node_that_is_cleared_in_part_costs_no_more_victims_while_many_preempt(owners, is_one_job):
    sweep = job("sweep", 1, 35, queue="guest")
    sweep["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"] = "1"
    cluster = [[node(f"n{n}", 7) for n in range(5)], kueue("own", 99, cohort="c", reclaim="Any")]
    cluster += [
        kueue("guest", 0, cohort="c"),
        sweep if is_one_job else [job(f"g{n}", queue="guest") for n in range(35)],
    ]
    rows = asked(cluster, [job(f"j{n}", queue="own") for n in range(owners)])["jobs"]
    assert all(row["starts"] for row in rows)
    assert sum({each["name"]: each["lostPods"] for row in rows for each in row["evicts"]}.values()) == owners


@pytest.mark.parametrize(("least", "lost"), [(2, 4), (3, 6)])
def test_any_pods_of_a_job_can_be_the_spare_ones_down_to_its_least_parallelism(least, lost):
    sweep = job("sweep", 1, 6, queue="guest")
    sweep["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"] = str(least)
    cluster = [node("n"), node("m"), kueue("own", 8, cohort="c", reclaim="Any"), kueue("guest", 0, cohort="c")]
    cluster += [at(0, sweep), at(9, job("stays", 2, queue="own"))]
    [row] = asked(cluster, job("owner", 4, queue="own"))["jobs"]
    assert [(each["lostPods"], each["keptPods"]) for each in row["evicts"]] == [(lost, 6 - lost)]


def test_a_job_that_is_evicted_whole_keeps_no_pod():
    cluster = [node("n"), kueue("own", 4, cohort="c", reclaim="Any"), kueue("guest", 0, cohort="c")]
    [row] = asked([cluster, job("x", 1, 4, queue="guest")], job("owner", 1, queue="own"))["jobs"]
    assert [(each["lostPods"], each["keptPods"]) for each in row["evicts"]] == [(4, 0)]


def test_what_an_edit_breaks_is_noted_and_what_was_broken_is_not():
    cluster = [node("n"), kueue("q", 4), kueue("broken", 4, stopPolicy="Never")]
    first, second = asked(cluster, kueue("q", 4, stopPolicy="Soon"), queue_policy("ClusterQueue/z"))["notes"]
    assert first.startswith("ClusterQueue 'q': spec.stopPolicy") and first.endswith("so it would admit nothing")
    assert second.endswith("there is no ClusterQueue/z")
