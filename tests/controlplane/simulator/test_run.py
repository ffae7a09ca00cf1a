from collections import Counter
from random import Random

import pytest

from controlplane.simulator import history
from controlplane.simulator.clock import VirtualLoop
from tests.support import bench_devices as d
from tests.support import bench_devices as dra
from tests.support.bench_objects import (
    ACK,
    COSCHEDULING,
    HOST,
    VOLCANO,
    ZONE,
    claim,
    gang,
    group,
    manifest,
    members,
    node,
    pod,
    storage_class,
    volume,
)
from tests.support.bench_queues import KUEUE, custom, kueue, queued, volcano, workload
from tests.support.simulated import QUEUE, RUN_TIME, at, courses, job, of_kind, priority, reasons, simulated, template
from tests.watchers.workloads.jobs import runtime, samples
from watchers.workloads.kinds import KINDS, POD

HIGH = priority("high", 100)


def lasting(name, seconds, cpu=4, **parts):
    return pod(name, cpu, notes={RUN_TIME: str(seconds)}, **parts)


def test_work_without_a_run_time_runs_for_ever():
    outcome = simulated(node("n"), pod("old", 1, on="n"), pod("a", 3), pod("b", 1))
    assert (outcome["placed"], outcome["alreadyBound"]) == ({"ns/a": "n"}, {"ns/old": "n"})
    assert reasons(outcome) == {"b": "Resources"}
    assert "cpu" in outcome["waiting"]["ns/b"]["message"]
    assert (outcome["duration"], outcome["utilisation"]["cpu"]["atEnd"]) == (0, 1)


def test_arrivals_waits_and_utilisation():
    objects = node("n"), at(500, lasting("c", 100, 2)), at(0, lasting("a", 100)), at(40, lasting("b", 100))
    outcome = simulated(*objects)
    assert courses(outcome) == {"a": (0, 100), "b": (100, 200), "c": (500, 600)}
    assert outcome["waits"] == {"started": 3, "waiting": 0, "p50": 0, "p95": 60, "max": 60}
    assert outcome["utilisation"]["cpu"] == {"capacity": 4, "mean": round(250 / 600, 4), "peak": 1, "atEnd": 0}
    cut = simulated(*objects, until=50)
    assert (cut["duration"], list(cut["placed"]), reasons(cut)) == (50, ["ns/a"], {"b": "Resources"})


def test_an_idle_month_costs_nothing(monkeypatch):
    timers, call_at = [], VirtualLoop.call_at
    monkeypatch.setattr(VirtualLoop, "call_at", lambda *given, **named: timers.append(0) or call_at(*given, **named))
    outcome = simulated(node("n"), kueue("q", 4), job("a", 4, queue="q", lasts="30d"), job("b", 4, queue="q"))
    assert courses(outcome)["b"] == (30 * 86400, None)
    assert len(timers) < 1000


@pytest.mark.parametrize(
    "made",
    [
        gang("g", 5),
        [group("g", 5), members("g", "w", 5)],
        [group("g", 5, COSCHEDULING), members("g", "w", 5, COSCHEDULING)],
        job("g", 1, 5, spec={"completionMode": "Indexed", "completions": 5}),
        job("g", 1, 5, labels={f"{ACK}/name": "other", f"{ACK}/min-available": 5}),
    ],
)
def test_a_gang_waits_whole_under_its_users_name(made):
    outcome = simulated(node("n"), made)
    assert (outcome["placed"], reasons(outcome)) == ({}, {"g": "Resources"})
    assert len(simulated(node("n", 5), made)["placed"]) == 5


def _spec_of(kind):
    if kind.name == "LeaderWorkerSet":
        return {"leaderWorkerTemplate": {"size": 3, "workerTemplate": template()}}
    if kind.name in ("Deployment", "StatefulSet"):
        return {"replicas": 3, "template": template()}
    return {"parallelism": 3, "template": template()} if kind.name == "Job" else samples(template())[kind.name].spec


