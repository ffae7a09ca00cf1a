"""Whatever runs is charged, once."""

import pytest

from cache.model.gang import GroupApi
from cache.model.quota_rules import DeviceMapping, DeviceSource, QuotaRules, Transformation
from tests.support.bench import Bench
from tests.support.bench_devices import (
    DRIVER,
    DeviceBench,
    claim_template,
    device,
    device_class,
    first_of,
    made_from,
    naming,
    option,
    published,
    resource_claim,
)
from tests.support.bench_objects import group, members, node
from tests.support.bench_queues import VOLCANO, assigned, custom, kueue, queued, volcano, workload

GPU = "nvidia.com/gpu"


def capped(**capability):
    return custom(VOLCANO, "Queue", "q", capability=capability)


def with_devices(*objects, **options):
    return DeviceBench(node("a", 32), device_class(), published("a", 8), claim_template("one"), objects, **options)


class TestDevices:
    def test_they_count_in_a_volcano_queue_by_class_before_and_after_a_restart(self):
        pods = [(resource_claim(f"c{n}"), queued(f"p{n}", 1, "q", **naming(f"c{n}"))) for n in range(4)]
        bench = with_devices(capped(**{"deviceclass/gpu": "2"}), pods)
        assert list(bench.run()) == ["p0", "p1"]
        bench.restart(reversed)
        assert (bench.run(), list(bench.delete("p0").run())) == ({}, ["p2"])

    def test_a_shared_claim_counts_once_for_as_long_as_any_user_runs(self):
        sharing = [queued(f"p{n}", 1, "q", **naming("shared")) for n in range(3)]
        other = resource_claim("other"), queued("other", 1, "q", **naming("other"))
        bench = with_devices(capped(**{"deviceclass/gpu": "1"}), resource_claim("shared"), sharing, other)
        assert list(bench.run()) == ["p0", "p1", "p2"]
        assert bench.delete("p0", "p1").run() == {}
        assert list(bench.delete("p2").run()) == ["other"]

    @pytest.mark.parametrize("by_mapping", [True, False])
    def test_they_count_in_a_cluster_queue_with_what_plugins_serve(self, by_mapping):
        rules = QuotaRules(mappings=(DeviceMapping("gpu", GPU),) * by_mapping)
        bench = with_devices(kueue("q", {"any": {"cpu": 99, GPU: 3}}), workload("plugin", 1, gpu=1), rules=rules)
        bench.apply([] if by_mapping else device_class(extendedResourceName=GPU))
        bench.apply([workload(f"w{n}", 1, **made_from("one")) for n in range(3)])
        assert list(bench.run()) == ["plugin", "w0", "w1"]

    def test_a_claim_that_maps_to_no_resource_waits_until_it_does(self):
        bench = with_devices(kueue("q", {"any": {"cpu": 9, GPU: 3}}), workload("w", 1, ours=True, **made_from("one")))
        assert bench.run() == {}
        assert "no quota for deviceclass/gpu" in bench.why("w").message
        assert list(bench.apply(device_class(extendedResourceName=GPU)).run()) == ["w"]

    def test_a_workload_waits_for_its_claim_template(self):
        bench = with_devices(
            kueue("q", {"any": {"cpu": 9, "deviceclass/gpu": 1}}), workload("w", 1, **made_from("late"))
        )
        assert (bench.run(), list(bench.apply(claim_template("late")).run())) == ({}, ["w"])

    def test_a_capacity_counts_as_the_largest_device_that_matches(self):
        mapping = DeviceMapping("gpu", "gpu-memory", (DeviceSource(False, "memory", DRIVER, ""),))
        bench = with_devices(kueue("q", {"any": {"cpu": 9, "gpu-memory": "100Gi"}}), rules=QuotaRules((mapping,)))
        bench.apply(published("a", device("x", "20Gi"), device("y", "40Gi")))
        assert list(bench.apply([workload(f"w{n}", 1, **made_from("one")) for n in range(3)]).run()) == ["w0", "w1"]

    def test_a_request_counts_as_its_largest_alternative(self):
        either = claim_template("either", first_of(option(1), option(2)))
        bench = with_devices(kueue("q", {"any": {"cpu": 9, "deviceclass/gpu": 3}}), either)
        assert len(bench.apply([workload(f"w{n}", 1, **made_from("either")) for n in range(3)]).run()) == 1


