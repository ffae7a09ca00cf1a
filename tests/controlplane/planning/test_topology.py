"""Where a gang with a layout goes, what it is told while it waits, and what starts it."""

import pytest

from cache.model.decision import Reason
from cache.model.gang import GangKey, GangRule, GroupApi, PodGroup
from cache.model.search import Limits, SearchBudget
from cache.model.topology import Layout, Level, Nearness
from controlplane.planning.topology.greedy import Greedy
from tests.support.bench import Bench
from tests.support.bench_network import (
    RACK,
    SOFT,
    apart,
    exactly,
    hard,
    hypernode,
    job,
    labelled,
    matching,
    member,
    racks,
    racks_of,
    subgroups,
)
from tests.support.bench_objects import HOST, VOLCANO, far, group, namespace, node, pod, term
from tests.support.bench_queues import volcano

MODEL = {"model": "m"}


def placed(*objects, **options):
    return racks_of(Bench(objects, **options).run())


def waiting(*objects, name="g-0", **options):
    bench = Bench(objects, **options)
    bench.run()
    assert bench.why(name)
    return bench


def fill(*nodes, **parts):
    return [pod(f"on-{name}", 4, on=name, **parts) for name in nodes]


def held_racks(bench):
    hold = bench.hold("g-0")
    return {name.rpartition("-")[0] for name in hold.by_node} if hold else set()


def unmoved(bench, change):
    before = bench.evaluations
    change()
    return (bench.run(), bench.evaluations) == ({}, before)


@pytest.mark.parametrize("near", [hard(1), hard(2), hard("rack"), SOFT])
def test_the_tightest_domain_of_the_lowest_tier_is_taken(near):
    assert placed(racks(a1=2, a2=5, b1=3, b2=4), job("g", 3, **near)) == ["b1"] * 3


def test_a_wider_domain_is_filled_in_the_fewest_racks_and_in_rank_order():
    got = placed(racks(a1=2, a2=9, a3=3, a4=5, b1=9, b2=9, b3=9), job("g", 12, **hard(2)))
    assert got == ["a2"] * 9 + ["a3"] * 3


def test_ranks_come_from_the_index_label():
    names = dict(zip("wxyz", "3021", strict=True))
    pods = [member("g", name, labels={"batch.kubernetes.io/job-completion-index": i}) for name, i in names.items()]
    bound = Bench(racks(a1=2, a2=2), group("g", 4, **hard(2)), pods).run()
    assert racks_of(bound) == ["a2", "a1", "a2", "a1"]


def test_a_soft_gang_spreads_when_it_must_and_needs_no_network():
    assert set(placed(racks(a1=2, b1=2, c1=1), job("g", 4, **SOFT))) == {"a1", "b1"}
    assert len(placed(node("x-0"), node("y-0"), job("g", 2, **SOFT))) == 2


def test_hard_mode_without_a_limit_constrains_nothing():
    assert len(placed(racks(a1=1, b1=1), job("g", 2, networkTopology={"mode": "hard"}))) == 2


def test_a_plain_label_is_a_level():
    bench = Bench(racks(a1=2, a2=3, b1=4)[0], node("bare", 64), job("g", 3)[1])
    key, rule = GangKey("ns", "g", "volcano"), GangRule(3, layout=Layout(Nearness(Level(label=RACK))))
    bench.state.put_group(key, GroupApi.VOLCANO, PodGroup(key, GroupApi.VOLCANO, "uid", 1, 0, rule, {}))
    assert racks_of(bench.run()) == ["a2"] * 3


def test_a_leader_counts_towards_the_domain():
    leader = member("g", 9, 3, "leader")
    assert placed(racks(a1=2, a2=3, a3=4), job("g", 2, 3, **hard(1)), leader) == ["a2"] * 3


def test_pods_that_exclude_each_other_find_the_rack_with_enough_nodes():
    pods = [member("g", i, 1, app="g", affinity=far(term("g", HOST))) for i in range(3)]
    assert placed(racks(a1=2, a2=3), group("g", 3, **hard(1)), pods) == ["a2"] * 3


def test_an_elastic_gang_takes_the_domain_that_gives_it_most():
    bench = Bench(racks(a1=2, a2=3), job("g", 5, 2, **hard(1)))
    assert racks_of(bench.run()) == ["a2"] * 3
    assert "the domain of tier 1 in which its other pods run has no room" in bench.why("g-4").message
    assert bench.apply(node("a2-9")).run() == {"g-3": "a2-9"}


def test_quota_limits_an_elastic_gang():
    assert len(placed(racks(a1=4), volcano("q", capability=12), job("g", 4, 2, queue="q", **hard(1)))) == 3


