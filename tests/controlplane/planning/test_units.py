"""Bursting and resource policies."""

from collections import Counter
from random import Random

import pytest

from cache.ledger.entry import Entry, decode, encode
from cache.model.decision import Reason
from tests.support.bench import Bench
from tests.support.bench_objects import PREFERRED, ZONE, expression, gang, manifest, node, pod, taint
from tests.support.bench_queues import assigned, kueue, workload

BURST, COST = "alibabacloud.com/burst-resource", "controller.kubernetes.io/pod-deletion-cost"
ECI = {"resource": "eci"}


def virtual(name="eci", cpu=1000):
    marks = [taint("virtual-kubelet.io/provider", value="alibabacloud")]
    return node(name, cpu, labels={"type": "virtual-kubelet"}, taints=marks)


def pool(name, cpu=4, **parts):
    return node(name, cpu, labels={"pool": name[0]}, **parts)


def unit(name, **fields):
    return {"resource": "ecs", "nodeSelector": {"pool": name}} | fields


def policy(*units, name="web", wait=None, timeout=None, **spec):
    spec = {
        "selector": {"app": "web"},
        "units": list(units),
        "whenTryNextUnits": {"policy": wait, "timeout": timeout},
    } | spec
    return manifest("ResourcePolicy", name, namespaced=True, spec=spec)


def web(count=1, cpu=1, first=0, **parts):
    return [pod(f"w{first + index}", cpu, app="web", **parts) for index in range(count)]


def web_gang(size, **parts):
    return gang("g", size, app="web", **parts)


def spread_of(bench):
    return Counter(bench.run().values())


def notes(bench, name):
    return bench.get(name)["metadata"]["annotations"]


class TestBursting:
    @pytest.mark.parametrize("placement", ["binpack", "spread"])
    @pytest.mark.parametrize(
        ("value", "wanted"),
        [(None, {"a": 2}), (" ", {"a": 2}), ("ecs", {"a": 2}), ("eci", {"a": 2, "eci": 1}), ("eci_only", {"eci": 3})],
    )
    def test_each_value(self, value, wanted, placement):
        pods = [pod(f"p{index}", 2, notes={BURST: value} if value else None) for index in range(3)]
        assert spread_of(Bench(node("a"), virtual(cpu=6), pods, placement=placement)) == wanted

    def test_a_gang_spills_only_what_does_not_fit(self):
        pods = gang("g", 5, cpu=2)
        for each in pods:
            each["metadata"]["annotations"][BURST] = "eci"
        assert spread_of(Bench(node("a"), node("b"), virtual(), pods, placement="spread")) == {"a": 2, "b": 2, "eci": 1}

    def test_ecs_keeps_even_a_tolerant_pod_off_virtual_nodes(self):
        tolerant = {"tolerations": [{"operator": "Exists"}]}
        assert Bench(virtual(), pod(notes={BURST: "ecs"}, **tolerant), pod("q", **tolerant)).run() == {"q": "eci"}

    def test_other_taints_still_count(self):
        cordoned = virtual()
        cordoned["spec"]["unschedulable"] = True
        assert Bench(cordoned, pod(notes={BURST: "eci"})).run() == {}

    @pytest.mark.parametrize("says", [{"notes": {BURST: "eci_only"}}, {"labels": {"alibabacloud.com/eci": "true"}}])
    def test_eci_only_waits_for_a_virtual_node(self, says):
        bench = Bench(node("a"), pod("other", on="a"), pod(**says))
        assert (bench.run(), bench.why().reason) == ({}, Reason.RESOURCE_POLICY)
        assert "burst-resource: eci_only" in bench.why().message
        assert (bench.delete("other").run(), bench.evaluations) == ({}, 1)
        assert bench.apply(virtual()).run() == {"p": "eci"}

    def test_an_unknown_value_is_refused(self):
        bench = Bench(node("a"), pod(notes={BURST: "cloud"}))
        assert (bench.run(), bench.why().reason) == ({}, Reason.INVALID)
        assert "'cloud' is not one of ecs, eci, eci_only" in bench.why().message

    def test_it_bursts_before_it_preempts(self):
        bench = Bench(node("a"), virtual(), pod("low", 4, on="a"), pod(notes={BURST: "eci"}, priority=9))
        assert (bench.run(), bench.evicted) == ({"p": "eci"}, [])

    def test_it_cannot_be_combined_with_a_policy(self):
        bench = Bench(pool("a"), policy(unit("a")), web(notes={BURST: "eci"}))
        assert (bench.run(), bench.why("w0").reason) == ({}, Reason.INVALID)
        assert bench.delete("web", kind="ResourcePolicy").run() == {"w0": "a"}


