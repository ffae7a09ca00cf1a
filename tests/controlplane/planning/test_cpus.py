"""CPU pinning, and the kubelet's single-numa-node policy."""

import json
from random import Random

import pytest

from cache.model.decision import Reason
from tests.properties.snapshot import leftovers
from tests.support.bench import Bench
from tests.support.bench_objects import GPU, gang, node, pod
from tests.support.bench_queues import assigned, kueue, pod_set, workload
from tests.support.hardware import PIN, STATUS, container, costs_nothing, cpuset, guaranteed, notes_of, pinned, zones
from watchers.readers.allocation.cpus import SOURCES
from watchers.readers.fields import UnreadableError

NRT, PREDICTION = "NodeResourceTopology", "rouse.scheduler/numa"
ONE_ZONE = {"scheduling.alibabacloud.com/numa-topology-spec": '{"numaTopologyPolicy": "SingleNUMANode"}'}


def machine(name="a", cpu=16, gpu=0):
    return node(name, cpu, gpu, more={"memory": 99})


def holder(name, cpus, **parts):
    return pod(name, 0, on="a", notes={STATUS: json.dumps({"cpuset": cpus})}, schedulerName="other", **parts)


class TestPinning:
    def scattered(self):
        """Zone 0 has CPUs 0-3 and 8-11. Each zone has four free."""
        bench = Bench(machine(), zones("a", 8, 8), holder("x", "0-2"), holder("crumb", "3"), holder("y", "4-7"))
        assert bench.apply(pinned("p", 6)).run() == {}
        return bench

    def test_whole_cores_of_one_zone_in_both_agents_annotations(self):
        bench = Bench(machine(), zones("a", 8, 8), pinned("p", 3), pinned("q", 3), pinned("r", 4))
        bench.run()
        assert json.loads(notes_of(bench, "p")[STATUS]) == {
            "cpuset": "0-1,8",
            "numaNodeResources": [{"node": 0, "resources": {"cpu": "3000m"}}],
        }
        assert json.loads(notes_of(bench, "p")["cpuset"]) == {"main": {"0": {"elems": {"0": {}, "1": {}, "8": {}}}}}
        assert [cpuset(notes_of(bench, name)) for name in "qr"] == [{2, 10, 9}, {4, 5, 12, 13}]

    def test_what_it_is_told(self):
        why = self.scattered().why()
        assert why.reason is Reason.NUMA
        assert why.message.endswith("no NUMA node in a NodeResourceTopology has 6 CPUs that can be pinned for it.")

    def test_events_that_free_no_zone_cost_nothing(self):
        assert costs_nothing(self.scattered().delete("crumb").apply(zones("a", 8, 8, used=[1]), zones("b", 8)))

    @pytest.mark.parametrize(
        "event",
        [
            lambda bench: bench.finish("y"),
            lambda bench: bench.delete("x"),
            lambda bench: bench.apply(zones("a", 16)),
            lambda bench: bench.apply(zones("b", 8), machine("b")),
            lambda bench: bench.run() or bench.apply(machine("b")).run() or bench.apply(zones("b", 8)),
        ],
    )
    def test_each_helpful_event_starts_it(self, event):
        assert list(event(self.scattered()).run()) == ["p"]

    def test_cpus_that_others_hold_are_passed_over(self):
        notes = {
            "kubelet.koordinator.sh/cpu-manager-policy": {"policy": "none", "reservedCPUs": "0"},
            "node.koordinator.sh/pod-cpu-allocs": [{"cpuset": "1,4"}],
        }
        acks = pod("x", on="a", notes={"cpuset": '{"c": {"0": {"elems": {"2": {}}}}}'}, schedulerName="other")
        bench = Bench(machine(), zones("a", 8, notes=notes), acks, pinned("big", 5), pinned("p", 4))
        assert (list(bench.run()), cpuset(notes_of(bench, "p"))) == (["p"], {3, 5, 6, 7})

    def test_the_older_api_counts_only_where_it_is_the_only_one(self):
        bench, older = Bench(machine(), zones("a", 4), pinned("p", 6)), SOURCES[1]
        older.store(bench.state, "a", zones("a", 8))
        assert (older.kind.api_version, bench.run()) == ("topology.node.k8s.io/v1alpha1", {})
        assert bench.delete("a", kind=NRT).run() == {"p": "a"}

    def test_not_where_the_kubelet_pins(self):
        static = {"kubelet.koordinator.sh/cpu-manager-policy": {"policy": "static"}}
        assert Bench(machine(), zones("a", 8, notes=static), pinned("p", 1)).run() == {}

    def test_without_published_numbers_only_the_zone_is_named_and_the_limit_counts(self):
        modest = container(cpu=6)
        modest["resources"]["requests"] = {"cpu": "1"}
        bench = Bench(machine(), zones("a", 8, numbered=False), pod("p", notes=PIN, containers=[modest]))
        assert (list(bench.run()), list(json.loads(notes_of(bench, "p")[STATUS]))) == (["p"], ["numaNodeResources"])
        bench.restart()
        assert bench.apply(pinned("q", 3)).run() == {}

    def test_a_node_with_numbers_is_preferred(self):
        bench = Bench(machine("a", 8), zones("a", 8, numbered=False), machine("b"), zones("b", 8), pinned("p", 2))
        assert bench.run() == {"p": "b"}

    def test_a_gang_gets_all_its_zones_or_none(self):
        members = gang("g", 3, containers=[container(cpu=5)])
        for member in members:
            member["metadata"]["annotations"] |= PIN
        bench = Bench(machine(), zones("a", 8, 8), members)
        assert (bench.run(), bench.why("g-0").reason) == ({}, Reason.NUMA)
        assert len(bench.apply(machine("b"), zones("b", 6)).run()) == 3

    def test_preemption_clears_one_zone_and_no_more(self):
        bench = self.scattered().patch("y", spec={"priority": 9}).delete("p")
        assert (bench.apply(pinned("p", 7, priority=5)).run(), bench.evicted) == ({"p": "a"}, ["x"])

    def test_an_admitted_workload_keeps_its_zones(self):
        template = pod_set(0, 2, ours=True, containers=[container(cpu=5)])
        template["template"]["metadata"]["annotations"] = PIN
        bench = Bench(machine(), zones("a", 8, 8), kueue("q", 99), workload("w", 0, sets=[template]))
        assert list(bench.run()) == ["w"]
        bench.restart()
        assert list(bench.apply(pinned("big", 4), pinned("p", 3)).run()) == ["p"]
        members = [assigned(f"w-{n}", "w", 0, containers=[container(cpu=5)]) for n in range(2)]
        for member in members:
            member["metadata"]["annotations"] |= PIN
        assert len(bench.apply(members).run()) == 2

    def test_an_unreadable_topology_closes_only_its_node(self):
        bench, broken = Bench(machine(), machine("b"), zones("b", 4), pinned("p", 4), pinned("q", 4)), zones("a", 8)
        broken["zones"][0]["resources"][0]["available"] = "most"
        with pytest.raises(UnreadableError, match=r"'a': zones\[0\].resources\[0\].available: 'most' is not a quan"):
            bench.apply(broken)
        assert (bench.run(), bench.apply(zones("a", 8)).run()) == ({"p": "b"}, {"q": "a"})

    @pytest.mark.parametrize("seed", range(15))
    def test_no_cpu_is_given_twice_and_nobody_waits_who_fits(self, seed):
        rng, bench = Random(seed), Bench(machine(), zones("a", 8, 8), reserve_after=0)
        by_zone = [{*range(4), *range(8, 12)}, {*range(4, 8), *range(12, 16)}]
        for number in range(40):
            bench.apply(pinned(f"p{number}", rng.randint(1, 8)))
            if bench.running and rng.random() < 0.6:
                bench.delete(rng.choice(sorted(bench.running)))
            if rng.random() < 0.1:
                bench.restart(lambda objects: rng.sample(list(objects), len(objects)))
            bench.run()
            sets = [cpuset(notes_of(bench, name)) for name in bench.running]
            taken = set().union(*sets)
            assert len(taken) == sum(map(len, sets))
            assert all(any(each <= zone for zone in by_zone) for each in sets)
            waiting = [dict(each.shape.requests)["cpu"] for each in bench.state.pods.values() if not each.node]
            assert min(waiting, default=9000) > 1000 * max(len(zone - taken) for zone in by_zone)
        bench.delete(*(each["metadata"]["name"] for each in bench.all("Pod"))).delete("a", kind="Node")
        bench.delete("a", kind=NRT).run()
        assert [path for path in leftovers(bench.state) if "cpus" in path] == []


