import pytest

from cache.model.reservation import assume
from cache.model.resources import MAX_AMOUNT
from tests.support.bench import Bench
from tests.support.bench_objects import (
    COSCHEDULING,
    ZONE,
    far,
    gang,
    group,
    members,
    node,
    pod,
    taint,
    term,
)


def peers_claim(version, **fields):
    return assume("unseen", "peer", "p", version, "n", (("cpu", 1000), ("pods", 1)), "peer", **fields)


def test_pods_seen_before_their_node_or_outliving_it_are_charged():
    bench = Bench(pod("x", 3, on="n", ports=[{"hostPort": 80}]), pod(cpu=2), pod("port", ports=[{"hostPort": 80}]))
    assert bench.run() == {}
    assert bench.apply(node("n")).run() == {}
    assert bench.delete("n", kind="Node").apply(node("n")).run() == {}
    assert bench.delete("x").run() == {"p": "n", "port": "n"}


def test_a_new_node_inherits_nothing_from_the_one_whose_row_it_takes():
    bench = Bench(
        node("old", 1, 8, zone="1", taints=[taint()]), pod("gpu", gpu=1), pod("zoned", nodeSelector={ZONE: "1"}), pod()
    )
    assert bench.run() == {}
    assert bench.delete("old", kind="Node").apply(node("new")).run() == {"p": "new"}


def test_a_job_parked_before_the_table_grew_wakes_on_a_new_row():
    bench = Bench(
        node("a", 9), node("b", 1), pod("x", on="a", ports=[{"hostPort": 80}]), pod(cpu=2, ports=[{"hostPort": 80}])
    )
    assert bench.run() == {}
    assert bench.apply([node(f"n{i}", 1) for i in range(40)]).run() == {}
    assert bench.apply(node("n39", 2)).run() == {"p": "n39"}


def test_allocatable_may_fall_below_use():
    bench = Bench(node("n", 4, 2), pod("x", 2, 2, on="n"), pod("y", 2, on="n"), node("n", 1), pod(), pod("gpu", 0, 1))
    assert bench.run() == {}
    assert bench.delete("y").apply(node("n", 2, 2)).run() == {}
    assert bench.delete("x").run() == {"p": "n", "gpu": "n"}


def test_sums_beyond_int64_are_exact():
    most = {"memory": MAX_AMOUNT}
    bench = Bench(node("n", more=most), [pod(name, more=most, on="n") for name in "xyz"], pod(more={"memory": 1}))
    assert [bench.delete(name).run() for name in "xyz"] == [{}, {}, {"p": "n"}]
    vast = [node(name, more=most | {"pods": MAX_AMOUNT}) for name in "ab"]
    mixed = members("g", "a", 1, COSCHEDULING, more=most) + members("g", "b", 2, COSCHEDULING, more={"memory": 2**62})
    bench = Bench(vast, group("g", 3, COSCHEDULING, minResources={"memory": str(MAX_AMOUNT)}), mixed)
    assert bench.run() == {}
    assert len(set(bench.apply(node("c", more=most)).run().values())) == 3


def test_a_pod_recreated_under_its_old_name_inherits_neither_reservation_nor_age():
    bench = Bench(node("n", 1), pod(), pod("second"))
    bench.decide()
    assert bench.delete("p").apply(pod()).run() == {"second": "n"}


@pytest.mark.parametrize("policy", [None, "waiting-running-succeed", "once-satisfied"])
@pytest.mark.parametrize("end", [Bench.delete, Bench.terminate])
def test_a_gang_recreated_under_its_old_name_starts_afresh(policy, end):
    bench = Bench(node("n", 9), gang("g", 4, policy=policy))
    end(bench, *bench.run())
    assert bench.apply(gang("g", 2, 1, first=4, policy=policy)).run() == {}
    assert sorted(bench.apply(gang("g", 2, 1, first=5, policy=policy)).run()) == ["g-4", "g-5"]


def test_a_reservation_is_charged_once_through_replay_and_bind():
    bench = Bench(node("n", 2), pod())
    (first,) = bench.decide()
    bench.state.reservations.put(first)
    bench.bind(first).state.reservations.put(first)
    assert (bench.release(first).apply(pod("q"), pod("r")).run(), bench.state.reservations.assumed) == ({"q": "n"}, {})


def test_a_reservation_of_a_changed_pod_keeps_its_room_until_released_and_an_old_release_spares_the_next():
    bench = Bench(node("n", 1), pod(), pod("q"))
    (first,) = bench.decide()
    bench.patch("p", metadata={"annotations": {"touched": "yes"}})
    assert (list(bench.state.reservations.outdated.values()), bench.engine.step(0)) == ([first], None)
    (second,) = bench.decide()
    assert (bench.release(first).run(), list(bench.state.reservations.assumed.values())) == ({}, [second])


@pytest.mark.parametrize("entangled", [False, True])
def test_a_reservation_of_an_unseen_pod_lasts_until_the_watch_has_passed_it(entangled):
    bench = Bench(node("n", 1), pod())
    bench.state.reservations.put(peers_claim(50, entangled=entangled))
    bench.state.reservations.reach(49)
    assert (bench.run(), bench.state.behind_peers) == ({}, entangled)
    bench.state.reservations.reach(50)
    assert (bench.run(), bench.state.behind_peers) == ({"p": "n"}, False)


def test_label_keys_that_no_rule_uses_any_more_are_not_indexed_for_ever():
    bench = Bench(node("n", zone="1"), pod("x", on="n", labels={"kept": "v"}))
    bench.apply(pod(affinity=far(term("", labelSelector={"matchLabels": {"kept": "v"}}))))
    for i in range(100):
        bench.apply(pod("q", affinity=far(term("", labelSelector={"matchLabels": {f"key{i}": "v"}})))).delete("q")
    assert len(bench.state.affinity._pods_by_label) < 50
    assert (bench.run(), bench.delete("x").run()) == ({}, {"p": "n"})
