"""Devices that change hands, and claims that are looked at over several turns."""

import pytest

from controlplane.kube.writers.devices import FINALIZER
from controlplane.planning.devices import table, time_slices
from tests.support.bench_devices import (
    DRIVER,
    WITH_DEVICES,
    DeviceBench,
    allocated,
    claim_template,
    device,
    made_from,
    naming,
    published,
    request,
    resource_claim,
)
from tests.support.bench_objects import HOST, gang, node, pod
from tests.support.bench_queues import workload
from watchers.api.protocol import ApiError

ONE, BIG = made_from("one"), made_from("big")
IS_BIG = f'device.attributes["{DRIVER}"].big'
TEMPLATES = claim_template("one"), claim_template("big", request(where=IS_BIG))


def fabric(*objects):
    attached = published(None, device("d0", fields={"bindsToNode": True}), allNodes=True)
    return DeviceBench(node("a"), node("b"), attached, resource_claim("c"), *objects)


def in_turns(bench, turns=200):
    bound = {}
    for _ in range(turns):
        bound |= bench.wait(0.11).run()
    return bound


def test_a_device_that_is_still_attached_to_its_last_node_is_allocated_anew():
    bench = fabric(pod("x", nodeSelector={HOST: "a"}, **naming("c")))
    bench.run()
    [claim] = bench.delete("x").apply(pod(nodeSelector={HOST: "b"}, **naming("c"))).decide()
    assert not bench.prepare(claim)
    assert bench.control().prepare(claim)
    assert bench.status("c")["allocation"]["nodeSelector"]["nodeSelectorTerms"][0]["matchFields"][0]["values"] == ["b"]


def test_a_plan_is_lost_if_its_device_was_attached_to_another_node_meanwhile():
    bench = fabric(pod(nodeSelector={HOST: "b"}, **naming("c")))
    [claim] = bench.decide()
    with pytest.raises(ApiError, match="allocated otherwise"):
        bench.apply(allocated(resource_claim("c"), "a", "d0", pool="fabric")).prepare(claim)


def test_an_allocation_that_an_administrator_made_outlasts_its_pods():
    fixed = allocated(resource_claim("c"), "a", "d0")
    bench = DeviceBench(node("a"), published("a", 1), fixed, pod(**naming("c")))
    assert bench.run() == {"p": "a"}
    assert FINALIZER not in bench.get("c", "ResourceClaim")["metadata"].get("finalizers", ())
    assert (bench.delete("p").run(), bench.given("c")) == ({}, ["d0"])


def test_nobody_is_evicted_for_a_device_that_would_stay_allocated():
    bench = DeviceBench(node("a"), published("a", 1), TEMPLATES, pod("x", on="a", **naming("c")))
    bench.apply(allocated(resource_claim("c"), "a", "d0", users=[bench.get("x")["metadata"]["uid"]]))
    bench.apply(pod(priority=9, **ONE)).control().decide()
    assert bench.hold("p") is None
    bench.patch("c", "ResourceClaim", metadata={"finalizers": [FINALIZER]})
    assert (bench.wait(60).run(), bench.evicted) == ({"p": "a"}, ["x"])


def test_no_pod_of_a_gang_starts_while_another_s_device_is_still_to_be_cleared():
    bench = DeviceBench(node("a"), published("a", 2), TEMPLATES, pod("x", **ONE))
    bench.run()
    claims = bench.apply(gang("g", 2, **ONE)).control().delete("x").decide()
    assert [bench.prepare(claim) for claim in claims] == [False, False]
    assert [bench.control().prepare(claim) for claim in claims] == [True, True]


def test_a_gang_does_not_wait_for_devices_that_it_was_not_given():
    bench = DeviceBench(node("a"), published("a", 3), TEMPLATES, pod("x", **ONE))
    bench.run()
    claims = bench.apply(gang("g", 2, **ONE)).control().decide()
    assert [bench.delete("x").prepare(claims[0]), bench.prepare(claims[1])] == [True, True]


def test_the_devices_of_a_gang_that_lost_a_member_before_its_bind_go_to_others():
    bench = DeviceBench(node("a"), published("a", 2), TEMPLATES, gang("g", 2, **ONE))
    for claim in bench.control().decide():
        bench.prepare(claim)
    bench.delete("g-1").patch("g-0", metadata={"labels": {"changed": "yes"}})
    assert len(bench.apply(pod("x", **ONE), pod("y", **ONE)).run()) == 1
    assert len(bench.sweep().run()) == 1


@pytest.mark.parametrize("big", [0, 1])
def test_a_assignment_that_any_device_suits_leaves_the_rare_one_to_a_pod_that_needs_it(big):
    cards = published("a", *(device(f"d{i}", big=i == big) for i in range(2)))
    bench = DeviceBench(node("a"), cards, TEMPLATES, WITH_DEVICES, workload("w", 1, ours=True, **ONE))
    assert list(bench.run()) == ["w"]
    assert bench.apply(pod(**BIG), pod("q", **ONE)).run() == {"p": "a"}