class TestOrder:
    def test_units_fill_in_order_and_later_ones_cost_less(self):
        bench = Bench(pool("a", 16), pool("b", 1), virtual(), policy(unit("a", max=2), unit("b"), ECI), web(4))
        assert bench.run() == {"w0": "a", "w1": "a", "w2": "b", "w3": "eci"}
        assert [notes(bench, f"w{index}")[COST] for index in range(4)] == ["0", "0", "-1", "-2"]

    def test_no_preference_outweighs_the_order_of_many_units(self):
        names = "abcdefghijkl"
        liked = [{"weight": 100, "preference": {"matchExpressions": [expression("pool", "In", "d")]}}]
        nodes = [pool(name, 0 if name in "ab" else 4) for name in names[:2] + names[3:]]
        nodes.append(pool("c", taints=[taint(effect="PreferNoSchedule")]))
        pods = web(affinity={"nodeAffinity": {PREFERRED: liked}})
        assert Bench(nodes, policy(*map(unit, names)), pods).run() == {"w0": "c"}

    def test_a_gang_with_a_topology_constraint_keeps_to_both(self):
        spec = {"schedulingPolicy": {"gang": {"minCount": 3}}, "schedulingConstraints": {"topology": [{"key": ZONE}]}}
        group = manifest("scheduling.k8s.io/v1beta1", "g", namespaced=True, spec=spec)
        nodes = pool("a1", 1, zone="x"), pool("c1", zone="x"), pool("a2", zone="y"), pool("b2", zone="y")
        pods = web(3, schedulingGroup={"podGroupName": "g"})
        assert spread_of(Bench(nodes, group, policy(unit("a", max=2), unit("b")), pods)) == {"a2": 2, "b2": 1}

    def test_only_selected_pods_are_bound_by_it(self):
        others = pod("other", app="db"), pod("far/web", app="web")
        bench = Bench(pool("b"), virtual(), policy(unit("a")), web(), others)
        assert bench.run() == {"other": "b", "far/web": "b"}
        assert "the node is in no unit of ResourcePolicy ns/web" in bench.why("w0").message
        assert COST not in notes(bench, "other")

    def test_expressions_narrow_the_selector(self):
        rules = policy(unit("a"), matchExpressions=[expression("tier", "NotIn", "batch")])
        assert Bench(pool("b"), rules, web(), web(first=1, labels={"tier": "batch"})).run() == {"w1": "b"}

    def test_the_most_specific_policy_wins_and_then_the_oldest(self):
        bench = Bench(map(pool, "abc"), policy(unit("a"), name="all", selector=None), policy(unit("b"), name="z"))
        assert bench.wait(5).apply(policy(unit("c")), web(), pod("db")).run() == {"w0": "b", "db": "a"}

    def test_a_policy_that_comes_changes_or_goes_applies_to_waiting_pods(self):
        bench = Bench(virtual(cpu=1), web(2))
        assert bench.run() == {}
        assert bench.apply(policy(unit("a"))).run() == {}
        assert bench.apply(policy(unit("a"), ECI)).run() == {"w0": "eci"}
        assert bench.delete("web", kind="ResourcePolicy").delete("w0").run() == {}
        assert bench.why("w1").reason is Reason.TAINT

    def test_a_pod_that_is_relabelled_leaves_its_policy(self):
        bench = Bench(pool("b"), policy(unit("a")), web())
        assert bench.run() == {}
        assert bench.patch("w0", metadata={"labels": {"app": "db"}}).run() == {"w0": "b"}

    def test_a_unit_adds_its_annotations_and_owes_its_labels(self):
        acs = {"resource": "acs", "podAnnotations": {"note": "x"}, "podLabels": {"paid": "hourly"}}
        bench = Bench(virtual(), policy(acs), web(labels={"alibabacloud.com/compute-class": "gpu"}))
        bench.run()
        [bound] = bench.state.pods.values()
        assert notes(bench, "w0")["note"] == "x"
        assert bench.state.resource_policies.labels_owed(bound) == {
            "paid": "hourly",
            "alibabacloud.com/compute-qos": "default",
        }


