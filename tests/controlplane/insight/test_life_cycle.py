"""Every job has one status, and can be found by it."""

import pytest

from controlplane.insight.roster import JobFilter, roster
from controlplane.insight.sight import EVERYTHING
from controlplane.insight.stand_ins import StandIns
from controlplane.kube.labels import OUTAGES
from controlplane.runtime.steps import at_once
from tests.support.bench import Bench, stamp
from tests.support.bench_objects import gang, group, node, pod
from tests.support.bench_queues import kueue, workload
from tests.support.served import owned, served
from tests.support.simulated import QUEUE, job, of_kind, simulated, template


def rows(*objects, until=60, **wanted):
    def look(ended):
        replica = ended.replica
        everything = at_once(roster(replica.state, replica.engine.backlog, StandIns(replica.controllers.workloads)))
        works = at_once(everything.select(replica.state, JobFilter(**wanted), EVERYTHING, {})).works
        found = {each.name: at_once(everything.row(replica.state, each, None, EVERYTHING)) for each in works}
        simulators = {each["job"].removeprefix("ns/"): each["status"] for each in ended.outcome()["jobs"]}
        assert all(simulators.get(name, row["status"]) == row["status"] for name, row in found.items())
        return found

    return simulated(*objects, until=until, look=look)


def marked(made, part, **marks):
    made["metadata"][part] = made["metadata"][part] | marks
    return made


def test_each_status_of_a_queued_job():
    made = [
        job("runs", queue="q"),
        job("waits", 99, queue="q"),
        job("done", queue="q", lasts="1s"),
        marked(job("misspelt", queue="q"), "labels", **{"kueue.x-k8s.io/priority-class": "hihg"}),
        marked(job("held", queue="q"), "annotations", **{"rouse.scheduler/hold": "true"}),
        job("suspended", spec={"suspend": True}),
        marked(job("part", 1, 80, queue="small"), "annotations", **{"kueue.x-k8s.io/job-min-parallelism": "2"}),
    ]
    queues = kueue("q", 9), kueue("small", 23)
    found = rows(node("n", 99), queues, made, search="ns/")
    assert {name: row["status"] for name, row in found.items()} == {
        "runs": "running",
        "waits": "waiting",
        "done": "succeeded",
        "misspelt": "invalid",
        "held": "held",
        "suspended": "held",
        "part": "running in part",
    }
    assert "hihg" in found["misspelt"]["message"]
    assert [found["part"][key] for key in ("pods", "runningPods", "askedPods", "reason")] == [23, 23, 80, "Quota"]


def test_finished_jobs_are_listed_only_when_asked_for():
    objects = node("n"), kueue("q", 9, cohort="c"), job("done", queue="q", lasts="1s"), job("runs", queue="q")
    asked = {}, {"status": "succeeded"}, {"search": "job/don"}, {"queue": "c"}
    assert [list(rows(*objects, **each)) for each in asked] == [["runs"], ["done"], ["done"], ["runs"]]


def test_a_users_jobs_are_found_with_a_workload_or_without():
    def of(user, made):
        for part in (made, made["spec"]["template"]):  # As the webhook does.
            part["metadata"]["annotations"] = part["metadata"].get("annotations", {}) | {"rouse.scheduler/user": user}
        return made

    misspelt = marked(job("misspelt", queue="q"), "labels", **{"kueue.x-k8s.io/priority-class": "hihg"})
    own = [of("ada", each) for each in (job("runs", queue="q"), job("waits", 99, queue="q"), job("plain"), misspelt)]
    found = rows(node("n"), kueue("q", 9), own, of("adam", job("other", queue="q")), job("nobodys"), user="ada")
    assert {name: row["user"] for name, row in found.items()} == dict.fromkeys(
        ("runs", "waits", "plain", "misspelt"), "ada"
    )


async def test_a_workload_waits_for_its_checks_by_name_and_then_starts():
    bench = Bench(kueue("q", 9), workload("w", 1))
    bench.run()
    async with served(bench) as server:
        assert (await server.why("workload/w"))["status"] == "starting"
        reserved = [each for each in bench.get("w", "Workload")["status"]["conditions"] if each["type"] != "Admitted"]
        checks = [{"name": "budget", "state": "Pending"}, {"name": "passed", "state": "Ready"}]
        bench.patch("w", "Workload", status={"conditions": reserved, "admissionChecks": checks})
        answer = await server.why("workload/w")
    assert (answer["status"], answer["summary"][-24:]) == ("waiting for checks", " admission check budget.")