def test_it_waits_for_one_domain_and_costs_nothing_until_one_has_room():
    bench = waiting(racks(a1=3, a2=3), fill("a1-0", "a1-1", "a2-0"), job("g", 3, **hard(1)))
    assert bench.why("g-0").reason is Reason.NETWORK_TOPOLOGY
    assert "no single domain of tier 1 has room for its pods" in bench.why("g-0").message
    assert unmoved(bench, lambda: bench.delete("on-a1-0"))
    assert unmoved(bench, lambda: bench.apply(fill("a2-1", "a2-2")))
    assert racks_of(bench.delete("on-a1-1").run()) == ["a1"] * 3


@pytest.mark.parametrize(
    "change",
    [
        node("a1-2"),
        hypernode("a1", 1, matching("^a1-"), exactly("b1-0")),
        hypernode("low", 0, labelled({})),
        group("g", 3, **hard(2) | SOFT),
    ],
)
def test_a_change_of_the_network_or_of_the_group_starts_it(change):
    bench = waiting(racks(a1=2, b1=1, c1=1), job("g", 3, **hard(1)))
    assert len(bench.apply(change).run()) == 3


def test_an_unknown_tier_is_waited_for():
    bench = waiting(racks(a1=2), job("g", 2, **hard("leaf")))
    assert "no node is in a domain of tier leaf" in bench.why("g-0").message
    assert len(bench.patch("a1", "HyperNode", spec={"tierName": "leaf"}).run()) == 2


def test_gangs_share_a_verdict_only_with_those_of_the_same_layout():
    bench = Bench(racks(a1=1, b1=1), [job(f"g{i}", 2, **hard(1)) for i in range(20)], job("free", 2))
    assert set(bench.run()) == {"free-0", "free-1"}
    assert bench.evaluations < 25  # one for each group's admission, which has no layout


@pytest.mark.parametrize("restarts", [False, True])
def test_a_replacement_stays_in_the_domain(restarts):
    bench = Bench(racks(a1=2, a2=3), job("g", 2, **hard(1)))
    freed = bench.run()["g-1"]
    bench.delete("g-1").apply(fill(freed), member("g", 2))
    if restarts:
        bench.restart(reversed)
    assert bench.run() == {}
    assert bench.delete(f"on-{freed}").run() == {"g-2": freed}


def test_claimed_members_fix_the_domain():
    bench = Bench(racks(a1=1, a2=2), job("g", 1, **hard(1)))
    assert [claim.node for claim in bench.decide() if claim.node] == ["a1-0"]
    assert [claim.node for claim in bench.apply(member("g", 1)).decide() if claim.node] == []


def test_members_that_run_apart_are_reported():
    running = [member("g", 1, on="a1-0"), member("g", 2, on="b1-0")]
    bench = waiting(racks(a1=2, b1=2), job("g", 1, **hard(1)), running)
    assert "its pods that run are not in one domain of tier 1" in bench.why("g-0").message


def test_a_pod_annotation_makes_a_group_of_its_controllers_pods():
    pods = [pod(f"p{i}", 4, notes={"volcano.sh/network-topology-highest-tier": "1"}) for i in range(3)]
    for each in pods:
        each["metadata"]["ownerReferences"] = [{"uid": "maker", "controller": True, "kind": "ReplicaSet"}]
    assert placed(racks(a1=2, b1=1), pods) == ["a1"] * 2


def test_each_subgroup_has_a_rack_within_one_block():
    got = placed(racks(a1=3, a2=1, a3=1, b1=3, b2=3), job("g", 4, lot=2, **hard(2), **subgroups(2, **hard(1))))
    assert got == ["b1", "b1", "b2", "b2"]


def test_a_subgroup_starts_whole_or_not_at_all():
    bench = Bench(racks(a1=5), job("g", 6, 1, lot=2, **subgroups(2, 1)))
    assert set(bench.run()) == {f"g-{i}" for i in range(4)}
    assert set(bench.apply(node("b")).run()) == {"g-4", "g-5"}


def test_too_few_subgroups_are_waited_for():
    bench = waiting(racks(a1=8), job("g", 5, 1, lot=4, **subgroups(2, 2)))
    assert "needs 2 subgroups 'part' of 2 pods and has fewer" in bench.why("g-0").message
    assert len(bench.apply(member("g", 5, labels={"part": "1"})).run()) == 6


def test_an_edit_of_the_policy_regroups_the_pods():
    bench = waiting(racks(a1=2, a2=2), job("g", 4, lot=4, **subgroups(2, **hard(1))))
    assert len(bench.patch("g", VOLCANO, spec={"subGroupPolicy": None}).run()) == 4


