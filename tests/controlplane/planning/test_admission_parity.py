"""Admission counts a gang's topology and a pod's volumes as binding does, so an admitted job fits."""

import pytest

from tests.support.bench import Bench
from tests.support.bench_network import BLOCK, RACK, apart, hard, racks, racks_of, subgroups
from tests.support.bench_objects import HOST, capacity, claim, group, node, pod, storage_class, storage_driver, volume
from tests.support.bench_queues import KUEUE, assigned, custom, flavor, kueue, pod_set, workload

GROUP, TIER = "scheduling.k8s.io/group-name", "volcano.sh/network-topology-highest-tier"


def cluster(*objects, **sizes):
    return Bench(*racks(**sizes), kueue("q", 1000), *objects)


def joining(gang, pods, name="main", *, labels=None, notes=None):
    made = pod_set(4, pods, name, ours=True)
    made["template"]["metadata"] = {"annotations": {GROUP: gang} if gang else notes, "labels": labels or {}}
    return made


def racks_given(bench, *sets, name="w"):
    bench.apply(workload(name, 0, sets=list(sets))).run()
    admission = bench.admission(name)
    return admission and sorted(
        on.rpartition("-")[0] for each in admission.sets for on, n in each.nodes for _ in range(n)
    )


def test_a_job_that_no_rack_holds_leaves_the_quota_to_others_until_its_group_allows_more():
    bench = cluster(group("g", 3, **hard(1)), a1=2, a2=2)
    assert racks_given(bench, joining("g", 3)) is None
    assert "tier 1" in bench.why("w").message
    assert racks_given(bench, pod_set(4, 1, ours=True), name="plain")
    assert bench.apply(group("g", 3, **hard(2))).run() == {"w": "ClusterQueue/q"}


def test_the_pods_of_an_admitted_job_are_bound_on_its_nodes():
    bench = cluster(group("g", 3, **hard(1)), a1=2, a2=3, b1=4)
    assert racks_given(bench, joining("g", 1, "launcher"), joining("g", 2)) == ["a2"] * 3
    assert racks_given(bench, pod_set(4, 6, ours=True), name="rest")
    pods = [assigned(f"g-{i}", "w", 4, name, notes={GROUP: "g"}) for i, name in enumerate(["launcher", "main", "main"])]
    assert set(racks_of(bench.apply(pods).run())) == {"a2"}


def test_a_second_job_of_a_group_joins_the_first():
    bench = cluster(group("g", 4, **hard(1)), a1=2, b1=3)
    assert racks_given(bench, joining("g", 1)) == ["a1"]
    assert racks_given(bench, joining("g", 2), name="second") is None


def test_a_tier_on_the_template_counts():
    assert racks_given(cluster(a1=2, a2=2), joining("", 3, notes={TIER: "1"})) is None
    assert racks_given(cluster(a1=2, a2=3), joining("", 3, notes={TIER: "1"})) == ["a2"] * 3


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [({"a1": 3, "a2": 1, "b1": 2}, None), ({"a1": 3, "a2": 2, "b1": 2}, ["a1", "a1", "a2", "a2"])],
)
def test_each_subgroup_gets_one_rack_within_the_block(sizes, expected):
    bench = cluster(group("g", 4, **hard(2), **subgroups(2, 2, **hard(1))), **sizes)
    assert racks_given(bench, joining("g", 4)) == expected


def test_a_group_keeps_apart_from_one_that_is_only_admitted():
    groups = [group(name, 1, **apart()) for name in "gh"]
    for each in groups:
        each["metadata"]["labels"] = {"model": "m"}
    bench = cluster(groups, a1=3)
    assert racks_given(bench, joining("g", 1)) == ["a1"]
    assert racks_given(bench, joining("h", 1), name="second") is None
    assert bench.apply(assigned("g-0", "w", 4, notes={GROUP: "g"})).run() == {"g-0": "a1-0"}
    assert bench.delete("g-0").delete("w", kind="Workload").run() == {"second": "ClusterQueue/q"}


@pytest.mark.parametrize(
    ("sizes", "fits"), [({"a1": 2, "b1": 2}, False), ({"a1": 3, "a2": 1}, False), ({"a1": 2, "a2": 2}, True)]
)
def test_kueues_request_and_the_groups_both_hold(sizes, fits):
    levels = [{"nodeLabel": label} for label in (BLOCK, RACK, HOST)]
    wired = custom(KUEUE, "Topology", "net", levels=levels), flavor("wired", topologyName="net")
    bench = Bench(*racks(**sizes), *wired, kueue("q", {"wired": 1000}), group("g", 4, **hard(2)))
    in_pairs = joining("g", 4) | {"topologyRequest": {"podSetSliceRequiredTopology": RACK, "podSetSliceSize": 2}}
    assert bool(racks_given(bench, in_pairs)) is fits


def mounting(name, claim_name):
    return workload(name, 1, ours=True, claims=[claim_name])


@pytest.mark.parametrize("restart", [None, list, reversed])
def test_the_only_volume_is_kept_for_the_admitted_job(restart):
    bench = Bench(node("a"), kueue("q", 100), storage_class(provisioner=""), volume(on="a"), claim("one"), claim("two"))
    assert bench.apply(mounting("first", "one")).run() == {"first": "ClusterQueue/q"}
    if restart:
        bench.restart(restart)
    assert bench.apply(mounting("second", "two"), pod("stranger", claims=["two"])).run() == {}
    assert "has no volume to bind" in bench.why("second").message
    [assumed] = bench.apply(assigned("first-0", "first", 1, claims=["one"])).decide()
    assert assumed.volumes == (("ns/one", "pv"),)


def test_the_volume_is_free_again_when_the_job_is_gone():
    bench = Bench(node("a"), kueue("q", 100), storage_class(provisioner=""), volume(on="a"), claim("one"), claim("two"))
    assert bench.apply(mounting("first", "one"), mounting("second", "two")).run() == {"first": "ClusterQueue/q"}
    assert bench.delete("first", kind="Workload").run() == {"second": "ClusterQueue/q"}
    assert bench.delete("second", kind="Workload").state.storage.promises == {}


@pytest.mark.parametrize("named", [True, False])
def test_an_ephemeral_volume_keeps_a_job_to_where_it_can_be_provisioned(named):
    late, scratch = storage_class(), {"resources": {"requests": {"storage": "5"}}}
    late["metadata"]["annotations"] = {} if named else {"storageclass.kubernetes.io/is-default-class": "true"}
    made = pod_set(1, ours=True)
    scratch |= {"storageClassName": "late"} if named else {}
    made["template"]["spec"]["volumes"] = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": scratch}}}]
    bench = Bench(node("a", zone="a"), node("b", zone="b"), kueue("q", 100), late, storage_driver(), capacity("a", 4))
    assert bench.apply(workload("w", 0, sets=[made])).run() == {}
    assert 'ephemeral volume "scratch"' in bench.why("w").message
    bench.apply(capacity("b", 5)).run()
    assert bench.admission("w").sets[0].nodes == (("b", 1),)