@pytest.mark.parametrize("queue", [None, "q"])
@pytest.mark.parametrize("kind", [each for each in KINDS if each is not POD], ids=lambda each: each.name)
def test_every_kind_makes_its_pods_and_gives_its_room_back(kind, queue):
    first = of_kind(kind.name, "first", _spec_of(kind), queue=queue, lasts="2h")
    second = of_kind(kind.name, "second", _spec_of(kind), queue=queue)
    cluster = node("n", 9 if queue else 3, more={"memory": "9Gi"}), kueue("q", {"any": {"cpu": 3, "memory": "9Gi"}})
    outcome = simulated(*cluster, runtime("ns", template()), first, second)
    assert courses(outcome) == {"first": (0, 7200), "second": (7200, None)}
    assert (len(outcome["placed"]), outcome["waiting"], outcome["evictions"]) == (6, {}, [])


def test_a_job_runs_its_completions_in_waves():
    outcome = simulated(
        node("n"), kueue("q", 4), job("a", 1, 2, queue="q", spec={"completions": 5}, notes={RUN_TIME: "10"})
    )
    assert (courses(outcome), len(outcome["placed"])) == ({"a": (0, 30)}, 5)


def test_a_volcano_job_gets_its_pods_once_its_group_is_queued():
    def made(name, **marks):
        tasks = [{"name": "ps", "replicas": 1, "template": template()}, {"replicas": 2, "template": template()}]
        return of_kind("Job", name, {"queue": "v", "tasks": tasks}, **marks) | {
            "apiVersion": "batch.volcano.sh/v1alpha1"
        }

    outcome = simulated(node("n", 9), volcano("v", capability=4), made("a", lasts=60), made("b"), made("c"))
    assert courses(outcome) == {"a": (0, 60), "b": (60, None), "c": (None, None)}
    assert (reasons(outcome), outcome["placed"]["ns/a-ps-0"]) == ({"c": "Quota"}, "n")


def test_queues_of_each_dialect():
    quota = custom(
        "scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "e/q", namespaced=True, min={"cpu": 1}, max={"cpu": 1}
    )
    old = [each | {"apiVersion": "kueue.x-k8s.io/v1beta1"} for each in kueue("k", 1)]
    work = [[pod(f"k{n}", labels={QUEUE: "k"}), queued(f"v{n}", 1, "v"), pod(f"e/e{n}")] for n in (1, 2)]
    outcome = simulated(node("n", 9), old, volcano("v", capability=1), quota, work, job("lost", queue="absent"))
    assert set(outcome["placed"]) == {"ns/k1", "ns/v1", "e/e1"}
    assert reasons(outcome) == {"k2": "Quota", "v2": "Quota", "e/e2": "Quota", "lost": "QueueMissing"}


def test_at_one_instant_priority_decides_whatever_the_way_in():
    outcome = simulated(
        node("n"), kueue("q", 4), HIGH, pod("low", 4), job("high", 4, queue="q", priorityClassName="high")
    )
    assert (list(outcome["placed"]), outcome["evictions"]) == (["ns/high-0"], [])


@pytest.mark.parametrize("queue", [None, "q"])
def test_a_victim_takes_its_grace_period_and_its_job_starts_over(queue):
    low = job("low", 2, 2, queue=queue, lasts=1000, terminationGracePeriodSeconds=20)
    urgent = job("urgent", 4, queue=queue, lasts=100, priorityClassName="high")
    outcome = simulated(node("n"), kueue("q", 4, within="LowerPriority"), HIGH, at(0, low), at(300, urgent))
    assert courses(outcome) == {"low": (0, 1420), "urgent": (320, 420)}
    assert {(each["time"], each["job"]) for each in outcome["evictions"]} == {(300, "ns/low")}


def test_a_bare_victim_is_gone_and_a_budget_steers_the_choice():
    budget = manifest(
        "PodDisruptionBudget", "b", namespaced=True, spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "x"}}}
    )
    for kept, other in ("ab", "ba"):
        running = sorted(
            (pod(kept, 2, on="n", app="x"), pod(other, 2, on="n")), key=lambda each: each["metadata"]["name"]
        )
        outcome = simulated(node("n"), HIGH, budget, running, pod("urgent", 2, priorityClassName="high"))
        assert {each["job"]: each["state"] for each in outcome["jobs"] if each["evictions"]} == {
            f"ns/{other}": "evicted"
        }


def test_a_reservation_keeps_small_work_from_starving_a_large_job():
    small = [at(n * 50, lasting(f"s{n}", 100, 2)) for n in range(20)]
    objects = node("n"), small, at(10, lasting("large", 10))
    assert courses(simulated(*objects, reserve_after=0))["large"][0] == 1050
    assert courses(simulated(*objects, reserve_after=120))["large"][0] == 200