class TestCaps:
    def full(self, **spec):
        bench = Bench(pool("a", 16), policy(unit("a", max=2), **spec), web(3), pod("db", on="a"))
        assert list(bench.run()) == ["w0", "w1"]
        return bench

    def test_what_a_pod_is_told_and_what_wakes_it(self):
        bench = self.full()
        capped = "units[0] of ResourcePolicy ns/web is at its cap, and no other has room"
        assert bench.why("w2").headline == f"No node can take this pod: {capped}."
        before = bench.evaluations
        bench.delete("db").apply(policy(unit("b"), name="other", selector={"app": "db"}))
        assert (bench.patch("w0", status={"phase": "Running"}).run(), bench.evaluations) == ({}, before)
        assert bench.finish("w0").run() == {"w2": "a"}

    def test_a_raised_cap_wakes_it(self):
        assert self.full().apply(policy(unit("a", max=3))).run() == {"w2": "a"}

    @pytest.mark.parametrize("order", [list, lambda objects: reversed(list(objects))])
    def test_the_count_survives_a_restart(self, order):
        bench = self.full()
        bench.restart(order)
        assert bench.run() == {}
        assert bench.delete("w1").run() == {"w2": "a"}

    def test_terminating_pods_count_only_if_asked(self):
        assert self.full().terminate("w0").run() == {"w2": "a"}
        bench = self.full(ignoreTerminatingPod=False)
        assert bench.terminate("w0").run() == {}
        assert bench.delete("w0").run() == {"w2": "a"}

    @pytest.mark.parametrize(("ignore", "placed"), [(False, 1), (True, 2)])
    def test_pods_from_before_the_policy(self, ignore, placed):
        bench = Bench(pool("a"), web(first=9, on="a", schedulerName="other")).wait(5)
        assert len(bench.apply(policy(unit("a", max=2), ignorePreviousPod=ignore), web(3)).run()) == placed

    def test_with_pod_labels_only_pods_that_bear_them_count(self):
        earlier = web(first=8, on="a"), web(first=9, on="a", labels={"paid": "yearly"})
        bench = Bench(pool("a", 16), earlier, policy(unit("a", max=3, podLabels={"paid": "yearly"})), web(3))
        assert len(bench.run()) == 2

    def test_a_cap_on_resources(self):
        capped = unit("a", maxResources={"cpu": "4500m", "nvidia.com/gpu": 0})
        pods = web(2, 3), web(first=2, gpu=1), web(first=3)
        bench = Bench(pool("a", 16, gpu=1), pool("b", 16, gpu=1), policy(capped, unit("b")), pods)
        assert bench.run() == {"w0": "a", "w1": "b", "w2": "b", "w3": "a"}

    def test_each_value_of_a_label_has_its_own_count(self):
        pods = web(2, labels={"hash": "1"}), web(2, first=2, labels={"hash": "2"}), web(first=4)
        bench = Bench(pool("a"), policy(unit("a", max=1), matchLabelKeys=["hash"]), pods)
        assert list(bench.run()) == ["w0", "w2"]
        assert "counts pods by the label hash, which this pod lacks" in bench.why("w4").message

    def test_units_that_share_nodes_keep_their_own_counts_when_reordered(self):
        first, second = unit("a", max=1), {"max": 2}
        bench = Bench(pool("a", 16), policy(first, second), web(4))
        assert len(bench.run()) == 3
        assert bench.apply(policy(second, first)).run() == {}
        assert bench.delete("w0").run() == {"w3": "a"}
        assert notes(bench, "w3")[COST] == "-1"

    def test_a_gang_starts_within_the_caps_or_not_at_all(self):
        bench = Bench(
            pool("a", 16), pool("b", 16), policy(unit("a", max=2), unit("b", max=2)), web(first=9), web_gang(4)
        )
        assert list(bench.run()) == ["w9"]
        assert bench.why("g-0").reason is Reason.RESOURCE_POLICY
        assert spread_of(bench.delete("w9")) == {"a": 2, "b": 2}

    def test_a_gang_beyond_a_cap_waits_for_room_in_a_unit_without_one(self):
        bench = Bench(pool("a", 16), pool("b", 2), pod("db", on="b"), policy(unit("a", max=2), unit("b")), web_gang(4))
        assert bench.run() == {}
        assert "have too little room within their caps" in bench.why("g-0").headline
        assert spread_of(bench.delete("db")) == {"a": 2, "b": 2}

    def test_a_peers_claim_counts_before_its_pod_is_seen(self):
        objects = pool("a"), policy(unit("a", max=1))
        [claim] = decode(encode(Entry(Bench(objects, web()).decide()))).assumed
        bench = Bench(objects, web(first=1))
        bench.state.reservations.put(claim := claim._replace(owner="elsewhere", version=99))
        assert bench.decide() == []
        assert bench.release(claim).run() == {"w1": "a"}

    @pytest.mark.parametrize("seed", range(30))
    def test_no_history_breaks_a_cap_or_leaves_a_pod_that_could_start(self, seed):
        rng = Random(seed)
        caps = {name: rng.randint(0, 3) for name in "abc"}
        wait = rng.choice([None, "ExceedMax", "LackResourceAndNoTerminating"])
        rules = policy(*(unit(name, max=cap) for name, cap in caps.items()), wait=wait)
        bench = Bench([pool(name, rng.randint(1, 4)) for name in caps], rules)
        for step in range(25):
            names = [each["metadata"]["name"] for each in bench.all("Pod")]
            if names and rng.random() < 0.45:
                rng.choice([bench.delete, bench.finish, bench.terminate])(rng.choice(names))
            else:
                bench.apply(rng.choice([web(first=step), pod(f"db{step}")]))
            bench.run()
            live = [each for each in bench.state.pods.values() if each.labels and not each.terminating]
            assert all(sum(each.node == name for each in live) <= cap for name, cap in caps.items())
        bench.restart()
        assert bench.run() == {}


