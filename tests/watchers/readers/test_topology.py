"""HyperNodes and the layout of a PodGroup, well and badly written."""

import pytest

from cache.model.gang import GroupApi
from tests.support.bench import Bench
from tests.support.bench_network import RACK, apart, exactly, hard, hypernode, job, labelled, matching, racks
from tests.support.bench_objects import group, node, pod
from watchers.readers.gangs import read_pod_group
from watchers.readers.pod import read_pod

NODES = racks(a1=2, b1=1)[0]


def nodes_of(bench, name):
    return {bench.state.nodes.names[row] for row in bench.state.topology.tiers.rows[name]}


@pytest.mark.parametrize(
    "members",
    [[exactly("a1-0"), exactly("a1-1"), exactly("gone")], [matching(r"\Aa[[:digit:]]")], [labelled({RACK: "a1"})]],
)
def test_each_form_of_selector(members):
    bench = Bench(NODES, hypernode("h", 1, *members), hypernode("top", 2, matching(".", "HyperNode")))
    assert nodes_of(bench, "h") == nodes_of(bench, "top") == {"a1-0", "a1-1"}
    assert bench.state.topology.tiers.problems == {}


def test_members_follow_the_nodes():
    bench = Bench(hypernode("h", 1, matching("^a")), NODES)
    assert nodes_of(bench, "h") == {"a1-0", "a1-1"}
    assert nodes_of(bench.delete("a1-0", kind="Node").apply(node("a9")), "h") == {"a1-1", "a9"}


def test_a_pattern_cannot_hang_the_scheduler():
    assert nodes_of(Bench(node("a" * 60 + "b"), hypernode("h", 1, matching("^(a+)+$"))), "h") == set()


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (matching("("), "spec.members[0].selector.regexMatch.pattern: '(' is not a regular expression"),
        (labelled({}, "HyperNode"), "labelMatch: selects only members of type Node"),
        (exactly("b1-0", "Rack"), "spec.members[0].type: 'Rack' is not one of Node, HyperNode"),
        ({"type": "Node"}, "selector: needs exactly one of"),
        (exactly("h", "HyperNode"), "h is not of a lower tier"),
    ],
)
def test_a_bad_member_is_reported_and_the_others_count(bad, problem):
    bench = Bench(NODES, hypernode("h", 1, bad, matching("^a")), job("g", 3, **hard(1)))
    assert nodes_of(bench, "h") == {"a1-0", "a1-1"}
    assert bench.run() == {}
    assert "HyperNode h: " in bench.why("g-0").message and problem in bench.why("g-0").message


def test_a_hypernode_without_a_tier_holds_nothing():
    bench = Bench(NODES, hypernode("h", None, matching(".")))
    assert (nodes_of(bench, "h"), bench.state.topology.tiers.problems) == (set(), {"h": "spec.tier: is missing"})


def test_a_cycle_is_cut_where_it_leads_upwards():
    low, high = hypernode("low", 1, matching("^a"), exactly("high", "HyperNode")), exactly("low", "HyperNode")
    bench = Bench(NODES, low, hypernode("high", 2, high, exactly("b1-0")))
    assert (len(nodes_of(bench, "low")), len(nodes_of(bench, "high"))) == (2, 3)
    assert list(bench.state.topology.tiers.problems) == ["low"]


def test_a_node_is_in_one_domain_of_a_tier():
    bench = Bench(NODES, hypernode("second", 1, matching(".")), hypernode("first", 1, matching("^a")))
    assert nodes_of(bench, "second") == {"b1-0"}
    assert "first of the same tier" in bench.state.topology.tiers.problems["second"]


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"networkTopology": {"mode": "firm"}}, "mode: 'firm' is not one of hard, soft"),
        ({"networkTopology": {"highestTierAllowed": 1, "highestTierName": "a"}}, "cannot be combined with"),
        (hard(-1), "highestTierAllowed: -1 is not an integer from 0"),
        ({"subGroupPolicy": [{"subGroupSize": "2"}]}, "subGroupPolicy[0].subGroupSize"),
        (apart(weight=5), "weight: has no meaning in a required term"),
        (apart("preferred"), "weight: is missing"),
        (apart("preferred", weight=101), "weight: 101 is not from 1 to 100"),
        (apart(tier=None), "topologyTier: is missing"),
        (apart(podGroupSelector=None), "podGroupSelector: is missing"),
        ({"topologyAffinity": {"subGroupAffinity": {"required": [{}]}}}, "subGroupAffinity: Rouse does not support"),
    ],
)
def test_a_bad_layout_refuses_the_group(spec, problem):
    assert problem in read_pod_group(group("g", 1, **spec), GroupApi.VOLCANO).problem


def test_a_bad_tier_annotation_refuses_the_pod():
    made = pod(notes={"volcano.sh/network-topology-highest-tier": "rack"})
    assert "'rack' is not a whole number" in read_pod(made, {"rouse"}).problem
