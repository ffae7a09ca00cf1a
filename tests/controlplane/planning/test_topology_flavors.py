"""Kueue's topology requests: the nodes that a workload is assigned, and the domain that each of its pods is told."""

import pytest

from controlplane.controllers.workloads.places import places_of
from controlplane.controllers.workloads.record import Record
from tests.support.bench import Bench
from tests.support.bench_network import BLOCK, RACK, racks, racks_of
from tests.support.bench_objects import HOST, group, node, pod
from tests.support.bench_queues import KUEUE, assigned, custom, flavor, kueue, pod_set, workload

LEVELS = [{"nodeLabel": label} for label in (BLOCK, RACK, HOST)]
TOPOLOGY = custom(KUEUE, "Topology", "net", levels=LEVELS)
IN_PAIRS = {"podSetSliceRequiredTopology": RACK, "podSetSliceSize": 2}


def cluster(flavors=("wired",), notes=None, **sizes):
    queue = kueue("q", dict.fromkeys(flavors, 1000), within="LowerPriority")
    return Bench(racks(**sizes)[0], TOPOLOGY, flavor("wired", notes, topologyName="net"), queue)


def asking(pods, name="main", cpu=4, *, ours=False, least=None, **request):
    return pod_set(cpu, pods, name, ours=ours, least=least) | {"topologyRequest": request}


def assigned_racks(bench, *sets, name="w", priority=0):
    """For each pod set, the rack of each rank."""
    bench.apply(workload(name, 0, priority=priority, sets=list(sets))).run()
    admission = bench.admission(name)
    return admission and [
        [on.rpartition("-")[0] for on, pods in each.nodes for _ in range(pods)] for each in admission.sets
    ]


def test_a_required_level_takes_the_tightest_domain_and_keeps_it():
    bench = cluster(a1=2, a2=4, b1=3)
    assert assigned_racks(bench, asking(3, required=RACK)) == [["b1"] * 3]
    assert assigned_racks(bench, asking(3, required=RACK), name="second") == [["a2"] * 3]
    bench.restart(reversed)
    assert assigned_racks(bench, asking(3, required=RACK), name="third") is None
    assert f"no single domain of label {RACK} has room" in bench.why("third").message
    assert bench.delete("w", kind="Workload").run() == {"third": "ClusterQueue/q"}


def test_racks_of_one_name_in_different_blocks_are_different_domains():
    bench = cluster().apply([node(f"{block}-0", labels={BLOCK: block, RACK: "1"}) for block in "ab"])
    assert assigned_racks(bench, asking(2, required=RACK)) is None


def test_a_preferred_level_gives_way_to_each_wider_one():
    assert assigned_racks(cluster(a1=3, b1=2, b2=2), asking(4, preferred=RACK)) == [["b1", "b1", "b2", "b2"]]
    assert assigned_racks(cluster(a1=3, b1=2, c1=1), asking(5, preferred=RACK)) == [["a1"] * 3 + ["b1"] * 2]


@pytest.mark.parametrize("request_", [{"unconstrained": True}, {}])
def test_without_a_level_the_fullest_nodes_of_the_topology_are_used(request_):
    bench = cluster(a1=1, b1=1).apply(node("outside-0", 1), pod("p", 3, on="b1-0"))
    assert assigned_racks(bench, asking(2, cpu=1, **request_)) == [["b1", "a1"]]


def test_each_slice_has_a_domain():
    [got] = assigned_racks(cluster(a1=3, a2=3, b1=3, b2=5), asking(6, required=BLOCK, **IN_PAIRS))
    assert got == ["b1"] * 2 + ["b2"] * 4


def test_slices_nest():
    nested = [{"topology": BLOCK, "size": 4}, {"topology": RACK, "size": 2}]
    [got] = assigned_racks(
        cluster(a1=3, a2=3, b1=3, b2=1, c1=5), asking(8, podsetSliceRequiredTopologyConstraints=nested)
    )
    assert got == ["a1", "a1", "a2", "a2", *["c1"] * 4]


def test_a_group_of_pod_sets_shares_a_domain():
    sets = (asking(pods, name, required=RACK, podSetGroupName="g") for name, pods in (("leader", 1), ("workers", 2)))
    assert assigned_racks(cluster(a1=1, a2=2, b1=3), *sets) == [["b1"], ["b1", "b1"]]


def test_partial_admission_takes_what_one_domain_has():
    assert assigned_racks(cluster(a1=2, a2=3), asking(5, least=2, required=RACK)) == [["a2"] * 3]


def test_a_workload_preempts_for_a_domain():
    bench = cluster(a1=2, b1=1, c1=1)
    assigned_racks(bench, asking(1, required=HOST), name="bystander")
    bench.apply(pod("p", 4, on="b1-0", priority=99), pod("r", 4, on="c1-0", priority=99))
    assert assigned_racks(bench, asking(2, required=RACK), priority=5) == [["a1", "a1"]]
    assert bench.evicted == ["bystander"]


def test_the_request_chooses_between_flavors():
    bench = cluster(("wired", "any"), a1=4)
    assigned_racks(bench, pod_set(1), name="plain")
    bench = bench.apply(kueue("r", {"any": 9, "wired": 9}), workload("near", 0, "r", sets=[asking(1, preferred=RACK)]))
    bench.run()
    assert [bench.admission(name).sets[0].each[0][0][0] for name in ("plain", "near")] == ["any", "wired"]


