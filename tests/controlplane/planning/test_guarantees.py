"""A guarantee holds, and reclaiming it costs as little as it can."""

from collections import Counter

import pytest

from tests.support.bench import Bench
from tests.support.bench_objects import group, members, node, pod
from tests.support.bench_queues import SHIELDED, VOLCANO, custom, kueue, queued, volcano, workload

GPU = "nvidia.com/gpu"
MARKS = [
    "volcano.sh/preemptable",
    "quota.scheduling.alibabacloud.com/preemptible",
    "quota.scheduling.koordinator.sh/preemptible",
]


def deserving(name, **amounts):
    return custom(VOLCANO, "Queue", name, deserved={key.replace("gpu", GPU): str(n) for key, n in amounts.items()})


def by_first_letter(bench):
    return Counter(name[0] for name in bench.running)


def one_after_another(bench, *objects, apart=100):
    for obj in objects:
        bench.wait(apart).apply(obj).run()
    return bench


@pytest.mark.parametrize("crowded_nodes", [1, 40])
def test_the_borrower_that_blocks_a_whole_node_goes_though_others_are_newer(crowded_nodes):
    hosts = [f"n{number}" for number in range(crowded_nodes)]
    bench = Bench([node(name, 8) for name in ("alone", *hosts)], volcano("a", deserved=8))
    bench.apply(volcano("b", deserved=8 * crowded_nodes), queued("old", 4, "b", on="alone")).wait(100)
    bench.apply([queued(f"{host}-{n}", 4, "b", on=host) for host in hosts for n in range(2)]).run()
    assert (bench.apply(queued("mine", 8, "a")).run(), bench.evicted) == ({"mine": "alone"}, ["old"])


def test_the_small_victim_goes_before_the_large_one_that_ends_the_borrowing():
    bench = Bench(node("n", 8), volcano("a", deserved=8), volcano("b", deserved=5))
    one_after_another(bench, queued("small", 2, "b"), queued("large", 6, "b"))
    assert list(bench.apply(queued("mine", 8, "a")).run()) == ["mine"]


def test_a_reclaim_that_no_permitted_set_allows_is_known_to_be_impossible():
    hosts = [f"n{number}" for number in range(40)]
    bench = Bench([node(name, 8) for name in hosts], volcano("a", deserved=8), volcano("b", deserved=8 * 40 - 4))
    bench.apply([queued(f"{host}-{n}", 4, "b", on=host) for host in hosts for n in range(2)], queued("p", 8, "a"))
    assert (bench.run(), bench.evicted, bench.engine.searches.limits_reached) == ({}, [], {})


def test_borrowing_what_is_plentiful_does_not_cost_what_is_deserved():
    bench = Bench(node("n", 64, 2), deserving("x", cpu=8, gpu=1), deserving("y", cpu=2, gpu=1), deserving("z", cpu=2))
    one_after_another(bench, queued("z", 1, "z", gpu=1), queued("y", 16, "y", gpu=1), queued("x", 1, "x", gpu=1))
    assert bench.evicted == ["z"]


def test_across_queues_the_set_that_loses_least_goes():
    bench = Bench([node(f"n{number}", 64, 8) for number in range(3)], deserving("own", gpu=8))
    bench.apply(deserving("large", gpu=0), deserving("small", gpu=4), group("g", 2, queue="large"))
    bench.apply(members("g", "w", 2, gpu=8), [queued(f"s{n}", 1, "small", gpu=4) for n in range(2)]).run()
    bench.wait(3600).apply(queued("p", 1, "own", gpu=2)).run()
    assert [name[0] for name in bench.evicted] == ["s"]


def test_two_young_victims_go_before_one_that_has_run_for_long():
    bench = Bench(node("a", 4), node("b", 4), pod("old", 4, on="a")).wait(7200)
    bench.apply(pod("x", 2, on="b"), pod("y", 2, on="b")).wait(10).apply(pod("urgent", 4, priority=1)).run()
    assert sorted(bench.evicted) == ["x", "y"]


def test_a_gang_that_borrows_only_by_a_spare_pod_is_not_reclaimed_whole():
    red = group("red", 2, queue="red"), members("red", "w", 3, cpu=2)
    bench = Bench(node("n", 8), volcano("red", deserved=4), volcano("blue", deserved=4), pod("web", 2, on="n"), *red)
    assert len(bench.run()) == 3
    assert bench.apply(queued("big", 4, "blue")).run() == {}
    assert bench.evicted == []
    assert list(bench.delete("web").run()) == ["big"]
    assert len(bench.evicted) == 1