class TestWaiting:
    def short(self, first, **spec):
        """Unit a has room for one pod."""
        return Bench(pool("a", 1), pool("b", 16), policy(first, unit("b"), **spec), web(3))

    def test_exceed_max_waits_for_room_below_the_cap(self):
        bench = self.short(unit("a", max=2), wait="ExceedMax")
        assert (bench.run(), bench.why("w1").reason) == ({"w0": "a"}, Reason.RESOURCES)
        assert "allows no later unit until units[0] is at its cap" in bench.why("w1").message
        assert bench.wait(500).run() == {}
        assert bench.apply(pool("a2", 8)).run() == {"w1": "a2", "w2": "b"}

    def test_a_pod_that_fills_the_cap_lets_a_larger_one_pass(self):
        bench = Bench(pool("a", 1), pool("b"), policy(unit("a", max=1), unit("b"), wait="ExceedMax"), web(cpu=2))
        assert bench.run() == {}
        assert bench.apply(web(first=1)).run() == {"w1": "a", "w0": "b"}

    @pytest.mark.parametrize("wait", [None, "ExceedMax", "TimeoutOrExceedMax", "LackResourceAndNoTerminating"])
    def test_a_unit_without_a_cap_is_passed(self, wait):
        assert spread_of(self.short(unit("a"), wait=wait)) == {"a": 1, "b": 2}

    @pytest.mark.parametrize(
        ("wait", "first"),
        [
            ("TimeoutOrExceedMax", unit("a", max=5)),
            (
                "TimeoutOrExceedMax",
                unit("a", podLabels={"k8s.aliyun.com/resource-policy-wait-for-ecs-scaling": "true"}),
            ),
            ("Timeout", unit("a")),
        ],
    )
    def test_each_pod_waits_its_own_timeout(self, wait, first):
        bench = self.short(first, wait=wait, timeout="1m30s")
        assert bench.run() == {"w0": "a"}
        assert not any(map(bench.state.resource_policies.labels_owed, bench.state.pods.values()))
        assert bench.wait(89).apply(web(first=3)).run() == {}
        assert bench.wait(2).run() == {"w1": "b", "w2": "b"}
        assert bench.wait(90).run() == {"w3": "b"}

    def test_an_older_pod_that_joins_the_wait_keeps_its_own_time(self):
        gated = web(schedulingGates=[{"name": "g"}])
        bench = Bench(pool("b"), policy(unit("a"), unit("b"), wait="Timeout", timeout="60s"), gated)
        assert bench.wait(50).apply(web(first=1)).run() == {}
        assert bench.patch("w0", spec={"schedulingGates": None}).run() == {}
        assert bench.wait(11).run() == {"w0": "b"}

    def test_a_terminating_pod_is_waited_for(self):
        bench = Bench(pool("a", 1), pool("b"), policy(unit("a"), unit("b"), wait="LackResourceAndNoTerminating"), web())
        bench.run()
        assert bench.terminate("w0").apply(web(2, first=1)).run() == {}
        assert bench.delete("w0").run() == {"w1": "a", "w2": "b"}

    def test_a_gang_fills_a_cap_and_goes_on(self):
        bench = Bench(pool("a", 2), pool("b"), policy(unit("a", max=2), unit("b"), wait="ExceedMax"), web_gang(4))
        assert spread_of(bench) == {"a": 2, "b": 2}

    def test_a_gang_is_woken_by_its_timeout(self):
        rules = policy(unit("a", max=3), unit("b"), wait="TimeoutOrExceedMax", timeout="10s")
        bench = Bench(pool("a", 2), pool("b"), rules, web_gang(4))
        assert bench.run() == {}
        assert spread_of(bench.wait(11)) == {"a": 2, "b": 2}