@pytest.mark.parametrize(
    ("options", "request_", "told"),
    [
        ({"flavors": ("any",)}, {"required": RACK}, "requires a topology, and no flavor"),
        ({}, {"required": "row"}, "asks for the level row, which the topology of flavor wired does not have"),
        ({}, IN_PAIRS | {"podSetSliceSize": 3}, "podSetSliceSize: 3 does not divide 4 pods evenly"),
        ({}, {"podSetSliceRequiredTopology": RACK}, "podSetSliceSize: is missing"),
        ({}, IN_PAIRS | {"least": 2}, "minCount: cannot be combined with slices"),
        ({}, {"podSetGroupName": "g"}, "needs a required or preferred level"),
    ],
)
def test_what_cannot_be_honoured_waits_and_says_so(options, request_, told):
    bench = cluster(a1=8, **options)
    assert assigned_racks(bench, asking(4, **request_)) is None
    assert told in bench.why("w").message


def test_an_autoscaled_flavor_gives_a_required_domain_of_the_nodes_that_exist():
    bench = cluster(a1=2, notes={"rouse.scheduler/autoscaled": "true"})
    assert assigned_racks(bench, asking(9, preferred=RACK), name="loose") == [[]]
    assert assigned_racks(bench, asking(2, required=RACK), name="small") == [["a1", "a1"]]
    assert assigned_racks(bench, asking(4, required=RACK)) is None
    assert "only a provisioning check can add nodes" in bench.why("w").message
    bench.apply(racks(b1=4)[0]).run()
    assert bench.admission("w")


def told(bench, *ranks, started=()):
    places = places_of(bench.state, Record(bench.get("w", "Workload"), 0), "main")
    pods = [{"metadata": {"uid": str(i), "labels": {"index": str(rank)}}} for i, rank in enumerate(ranks)]
    domains = places.assign(pods, started)
    return [domains.get(str(i)) for i in range(len(ranks))]


def test_another_schedulers_pods_are_sent_to_the_hosts_of_their_ranks():
    bench = cluster(a1=3)
    assigned_racks(bench, asking(3, required=RACK, podIndexLabel="index"))
    first, second, third = ({HOST: f"a1-{i}"} for i in range(3))
    assert told(bench, 2, "none", 0) == [third, second, first]
    assert told(bench, 7, 8, started=[first, third | {"pool": "x"}]) == [second, None]


def test_own_pods_are_bound_only_to_the_level_that_they_require():
    bench = cluster(a1=2, a2=2)
    assigned_racks(bench, asking(4, ours=True, podIndexLabel="index", **IN_PAIRS))
    bench.delete("a2-1", kind="Node")
    assert told(bench, 3, 0) == [{BLOCK: "a", RACK: "a2"}, {BLOCK: "a", RACK: "a1"}]


def test_a_gang_takes_the_assignments_of_its_slices():
    bench = cluster(a1=2, a2=2)
    assigned_racks(bench, asking(4, ours=True, podIndexLabel="index", **IN_PAIRS))
    pods = [assigned(f"p-{i}", "w", 4, nodeSelector=domain) for i, domain in enumerate(told(bench, *range(4)))]
    for each in pods:
        each["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = "g"
    assert racks_of(bench.apply(pods, group("g", 4)).run()) == ["a1", "a1", "a2", "a2"]


A1 = {BLOCK: "a", RACK: "a1"}


def test_a_lone_pod_whose_node_is_lost_may_go_anywhere():
    bench = cluster(a1=1, b1=2)
    assigned_racks(bench, asking(1, ours=True, required=RACK))
    assert told(bench.delete("a1-0", kind="Node"), 0) == [{}]


@pytest.mark.parametrize("request_", [{}, IN_PAIRS | {"podSetSliceRequiredTopology": HOST, "podSetSliceSize": 1}])
def test_a_node_that_is_lost_or_relabelled_takes_no_pod_out_of_the_domain(request_):
    bench = cluster(a1=4)
    assigned_racks(bench, asking(4, ours=True, required=RACK, podIndexLabel="index", **request_))
    bench.patch("a1-0", "Node", metadata={"labels": {RACK: "a2"}}).delete("a1-1", kind="Node")
    assert told(bench, 0, 1) == [A1, A1]


def test_pods_that_run_fix_the_domain_once_all_assigned_nodes_are_replaced():
    bench = cluster(a1=2)
    assigned_racks(bench, asking(2, ours=True, required=RACK))
    assert told(bench.delete("a1-0", "a1-1", kind="Node"), 0, 1, started=[A1]) == [A1, None]


def test_a_leader_whose_node_is_lost_stays_with_its_group():
    bench = cluster(a1=3)
    sets = (asking(n, name, ours=True, required=RACK, podSetGroupName="g") for name, n in (("main", 1), ("rest", 2)))
    assigned_racks(bench, *sets)
    [(leaders_node, _)] = bench.admission("w").sets[0].nodes
    assert told(bench.delete(leaders_node, kind="Node"), 0) == [A1]
