from collections import Counter
from itertools import permutations

import pytest

from cache.model.decision import Reason
from tests.support.bench import Bench
from tests.support.bench_objects import (
    COSCHEDULING,
    HOST,
    VOLCANO,
    capacity,
    claim,
    far,
    gang,
    group,
    manifest,
    members,
    near,
    node,
    pod,
    spread,
    storage_class,
    storage_driver,
    term,
    volume,
)

BOTH = ["ns/g", "other/h"]


def per_node(*objects, **settings):
    return dict(Counter(Bench(objects, **settings).run().values()))


@pytest.mark.parametrize(("cpus", "started"), [(2, 0), (3, 3), (4, 4), (9, 5)])
@pytest.mark.parametrize(
    "objects", [gang("g", 3, 5), *([group("g", 3, api), members("g", "w", 5, api)] for api in (VOLCANO, COSCHEDULING))]
)
def test_the_minimum_and_whatever_else_fits_or_nothing(objects, cpus, started):
    assert len(Bench(node("n", cpus), objects).run()) == started


def test_members_beyond_the_minimum_follow_one_by_one():
    bench = Bench(node("n", 2), gang("g", 2, 4))
    assert (len(bench.run()), len(bench.apply(node("n", 3)).run())) == (2, 1)


def test_a_role_minimum_is_not_met_by_other_roles():
    roles = group("g", 3, minTaskMember={"chief": 1})
    bench = Bench(node("n", 4), roles, members("g", "worker", 4))
    assert bench.run() == {}
    assert bench.apply(members("g", "chief", 1, cpu=3)).run() == {}
    assert sorted(bench.apply(node("n", 5)).run()) == ["g-chief-0", "g-worker-0", "g-worker-1"]


@pytest.mark.parametrize("placement", ["binpack", "spread"])
def test_mixed_roles_that_fit_one_way_only_start_in_every_order_of_arrival(placement):
    objects = [group("g", 4), *members("g", "a", 1, cpu=4), *members("g", "b", 2, cpu=3), *members("g", "c", 1, cpu=1)]
    for order in permutations(objects):
        bench = Bench(node("x", 6), node("y", 5), placement=placement)
        started = [bench.apply(each).run() for each in order]
        assert started == [{}] * 4 + [{"g-a-0": "y", "g-b-0": "x", "g-b-1": "x", "g-c-0": "y"}]


def test_a_large_mixed_gang_that_needs_every_cpu_is_found():
    pods = members("g", "a", 40, cpu=4) + members("g", "b", 80, cpu=3)
    assert len(Bench([node(f"n{i}", 10) for i in range(40)], group("g", 120), pods).run()) == 120


@pytest.mark.parametrize(
    ("policy", "fate", "replaced"),
    [
        (None, ["Running", "Failed"], True),
        (None, ["Succeeded", "Failed"], False),
        ("waiting-and-running", ["Succeeded", "Failed"], False),
        ("waiting-running-succeed", ["Succeeded", "Failed"], True),
        ("waiting-running-succeed", ["Failed", "Failed"], False),
        ("only-waiting", ["Running", "Failed"], False),
        ("once-satisfied", ["Failed", "Failed"], True),
    ],
)
def test_which_members_count_for_a_replacement(policy, fate, replaced):
    bench = Bench(node("n", 9), gang("g", 2, 1, policy=policy))
    assert bench.run() == {}
    assert len(bench.apply(gang("g", 2, 1, first=1, policy=policy)).run()) == 2
    bench.finish("g-0", phase=fate[0]).finish("g-1", phase=fate[1])
    assert bool(bench.apply(gang("g", 2, 1, first=2, policy=policy)).run()) == replaced
    assert len(bench.apply(gang("g", 2, 1, first=3, policy=policy)).run()) == (1 if replaced else 2)


def test_gated_and_terminating_members_do_not_count():
    bench = Bench(node("n"), gang("g", 2, 1), gang("g", 2, 1, first=1, schedulingGates=[{"name": "wait"}]))
    assert bench.apply(gang("g", 2, 1, first=2)).terminate("g-2").run() == {}
    assert sorted(bench.patch("g-1", spec={"schedulingGates": None}).run()) == ["g-0", "g-1"]


def test_gangs_of_one_name_in_other_namespaces_or_dialects_are_strangers():
    assert per_node(node("n"), gang("g", 2, 1), gang("other/g", 2, 1), group("g", 2), members("g", "w", 1)) == {}


@pytest.mark.parametrize(("cpus", "started"), [(3, 0), (4, 4)])
def test_a_gang_group_starts_whole_across_namespaces(cpus, started):
    bench = Bench(node("n", cpus), gang("g", 2, together=BOTH))
    assert bench.run() == {}
    assert bench.apply(gang("other/h", 2, 1, together=BOTH)).run() == {}
    assert len(bench.apply(gang("other/h", 2, 1, first=1, together=BOTH)).run()) == started