def test_a_transformation_replaces_its_input_in_a_cluster_queue():
    rules = QuotaRules(transformations=(Transformation(GPU, (("credits", 10 * 10**9),), replaces=True),))
    jobs = [workload(f"w{n}", 1, gpu=2) for n in range(3)]
    assert list(Bench(kueue("q", {"any": {"cpu": 9, "credits": 50}}), jobs, rules=rules).run()) == ["w0", "w1"]


class TestANamespacesOwnQuota:
    QUOTA = custom(
        "scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "e", namespaced=True, min={"cpu": "4"}, max={"cpu": "4"}
    )

    def test_it_holds_beside_a_volcano_queue_in_both_directions(self):
        bench = Bench(node("n", 32), self.QUOTA, volcano("q"), queued("named", 3, "q"), queued("more", 2, "q"))
        assert list(bench.run()) == ["named"]
        assert "its namespace's own quota, ElasticQuota/ns" in bench.why("more").message
        assert bench.apply(queued("plain", 2, "default")).run() == {}
        assert sorted(bench.delete("named").run()) == ["more", "plain"]

    def test_the_queues_own_limit_holds_too(self):
        assert Bench(node("n", 32), self.QUOTA, volcano("q", capability=1), queued("p", 2, "q")).run() == {}

    def test_it_counts_work_that_ran_before_it_came(self):
        bench = Bench(node("n", 32), volcano("q"), kueue("k", 9), queued("p", 2, "q"), workload("w", 2, "k"))
        bench.run()
        assert bench.apply(self.QUOTA, queued("later", 1, "q")).run() == {}


class TestMinResources:
    def spark(self, name):
        return group(name, 1, queue="q", minResources={"cpu": "4"}), members(name, "driver", 1)

    def test_they_are_kept_for_the_executors(self):
        bench = Bench(node("n", 32), volcano("q", capability=5), self.spark("one"), self.spark("two"))
        assert list(bench.run()) == ["one-driver-0"]
        assert list(bench.apply(queued("x", 2, "q"), members("one", "executor", 1, cpu=3)).run()) == ["one-executor-0"]
        bench.delete("one-driver-0", "one-executor-0")
        assert list(bench.delete("one", kind=GroupApi.VOLCANO.value).run()) == ["two-driver-0"]

    def test_an_executor_beyond_them_starts_once_the_rest_is_free(self):
        bench = Bench(node("n", 32), volcano("q", capability=6), queued("x", 2, "q"), self.spark("one"))
        bench.run()
        assert bench.apply(members("one", "executor", 1, cpu=5)).run() == {}
        assert list(bench.delete("x").run()) == ["one-executor-0"]


class TestPodsBeyondTheAdmission:
    def admitted(self, *more):
        bench = Bench(node("n", 32, 8), kueue("q", 3), workload("w", 1, pods=2, ours=True))
        bench.run()
        bench.apply([assigned(f"p{n}", "w", 1) for n in range(2)], more).run()
        return bench

    def test_they_wait_for_a_place_in_it(self):
        bench = self.admitted(assigned("extra", "w", 1), assigned("unknown", "w", 1, "other"))
        assert "beyond what Workload w was granted" in bench.why("extra").message
        assert list(bench.finish("p0").run()) == ["extra"]

    def test_a_pod_that_asks_for_more_accelerators_waits(self):
        assert self.admitted(assigned("greedy", "w", 1, gpu=8)).finish("p0").run() == {}

    def test_they_are_charged_if_another_scheduler_binds_them(self):
        bench = self.admitted(assigned("extra", "w", 1, on="n", schedulerName="other"))
        assert (bench.apply(workload("next", 1)).run(), list(bench.delete("extra").run())) == ({}, ["next"])

    def test_a_pod_of_a_workload_without_quota_waits(self):
        bench = Bench(node("n"), kueue("q", 1), workload("w", 2, ours=True), assigned("p", "w", 2))
        assert bench.run() == {}
        assert sorted(bench.apply(kueue("q", 2)).run()) == ["p", "w"]
