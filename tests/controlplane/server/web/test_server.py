"""The routes, over HTTP."""

import asyncio
import os
from itertools import islice

import pytest

from controlplane.insight.lookup import find
from controlplane.insight.roster import roster
from controlplane.insight.stand_ins import StandIns
from controlplane.runtime.steps import at_once
from tests.support import bench_devices as dra
from tests.support import bench_network as network
from tests.support.bench import Bench
from tests.support.bench_objects import GPU, ZONE, gang, group, members, node, pod, taint
from tests.support.bench_queues import assigned, kueue, volcano, workload
from tests.support.hardware import share, sharing
from tests.support.served import owned, replica_of, served

HOUR = {"rouse.scheduler/run-time": "1h"}


def names(answer):
    return [item["name"] for item in answer["items"]]


def busy(**options):
    return Bench(
        node("n", 4, 2, zone="z"),
        kueue("q", 2, cohort="c"),
        kueue("lender", 2, cohort="c"),
        owned(workload("job-first-1", 3, run_time=3600), "Job", "first"),
        owned(workload("job-second-1", 1, pods=2), "Job", "second"),
        owned(workload("job-urgent-1", 2, priority=5, run_time=60), "JobSet", "urgent"),
        owned([pod(f"plain-{i}", 1, 1) for i in range(5)], "Job", "plain"),
        pod("other/lost", nodeSelector={ZONE: "nowhere"}),
        pod("foreign", on="n", schedulerName="another"),
        **options,
    )


async def test_before_the_first_sync_there_is_no_answer():
    async with served(None) as server:
        assert await server.ask("summary") == (503, {"error": "this replica is not in sync yet", "replica": None})


async def test_the_summary():
    async with served(busy()) as server:
        answer = await server.get("summary")
    assert (answer["replica"], answer["ready"], answer["jobs"]) == ("me", True, {"waiting": 3, "running": 2})
    assert answer["nodes"]["used"] == {"cpu": 3, GPU: 2, "pods": 3}
    assert {each["reason"]: each["jobs"] for each in answer["reasons"]} == {
        "Quota": 1,
        "Resources": 1,
        "NodeSelector": 1,
    }


async def test_a_replica_knows_the_reasons_of_its_peers_jobs():
    async with served(Bench(node("n"), pod(cpu=5), peers=["ns"])) as server:
        [row], answer = (await server.get("jobs"))["items"], await server.why("pod/p")
    assert (row["reason"], answer["reason"], answer["state"]) == ("Resources", "Resources", "Waiting")


async def test_on_a_standby_the_timeline_ends_with_the_present_reason():
    async with served(Bench(node("n"), pod(cpu=5), peers=["ns"])) as server:
        server.web.replica.members.owners = ("leader",)
        answer = await server.why("pod/p")
        server.web.replica.state.advance(server.web.replica.state.now + 60)
        assert (await server.why("pod/p"))["timeline"] == answer["timeline"]
    assert (answer["owner"], answer["replica"]) == ("leader", "me")
    assert [each["detail"] for each in answer["timeline"]] == ["", answer["message"]]


@pytest.mark.parametrize("steps", range(12))
def test_work_may_go_between_any_two_steps(steps):
    bench = Bench(node("n"), owned(gang("g", 2, 300, cpu=5), "Job", "g"), workload("w", 1))
    bench.run()

    def rows():
        _, work = yield from find(bench.state, "ns", "job", "g")
        everything = yield from roster(
            bench.state, bench.engine.backlog, StandIns(replica_of(bench).controllers.workloads)
        )
        return [at_once(each.row(bench.state))["name"] for each in (work, *everything.waiting) if each]

    making = rows()
    list(islice(making, steps))
    bench.delete(*(f"g-{i}" for i in range(300))).run()
    assert "w" in at_once(making)


async def test_jobs_are_what_users_made_with_the_waiting_first():
    async with served(busy()) as server:
        rows = (await server.get("jobs"))["items"]
    assert [(row["kind"], row["name"], row["state"], row["position"]) for row in rows] == [
        ("Job", "first", "waiting", 1),
        ("Job", "plain", "waiting", 1),
        ("Pod", "lost", "waiting", None),
        ("Job", "second", "running", None),
        ("JobSet", "urgent", "running", None),
    ]
    assert (rows[1]["pods"], rows[1]["runningPods"], rows[1]["requests"]) == (3, 2, {"cpu": 3, GPU: 3, "pods": 3})


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("namespace=other", ["lost"]),
        ("queue=ClusterQueue/q&state=running", ["second", "urgent"]),
        ("queue=q&state=waiting", ["first"]),
        ("reason=quota", ["first"]),
        ("search=URG", ["urgent"]),
        ("queue=nothing", []),
    ],
)
async def test_filters(query, found):
    async with served(busy()) as server:
        assert names(await server.get(f"jobs?{query}")) == found


