"""Quota and nodes in one decision, and the order in which queues and tenants are served."""

from collections import Counter

import pytest

from cache.model.decision import Reason
from cache.model.quota_rules import QuotaRules
from tests.support.bench import Bench
from tests.support.bench_objects import GPU, VOLCANO, gang, group, members, node, pod, taint
from tests.support.bench_queues import (
    KUEUE,
    assigned,
    cohort,
    custom,
    flavor,
    kueue,
    pod_set,
    queued,
    volcano,
    workload,
)

POOLS = [flavor(name, nodeLabels={"pool": name}) for name in ("spot", "fixed")]


def flavors_of(bench, name):
    return [{resource: chosen for (chosen, resource), _ in each.each} for each in bench.admission(name).sets]


class TestAdmittedMeansItFits:
    def admitted(self):
        bench = Bench(node("a"), node("b"), kueue("q", 99), workload("w", 4, pods=2, ours=True))
        assert list(bench.run()) == ["w"]
        return bench

    def test_scattered_room_admits_nothing(self):
        bench = Bench(node("a", 6), node("b", 6), kueue("q", 99), workload("w", 4, pods=3, ours=True))
        assert (bench.run(), bench.why("w").reason) == ({}, Reason.RESOURCES)
        assert list(bench.apply(node("c")).run()) == ["w"]

    def test_another_schedulers_pods_need_quota_alone(self):
        assert list(Bench(kueue("q", 99), workload("w", 4, pods=3)).run()) == ["w"]

    def test_the_nodes_are_held_across_a_restart_and_its_pods_land_on_them(self):
        bench = self.admitted().apply(node("roomy", 3), pod("thief", 4))
        bench.restart()
        assert bench.run() == {}
        assert sorted(bench.apply(assigned("w-0", "w", 4), assigned("w-1", "w", 4)).run().values()) == ["a", "b"]
        assert bench.state.queues.accounts["ClusterQueue/q"].used() == {("any", "cpu"): 8000}

    def test_the_hold_ends_if_the_pods_never_come(self):
        bench = self.admitted().apply(pod("next", 4))
        assert (bench.wait(299).run(), list(bench.wait(2).run())) == ({}, ["next"])

    def test_a_pod_whose_node_has_gone_takes_another(self):
        bench = self.admitted().delete("a", kind="Node").apply(node("c"))
        assert list(bench.run()) == ["w"] and bench.admission("w").sets[0].nodes == (("c", 1), ("b", 1))
        assert sorted(bench.apply(assigned("w-0", "w", 4), assigned("w-1", "w", 4)).run().values()) == ["b", "c"]

    def test_partial_admission_takes_what_the_nodes_can(self):
        bench = Bench(node("a", 5), kueue("q", 99), workload("w", 1, pods=9, least=2, ours=True))
        assert (list(bench.run()), bench.admission("w").sets[0].nodes) == (["w"], (("a", 5),))

    def test_an_autoscaled_flavor_needs_no_node(self):
        pool = flavor("pool", {"rouse.scheduler/autoscaled": "true"}, nodeLabels={"pool": "x"})
        assert list(Bench(pool, kueue("q", {"pool": 4}), workload("w", 4, ours=True)).run()) == ["w"]


class TestFlavors:
    def test_one_whose_nodes_are_full_is_passed_over(self):
        nodes = node("s", 2, labels={"pool": "spot"}), node("f", 4, labels={"pool": "fixed"})
        bench = Bench(nodes, POOLS, kueue("q", {"spot": 99, "fixed": 99}), workload("w", 4, ours=True))
        assert (list(bench.run()), flavors_of(bench, "w")) == (["w"], [{"cpu": "fixed"}])

    @pytest.mark.parametrize("helps", [node("s", 4, labels={"pool": "spot"}), kueue("q", {"spot": 99, "fixed": 4})])
    def test_each_flavors_own_obstacle_wakes_it(self, helps):
        bench = Bench(node("f", 4, labels={"pool": "fixed"}), POOLS, kueue("q", {"spot": 99, "fixed": 2}))
        assert bench.apply(workload("w", 4, ours=True)).run() == {}
        assert list(bench.apply(helps).run()) == ["w"]

    @pytest.mark.parametrize(
        ("parts", "chosen"),
        [
            ({}, "fixed"),
            ({"tolerations": [{"key": "t", "operator": "Exists"}]}, "spot"),
            ({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"pool": "fixed", "other": "x"}}, "fixed"),
        ],
    )
    def test_taints_and_selectors_rule_flavors_out(self, parts, chosen):
        spot = flavor("spot", nodeLabels={"pool": "spot"}, nodeTaints=[taint()])
        bench = Bench(spot, POOLS[1], kueue("q", {"spot": 9, "fixed": 9}), workload("w", 1, **parts))
        assert (list(bench.run()), flavors_of(bench, "w")) == (["w"], [{"cpu": chosen}])

    def test_an_earlier_set_makes_way_for_a_later_one(self):
        sets = [pod_set(2, name="free"), pod_set(4, name="picky", nodeSelector={"pool": "spot"})]
        bench = Bench(POOLS, kueue("q", {"spot": 4, "fixed": 2}), workload("w", 0, sets=sets))
        assert (list(bench.run()), flavors_of(bench, "w")) == (["w"], [{"cpu": "fixed"}, {"cpu": "spot"}])

    def test_an_uncounted_resource_needs_no_quota(self):
        assert Bench(kueue("q", 4), workload("w", 1, gpu=1), rules=QuotaRules(excluded=("nvidia.com/",))).run()

    def test_pods_count_where_they_are_covered(self):
        bench = Bench(
            kueue("q", {"any": {"cpu": 99, "pods": 3, GPU: 1}}), workload("x", 1, pods=2), workload("y", 1, pods=2)
        )
        assert list(bench.run()) == ["x"]


