"""Searches that reach a limit. The limits are lowered, so that small clusters reach them."""

import asyncio
from unittest import mock

import pytest

from cache.model.decision import Reason
from cache.model.search import Limits, Search, SearchBudget
from controlplane.insight.why import explain
from controlplane.planning.policy import Policy
from controlplane.planning.trial import Trial
from controlplane.scheduler import long_searches
from tests.support.bench import Bench
from tests.support.bench_network import hard, job, racks, subgroups
from tests.support.bench_objects import group, manifest, members, node, pod
from tests.support.bench_queues import flavor, kueue, pod_set, workload
from tests.support.waiting import eventually

NO_SEARCH = {"packing_states": 1, "reorderings": 0, "domains": 0, "backtracking_steps": 1}


@pytest.fixture
def limits(monkeypatch):
    return lambda **lowered: monkeypatch.setattr(SearchBudget, "USUAL", Limits(**lowered))


def mixed_gang(sizes=(7, 7), small=4):
    """It fits two nodes of 7 only as 3+2+2 on each, where filling greedily puts the threes together."""
    nodes = [node(f"n{number}", cpus) for number, cpus in enumerate(sizes)]
    return [*nodes, group("g", 2 + small), *members("g", "large", 2, cpu=3), *members("g", "small", small, cpu=2)]


def why(bench, name):
    return explain(bench.state, bench.engine.backlog, Policy(), bench.job_key(name))


def test_a_search_at_its_limit_says_so_and_a_longer_one_starts_the_gang(limits):
    limits(**NO_SEARCH)
    bench = Bench(mixed_gang())
    assert bench.run() == {}
    assert bench.why("g-large-0").message.startswith("The search for nodes reached its limit and will go on")
    assert why(bench, "g-large-0")["limitsReached"] == ["nodes"]
    assert why(bench, "g-large-0")["summary"].startswith("It may fit")
    assert bench.engine.searches.limits_reached == {Search.NODES: 1}
    assert bench.apply(pod("other", 0, more={"pods": 0})).run().keys() == {"other"}
    assert len(bench.search_on().run()) == 6


def test_a_gang_is_said_not_to_fit_only_once_that_is_proved(limits):
    limits(**NO_SEARCH)
    bench = Bench(mixed_gang((7, 6), 4), watchdog=100)
    assert (bench.run(), bench.why("g-large-0").limits_reached) == ({}, (Search.NODES,))
    for _ in range(2):
        assert (bench.search_on().run(), bench.why("g-large-0").limits_reached) == ({}, ())
        assert bench.why("g-large-0").reason is Reason.NO_ARRANGEMENT
        assert why(bench, "g-large-0")["limitsReached"] == []
        bench.wait(1000).run()


def test_a_solution_whose_room_has_gone_meanwhile_is_not_used(limits):
    limits(**NO_SEARCH)
    bench = Bench(mixed_gang())
    bench.run()
    assert bench.search_on().apply(pod("quicker", 1, on="n0")).run() == {}


def test_searches_that_end_in_vain_come_ever_more_seldom(limits):
    limits(**NO_SEARCH | {"packing_states": 0})
    bench, rounds = Bench(mixed_gang((7, 7, 7, 6), 8), members("g", "large", 2, cpu=3, first=2), group("g", 12)), []
    for minute in range(30):
        bench.wait(60).apply(node("tiny", 1, labels={"minute": str(minute)})).run()
        rounds.append(bench.search_on().engine.searches.rounds)
    assert (rounds[0], rounds[-1], bench.why("g-large-0").limits_reached) == (2, 8, (Search.NODES,))


def test_the_one_victim_beyond_the_usual_breadth_is_found(limits):
    limits(breadth=256)
    protected = {"notes": {"volcano.sh/preemptable": "false"}}
    low = [pod(f"low{i}", 4, on=f"n{i}", **(protected if i else {})) for i in range(300)]
    bench = Bench([node(f"n{i}") for i in range(300)], low, pod("urgent", 4, priority=9))
    assert (bench.run(), bench.why("urgent").limits_reached) == ({}, (Search.VICTIMS,))
    assert (bench.search_on().run(), bench.evicted) == ({"urgent": "n0"}, ["low0"])


def test_the_one_combination_of_flavors_that_fits_is_found(limits):
    limits(flavors=1)
    quotas = {"a": {"cpu": 7}, "b": {"cpu": 3}, "c": {"cpu": 4}}
    sets = [pod_set(cpus, name=f"s{number}") for number, cpus in enumerate((3, 4, 7))]
    bench = Bench(node("n", 1), [flavor(name) for name in quotas], kueue("q", quotas), workload("w", 0, sets=sets))
    assert (bench.run(), bench.why("w").limits_reached) == ({}, (Search.FLAVORS,))
    assert bench.search_on().run() == {"w": "ClusterQueue/q"}
    assert [each.each[0][0][0] for each in bench.admission("w").sets] == ["b", "c", "a"]


def test_a_gang_that_no_domains_have_room_for_needs_no_longer_search():
    bench = Bench(
        racks(**{f"a{i}": 3 for i in range(15)}, b=2), job("g", 32, lot=2, **hard(2), **subgroups(2, **hard(1)))
    )
    assert (bench.run(), bench.why("g-0").limits_reached) == ({}, ())


async def test_the_search_goes_on_in_a_child_process(limits):
    limits(**NO_SEARCH)
    bench, woken = Bench(mixed_gang()), []
    bench.run()
    searching = asyncio.create_task(bench.engine.searches.run(lambda: woken.append(True)))
    await eventually(lambda: woken and not bench.engine.backlog.unfinished, "the search ends")
    searching.cancel()
    assert len(bench.run()) == 6


def test_a_gang_that_no_search_decides_costs_little_at_each_wake():
    """It must be in one rack, and spread over the racks."""
    nodes = [node(f"n{number}", labels={"rack": f"r{number // 8}"}) for number in range(160)]
    rule = {"maxSkew": 4, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": {"app": "g"}}}]
    racks = [
        manifest("HyperNode", f"r{number}", spec={"tier": 1, "members": [_of_rack(number)]}) for number in range(20)
    ]
    pods = members("g", "w", 8, app="g", topologySpreadConstraints=spread)
    bench = Bench(nodes, racks, group("g", 8, networkTopology={"highestTierAllowed": 1}), pods)
    bench.engine.searches.scales = long_searches.SCALES[:1]
    looks, allowed = [], Trial.allowed
    with mock.patch.object(Trial, "allowed", lambda *given: looks.append(1) or allowed(*given)):
        assert bench.run() == {}
        first = len(looks)
        bench.search_on()
        looks.clear()
        assert bench.apply(node("more", labels={"rack": "r0"})).wait(31).run() == {}
    assert 0 < len(looks) < first / 3 < 200


def _of_rack(number):
    return {"type": "Node", "selector": {"labelMatch": {"matchLabels": {"rack": f"r{number}"}}}}