async def test_pages_give_every_job_once_in_order():
    async with served(Bench(node("n"), pod("x", 4, on="n"), [pod(f"p{i}", priority=-i) for i in range(25)])) as server:
        seen, token = [], ""
        while token is not None:
            page = await server.get(f"jobs?state=waiting&limit=10&continue={token}")
            seen, token = [*seen, *page["items"]], page["continue"]
    assert [(row["name"], row["position"]) for row in seen] == [(f"p{i}", i + 1) for i in range(25)]
    assert page["total"] == 25


@pytest.mark.parametrize(
    "query",
    ["limit=0", "limit=1001", "limit=x", "limit=²", "continue=7", "state=done", "namespace=A/b", f"search={'x' * 600}"],
)
async def test_a_wrong_parameter_is_named(query):
    async with served(busy()) as server:
        status, body = await server.ask(f"jobs?{query}")
    assert (status, body["error"].partition(":")[0]) == (400, query.partition("=")[0])


async def test_queues():
    async with served(busy().apply(kueue("stopped", 1, stopPolicy="Hold"))) as server:
        rows = {row["id"]: row for row in (await server.get("queues"))["items"]}
    assert list(rows) == ["ClusterQueue/stopped", "Cohort/c", "ClusterQueue/lender", "ClusterQueue/q"]
    own = rows["ClusterQueue/q"]
    assert (own["parent"], own["depth"], own["waiting"], own["running"], own["share"]) == ("Cohort/c", 1, 1, 2, 0.5)
    assert own["resources"] == [
        {"flavor": "any", "resource": "cpu", "nominal": 2, "used": 4, "borrowed": 2, "limit": 4}
        | {"held": 0, "lendable": 0, "lent": 0}
    ]
    assert own["localQueues"] == [{"namespace": "ns", "name": "q", "waiting": 1, "running": 2, "used": {"cpu": 4}}]
    assert (rows["Cohort/c"]["running"], rows["ClusterQueue/stopped"]["active"]) == (2, False)


async def test_the_limit_of_a_cohort_includes_what_its_queues_never_lend():
    lender = kueue("lender", 4, cohort="c", lend=1)
    async with served(Bench(lender, kueue("q", 2, cohort="c"))) as server:
        limits = {row["id"]: row["resources"][0]["limit"] for row in (await server.get("queues"))["items"]}
    assert limits == {"Cohort/c": 6, "ClusterQueue/lender": 6, "ClusterQueue/q": 3}


async def test_nodes_tell_use_from_what_is_reserved():
    down = node("down", unschedulable=True, taints=[taint("node.kubernetes.io/not-ready")])
    bench = Bench(
        node("n", 8, 8, labels={"nvidia.com/gpu.product": "H100"}),
        [down, sharing("shared", cards=2, size=16), share("half", 8)],
        [kueue("q", {"any": {"cpu": 9, GPU: 9}}), workload("w", 1, gpu=2, pods=2, ours=True), pod("x", "500m", 1)],
    )
    async with served(bench) as server:
        down, gpus, shared = (await server.get("nodes"))["items"]
        assert names(await server.get("nodes?search=SHA")) == ["shared"]
    assert (down["ready"], down["cordoned"], gpus["ready"], gpus["gpuModel"]) == (False, True, True, "H100")
    assert (gpus["gpus"], gpus["used"]["cpu"], gpus["held"]["cpu"]) == ({"total": 8, "used": 1, "held": 4}, 0.5, 2)
    assert gpus["jobs"] == [{"namespace": "ns", "kind": "Pod", "name": "x", "gpus": 1}]
    assert shared["gpus"] == {"total": 2, "used": 0.5, "held": 0}