class TestTheKubeletsPolicy:
    @pytest.mark.parametrize(
        ("scope", "asking", "fits"),
        [
            ("pod", guaranteed("p", 10), False),
            ("pod", guaranteed("p", 5, 5), False),
            ("pod", guaranteed("p", "9500m"), True),
            ("pod", pod("p", 10), True),
            ("pod", pod("p", gpu=3), False),
            ("pod", pod("p", 10, gpu=2), True),
            ("container", guaranteed("p", 5, 5), True),
            ("container", guaranteed("p", 5, 5, 5), False),
            ("container", guaranteed("p", 1, initContainers=[container(cpu=9, memory=1)]), False),
            ("container", guaranteed("p", 8, 8, initContainers=[container(cpu=8, memory=1)]), True),
            ("container", pod("p", containers=[container(name, **{GPU: 2}) for name in "xy"]), True),
            (None, guaranteed("p", 10), True),
        ],
    )
    def test_who_fits(self, scope, asking, fits):
        bench = Bench(machine(gpu=4), zones("a", 8, 8, gpus=2, scope=scope), asking)
        assert bool(bench.run()) == fits
        assert fits or "single-numa-node" in bench.why().message

    def test_the_deprecated_field(self):
        old = zones("a", 8, 8) | {"attributes": [], "topologyPolicies": ["SingleNUMANodePodLevel"]}
        bench = Bench(machine(), old, guaranteed("p", 5, 5))
        assert (bench.run(), bench.delete("a", kind=NRT).run()) == ({}, {"p": "a"})

    def test_a_report_that_lags_misleads_nobody(self):
        bench = Bench(machine(cpu=99), zones("a", 8, 8, scope="pod", used=[3]), [guaranteed(n, 5) for n in "pqr"])
        assert list(bench.run()) == ["p", "q"]
        assert notes_of(bench, "q") == {PREDICTION: 'v1:{"1":{"cpu":"5000m"}}'}
        bench.restart()
        assert bench.run() == {}

    @pytest.mark.parametrize("order", [list, reversed])
    def test_a_running_pod_that_is_in_the_report_counts_once(self, order):
        bench = Bench(machine(), zones("a", 8, scope="pod", used=[1]), guaranteed("x", 4))
        bench.run()
        bench.patch("x", status={"phase": "Running"}).apply(zones("a", 8, scope="pod", used=[5]))
        bench.restart(order)
        assert list(bench.apply(guaranteed("big", 4), guaranteed("p", 3)).run()) == ["p"]

    def test_a_victims_room_is_known_before_the_next_report(self):
        bench = Bench(machine(cpu=99), zones("a", 8, 8, scope="pod"), [guaranteed(name, 6) for name in "xy"])
        bench.run()
        bench.patch("x", status={"phase": "Running"}).patch("y", status={"phase": "Running"})
        bench.apply(zones("a", 8, 8, scope="pod", used=[6, 6]), guaranteed("p", 6, priority=5))
        assert (bench.run(), len(bench.evicted)) == ({"p": "a"}, 1)

    def test_a_fresh_report_starts_it(self):
        bench = Bench(machine(), zones("a", 8, 8, scope="pod", used=[4, 4]), guaranteed("p", 6))
        assert bench.run() == {}
        assert costs_nothing(bench.apply(zones("a", 8, 8, scope="pod", used=[3, 4])))
        assert bench.apply(zones("a", 8, 8, scope="pod", used=[4, 2])).run() == {"p": "a"}

    def test_volcanos_policy_needs_such_a_kubelet(self):
        asking = guaranteed("p", 2, notes={"volcano.sh/numa-topology-policy": "single-numa-node"})
        bench = Bench(machine(), zones("a", 8, 8), machine("b"), asking)
        assert (bench.run(), bench.apply(zones("b", 8, scope="container")).run()) == ({}, {"p": "b"})