class TestPreemption:
    def crowded(self, free, **spec):
        low = [pod(f"low-{name}", 4, on=name) for name in "abc" if name not in free]
        return Bench(map(pool, "abcd"), low, policy(unit("a"), unit("b"), unit("c"), **spec))

    def test_by_default_a_later_unit_goes_before_a_victim(self):
        bench = self.crowded("c").apply(web(priority=9))
        assert (bench.run(), bench.evicted) == ({"w0": "c"}, [])

    def test_no_victim_is_taken_outside_the_units(self):
        bench = Bench(map(pool, "ab"), pod("in", 4, on="a", priority=5), pod("out", 4, on="b"), policy(unit("a")))
        assert (bench.apply(web(priority=9)).run(), bench.evicted) == ({"w0": "a"}, ["in"])

    def test_a_place_under_the_cap_costs_one_victim(self):
        bench = Bench(pool("a", 16), pod("db", on="a"), policy(unit("a", max=2)), web(2))
        bench.run()
        assert (bench.apply(web(first=2, priority=9)).run(), bench.evicted) == ({"w2": "a"}, ["w1"])

    def test_before_next_unit_preempts_and_waits_for_its_victim(self):
        bench = self.crowded("c", preemptPolicy="BeforeNextUnit")
        bench.lingering.add("low-a")
        assert (bench.apply(web(priority=9)).run(), bench.evicted) == ({}, ["low-a"])
        assert bench.wait(1).apply(pool("e")).run() == {}
        assert (bench.delete("low-a").run(), bench.evicted) == ({"w0": "a"}, ["low-a"])

    def test_before_next_unit_passes_a_unit_that_has_no_victim(self):
        bench = self.crowded("ac", preemptPolicy="BeforeNextUnit").apply(pod("high", 4, on="a", priority=99))
        assert (bench.apply(web(cpu=4, priority=9)).run(), bench.evicted) == ({"w0": "b"}, ["low-b"])
        assert (bench.apply(web(first=1, priority=9)).run(), bench.evicted) == ({"w1": "c"}, ["low-b"])

    def test_before_next_unit_parks_with_all_its_units_in_mind(self):
        bench = self.crowded("", preemptPolicy="BeforeNextUnit").apply(web())
        assert (bench.run(), bench.why("w0").reason) == ({}, Reason.RESOURCES)
        assert bench.delete("low-c").run() == {"w0": "c"}