def test_a_workload_without_a_job_and_a_check_that_passes():
    check = custom(KUEUE, "AdmissionCheck", "c", controllerName="example.com/c")
    queues = kueue("q", 2, admissionChecksStrategy={"admissionChecks": [{"name": "c"}]})
    outcome = simulated(check, queues, workload("a", 2, run_time=900), workload("b", 2), scheduler_names=("rouse",))
    assert courses(outcome) == {"a": (0, 900), "b": (900, None)}
    assert any("taken to pass" in note for note in outcome["notes"])


def test_volumes_are_bound_and_provisioned():
    nodes = node("a", zone="a"), node("b", zone="b")
    classes = (
        storage_class(zones=("a", "b")),
        storage_class("local", None),
        storage_class("now", mode="Immediate", zones="b"),
    )
    claims = claim("late"), claim("local", of="local"), claim("now", of="now"), volume(on="b", of="local")
    first = [
        pod("late", claims=["late"], nodeSelector={ZONE: "a"}),
        pod("local", claims=["local"]),
        pod("now", claims=["now"]),
    ]
    outcome = simulated(
        nodes, classes, claims, at(0, first), at(9, pod("far", claims=["late"], nodeSelector={ZONE: "b"}))
    )
    assert outcome["placed"] == {"ns/late": "a", "ns/local": "b", "ns/now": "b"}
    assert reasons(outcome) == {"far": "Volume"}


def test_devices_are_given_and_taken_back():
    devices = dra.device_class(), dra.published("b", 1), dra.claim_template("t"), dra.resource_claim("shared")
    work = (
        lasting("first", 60, 1, **dra.naming("shared")),
        job("second", lasts=60, **dra.made_from("t")),
        pod("third", **dra.made_from("t")),
    )
    outcome = simulated(node("a"), node("b"), devices, work)
    assert courses(outcome) == {"first": (0, 60), "second": (60, 120), "third": (120, None)}
    assert set(outcome["placed"].values()) == {"b"}


def test_topology_of_kueue_and_from_labels():
    nodes = [node(name, 2, labels={"rack": name[0], "any": "x"}) for name in ("a1", "b1", "b2")]
    topology = custom(KUEUE, "Topology", "t", levels=[{"nodeLabel": "rack"}, {"nodeLabel": HOST}])
    flavor = custom(KUEUE, "ResourceFlavor", "any", topologyName="t", nodeLabels={"any": "x"})
    near = job("j", 2, 2, queue="q", notes={"kueue.x-k8s.io/podset-required-topology": "rack"})
    assert set(simulated(nodes, kueue("q", 9), topology, flavor, near)["placed"].values()) == {"b1", "b2"}
    ring = (
        group("g", 2, VOLCANO, networkTopology={"mode": "hard", "highestTierAllowed": 1}),
        members("g", "w", 2, cpu=2),
    )
    assert set(simulated(nodes, ring, topology_levels=("rack",))["placed"].values()) == {"b1", "b2"}


def test_what_is_left_alone_is_said():
    service = manifest("Service", "s", apiVersion="v1")
    work = pod("plain", schedulerName=None), pod("other", schedulerName="mine"), job("off", spec={"suspend": True})
    outcome = simulated(
        node("n"), service, work, pod("gated", schedulingGates=[{"name": "g"}]), pod("typo", priorityClassName="x")
    )
    assert list(outcome["placed"]) == ["ns/plain"]
    assert [each["what"] for each in outcome["skipped"]] == ["Service (v1)", "Pod ns/other", "Job ns/off"]
    assert reasons(outcome) == {"gated": "SchedulingGated", "typo": "Invalid"}
    assert "default-scheduler" in outcome["notes"][0]
    assert simulated(node("n"), work, scheduler_names=("mine",))["placed"] == {"ns/other": "n"}


def test_another_schedulers_job_gets_quota_only():
    work = (job(name, 4, queue="q", lasts="1h", schedulerName=None) for name in "ab")
    outcome = simulated(kueue("q", 4), list(work), scheduler_names=("rouse",))
    assert (courses(outcome), outcome["placed"]) == ({"a": (0, 3600), "b": (3600, 7200)}, {})