def test_the_one_unbroken_block_is_found_among_many_that_have_the_room_in_scraps():
    scraps = {f"{chr(0x4E00 + block)}{rack}": 3 for block in range(40) for rack in range(2 + 2 * (block % 2))}
    network = [hypernode(name, 1, labelled({RACK: name})) for name in (*scraps, "z")]
    blocks = [hypernode(f"b{each}", 2, matching(f"^{each}", "HyperNode")) for each in {name[0] for name in scraps}]
    nodes = racks(**scraps, z=8)[0]
    assert placed(nodes, network, blocks, job("g", 4, lot=4, **hard(2), **subgroups(4, **hard(1)))) == ["z"] * 4


def replicas(count, **spec):
    return [job(f"r{i}", 1, labels=MODEL, **spec) for i in range(count)]


@pytest.mark.parametrize(
    "change",
    [
        lambda bench: bench.delete("r0-0"),
        lambda bench: bench.finish("r0-0"),
        lambda bench: bench.terminate("r0-0"),
        lambda bench: bench.delete("r0", kind=VOLCANO),
        lambda bench: bench.patch("r0", VOLCANO, metadata={"labels": {"model": "other"}}),
        lambda bench: bench.apply(racks(c1=1)),
    ],
)
def test_groups_that_must_keep_apart_wait_for_a_domain(change):
    bench = waiting(racks(a1=3, b1=3), replicas(3, **apart()), fill("a1-2"), name="r2-0")
    assert "without a group that it keeps apart from" in bench.why("r2-0").message
    assert unmoved(bench, lambda: bench.delete("on-a1-2").patch("r0", VOLCANO, status={"running": 1}))
    assert set(change(bench).run()) == {"r2-0"}


def test_a_group_does_not_shun_itself_and_binds_no_other():
    bench = Bench(racks(a1=3), replicas(1, **apart()))
    bench.run()
    assert set(bench.apply(member("r0", 1), job("plain", 1, labels=MODEL)).run()) == {"r0-1", "plain-0"}


def test_other_namespaces_count_only_when_selected():
    theirs = job("theirs/r", 1, labels=MODEL), namespace("theirs", team="x")
    assert len(placed(racks(a1=2), theirs, job("g", 1, **apart()))) == 2
    bench = waiting(racks(a1=2), theirs, job("g", 1, **apart(namespaceSelector={"matchLabels": {"team": "x"}})))
    assert set(bench.apply(namespace("theirs", team="y")).run()) == {"g-0"}


def test_groups_that_prefer_to_keep_apart_share_a_domain_last():
    assert placed(racks(a1=3, b1=4), replicas(3, **hard(1), **apart("preferred", weight=10))) == ["a1", "b1", "a1"]


def test_the_lighter_preference_is_given_up():
    terms = [
        {"podGroupSelector": {"matchLabels": {"model": m}}, "topologyTier": 1, "weight": w}
        for m, w in (("m", 80), ("n", 20))
    ]
    rivals = [[job(m, 0, 1, labels={"model": m})[0], member(m, 0, on=on)] for m, on in (("m", "a1-0"), ("n", "b1-0"))]
    wish = {"podGroupAntiAffinity": {"preferred": terms}}
    assert placed(racks(a1=2, b1=3), rivals, job("g", 1, topologyAffinity=wish)) == ["b1"]


def test_victims_are_taken_in_the_one_rack_that_loses_least():
    bench = Bench(racks(a1=3, a2=3), fill("a2-0"))
    bench.wait(60).apply(fill("a1-0", "a1-1", "a1-2"), node("spare", 16)).wait(1)
    assert racks_of(bench.apply(job("g", 3, priority=9, **hard(1))).run()) == ["a2"] * 3
    assert bench.evicted == ["on-a2-0"]


def test_nobody_is_evicted_where_no_domain_can_be_cleared():
    stay, low = fill("a1-0", "a2-0", priority=9), fill("a1-1", "a2-1")
    assert waiting(racks(a1=2, a2=2), stay, low, job("g", 2, priority=9, **hard(1))).evicted == []


@pytest.mark.parametrize("near", [hard(1), subgroups(8, **hard(1))])
def test_the_one_rack_that_can_be_cleared_is_found_among_thousands_of_nodes(near):
    sizes = {f"a{i}": 7 for i in range(320)} | {"z": 8}
    low = fill(*(f"{rack}-{i}" for rack, size in sizes.items() for i in range(size)))
    bench = Bench(racks(**sizes), low, job("g", 8, priority=9, lot=8, **near))
    assert racks_of(bench.run()) == ["z"] * 8
    assert len(bench.evicted) == 8


