"""What a job's timeline tells, what it costs, and which trace the job belongs to."""

import pytest

from cache.ledger.entry import Entry
from controlplane.telemetry import stories
from controlplane.telemetry.story import FIRST_KEPT, LAST_KEPT
from tests.support.bench import EPOCH
from tests.support.bench_objects import gang, group, members, node, pod, taint
from tests.support.bench_queues import assigned, kueue, volcano, workload
from tests.support.witnessed import Witnessed

TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def started(*objects, **options):
    bench = Witnessed(objects, **options)
    bench.run()
    return bench


def test_a_pod_is_rejected_woken_with_the_cause_and_bound():
    bench = started(node("a", 2), pod("old", 2, on="a"), pod("p", 2))
    bench.wait(60).delete("old").run()
    assert [(each.time - EPOCH, each.event, each.reason) for each in bench.moments("p")] == [
        (0, "created", ""),
        (0, "rejected", "Resources"),
        (60, "woken", ""),
        (60, "planned", ""),
        (60, "bound", ""),
    ]
    assert bench.details("p", "woken") == ["a node that it may use has room for a pod (a)"]
    assert bench.details("p", "bound") == ["on a"]


def test_each_wake_has_its_own_cause():
    bench = started(node("a", 2, taints=[taint()]), pod("old", 2, on="a"), pod("p", 2))
    bench.apply(node("a", 2)).run()
    bench.patch("p", spec={"containers": pod("p", 0)["spec"]["containers"]}).run()
    assert bench.events("p") == "created rejected woken rejected woken planned bound"
    first, second = bench.details("p", "woken")
    assert ("node" in first, second) == (True, "it or its queue changed")


def test_the_watchdog_is_named_as_a_cause():
    bench = started(pod("p"), watchdog=10)
    bench.wait(11).run()
    assert bench.details("p", "woken") == ["the watchdog tried it again"]


def test_a_class_is_rejected_and_woken_without_a_moment_for_each_job_yet_each_tells_its_story():
    names = [f"p{number}" for number in range(300)]
    bench = started(node("a", 1), [pod(name) for name in names])
    for name in names[:5]:
        bench.wait(1).delete(name).run()
    assert len(bench.heard) < 40
    assert bench.events("p299") == "created rejected passed"
    [passed] = bench.details("p299", "passed")
    assert passed.startswith("jobs like it were woken 5 times, and its turn did not come; last cause: a node that")
    assert bench.moments("p299")[1].time == EPOCH
    assert bench.events("p5") == "created rejected passed woken rejected woken planned bound"


def test_a_job_that_was_never_tried_has_each_rejection_of_its_class_from_its_coming():
    bench = started(pod("first", 2))
    bench.wait(5).apply(pod("second", 2)).run()
    bench.wait(5).apply(node("a", 2), pod("old", 2, on="a")).run()
    rejections = [(each.time - EPOCH, each.reason) for each in bench.moments("second") if each.event == "rejected"]
    assert rejections == [(5, "NoNodes"), (10, "Resources")]


def test_a_job_that_is_never_tried_hears_of_the_wake_that_led_to_its_next_rejection():
    bench = started(pod("first", 2), pod("second", 2))
    bench.wait(5).apply(node("a", 2), pod("old", 2, on="a")).run()
    key = bench.job_key("second")
    bench.wait(5).delete("second").run()
    heard = [moment for whose, moment in bench.heard if whose == key]
    times = [(each.time - EPOCH, each.event) for each in heard]
    assert times == [(0, "rejected"), (5, "passed"), (5, "rejected"), (10, "removed")]
    assert heard[1].detail.endswith(bench.details("first", "woken")[0])


def test_the_wakes_of_classes_that_are_gone_are_forgotten():
    bench = started(node("a", 1), pod("p0"))
    for number in range(20):
        bench.apply(pod(f"p{number + 1}")).run()
        bench.delete(f"p{number}").run()
    assert "woken" in bench.events("p20")
    assert len(bench.timelines._classes._wakes) <= 2


def test_a_preemption_shows_in_both_timelines_also_after_a_restart():
    bench = started(node("a"), pod("low", 4))
    bench.restart()
    bench.lingering.add("low")
    bench.wait(5).apply(pod("high", 4, priority=10)).run()
    assert bench.events("low") == "created bound preempted"
    assert bench.details("low", "preempted") == [bench.told["low"][1]]
    bench.timelines.committed(Entry(list(bench.state.reservations.by_job.values())))
    bench.delete("low").run()
    assert sorted(bench.events("high").split()[1:3]) == ["held", "rejected"]
    assert bench.events("high").split()[-3:] == ["woken", "planned", "bound"]
    assert [moment.event for _, moment in bench.heard].count("preempted") == 1


def test_a_gang_has_one_timeline_however_many_members_come():
    bench = started(node("a"), node("b"))
    for member in gang("g", 8):
        bench.apply(member).run()
    assert bench.events("g-0") == bench.events("g-7") == "created rejected woken planned bound"
    assert bench.details("g-0", "bound") == ["8 pods on 2 nodes"]


def test_a_workload_and_its_pods_are_one_story_and_one_trace():
    bench = started(node("a"), kueue("q", 2), workload("old", 2), workload("w", 2))
    bench.wait(5).delete("old", kind="Workload").run()
    bench.wait(5).apply(assigned("p", "w", 2)).run()
    assert bench.events("w") == "created rejected woken planned admitted bound"
    assert bench.events("p") == "created rejected woken planned admitted planned bound"
    assert bench.details("w", "woken") == ["ClusterQueue/q has enough cpu left"]
    assert bench.trace_id("p") == bench.trace_id("w")
    bench.restart()
    assert bench.events("w") == bench.events("p") == "created admitted bound"


