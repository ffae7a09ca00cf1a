"""What an admitted workload keeps and is charged while its pods and its queues change."""

import pytest

from tests.support.bench import Bench
from tests.support.bench_objects import VOLCANO, group, node, pod
from tests.support.bench_queues import assigned, kueue, queued, volcano, workload
from tests.watchers.queues import objects as o
from watchers.readers.kueue_keys import ORIGIN_ANNOTATION
from watchers.workloads.origin import Origin

OF_NAMESPACE = {ORIGIN_ANNOTATION: Origin(via="Namespace").encoded()}


def cpus(bench, queue):
    bench.run()
    return sum(n for (_, name), n in bench.state.queues.accounts[queue].used().items() if name == "cpu") // 1000


def owned(obj, uid="job"):
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [{"uid": uid, "controller": True}]}}


class TestBetweenPods:
    @pytest.fixture
    def bench(self):
        """Its pods have run for longer than the hold's timeout, and another workload waits for their nodes."""
        bench = Bench(node("a"), node("b"), kueue("q", 99), workload("w", 4, pods=2, ours=True))
        bench.run()
        bench.apply(assigned("w-0", "w", 4), assigned("w-1", "w", 4), workload("later", 4, ours=True)).run()
        assert (bench.wait(1000).run(), bench.running) == ({}, {"w", "w-0", "w-1"})
        return bench

    @pytest.mark.parametrize("end", [Bench.finish, Bench.delete, lambda b, name: b.finish(name, phase="Failed")])
    def test_the_next_pod_gets_the_node(self, bench, end):
        left = bench.get("w-0")["spec"]["nodeName"]
        assert end(bench, "w-0").run() == bench.wait(299).run() == {}
        assert bench.apply(assigned("w-2", "w", 4)).run() == {"w-2": left}

    def test_the_node_is_given_up_if_no_pod_follows(self, bench):
        bench.finish("w-0").run()
        assert list(bench.wait(301).run()) == ["later"]
        assert not bench.state.workloads.pods_never_came(bench.job_key("w"))

    @pytest.mark.parametrize("order", [list, lambda objects: reversed(list(objects))])
    def test_the_node_is_kept_across_a_restart(self, bench, order):
        bench.finish("w-0").restart(order)
        assert bench.run() == {}
        assert list(bench.apply(assigned("w-2", "w", 4)).run()) == ["w-2"]

    @pytest.mark.parametrize("told_first", [True, False])
    def test_a_reclaimable_pod_leaves_its_node_to_others(self, bench, told_first):
        if not told_first:
            bench.finish("w-0").run()
        bench.patch("w", "Workload", status={"reclaimablePods": [{"name": "main", "count": 1}]})
        assert list(bench.finish("w-0").run()) == ["later"]

    @pytest.mark.parametrize("kind", ["Evicted", "Finished"])
    def test_a_workload_that_is_over_keeps_no_node(self, bench, kind):
        conditions = [*bench.get("w", "Workload")["status"]["conditions"], {"type": kind, "status": "True"}]
        assert list(bench.patch("w", "Workload", status={"conditions": conditions}).delete("w-0").run()) == ["later"]


def test_a_resize_is_charged_and_what_a_pod_was_born_with_is_not():
    bench = Bench(node("a", 64), kueue("q", 3), workload("w", 1, ours=True))
    bench.run()
    assert cpus(bench.apply(assigned("p", "w", 2)), "ClusterQueue/q") == 1
    assert bench.apply(assigned("p", "w", 30, on="a"), workload("later", 1)).run() == {}
    assert cpus(bench, "ClusterQueue/q") == 29
    assert list(bench.apply(assigned("p", "w", 2, on="a")).run()) == ["later"]