class TestPodsInQueues:
    def test_a_gang_takes_its_minimum_and_what_else_the_quota_allows(self):
        bench = Bench(node("a", 99), volcano("q", capability=5), group("g", 2, queue="q"), members("g", "w", 9))
        assert len(bench.run()) == 5
        assert len(bench.apply(volcano("q", capability=6)).run()) == 1

    def test_a_mixed_gang_finds_the_members_that_its_quota_can_pay_for(self):
        pods = members("g", "big", 1, cpu=4), members("g", "small", 2)
        bench = Bench(node("a", 99), volcano("q", capability=4), group("g", 2, queue="q"), pods)
        assert sorted(bench.run()) == ["g-small-0", "g-small-1"]

    def test_a_rejection_at_a_parent_is_woken_by_a_sibling(self):
        queues = volcano("top", capability=4), volcano("x", parent="top"), volcano("y", parent="top")
        bench = Bench(node("a", 99), queues, queued("x0", 4, "x"), queued("y0", 4, "y"))
        assert list(bench.run()) == ["x0"]
        assert bench.why("y0").causes[0].text == "Queue/y has too little cpu left, within the limits of Queue/top"
        assert list(bench.finish("x0").run()) == ["y0"]

    def test_a_guarantee_is_withheld_while_idle_and_more_nodes_help(self):
        bench = Bench(node("a", 8), volcano("idle", guarantee=6, deserved=6), volcano("x"), queued("x0", 4, "x"))
        assert (bench.run(), bench.why("x0").reason) == ({}, Reason.RESOURCES)
        assert list(bench.apply(node("b", 2)).run()) == ["x0"]

    def test_a_group_is_charged_its_min_resources_until_its_pods_come(self):
        groups = [group(name, 2, queue="q", minResources={"cpu": "4"}) for name in "gh"]
        bench = Bench(node("a", 99), volcano("q", capability=6), groups)
        bench.run()
        assert [bench.get(name, VOLCANO).get("status") for name in "gh"] == [{"phase": "Inqueue"}, None]
        assert len(bench.apply(members("g", "w", 2, cpu=2)).run()) == 2
        bench.finish("g-w-0", "g-w-1").run()
        assert bench.get("h", VOLCANO)["status"] == {"phase": "Inqueue"}

    def test_an_invalid_queue_stops_its_subtree_alone_and_evicts_nothing(self):
        bench = Bench(node("a", 99), volcano("top"), volcano("x", parent="top"), volcano("y"), queued("x0", 1, "x"))
        bench.run()
        assert list(bench.apply(volcano("top", parent="x"), queued("x1", 1, "x"), queued("y0", 1, "y")).run()) == ["y0"]
        assert (bench.why("x1").reason, bench.running) == (Reason.QUEUE_INACTIVE, {"x0", "y0"})


def test_a_namespace_that_may_not_use_a_strict_queue_blocks_nobody():
    selector = {"matchExpressions": [{"key": "banned", "operator": "DoesNotExist"}]}
    queue = kueue("q", 4, queueingStrategy="StrictFIFO", namespaceSelector=selector, spaces=("ns", "bad"))
    banned = {"kind": "Namespace", "metadata": {"name": "bad", "labels": {"banned": "yes"}}}
    assert list(Bench(banned, queue, workload("bad/w", 1), workload("w", 1)).run()) == ["w"]