@pytest.mark.parametrize("queue", [None, "q"])
def test_a_gang_that_has_lost_a_node_is_repairing(queue):
    nodes = marked(node("a"), "annotations", **{OUTAGES: "50s"}), node("b")
    indexed = {"completionMode": "Indexed", "completions": 2}
    row = rows(nodes, kueue("q", 8), job("j", 4, 2, queue=queue, spec=indexed), until=100)["j"]
    assert (row["status"], row["reason"]) == ("repairing", "Resources")


async def test_a_gang_with_failed_members_runs_in_part_and_has_failed_once_all_have():
    bench = Bench(node("n"), owned(gang("g", 4), "Job", "g"))
    bench.run()
    async with served(bench) as server:
        assert (await server.why("job/g"))["status"] == "starting"
        for number, phase in enumerate(("Running", "Running", "Failed", "Failed")):
            bench.patch(f"g-{number}", status={"phase": phase})
        answer = await server.why("job/g")
        assert (answer["status"], answer["job"]["pods"], answer["job"]["failedPods"]) == ("running in part", 2, 2)
        for number in range(2):
            bench.patch(f"g-{number}", status={"phase": "Failed"})
        assert (await server.why("job/g"))["status"] == "failed"


async def test_a_workload_that_backs_off_or_is_deactivated_says_so():
    waiting = workload("later", 1) | {"status": {"requeueState": {"requeueAt": stamp(60)}}}
    off = workload("off", 1)
    off["spec"]["active"] = False
    async with served(Bench(kueue("q", 9), waiting, off)) as server:
        later, off = await server.why("workload/later"), await server.why("workload/off")
    assert (later["status"], later["summary"][-21:]) == ("backing off", f"{stamp(60)}.")
    assert (off["status"], off["changes"][0]["text"]) == ("held", "Set spec.active to true in its Workload.")


async def test_lending_reserved_quota_and_the_calendar():
    queues = kueue("lender", 6, cohort="c", lend=4), kueue("q", 0, cohort="c")
    bench = Bench(node("n", 5), queues, workload("x", 3))
    bench.run()
    bench.apply(pod("runs", 3, activeDeadlineSeconds=3600), pod("next", 4)).run()
    bench.wait(601)
    async with served(bench) as server:
        quota = {each["name"]: each["resources"][0] for each in (await server.get("queues"))["items"]}
        [row] = (await server.get("calendar"))["items"]
        [site] = (await server.get("nodes?name=n"))["items"]
        assert (await server.why("pod/next"))["heldNodes"] == ["n"]
    assert [quota["lender"][key] for key in ("lendable", "lent")] + [quota["q"]["borrowed"]] == [4, 3, 3]
    assert [(bar["type"], bar["job"]["name"]) for bar in row["bars"]] == [("running", "runs"), ("expected", "next")]
    assert "next" in [each["name"] for each in site["heldFor"]]


async def test_nodes_that_are_down_or_have_mig_instances_or_a_name_within_others():
    instances = {"nvidia.com/mig-1g.10gb": 14, "nvidia.com/mig-3g.40gb": 2}
    down = node("worker-1", gpu=8, taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}])
    others = [node(f"gpu-worker-1{number}") for number in range(120)]
    async with served(Bench(node("mig", more=instances), pod(more=instances), down, others)) as server:
        [mig], [found] = [(await server.get(f"nodes?name={name}"))["items"] for name in ("mig", "worker-1")]
        [rack] = (await server.get("racks"))["items"]
    assert (mig["gpus"]["used"], mig["gpus"]["total"], found["ready"]) == (16, 16, False)
    assert [each["name"] for each in rack["nodes"] if not each["ready"]] == ["worker-1"]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize(("quota", "status"), [(0, "waiting"), (3, "running")])
def test_a_queued_set_of_replicas_is_one_job(kind, quota, status):
    replicas = of_kind(kind, "web", {"replicas": 3, "template": template()}, queue="q")
    [row] = rows(node("n"), kueue("q", quota), replicas).values()
    assert (row["kind"], row["name"], row["status"], row["pods"]) == (kind, "web", status, 3)


def test_a_gated_pod_that_can_get_no_workload_is_invalid():
    labels = {QUEUE: "q", "kueue.x-k8s.io/priority-class": "hihg"}
    row = rows(node("n"), kueue("q", 9), pod("p", labels=labels))["p"]
    assert row["status"] == "invalid" and "hihg" in row["message"]


def test_a_pod_group_without_pods_has_as_many_as_its_minimum():
    row = rows(node("n", 9), group("g", 3, minResources={"cpu": "6"}))["g"]
    assert (row["pods"], row["runningPods"], row["requests"]) == (3, 0, {"cpu": 6})