class TestWorkloads:
    def test_assignments_count_against_the_caps_and_their_pods_take_them(self):
        rules = policy(unit("a", max=2), ECI | {"max": 1})
        bench = Bench(pool("a", 16), virtual(), kueue("q", 99), rules, workload("job", 1, pods=3, ours=True, app="web"))
        assert list(bench.run()) == ["job"]
        assert dict(bench.admission("job").sets[0].nodes) == {"a": 2, "eci": 1}
        bench.restart()
        assert bench.apply(web()).run() == {}
        pods = [assigned(f"job-{index}", "job", 1) for index in range(3)]
        for each in pods:
            each["metadata"]["labels"]["app"] = "web"
        assert spread_of(bench.apply(pods)) == {"a": 2, "eci": 1}

    @pytest.mark.parametrize("together", [0, 2, 3])
    @pytest.mark.parametrize("restart", [False, True])
    def test_assignments_in_units_that_share_nodes_keep_out_none_of_their_pods(self, together, restart):
        work = workload("job", 1, pods=3, ours=True, app="web")
        bench = Bench(pool("a", 1), pool("b", 2), kueue("q", 99), policy({"max": 2}, unit("a", max=1)), work)
        assert list(bench.run()) == ["job"]
        if restart:
            bench.restart()
        pods = [assigned(f"job-{index}", "job", 1) for index in range(3)]
        for each in pods:
            each["metadata"]["labels"] |= {"app": "web"} | (
                gang("g", together)[0]["metadata"]["labels"] if together else {}
            )
        started = [name for each in pods for name in bench.apply(each, web()).run()]
        assert sorted(started) == ["job-0", "job-1", "job-2"]
        assert sorted(notes(bench, name)[COST] for name in started) == ["-1", "0", "0"]

    def test_a_workload_waits_for_its_policy_to_change(self):
        work = workload("job", 1, pods=3, ours=True, app="web")
        bench = Bench(pool("a", 16), kueue("q", 99), work, policy(unit("a", max=2)))
        assert (bench.run(), bench.why("job").reason) == ({}, Reason.RESOURCE_POLICY)
        assert list(bench.apply(policy(unit("a", max=3))).run()) == ["job"]


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        (policy(), "spec.units: must list from 1 to 60 units"),
        (policy({"resource": "gpu"}), "spec.units[0].resource: 'gpu' is not one of ecs, eci, acs"),
        (policy({"max": -1}), "spec.units[0].max: -1 is not an integer from 0"),
        (policy({"maxResources": {"cpu": "x"}}), "spec.units[0].maxResources.cpu: 'x' is not a quantity"),
        (policy({"podLabels": {"a": "b c"}}), "spec.units[0].podLabels.a: 'b c' is not a valid label value"),
        (policy({"podLabels": {"app": "db"}}), "spec.units[0].podLabels.app: would change a label"),
        (policy({"podAnnotations": {"a b": ""}}), "spec.units[0].podAnnotations: 'a b' is not a valid key"),
        (policy({"podAnnotations": {"rouse.scheduler/unit": ""}}), "spec.units[0].podAnnotations: 'rouse.sch"),
        (policy({}, wait="Never"), "spec.whenTryNextUnits.policy: 'Never' is not one of"),
        (policy({}, timeout="15"), "spec.whenTryNextUnits.timeout: '15' is not a duration"),
        (policy({}, preemptPolicy="Soon"), "spec.preemptPolicy: 'Soon' is not one of"),
        (policy({}, matchExpressions=3), "spec.matchExpressions: 3 is not a list"),
    ],
)
def test_a_bad_policy_refuses_its_own_pods_until_it_is_mended(rules, problem):
    bench = Bench(pool("a"), rules, web(), pod("db"))
    assert (bench.run(), bench.why("w0").reason) == ({"db": "a"}, Reason.INVALID)
    assert f"ResourcePolicy ns/web: {problem}" in bench.why("w0").message
    assert bench.apply(policy({})).run() == {"w0": "a"}