def test_groups_that_keep_apart_do_not_clear_the_same_rack():
    bench = Bench(racks(a1=2, b1=2), fill("a1-0", "a1-1"), fill("b1-0", "b1-1", priority=1))
    bench.lingering = {"on-a1-0", "on-a1-1", "on-b1-0", "on-b1-1"}
    bench.apply(replicas(2, priority=9, **apart())).run()
    assert sorted(name[3:5] for name in bench.evicted) == ["a1", "b1"]


def test_a_reservation_holds_one_rack():
    bench = waiting(racks(a1=2, a2=2), fill("a1-0", "a2-0"), job("g", 2, **hard(1)), reserve_after=60)
    bench.wait(61).run()
    [rack] = held_racks(bench)
    assert racks_of(bench.apply(pod("late", 4)).run()) != [rack]
    assert racks_of(bench.delete(f"on-{rack}-0").run()) == [rack] * 2


@pytest.mark.parametrize("group_comes_late", [False, True])
def test_a_reservation_leaves_a_rack_that_a_shunned_group_has_entered(group_comes_late):
    scraps = node("a1-9", 1), node("a2-9", 1)
    bench = waiting(racks(a1=2, a2=2), scraps, fill("a1-0", "a2-0"), job("g", 2, **hard(1), **apart()))
    bench.wait(3600).run()
    [rack] = held_racks(bench)
    rival = [job("r", 0, 1, labels=MODEL)[0], member("r", 0, 1, on=f"{rack}-9")]
    for each in reversed(rival) if group_comes_late else rival:
        bench.wait(60).apply(each).run()
        bench.wait(60).run()
    assert held_racks(bench) == {"a1", "a2"} - {rack}


def test_a_reservation_follows_the_hypernodes():
    bench = waiting(racks(a1=2, a2=2), fill("a1-0", "a2-0"), job("g", 2, **hard(1)), reserve_after=60)
    bench.wait(61).run()
    for left in (1, 0):
        [rack] = held_racks(bench)
        bench.delete(rack, kind="HyperNode").run()
        bench.wait(5).run()
        assert len(held_racks(bench) - {rack}) == len(held_racks(bench)) == left


@pytest.mark.parametrize("spec", [apart(), subgroups(1)])
def test_the_tier_of_its_pods_holds_beside_the_groups_other_rules(spec):
    made, pods = job("g", 2, lot=1, **spec)
    for each in pods:
        each["metadata"]["annotations"]["volcano.sh/network-topology-highest-tier"] = "1"
    bench = waiting(racks(a1=1, b1=1), made, pods)
    assert racks_of(bench.apply(node("b1-1")).run()) == ["b1"] * 2


@pytest.mark.parametrize("leader_cpu", [4, 3, 1])
@pytest.mark.parametrize("near", [{}, SOFT, hard(2)])
def test_victims_that_are_plainly_needed_cost_no_placement(near, leader_cpu, monkeypatch):
    tries, least = [], Greedy.least
    monkeypatch.setattr(Greedy, "least", lambda self, **how: tries.append(self) or least(self, **how))
    sizes = {f"a{i}": 4 for i in range(16)}
    low = fill(*(f"{rack}-{i}" for rack in sizes for i in range(4)))
    pods = [member("g", i, 4 if i % 4 else leader_cpu, labels={"part": str(i // 4)}, priority=9) for i in range(48)]
    bench = Bench(racks(**sizes), low, group("g", 48, **near, **subgroups(4, **hard(1))), pods)
    assert len(bench.run()) == len(bench.evicted) == 48
    assert len(tries) < 12


def test_sparing_victims_ends_where_each_try_is_costly(monkeypatch):
    tries, least = [], Greedy.least
    monkeypatch.setattr(Greedy, "least", lambda self, **how: tries.append(self) or least(self, **how))
    monkeypatch.setattr(SearchBudget, "USUAL", Limits(sparing_filterings=10))
    sizes = {f"a{i}": 6 for i in range(16)}
    low = fill(*(f"{rack}-{i}" for rack in sizes for i in range(3, 6)))
    large = [member("g", i, labels={"part": str(i // 6)}, priority=9) for i in range(60)]
    small = [member("g", 60 + i, labels={"part": "small"}, priority=9) for i in range(2)]
    bench = Bench(racks(**sizes), low, group("g", 62, **subgroups(2, **hard(1))), large, small)
    assert len(bench.run()) == 62
    assert len(tries) < 20