class TestNonPreemptibleWork:
    @pytest.mark.parametrize("mark", MARKS)
    def test_it_stays_within_the_guarantee(self, mark):
        red = [queued(f"r{n}", 2, "red", notes={mark: "false"}) for n in range(3)]
        bench = Bench(node("n", 6), volcano("red", deserved=2), volcano("blue", deserved=4), red)
        assert list(bench.run()) == ["r0"]
        assert "non-preemptible work may use only the guarantee of Queue/red" in bench.why("r1").message
        assert list(bench.delete("r0").run()) == ["r1"]

    def test_so_does_a_workload_and_other_work_still_borrows(self):
        bench = Bench(kueue("a", 2, cohort="c"), kueue("b", 4, cohort="c"))
        bench.apply([workload(f"w{n}", 2, "a", notes=SHIELDED) for n in range(2)], workload("plain", 2, "a"))
        assert list(bench.run()) == ["w0", "plain"]

    def test_one_marked_member_makes_its_whole_gang_count(self):
        gang = (
            group("g", 3, queue="red"),
            members("g", "w", 2),
            pod("head", notes=SHIELDED | {"scheduling.k8s.io/group-name": "g"}),
        )
        assert Bench(node("n", 6), volcano("red", deserved=2), volcano("blue", deserved=4), gang).run() == {}

    def test_it_may_have_the_cpu_that_goes_with_guaranteed_gpus(self):
        queues = deserving("red", gpu=1), deserving("blue", cpu=4, gpu=1)
        assert Bench(node("n", 8, 2), queues, queued("p", 2, "red", gpu=1, notes=SHIELDED)).run()

    def test_a_mark_that_is_added_to_a_borrower_keeps_nobody_from_their_guarantee(self):
        bench = Bench(node("n", 4), volcano("red", deserved=2), volcano("blue", deserved=2), queued("r", 4, "red"))
        bench.run()
        bench.patch("r", metadata={"annotations": SHIELDED})
        assert list(bench.apply(queued("b", 2, "blue")).run()) == ["b"]


def test_a_job_that_comes_within_its_guarantee_passes_a_borrowers_reservation():
    bench = Bench(kueue("a", 2, cohort="c"), kueue("b", 2, cohort="c"), kueue("c", 4, cohort="c"))
    bench.apply(workload("running", 3, "b"), workload("other", 3, "b"), workload("borrower", 6, "b")).run()
    bench.wait(1).apply(workload("mine", 4, "a")).wait(700).run()
    assert bench.hold("borrower")
    assert list(bench.apply(kueue("a", 4, cohort="c")).run()) == ["mine"]


class TestWeightsAlone:
    def test_they_give_a_share_that_is_reclaimed(self):
        bench = Bench(node("n", 8), volcano("early"), volcano("late"), [queued(f"e{n}", 1, "early") for n in range(8)])
        bench.run()
        bench.apply([queued(f"l{n}", 1, "late") for n in range(8)]).run()
        assert by_first_letter(bench) == {"e": 4, "l": 4}

    def test_an_idle_queues_share_goes_to_the_others_by_weight(self):
        bench = Bench(node("n", 12), volcano("a"), volcano("b", weight=2), volcano("idle", weight=9))
        one_after_another(bench, *([queued(f"{name}{n}", 1, name) for n in range(12)] for name in "ab"))
        assert by_first_letter(bench) == {"a": 4, "b": 8}

    @pytest.mark.parametrize("size", [8, 400])
    def test_they_divide_the_pods_above_the_gangs_minimums_with_no_eviction(self, size):
        gangs = [(group(name, 1, queue=name), members(name, "w", size, cpu=1)) for name in ("light", "heavy")]
        nodes = [node(f"n{number}", 4) for number in range(size // 4)]
        bench = Bench(nodes, volcano("light"), volcano("heavy", weight=3), gangs)
        bench.run()
        assert by_first_letter(bench) == {"l": size // 4, "h": 3 * size // 4}
        assert len(bench.evicted) <= size // 64

    def test_gangs_of_one_queue_share_by_their_dominant_resource(self):
        gangs = [(group(name, 1, queue="q"), members(name, "w", 8, cpu=cpu)) for name, cpu in (("a", 1), ("b", 2))]
        bench = Bench(node("n", 8), volcano("q"), gangs)
        bench.run()
        assert by_first_letter(bench) == {"a": 4, "b": 2}