def test_a_one_sided_group_holds_back_only_the_gang_that_lists_it():
    bench = Bench(node("n", 1), gang("g", 1, together=BOTH), gang("other/h", 2))
    assert bench.run() == {}
    assert sorted(bench.apply(node("n", 2)).run()) == ["other/h-0", "other/h-1"]
    assert bench.apply(node("n", 3)).run() == {"g-0": "n"}


def test_members_that_list_different_groups_are_refused():
    ours = gang("g", 2, 1, together=BOTH) + gang("g", 2, 1, first=1, together=["ns/absent"])
    bench = Bench(node("n"), ours, gang("other/h", 1, together=BOTH))
    assert (bench.run(), bench.why("g-0").reason) == ({}, Reason.INVALID)
    assert len(bench.delete("g-1").apply(gang("g", 2, 1, first=2)).run()) == 3


def test_min_resources_are_summed_over_the_cluster_and_asked_only_at_the_start():
    bench = Bench(
        node("a", 2), group("g", 2, COSCHEDULING, minResources={"cpu": "4"}), members("g", "w", 2, COSCHEDULING)
    )
    assert bench.run() == {}
    assert len(bench.apply(node("b", 2)).run()) == 2
    assert len(bench.delete("g-w-0").apply(members("g", "w", 1, COSCHEDULING, first=2)).run()) == 1


def test_the_priority_class_of_a_group_ranks_it_even_when_seen_late():
    bench = Bench(pod(cpu=2, priority=5), group("g", 2, priorityClassName="high"), members("g", "w", 2))
    assert bench.run() == {}
    assert sorted(bench.apply(manifest("PriorityClass", "high", value=6), node("n", 2)).run()) == ["g-w-0", "g-w-1"]


ZONED = [node("a", 2, zone="1"), node("b", 3, zone="2"), node("c", 3, zone="2")]


@pytest.mark.parametrize(
    ("size", "spec", "expected"),
    [
        (6, {"affinity": near(term("g"))}, {"b": 3, "c": 3}),
        (7, {"affinity": near(term("g"))}, {}),
        (3, {"affinity": near(term("g", HOST))}, {"b": 3}),
        (3, {"affinity": far(term("g", HOST))}, {"a": 1, "b": 1, "c": 1}),
        (3, {"affinity": far(term("g"))}, {}),
        (2, {"affinity": near(term("g")) | far(term("g", HOST))}, {"b": 1, "c": 1}),
        (5, spread("g"), {"a": 2, "b": 3}),
        (6, spread("g"), {}),
        (3, {"ports": [{"hostPort": 80}]}, {"a": 1, "b": 1, "c": 1}),
        (4, {"ports": [{"hostPort": 80}]}, {}),
    ],
)
def test_rules_among_the_members(size, spec, expected):
    assert per_node(ZONED, gang("g", size, app="g", **spec)) == expected


def test_workers_that_need_their_chief_nearby():
    pods = members("g", "chief", 1, app="chief") + members("g", "a-worker", 5, affinity=near(term("chief")))
    assert per_node(ZONED, group("g", 6), pods) == {"b": 3, "c": 3}


def test_a_large_gang_finds_the_one_rack_that_holds_it():
    racks = [node(f"n{rack}-{i}", 8, zone=f"r{rack}") for rack in range(50) for i in range(3 + (rack == 37))]
    assert set(per_node(racks, gang("g", 30, app="g", affinity=near(term("g"))))) == {f"n37-{i}" for i in range(4)}


def test_members_do_not_share_a_volume_or_a_claim_for_one_pod():
    own = [[members("g", name, 1, claims=[name]), claim(name)] for name in "ab"]
    bench = Bench(node("n"), storage_class(provisioner=None), volume(), group("g", 2), own)
    assert (bench.run(), bench.why("g-a-0").reason) == ({}, Reason.VOLUME)
    assert len(bench.apply(volume("second")).run()) == 2
    assert (
        per_node(node("n"), claim(to="pv", modes=["ReadWriteOncePod"]), volume(), gang("g", 2, claims=["data"])) == {}
    )


def test_one_member_may_settle_a_claim_so_that_another_fits():
    storage = [storage_class(), storage_driver(), capacity("1", 1), claim("small"), claim("large", 2), volume(size=2)]
    pods = members("g", "a", 1, claims=["small", "large"]) + members("g", "b", 1, claims=["large"])
    assert per_node(node("n", zone="1"), storage, group("g", 2), pods) == {"n": 2}