async def test_racks_go_by_a_label_or_else_by_hypernodes():
    nodes, *tiers = network.racks(a1=2, a2=1)
    async with served(Bench(nodes, node("loose"))) as server:
        found, blocks = await server.get("racks"), await server.get(f"racks?label={network.BLOCK}")
    assert (found["label"], names(found), names(blocks)) == (network.RACK, ["a1", "a2", ""], ["a", ""])
    assert [each["name"] for each in found["items"][0]["nodes"]] == ["a1-0", "a1-1"]
    async with served(Bench(node("a1-0"), node("a2-0"), tiers)) as server:
        assert names(await server.get("racks")) == ["a1", "a2"]


async def test_nodes_are_in_the_order_of_their_numbers():
    async with served(Bench(node("gpu-10"), node("gpu-2"), node("cpu-30"))) as server:
        assert names(await server.get("nodes")) == ["cpu-30", "gpu-2", "gpu-10"]


async def test_shards():
    async with served(busy()) as server:
        answer = await server.get("shards")
    assert answer["replicas"] == [{"name": "me", "role": "active", "self": True, "shards": 3, "waiting": 3}]
    assert answer["items"][0] == {"name": "ClusterQueue/q", "owner": "me", "waiting": 1, "parked": 1}


BIG, MADE_BY_SET = {"cpu": 9}, {"jobset.sigs.k8s.io/jobset-name": "train"}
KINDS = {
    "job jobs jobs.batch Job.v1.batch": ("Job", [owned(workload("job-train-1", 9), "Job", "train")]),
    "job": ("Job", [owned(pod("train-x", **BIG), "Job", "train")]),
    "jobs gang": ("Job", owned(gang("train", 2, **BIG), "Job", "train")),
    "gangs": ("Gang", gang("train", 2, **BIG)),
    "pg podgroups.scheduling.volcano.sh": ("PodGroup", [group("train", 2), members("train", "w", 2, **BIG)]),
    "podgroup": ("PodGroup", [volcano("v", capability=1), group("train", 2, queue="v", minResources={"cpu": "2"})]),
    "vcjob": (
        "Job",
        [volcano("v", capability=1), owned(group("train-uid-train", 1, queue="v", minResources=BIG), "Job", "train")],
    ),
    "wl workloads.kueue.x-k8s.io": ("Workload", [workload("train", 9)]),
    "po pod pods": ("Pod", [pod("train", **BIG)]),
    "deploy deployments.apps": (
        "Deployment",
        [owned(pod("train-5d-x", **BIG), "ReplicaSet", "train-5d", **{"pod-template-hash": "5d"})],
    ),
    "sts": ("StatefulSet", [owned(pod("train-0", **BIG), "StatefulSet", "train")]),
    "jobset trainjob": ("JobSet", [owned(pod("train-w-0-x", **BIG), "Job", "train-w-0", **MADE_BY_SET)]),
    "rayjob": ("RayCluster", [owned(pod("head", **BIG), "RayCluster", "train-abc12")]),
    "rayjobs.ray.io": ("RayJob", [owned(workload("w", 9), "RayJob", "train")]),
    "cronjob cj": ("Job", [owned(pod("train-29-x", **BIG), "Job", "train-29")]),
    "sparkapplications": ("SparkApplication", [owned(pod("driver", **BIG), "SparkApplication", "train")]),
}


@pytest.mark.parametrize("words", KINDS)
async def test_why_finds_every_kind_in_every_spelling(words):
    kind, objects = KINDS[words]
    decoys = owned(pod("other/train", cpu=0), "Job", "train"), owned(pod("trainer-x", cpu=0), "Job", "trainer")
    async with served(Bench(node("n"), kueue("q", 4), objects, decoys)) as server:
        for word in words.split():
            answer = await server.why(f"{word}/train")
            assert (answer["state"], answer["job"]["kind"], bool(answer["shortfall"])) == ("Parked", kind, True)
        assert (await server.ask("namespaces/ns/mpijob/train/why"))[0] == 404


async def test_why_has_the_position_and_the_start():
    async with served(Bench(node("n"), pod("x", 4, on="n", notes=HOUR), pod("a", 4, notes=HOUR), pod(cpu=4))) as server:
        answer = await server.why("pod/p")
    assert (answer["position"], answer["job"]["position"]) == (2, 2)
    assert answer["estimatedStart"]["latest"] == "2030-01-01T02:00:00Z"
    assert (answer["timeline"][0]["event"], len(answer["traceId"])) == ("created", 32)