@pytest.mark.parametrize("big", [0, 1, 2])
@pytest.mark.parametrize("plain", ["any", "one"])
def test_assignments_that_differ_all_keep_their_devices(big, plain):
    cards = published("a", *(device(f"d{i}", big=i == big) for i in range(3)))
    assignments = workload("v", 1, ours=True, **BIG), workload("w", 1, ours=True, **made_from(plain))
    bench = DeviceBench(node("a", 9), cards, TEMPLATES, claim_template("any"), WITH_DEVICES, assignments)
    assert sorted(bench.run()) == ["v", "w"]
    assert bench.apply(pod("r", **BIG), pod("x", **ONE), pod("y", **ONE)).run() == {"x": "a"}
    assert bench.given("x-gpu") != [f"d{big}"]


def test_a_assignment_keeps_its_device_while_its_selector_is_being_evaluated(monkeypatch):
    cards = published("a", device("d0", big=True, n=0), *(device(f"d{i}", big=False, n=i) for i in range(1, 40)))
    slow = claim_template("slow", request(where=f'{IS_BIG} && device.attributes["{DRIVER}"].n >= 0'))
    bench = DeviceBench(node("a"), cards, TEMPLATES, slow, WITH_DEVICES)
    assert list(bench.apply(workload("w", 1, ours=True, **made_from("slow"))).run()) == ["w"]
    monkeypatch.setattr(time_slices, "_MICROSECONDS_IN_A_SLICE", 3000)
    bench.restart()
    assert in_turns(bench.apply(pod(**ONE)), 20) == {"p": "a"}
    assert bench.given("p-gpu") != ["d0"]


def test_more_new_claims_than_are_remembered_all_come_to_an_end(monkeypatch):
    monkeypatch.setattr(table, "_MOST_TABLES", 2)
    monkeypatch.setattr(time_slices, "_MICROSECONDS_IN_A_SLICE", 1000)
    bench = DeviceBench(node("a", 9), published("a", *(device(f"d{i}", n=i) for i in range(20))))
    for i in range(5):
        claim = resource_claim(f"c{i}", request(where=f'device.attributes["{DRIVER}"].n == {i}'))
        bench.apply(claim, pod(f"p{i}", **naming(f"c{i}")))
    assert len(in_turns(bench)) == 5
    bench.wait(3600).apply(TEMPLATES, pod(**ONE))
    assert in_turns(bench) == {"p": "a"}
    assert len(bench.state.devices.memo[2]) == 2


def test_a_selector_that_names_the_device_from_the_root_tells_devices_apart():
    cards = published("a", device("d0", big=True), device("d1", big=False))
    bench = DeviceBench(node("a"), cards, claim_template("big", request(where=f".{IS_BIG}")))
    assert bench.apply(pod(**BIG), pod("q", **BIG)).run() == {"p": "a"}


def test_pods_on_nodes_that_are_not_known_yet_do_no_harm():
    bench = DeviceBench(node("a"), published("a", 2), TEMPLATES, pod("x", **ONE))
    bench.run()
    assert bench.apply([pod(f"o{i}", on=f"n{i}") for i in range(300)], pod(**ONE)).run() == {"p": "a"}


def test_a_preemptor_wakes_when_the_pod_that_protected_a_shared_claim_ends():
    users = pod("x", **naming("c")), pod("y", 0, priority=20, **naming("c"))
    bench = DeviceBench(node("a"), published("a", 1), TEMPLATES, resource_claim("c"), users)
    bench.run()
    assert bench.apply(pod(priority=9, **ONE)).run() == {}
    assert (bench.delete("y").wait(60).run(), bench.evicted) == ({"p": "a"}, ["x"])


def test_a_assignment_follows_the_claim_that_it_names():
    bench = DeviceBench(node("a"), published("a", 1), TEMPLATES, resource_claim("c"), WITH_DEVICES)
    assert list(bench.apply(workload("w", 1, ours=True, **naming("c"))).run()) == ["w"]
    assert bench.apply(pod(**ONE)).run() == {}
    assert bench.apply(allocated(resource_claim("c"), "b", "d0", users=["x"])).run() == {"p": "a"}


def test_a_assignment_whose_template_is_gone_keeps_no_device():
    bench = DeviceBench(node("a"), published("a", device("d", big=True)), TEMPLATES, WITH_DEVICES)
    assert list(bench.apply(workload("w", 1, ours=True, **BIG)).run()) == ["w"]
    assert bench.apply(pod(**ONE)).run() == {}
    assert bench.delete("big", kind="ResourceClaimTemplate").run() == {"p": "a"}


def test_a_device_that_many_nodes_reach_is_taken_from_a_pod_on_another_node():
    shared = published(None, 1, allNodes=True)
    bench = DeviceBench(node("a"), node("b"), shared, TEMPLATES, pod("x", nodeSelector={HOST: "a"}, **ONE))
    bench.run()
    assert bench.apply(pod(priority=9, **ONE)).run().keys() == {"p"}
    assert bench.evicted == ["x"]