def test_a_dumped_job_keeps_the_pods_that_it_has():
    [made], [running] = at(0, job("j", 2, 2, lasts=100)), at(10, pod("j-x7k2p", 2, on="n"))
    made["metadata"]["uid"], running["metadata"]["uid"] = "of-job", "of-pod"
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "of-job", "controller": True}
    running["metadata"]["ownerReferences"] = [owner]
    outcome = simulated(running, made, node("n", 9))
    assert (list(outcome["placed"]), courses(outcome)) == (["ns/j-1"], {"j": (0, 100)})


def test_a_job_too_large_to_simulate_is_refused_alone():
    outcome = simulated(node("n"), job("huge", 1, 2**31 - 1), pod("p"))
    assert (reasons(outcome), list(outcome["placed"])) == ({"huge": "Invalid"}, ["ns/p"])


def test_a_run_stops_when_a_job_is_evicted_over_and_over(monkeypatch):
    monkeypatch.setattr(history, "MOST_SETBACKS", 2)
    classes = [priority(f"p{n}", n) for n in range(1, 5)]
    urgent = [at(100 * n, pod(f"u{n}", priorityClassName=f"p{n}")) for n in range(1, 5)]
    outcome = simulated(node("n"), classes, at(0, job("low", 1, 4)), urgent)
    assert outcome["duration"] == 200
    assert any(note.startswith("Stopped early: Job ns/low") for note in outcome["notes"])


@pytest.mark.parametrize("seed", range(2))
def test_no_job_is_evicted_over_and_over_while_victims_take_30_seconds_to_leave(seed):
    random = Random(seed)
    queues = [kueue(name, 16, cohort="all", within="LowerPriority", reclaim="Any") for name in "abc"]

    def drawn(name):
        size, urgency = (random.choice((2, 4, 8)), random.choice((1, 2))), random.choice(("low", "low", "high"))
        return job(name, *size, queue=random.choice("abc"), lasts=random.randint(300, 900), priorityClassName=urgency)

    work = [at(40 * n, drawn(f"j{n}")) for n in range(24)]
    cluster = [node(f"n{n}", 8) for n in range(6)], priority("low", 0), priority("high", 100), queues
    outcome = simulated(cluster, work, until=20_000)
    assert {each["state"] for each in outcome["jobs"]} == {"finished"}
    assert 0 < max(each["evictions"] for each in outcome["jobs"]) <= 4


def test_an_extended_resource_comes_from_its_device_class_and_counts_in_quota():
    devices = d.device_class(extendedResourceName="nvidia.com/gpu"), node("a", 9), d.published("a", 3)
    outcome = simulated(devices, [pod(name, gpu=2) for name in "pq"])
    assert (list(outcome["placed"]), reasons(outcome)) == (["ns/p"], {"q": "Devices"})
    quota = kueue("q", {"any": {"cpu": 9, "nvidia.com/gpu": 2}})
    outcome = simulated(devices, quota, [job(name, gpu=1, queue="q") for name in "abc"])
    assert (len(outcome["placed"]), reasons(outcome)) == (2, {"c": "Quota"})


def test_volcanos_hierarchy_annotations_share_by_branch():
    def queue(name, path, weights):
        return volcano(name, notes={"volcano.sh/hierarchy": path, "volcano.sh/hierarchy-weights": weights})

    queues = queue("a", "root/a", "1/1"), queue("b", "root/eng/b", "1/1/1"), queue("c", "root/eng/c", "1/1/1")
    outcome = simulated(node("n", 8), queues, [queued(f"{name}{i}", 1, name) for name in "abc" for i in range(8)])
    assert Counter(name[3] for name in outcome["placed"]) == {"a": 4, "b": 2, "c": 2}


def test_a_cron_job_and_a_bare_replica_set_run_and_an_ignored_annotation_is_named():
    metadata = {"name": "nightly", "namespace": "ns"}
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata}
    cron["spec"] = {"jobTemplate": {"spec": {"template": template()}}}
    replicas = of_kind("ReplicaSet", "web", {"replicas": 2, "template": template()}) | {"apiVersion": "apps/v1"}
    outcome = simulated(node("n", 9), cron, replicas, pod(notes={"sla-waiting-time": "1h"}))
    assert len(outcome["placed"]) == 4
    assert any("sla-waiting-time" in note and "is ignored" in note for note in outcome["notes"])