class TestOrder:
    def shares(self, bench):
        return Counter(name[0] for name in bench.run())

    def test_weights_divide_the_cluster_down_the_tree(self):
        queues = [volcano("left", weight=1), volcano("c", weight=1), volcano("a", parent="left", weight=3)]
        work = [queued(f"{name}{n}", 1, name) for name in "abc" for n in range(16)]
        assert self.shares(Bench(node("n", 16), queues, volcano("b", parent="left"), work)) == {"a": 6, "b": 2, "c": 8}

    def test_shares_are_of_the_dominant_resource(self):
        work = [(queued(f"a{n}", 1, "a", gpu=4), queued(f"b{n}", 3, "b", gpu=1)) for n in range(9)]
        assert self.shares(Bench(node("n", 9, 18), volcano("a"), volcano("b"), work)) == {"a": 3, "b": 2}

    def test_a_queues_priority_comes_before_its_share(self):
        work = [queued(f"{name}{n}", 1, name) for name in "ab" for n in range(4)]
        assert self.shares(Bench(node("n"), volcano("a", deserved=0), volcano("b", priority=1), work)) == {"b": 4}

    @pytest.mark.parametrize(("fair", "shares"), [({}, {"a": 6}), ({"fairSharing": {"weight": 2}}, {"a": 2, "b": 4})])
    def test_kueue_shares_fairly_when_asked(self, fair, shares):
        queues = cohort("c", 6), kueue("a", 0, cohort="c"), kueue("b", 0, cohort="c", **fair)
        assert self.shares(Bench(queues, [workload(f"{q}{n}", 1, q) for q in "ab" for n in range(6)])) == shares

    def test_work_within_its_quota_goes_before_an_older_borrower(self):
        bench = Bench(
            kueue("a", 0, cohort="c"), kueue("b", 4, cohort="c"), workload("a0", 4, "a", 9), workload("b0", 4, "b")
        )
        assert list(bench.run()) == ["b0"]

    def hog_and_newcomer(self, **newcomer):
        bench = Bench(node("n"), volcano("q"), queued("hog/first", 4, "q"), half_life=3600)
        bench.run()
        return bench.wait(600).apply(queued("hog/second", 4, "q", preemptionPolicy="Never", **newcomer))

    def test_past_use_orders_namespaces(self):
        bench = self.hog_and_newcomer().wait(1).apply(queued("new/p", 4, "q"))
        assert list(bench.finish("hog/first").run()) == ["new/p"]

    def test_but_priority_comes_first(self):
        bench = self.hog_and_newcomer(priority=1).apply(queued("new/p", 4, "q"))
        assert list(bench.finish("hog/first").run()) == ["hog/second"]

    def test_old_use_fades(self):
        bench = Bench(node("n"), volcano("q"), half_life=3600)
        for name, seconds, pause in (("old/p", 7200, 36000), ("recent/p", 60, 0)):
            bench.apply(queued(name, 4, "q")).run()
            bench.wait(seconds).delete(name).wait(pause)
        assert list(bench.apply(queued("recent/p", 4, "q"), queued("old/p", 4, "q")).run()) == ["old/p"]

    def test_namespaces_without_a_past_take_turns(self):
        work = [queued(f"{space}/p{n}", 1, "q") for space in "ab" for n in range(4)]
        assert self.shares(Bench(node("n"), volcano("q"), work, half_life=3600)) == {"a": 2, "b": 2}

    def test_kueues_usage_comes_before_priority_and_heeds_weights(self):
        queue = kueue("q", 6, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}, spaces="a")
        heavy = custom(KUEUE, "LocalQueue", "b/q", namespaced=True, clusterQueue="q", fairSharing={"weight": 2})
        work = [workload(f"{space}/w{n}", 1, priority=(space == "a" and 9) or 0) for space in "ab" for n in range(6)]
        assert self.shares(Bench(queue, heavy, work, half_life=3600)) == {"a": 2, "b": 4}

    def test_a_peers_queue_with_the_smaller_share_gets_the_freed_room(self):
        bench = Bench(node("n"), volcano("a"), volcano("b"), queued("a0", 2, "a", on="n"), peers=["Queue/b"])
        assert bench.apply(queued("a1", 2, "a"), queued("b0", 2, "b")).run() == {}
        assert list(bench.wait(2.1).run()) == ["a1"]

    def test_work_in_no_queue_competes_by_priority_and_age(self):
        work = queued("q0", 2, "q"), gang("g", 2), queued("q1", 2, "q"), pod("late", 2, priority=1)
        assert sorted(Bench(node("n", 6), volcano("q"), work).run()) == ["g-0", "g-1", "late", "q0"]


def test_a_node_that_lifts_the_cluster_past_the_roots_capability_wakes_what_guarantees_kept_out():
    queues = volcano("root", capability=6), volcano("other", guarantee=2), volcano("q")
    bench = Bench(node("a"), queues, queued("x", 2, "q", on="a"), queued("p", 2, "q"))
    assert bench.run() == {}
    assert list(bench.apply(node("b")).run()) == ["p"]
