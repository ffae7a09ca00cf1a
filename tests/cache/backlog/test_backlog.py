from dataclasses import replace
from random import Random

import pytest

from cache.heap import KeyedHeap, pop_due
from controlplane.scheduler import engine
from tests.support.bench import Bench
from tests.support.bench_objects import (
    claim,
    far,
    gang,
    group,
    members,
    near,
    node,
    pod,
    taint,
    term,
    volume,
)


@pytest.mark.parametrize("jobs", [500, pytest.param(50_000, marks=pytest.mark.slow)])
def test_identical_jobs_cost_one_evaluation_whatever_their_labels(jobs):
    bench = Bench(node("n", 1), pod("x", on="n", affinity=far(term("web"))), pod())
    first = bench.state.pods[bench.job_key("p")]
    for i in range(jobs):
        bench.state.put_pod(replace(first, uid=str(i), namespace=f"ns{i % 7}", version=9 + i, labels={"job": str(i)}))
    assert (bench.run(), bench.evaluations, bench.engine.backlog.count(parked=True)) == ({}, 1, jobs + 1)
    assert (bench.apply(pod("late")).run(), bench.evaluations) == ({}, 1)
    assert (bench.apply(node("m", 1)).run(), bench.evaluations) == ({"p": "m"}, 3)


def test_identical_gangs_cost_one_evaluation():
    bench = Bench(node("n", 1), [gang(f"g{i}", 2) for i in range(20)])
    assert (bench.run(), bench.evaluations) == ({}, 1)


def test_a_freed_node_wakes_only_the_best_jobs_that_it_helps():
    too_big = [pod(f"big{i}", 200 + i, priority=9) for i in range(20)]
    fitting = [pod(f"p{i}", 40 + i, priority=i % 5, preemptionPolicy="Never") for i in range(20)]
    bench = Bench(node("n", 100), pod("x", 100, on="n"), too_big, fitting)
    assert (bench.run(), bench.evaluations) == ({}, 40)
    assert (bench.delete("x").run(), bench.evaluations) == ({"p4": "n", "p9": "n"}, 42)


def test_room_freed_on_many_nodes_at_once_or_bit_by_bit_adds_up():
    names = [f"n{i}" for i in range(100)]
    bench = Bench([node(name, 1) for name in names], [pod(name, on=name) for name in names], gang("g", 90))
    assert bench.run() == {}
    assert bench.delete(*names[:70]).run() == {}
    assert [len(bench.delete(name).run()) for name in names[70:90]] == [0] * 19 + [90]
    assert bench.evaluations == 2


def test_a_reason_of_one_job_or_namespace_is_not_shared():
    ours = [claim(to="pv"), volume(), pod("web", app="web", on="n"), group("g", 1)]
    pods = [
        [
            pod(f"{ns}/mounts", claims=["data"]),
            pod(f"{ns}/near", affinity=near(term("web"))),
            members(f"{ns}/g", "w", 1),
        ]
        for ns in ("other", "ns")
    ]
    bench = Bench(
        node("n", 9, zone="1"),
        ours,
        pods,
        gang("a", 2, 1),
        gang("b", 2, 1),
        pod("bad", notes={"rouse.scheduler/run-time": "soon"}),
        pod(),
    )
    assert sorted(bench.run()) == ["g-w-0", "mounts", "near", "p"]
    for name, own in (("a-0", "ns/a"), ("b-0", "ns/b"), ("other/g-w-0", "other/g")):
        assert own in bench.why(name).message


@pytest.mark.parametrize("waiting", [[pod(cpu=9)], gang("g", 9, cpu=4), [pod(ports=[{"hostPort": 80}], cpu=9)]])
def test_new_nodes_do_not_change_what_pending_pods_are_told(waiting):
    bench = Bench(node("n"), node("busy"), pod("x", on="busy", ports=[{"hostPort": 80}]), waiting, watchdog=10)
    bench.run()
    assert bench.engine.backlog.take_news()
    for added in (node("m"), node("tainted", taints=[taint()]), node("cordoned", unschedulable=True)):
        assert (bench.apply(added).wait(10).run(), bench.engine.backlog.take_news()) == ({}, [])


def test_a_reason_that_has_become_untrue_is_news():
    bench = Bench(node("n", unschedulable=True), pod(cpu=9))
    bench.run()
    bench.engine.backlog.take_news()
    bench.apply(node("n")).run()
    assert (bench.engine.backlog.take_news(), bench.why().causes[0].text) == ([bench.job_key("p")], "Insufficient cpu")


def test_a_ranking_agrees_with_sorting():
    rng, ranking, ranks = Random(1), KeyedHeap(), {}
    for _ in range(2000):
        key = rng.randrange(30)
        if rng.random() < 0.3:
            ranking.discard(key)
            ranks.pop(key, None)
        else:
            ranks[key] = rng.random()
            ranking.put(key, ranks[key])
    assert pop_due(ranking, 0.5) == sorted((key for key in ranks if ranks[key] <= 0.5), key=ranks.get)
    assert len(ranking) == sum(rank > 0.5 for rank in ranks.values())


def test_many_called_classes_take_several_turns_and_the_best_still_goes_first(monkeypatch):
    monkeypatch.setattr(engine, "REVIEWS_AT_ONCE", 10)
    waiting = [pod(f"p{i}", 100 - i, priority=i, preemptionPolicy="Never") for i in range(45)]
    bench = Bench(node("n", 100), pod("x", 100, on="n"), waiting)
    bench.run()
    bench.delete("x")
    assert [(bench.engine.step(0), bench.engine.lags) for _ in range(4)] == [([], True)] * 4
    assert [each.name for each in bench.engine.step(0)] == ["p44"]


def test_classes_that_stay_parked_are_tested_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(engine, "_TESTS_AT_ONCE", 10)
    elsewhere = [pod(f"p{i}", 1 + i, priority=1, nodeSelector={"pool": "none"}) for i in range(25)]
    bench = Bench(elsewhere, node("n", 1), pod("last", 2))
    bench.run()
    bench.apply(node("m", 2))
    assert [bench.engine.step(0) for _ in range(2)] == [[], []] and bench.engine.backlog.undecided
    assert [each.name for each in bench.engine.step(0)] == ["last"]


@pytest.mark.parametrize("portion", ["REVIEWS_AT_ONCE", "_TESTS_AT_ONCE"])
def test_classes_that_are_requeued_at_every_turn_starve_no_job_behind_them(monkeypatch, portion):
    elsewhere = [pod(f"p{i}", 1 + i, priority=1, nodeSelector={"pool": "none"}) for i in range(25)]
    bench = Bench(elsewhere, node("n", 1))
    bench.run()
    monkeypatch.setattr(engine, portion, 10)
    bench.apply(pod("last"))
    turns = [bench.apply(node("n", 1, labels={"turn": str(turn)})).engine.step(0) for turn in range(10)]
    assert [each.name for assumed in turns for each in assumed or ()] == ["last"]