async def test_why_of_an_admitted_job_goes_on_to_its_pods():
    bench = Bench(node("n"), kueue("q", 9), owned(workload("w", 3, pods=2), "Job", "train"))
    bench.run()
    async with served(bench.apply(owned([assigned(f"train-{i}", "w", 3) for i in range(2)], "Job", "train"))) as server:
        job, whole, bound = [await server.why(each) for each in ("job/train", "workload/w", "pod/train-0")]
    assert (job["state"], job["reason"], job["nodes"], job["job"]["pods"]) == ("Parked", "Resources", ["n"], 1)
    assert (whole["state"], whole["queue"], whole["reason"]) == ("Admitted", "ClusterQueue/q", "Resources")
    assert (bound["state"], bound["node"], bound["changes"]) == ("Bound", "n", [])


async def test_without_fork_why_still_answers(monkeypatch):
    monkeypatch.delattr(os, "fork")
    async with served(Bench(node("n"), pod("x", 2, on="n"), pod(cpu=3))) as server:
        answer = await server.why("pod/p")
    assert (answer["position"], answer["changes"][0]["text"]) == (1, "Request 2 cpu instead of 3.")


async def test_when_the_details_fail_the_stored_reason_is_still_given(monkeypatch):
    monkeypatch.setattr("controlplane.server.web.job_answers.explain", lambda *_, **__: 1 / 0)
    async with served(Bench(node("n"), pod(cpu=5))) as server:
        answer = await server.why("pod/p")
    assert (answer["state"], answer["reason"], answer["changes"]) == ("Parked", "Resources", [])
    assert "There are no details now" in answer["summary"]


@pytest.mark.parametrize("path", ["nothing", "what-if", "namespaces/%FF/pods/%00/why", "namespaces/ns/%2E./(/why"])
async def test_what_does_not_exist_is_said_in_json(path):
    async with served(busy()) as server:
        status, body = await server.ask(path)
    assert (status, list(body)) == (404, ["error"])


async def test_gpus_that_only_dra_offers_are_counted():
    cards = [dra.device("d0"), dra.device("d1"), dra.device("d2", type="gpu"), dra.device("part", type="mig")]
    bench = Bench(
        [node("n"), dra.device_class(), dra.published("n", *cards)],
        dra.published("n", 5, name="nics", driver="net.example.com"),
        dra.allocated(dra.resource_claim("c"), "n", "d0", "d1"),
        owned([pod(name, on="n", **dra.naming("c")) for name in "ab"], "Job", "shares"),
    )
    async with served(bench) as server:
        [row] = (await server.get("nodes"))["items"]
    assert (row["gpus"], row["jobs"][0]["gpus"]) == ({"total": 3, "used": 2, "held": 0}, 2)


def leaving(made):
    return made | {"metadata": made["metadata"] | {"deletionTimestamp": "2030-01-01T00:00:00Z"}}


async def test_work_that_is_leaving_says_so_and_keeps_its_name():
    rolled = owned([leaving(pod("old", on="n")), pod("new", on="n")], "Job", "rolled")
    async with served(Bench(node("n"), [*map(leaving, gang("g", 2, on="n"))], rolled, pod(cpu=4))) as server:
        whole, part, waiting = [await server.why(what) for what in ("gang/g", "job/rolled", "pod/p")]
    assert {each["name"]: each["terminating"] for each in waiting["holders"]} == {"g": True, "rolled": False}
    assert (whole["state"], whole["job"]["kind"]) == ("Bound", "Gang")
    assert ["being deleted" in each["summary"] for each in (whole, part)] == [True, False]


@pytest.mark.parametrize(
    ("made", "what", "wake"),
    [(workload("w", 1), "workload/w", "a queue is created"), (gang("g", 3, 2), "gang/g", "a pod joins its gang")],
)
async def test_what_wakes_a_job_includes_its_queue_and_its_gang(made, what, wake):
    async with served(Bench(node("n"), made)) as server:
        first, last = (await server.why(what))["wakesWhen"]
    assert (first.startswith(wake), last) == (True, "the job itself changes")


async def test_many_job_pages_take_one_process_at_a_time(monkeypatch):
    running, most = [], []

    async def run_in_child(work, *_, **__):
        running.append(work)
        await asyncio.sleep(0.02)
        most.append(len(running))
        return running.pop().func(*work.args)

    monkeypatch.setattr("controlplane.server.web.job_answers.run_in_child", run_in_child)
    async with served(Bench(node("n"), [pod(name, 5) for name in "abcd"])) as server:
        await asyncio.gather(*(server.why(f"pod/{name}") for name in "abcd"))
    assert most == [1] * 4