class TestAQueuedJobsOwnGroup:
    def bench(self):
        return Bench(node("a", 9), o.tree(o.leaf("team", "ns", max={"cpu": 3})))

    @pytest.mark.parametrize("step", [1, -1])
    def test_is_charged_no_min_resources(self, step):
        bench = self.bench()
        for each in [workload("w", 2, notes=OF_NAMESPACE), group("g", 2, minResources={"cpu": "2"})][::step]:
            bench.apply(owned(each)).run()
        assert (bench.get("g", VOLCANO)["status"]["phase"], bool(bench.admission("w"))) == ("Inqueue", True)
        assert cpus(bench, "ElasticQuotaTree/team") == 2

    def test_that_of_another_job_does(self):
        bench = self.bench()
        bench.apply(owned(workload("w", 2, notes=OF_NAMESPACE))).run()
        bench.apply(owned(group("g", 2, minResources={"cpu": "2"}), "other")).run()
        assert "status" not in bench.get("g", VOLCANO)


class TestEditsOfTheTree:
    def test_a_renamed_leaf_keeps_its_charges(self):
        jobs = [workload(name, 2, notes=OF_NAMESPACE) for name in "ab"]
        bench = Bench(o.tree(o.leaf("old", "ns", max={"cpu": 2})), jobs)
        assert list(bench.run()) == ["a"]
        assert bench.apply(o.tree(o.leaf("new", "ns", max={"cpu": 2}))).run() == {}
        bench.restart()
        assert cpus(bench, "ElasticQuotaTree/new") == 2
        assert list(bench.delete("a", kind="Workload").run()) == ["b"]

    def test_a_deleted_queue_counts_in_its_cohort_until_its_work_has_gone(self):
        bench = Bench(kueue("x", 2, cohort="c"), kueue("y", 2, cohort="c"), workload("a", 4, "x"))
        bench.run()
        assert bench.apply(workload("b", 2, "y")).delete("x", kind="ClusterQueue").run() == {}
        assert list(bench.delete("a", kind="Workload").run()) == ["b"]
        assert "ClusterQueue/x" not in bench.state.queues.accounts


class TestElasticQuotas:
    OWN = o.elastic_quota("ns", min={"cpu": 4}, max={"cpu": 4})

    @pytest.mark.parametrize("other", [{"min": {"memory": "-1Gi"}}, {"min": {"memory": 1}}, {"max": {"memory": 1}}])
    def test_what_a_neighbour_names_binds_only_the_neighbour(self, other):
        bench = Bench(node("a", more={"memory": 9}), self.OWN, o.elastic_quota("other", **other))
        assert list(bench.apply(pod(more={"memory": 4}), pod("other/p", 0, more={"memory": 2})).run()) == ["p"]

    def test_use_of_an_unnamed_resource_takes_nothing_from_a_neighbours_min(self):
        bench = Bench(node("a", more={"memory": 9}), self.OWN, o.elastic_quota("other", min={"memory": 2}))
        bench.apply(pod(more={"memory": 4}, on="a"), pod("other/p", 0, more={"memory": 2}))
        assert (list(bench.run()), bench.evicted) == (["other/p"], [])

    def test_the_work_of_an_invalid_one_takes_nothing_from_a_neighbours_min(self):
        broken = o.elastic_quota("other", min={"cpu": 1}, max={"cpu": 0})
        bench = Bench(node("a", 9), self.OWN, broken, pod("other/p", 4, on="a"), pod("p", 4))
        assert (list(bench.run()), bench.evicted) == (["p"], [])

    def test_volcanos_default_queue_is_no_way_around_one(self):
        bench = Bench(node("a", 64), volcano("default"), self.OWN)
        assert list(bench.apply(queued("p", 5, "default"), queued("free/p", 5, "default")).run()) == ["free/p"]


def test_an_evicted_pod_takes_no_assignment_of_the_next_grant():
    bench = Bench(node("a"), node("b"), kueue("q", 99), workload("w", 4, ours=True))
    bench.run()
    bench.apply(assigned("old", "w", 4)).run()
    bench.terminate("old").patch("w", "Workload", status=None).run()
    assert bench.admission("w").sets[0].nodes == (("b", 1),)
    bench.delete("old").apply(pod("other", 4))
    assert (bench.run(), bench.apply(assigned("new", "w", 4)).run()) == ({"other": "a"}, {"new": "b"})