def test_an_evicted_workload_goes_on_in_the_same_timeline():
    bench = started(kueue("q", 2, within="LowerPriority"), workload("low", 2))
    bench.lingering.add("low")
    bench.wait(5).apply(workload("high", 2, priority=10)).run()
    bench.wait(5).patch("low", "Workload", status=None).run()
    bench.wait(5).delete("high", kind="Workload").run()
    events = bench.events("low")
    assert events.startswith("created planned admitted preempted evicted released rejected")
    assert events.endswith("woken planned admitted")


def test_an_aborted_claim_and_a_pause_after_an_error_are_told():
    bench = Witnessed(node("a"), pod("p"))
    [claim] = bench.decide()
    bench.engine.back_off(claim.uid, bench.now, "the bind failed")
    bench.release(claim).timelines.committed(Entry(released=[claim]))
    bench.wait(2).run()
    assert bench.events("p") == "created planned deferred aborted planned bound"


def test_a_peer_shows_what_the_pod_was_told_and_tells_nobody():
    told = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "No room."}]}
    bench = started(pod("p") | {"status": told}, peers={"ns"})
    assert (bench.events("p"), bench.details("p", "rejected")) == ("created rejected", ["No room."])
    bench.patch("p", spec={"nodeName": "a"}).run()
    assert (bench.events("p").endswith("bound"), bench.heard) == (True, [])


def test_a_long_timeline_keeps_its_beginning_and_its_end():
    bench = started(pod("p"), watchdog=10)
    for _ in range(100):
        bench.wait(11).run()
    assert len(bench.moments("p")) == FIRST_KEPT + LAST_KEPT + 2
    assert bench.details("p", "omitted") == [f"{201 - FIRST_KEPT - LAST_KEPT} moments"]


@pytest.mark.parametrize("kept", [10, stories.STARTED_KEPT])
def test_memory_is_flat_under_churn(monkeypatch, kept):
    monkeypatch.setattr(stories, "STARTED_KEPT", kept)
    bench = started(node("a", 3), kueue("q", 1))
    for number in range(30):
        pods = [pod(f"runs{number}"), pod(f"waits{number}", 9), *gang(f"g{number}", 2), *gang(f"big{number}", 2, cpu=9)]
        bench.apply(pods, workload("runs", 1), workload("waits", 1)).run()
        bench.delete(*(each["metadata"]["name"] for each in pods)).delete("runs", "waits", kind="Workload").run()
    assert len(bench.timelines) <= 10
    assert [moment.event for _, moment in bench.heard].count("removed") == 90


def test_each_job_has_its_own_trace_which_outlasts_a_restart():
    bench = started(pod("a"), pod("b"), gang("g", 2), group("h", 2), members("h", "w", 2))
    names = "a", "b", "g-0", "g-1", "h-w-0", "h-w-1"
    before = [bench.trace_id(name) for name in names]
    bench.restart(lambda objects: reversed(list(objects)))
    assert ([bench.trace_id(name) for name in names], len(set(before))) == (before, 4)
    bench.delete("a", "g-0", "g-1").wait(5).apply(pod("a"), gang("g", 2)).run()
    assert {bench.trace_id("a"), bench.trace_id("g-0")}.isdisjoint(before)


@pytest.mark.parametrize(
    ("given", "continued"),
    [
        (f"00-{TRACE}-{SPAN}-01", True),
        (f"00-{TRACE}-{SPAN}-00", True),
        (f"01-{TRACE}-{SPAN}-01-later", True),
        (f"00-{TRACE}-{SPAN}-01-later", False),
        (f"ff-{TRACE}-{SPAN}-01", False),
        (f"00-{TRACE.upper()}-{SPAN}-01", False),
        (f"00-{'0' * 32}-{SPAN}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (f"00-{TRACE}-{SPAN}-01\n", False),
        (f"00-{TRACE}-{SPAN}", False),
        ("\N{SNOWMAN}" * 999, False),
        (7, False),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_traceparent_is_continued_if_it_is_good_and_never_stops_the_job(given, continued):
    bench = started(node("a"), pod("p", notes={"traceparent": given}))
    assert (bench.trace_id("p") == TRACE, bench.running) == (continued, {"p"})


def test_a_group_and_a_workload_pass_their_traceparent_to_their_pods():
    notes = {"traceparent": f"00-{TRACE}-{SPAN}-01"}
    traced = group("g", 2)
    traced["metadata"]["annotations"] = notes
    bench = started(traced, members("g", "w", 2), kueue("q", 2), workload("w", 1, notes=notes), assigned("p", "w", 1))
    assert bench.trace_id("g-w-1") == bench.trace_id("p") == TRACE


def test_a_volcano_group_keeps_its_admission_when_its_pods_come():
    bench = started(node("a"), volcano("q", capability=2), group("g", 2, queue="q", minResources={"cpu": "2"}))
    queued = bench.trace_id("g")
    bench.wait(5).apply(members("g", "w", 2)).run()
    assert (bench.events("g-w-0"), bench.trace_id("g-w-0")) == ("created planned admitted planned bound", queued)