class TestAcksSingleNumaNode:
    def test_any_pod_is_confined_to_one_zone(self):
        bench = Bench(machine(), zones("a", 8, 8), machine("b"), [pod(name, 5, notes=ONE_ZONE) for name in "pqr"])
        assert bench.run() == {"p": "a", "q": "a"}
        assert json.loads(notes_of(bench, "q")[STATUS]) == {
            "numaNodeResources": [{"node": 1, "resources": {"cpu": "5000m"}}]
        }

    def test_it_shuns_a_pod_that_spans_zones_unless_told_otherwise(self):
        lenient = {key: value[:-1] + ', "singleNUMANodeExclusive": "Preferred"}' for key, value in ONE_ZONE.items()}
        bench = Bench(
            machine(), zones("a", 8, 8), holder("x", "3-4"), pod("p", notes=ONE_ZONE), pod("q", notes=lenient)
        )
        assert (list(bench.run()), list(bench.delete("x").run())) == (["q"], ["p"])

    def test_with_gpus_it_follows_the_kubelets_choice(self):
        bench = Bench(machine(gpu=4), zones("a", 8, 4, gpus=2), pod("p", 2, gpu=2, notes=ONE_ZONE))
        assert (bench.run(), bench.apply(zones("a", 8, 4, gpus=2, scope="pod")).run()) == ({}, {"p": "a"})
        assert json.loads(notes_of(bench, "p")[STATUS])["numaNodeResources"][0]["node"] == 0
