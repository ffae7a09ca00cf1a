"""What `why` says of holders, reservations and its own limits."""

from cache.model.decision import Reason
from controlplane.insight.why import explain
from controlplane.planning.policy import Policy
from tests.support.bench import Bench
from tests.support.bench_objects import (
    GPU,
    manifest,
    node,
    pod,
)
from tests.support.bench_queues import kueue, queue_policy, queued, volcano, workload
from tests.support.served import owned
from tests.support.why_cases import ANN, CASES, HOUR, PREEMPTS, N, texts, why


def test_a_state_that_is_in_use_is_not_tried_with_other_nodes():
    bench = Bench(N, pod("x", 4, on="n"), pod())
    bench.run()
    assert "Nodes" not in [change["kind"] for change in why(bench, scratch=False)["changes"]]
    assert "Nodes" in [change["kind"] for change in why(bench)["changes"]]


def test_a_holder_is_what_its_user_made_and_tells_when_it_ends():
    running = owned([pod(f"t{i}", 2, on="n", notes=HOUR, priority=7) for i in range(2)], "Job", "train")
    bench = Bench(N, running, manifest("PriorityClass", "high", value=10), pod())
    bench.run()
    answer = why(bench)
    assert answer["holders"] == [
        {"namespace": "ns", "kind": "Job", "name": "train", "queue": None, "priority": 7}
        | {"holds": {"cpu": 4}, "endsBy": "2030-01-01T01:00:00Z", "reserved": False, "terminating": False}
    ]
    assert f"Give it PriorityClass high, of priority 10.{PREEMPTS}" in texts(answer)


def test_it_waits_for_the_work_that_ends_first_and_for_no_more_than_it_must():
    minutes = {"late": "9h", "soon": "1m", "next": "2m", "far": "3m"}
    running = [
        pod(name, 2, on="m" if name in ("late", "next") else "n", notes={"rouse.scheduler/run-time": time})
        for name, time in minutes.items()
    ]
    bench = Bench(N, node("m"), running, pod(cpu=4))
    bench.run()
    assert "Wait for Pod ns/far and Pod ns/soon to end." in texts(why(bench))


def test_one_with_a_reservation_is_told_so_and_what_would_start_it_sooner():
    bench = Bench(N, pod("web", on="n", notes=HOUR), pod(cpu=4))
    bench.run()
    bench.wait(601).run()
    answer = why(bench)
    assert answer["summary"].endswith("Room is reserved for it as it frees up.")
    assert [(each["needed"], each["available"]) for each in answer["shortfall"]] == [(4, 3)]
    assert f"Create a priority class of 1 or more, and give it that.{PREEMPTS}" in texts(answer)


def test_one_behind_its_users_other_jobs_is_told_the_first_that_counts():
    bench = Bench(kueue("q", 4), queue_policy(perUser={"maxWaiting": 1}), workload("x", 2))
    for made in (workload("bobs", 3), *(workload(*each, notes=ANN) for each in (("huge", 9), ("big", 4), ("w", 1)))):
        bench.wait(1).apply(made).run()
    assert why(bench, "w")["summary"].endswith("The first is Workload ns/big.")


def test_a_workload_takes_a_pods_priority_class_only_if_it_is_submitted_again():
    bench = Bench(kueue("q", 4, within="LowerPriority"), manifest("PriorityClass", "high", value=10), workload("x", 4))
    bench.run()
    bench.apply(workload("w", 1)).run()
    assert f"Submit it again with PriorityClass high, of priority 10.{PREEMPTS}" in texts(why(bench, "w"))


def test_no_priority_is_advised_that_would_only_preempt_its_own_replicas():
    bench = Bench(N, owned([pod("x", 4, on="n"), pod("p", 4)], "StatefulSet", "web"))
    bench.run()
    kinds = [change["kind"] for change in why(bench)["changes"]]
    assert "Nodes" in kinds and not any("Priority" in each for each in kinds)


def test_one_that_fits_is_said_to():
    bench = Bench(N, pod())
    assert why(bench)["summary"] == "It fits as things stand, and starts when its turn comes."


def test_without_time_there_is_still_advice():
    bench = Bench(N, pod(cpu=9))
    answer = explain(bench.state, bench.engine.backlog, Policy(), bench.job_key("p"), seconds=0)
    assert [change["verified"] for change in answer["changes"]] == [False]


def test_work_in_no_queue_that_has_the_room_of_a_guarantee_is_named():
    stranger = pod("stranger", 4, on="n", schedulerName="default-scheduler")
    bench = Bench(N, volcano("q", deserved=4), stranger, queued("p", 4, "q"))
    bench.run()
    answer = why(bench)
    assert "within its queue's guarantee, but work in no queue has the room" in answer["summary"]
    assert [each["name"] for each in answer["holders"]] == ["stranger"]


def test_a_job_is_not_told_to_wait_for_itself():
    replicas = owned([pod("a", 4, on="n"), pod("p", 4)], "StatefulSet", "db")
    bench = Bench(N, replicas)
    bench.run()
    assert not any("Wait" in text for text in texts(why(bench)))


def test_quota_that_is_reserved_for_the_job_itself_is_not_asked_for_again():
    bench = Bench(kueue("q", 4), workload("x", 2, run_time=7200), workload("w", 3))
    bench.run()
    bench.wait(601).run()
    assert bench.state.reservations.by_job
    assert "Raise the quota of ClusterQueue/q by 1 cpu in flavor any." in texts(why(bench, "w"))


def test_the_advice_allows_for_the_jobs_that_are_ahead():
    bench = Bench(kueue("q", 1), [workload(f"w{number}", 1) for number in range(290)])
    bench.run()
    said = texts(why(bench, "w289"))
    assert said[0] == "Wait for its turn, after 288 waiting jobs."
    assert "Raise the quota of ClusterQueue/q by 289 cpu in flavor any." in said


def test_only_a_job_that_would_not_fit_on_idle_nodes_is_told_that_it_never_can():
    case = next(each for each in CASES if each.reason is Reason.NETWORK_TOPOLOGY)
    bench = case.bench(case.before, case.job)
    bench.run()
    assert why(bench, case.job[-1]["metadata"]["name"])["summary"] == (
        "It can never fit on the present nodes: even with nothing running, "
        "the largest network domain has room for only 2 of its 3 pods."
    )
    bench = Bench(N, pod("x", on="n"), pod("p", 4), pod("huge", 5))
    bench.run()
    assert ["never" in why(bench, name)["summary"] for name in ("p", "huge")] == [False, True]


def test_a_job_that_lacks_quota_and_is_larger_than_any_node_is_told_both():
    queues = [kueue(name, {"any": {GPU: 16}}, cohort="c", reclaim="Any") for name in "ab"]
    bench = Bench(
        [node(f"n{number}", 8, 8) for number in range(4)], queues, workload("runs", 0, "a", pods=3, gpu=8, ours=True)
    )
    bench.run()
    bench.apply(workload("giant", 0, "b", gpu=12, ours=True)).run()
    answer = why(bench, "giant")
    assert answer["summary"].startswith("It can never fit on the present nodes")
    assert "Request 8 nvidia.com/gpu instead of 12 in each pod." in texts(answer)


def test_a_misspelt_queue_is_mended_to_the_most_similar():
    bench = Bench(kueue("speech", 1), kueue("vision", 1), workload("w", 1, "visoin"))
    bench.run()
    assert "Submit it to LocalQueue vision." in texts(why(bench, "w"))
