"""Claims over time: waiting, waking, sharing, preemption, assignments, aborts and lagging watches."""

import pytest

from cache.ledger.entry import Entry, decode, encode
from cache.model.decision import Reason
from cache.state.cache import ClusterCache
from cache.state.job_builder import job_of
from controlplane.planning.plan import plan
from tests.support.bench import show
from tests.support.bench_devices import (
    WITH_DEVICES,
    DeviceBench,
    allocated,
    claim_template,
    device,
    device_class,
    made_from,
    naming,
    published,
    request,
    resource_claim,
)
from tests.support.bench_objects import gang, node, pod
from tests.support.bench_queues import assigned, workload
from watchers.api.protocol import ApiError

ONE = made_from("one")


def cluster(*objects, **counts):
    nodes = [(node(name, 8), published(name, count)) for name, count in counts.items()]
    return DeviceBench(claim_template("one"), nodes, *objects)


def test_a_pod_waits_for_each_thing_in_turn():
    bench = DeviceBench(node("a"), pod(**ONE)).delete("gpu", kind="DeviceClass")
    for text, remedy in (
        ("has not been made from its template yet", claim_template("one")),
        ("DeviceClass gpu does not exist", device_class()),
        ("no device of a complete pool matches", published("a", 1)),
    ):
        assert (bench.run(), bench.why().reason) == ({}, Reason.DEVICES)
        assert text in bench.why().message
        bench.apply(remedy)
    assert bench.run() == {"p": "a"}


def test_a_class_that_is_edited_is_followed():
    bench = cluster(pod(**ONE), a=1).apply(device_class(driver="other.example.com"))
    assert bench.run() == {}
    assert bench.apply(device_class()).run() == {"p": "a"}


def test_a_claim_must_exist_be_the_pod_s_own_and_not_be_leaving():
    thief = pod("thief", **ONE) | {"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "c"}]}}
    spared = pod("spared", **ONE) | {"status": {"resourceClaimStatuses": [{"name": "gpu"}]}}
    bench = cluster(pod(**naming("c")), thief, spared, a=2)
    assert bench.run() == {"spared": "a"}
    assert "resource claim c does not exist" in bench.why().message
    bench.apply(resource_claim("c")).patch("c", "ResourceClaim", metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"})
    assert bench.run() == {}
    assert "is being deleted" in bench.why().message
    assert bench.apply(resource_claim("c")).run() == {"p": "a"}
    assert "is not controlled by this pod" in bench.why("thief").message


def test_pods_of_one_template_share_a_verdict_that_only_helpful_events_disturb():
    nic = device_class("nic", "nic.example.com"), published("a", 1, pool="nic", driver="nic.example.com")
    others = nic, resource_claim("nic", request(of="nic")), pod("wired", **naming("nic")), pod("plain")
    bench = cluster(others, pod("lasting", on="a"), [pod(f"p{i}", 0, **ONE) for i in range(50)], a=1)
    assert len(bench.run()) == 3
    assert bench.evaluations == 4
    bench.delete("plain", "wired").apply(resource_claim("unused"), published("a", 1), device_class("unused"))
    assert (bench.run(), bench.evaluations) == ({}, 4)
    assert (bench.finish("p0").run(), bench.evaluations) == ({"p1": "a"}, 6)
    bench.delete(*(f"p{i}" for i in range(50)))
    for claim in bench.all("ResourceClaim"):
        bench.delete(claim["metadata"]["name"], kind="ResourceClaim")
    devices = bench.state.devices
    assert not (devices.claims or devices.waiting or devices.awaited or devices.usage.holders or devices.assigned)


def test_a_gang_gets_all_its_devices_or_none():
    bench = cluster(gang("g", 4, **ONE), a=2, b=1)
    assert (bench.run(), bench.writes, bench.why("g-0").reason) == ({}, 0, Reason.DEVICES)
    placed = bench.apply(published("b", 2, generation=2)).run()
    assert sorted((on, *bench.given(f"{name}-gpu")) for name, on in placed.items()) == [
        (on, card) for on in "ab" for card in ("d0", "d1")
    ]


def test_pods_that_share_a_claim_follow_it_and_free_it_together():
    bench = cluster(resource_claim("c"), gang("g", 3, cpu=3, **naming("c")), a=1, b=1).apply(node("b", 12))
    assert set(bench.run().values()) == {"b"}
    assert bench.apply(pod("late", 3, **naming("c")), pod("big", 3, **naming("c"))).run() == {"late": "b"}
    assert (len(bench.status("c")["reservedFor"]), bench.given("c")) == (4, ["d0"])
    assert bench.delete("big").apply(pod("x", **ONE), pod("y", **ONE)).run() == {"x": "a"}
    assert bench.delete("g-0", "g-1", "g-2").run() == {}
    assert bench.delete("late").run() == {"y": "b"}


def test_a_claim_has_room_for_256_consumers():
    full = allocated(resource_claim("c"), "a", "d0", users=map(str, range(255)))
    bench = cluster(full, pod("q", **naming("c")), pod(**naming("c")), a=1)
    assert bench.run() == {"q": "a"}
    assert "has the 256 consumers" in bench.why().message
    assert bench.delete("q").run() == {"p": "a"}


@pytest.mark.parametrize("order", [list, lambda objects: list(objects)[::-1]])
def test_a_restart_finds_what_anyone_has_allocated(order):
    theirs = allocated(resource_claim("elsewhere/c"), "a", "d0", users=["x"])
    bench = cluster(theirs, pod("q", **ONE), pod(**ONE), a=2)
    assert (bench.run(), bench.given("q-gpu")) == ({"q": "a"}, ["d1"])
    bench.restart(order)
    assert bench.run() == {}
    assert bench.delete("elsewhere/c", kind="ResourceClaim").run() == {"p": "a"}


def test_preemption_takes_only_the_holder_and_waits_for_its_claim_to_be_cleared():
    bench = cluster(pod("low", priority=1, **ONE), pod("mid", priority=2, **ONE), pod("plain"), a=2)
    bench.run()
    devices = bench.given("low-gpu")
    bench.apply(pod(priority=9, **ONE)).control().decide()
    bench._evict()
    [claim] = bench.decide()
    assert (bench.evicted, bench.prepare(claim), bench.given("p-gpu")) == (["low"], False, [])
    assert bench.control().prepare(claim)
    assert (bench.bind(claim).run(), bench.evicted, bench.given("p-gpu")) == ({}, ["low"], devices)


@pytest.mark.parametrize(("priority", "evicted"), [(2, {"x", "y"}), (20, set())])
def test_a_shared_claim_is_freed_only_with_all_its_pods(priority, evicted):
    bench = cluster(resource_claim("c"), pod("x", **naming("c")), pod("y", priority=priority, **naming("c")), a=1)
    bench.run()
    assert bool(bench.apply(pod(priority=9, **ONE)).run()) == bool(evicted)
    assert set(bench.evicted) == evicted


def test_devices_that_were_cleared_are_kept_for_the_preemptor():
    bench = cluster(pod("x", **ONE), pod("y", **ONE), a=2)
    bench.run()
    bench.lingering.add("y")
    bench.apply(claim_template("two", request(2)), pod(priority=9, **made_from("two")), pod("small", **ONE))
    assert (bench.run(), bench.run()) == ({}, {})
    assert bench.delete("y").run() == {"p": "a"}


def test_a_workload_is_admitted_only_with_devices_and_its_assignments_keep_them():
    bench = cluster(WITH_DEVICES, workload("w", 1, pods=3, ours=True, **ONE), a=2)
    assert (bench.run(), bench.why("w").reason) == ({}, Reason.DEVICES)
    assert list(bench.apply(node("b"), published("b", 2)).run()) == ["w"]
    bench.restart()
    assert list(bench.apply(pod("x", **ONE), pod("y", **ONE)).run()) == ["x"]
    for i in range(3):
        assert list(bench.apply(assigned(f"w{i}", "w", 1, **ONE)).run()) == [f"w{i}"]


def test_assignments_that_are_given_up_free_their_devices():
    bench = cluster(WITH_DEVICES, workload("w", 1, ours=True, **ONE), a=1)
    assert list(bench.run()) == ["w"]
    assert bench.apply(pod(**ONE)).run() == {}
    assert bench.delete("w", kind="Workload").run() == {"p": "a"}


def test_assignments_do_not_keep_a_shared_claim_from_their_own_pods():
    bench = cluster(WITH_DEVICES, resource_claim("c"), workload("w", 1, pods=2, ours=True, **naming("c")), a=1)
    assert list(bench.run()) == ["w"]
    assert bench.apply(resource_claim("d"), pod("x", **naming("d"))).run() == {}
    for name in ("w0", "w1"):
        assert bench.apply(assigned(name, "w", 1, **naming("c"))).run() == {name: "a"}


def aborted(bench, name="p"):
    """Its allocation is written, and then its pod changes."""
    [claim] = bench.control().decide()
    assert bench.prepare(claim)
    bench.patch(name, metadata={"labels": {"changed": "yes"}})
    return claim


def test_preparing_twice_changes_no_status_and_an_aborted_allocation_is_used_again():
    card = device("d", 10, {"allowMultipleAllocations": True})
    bench = DeviceBench(node("a"), published("a", card), claim_template("one"), pod(**ONE))
    [claim] = bench.control().decide()
    bench.prepare(claim)
    first = bench.status("p-gpu")
    assert bench.prepare(claim)
    assert bench.sweep().patch("p", metadata={"labels": {"changed": "yes"}}).run() == {"p": "a"}
    assert bench.sweep().status("p-gpu") == first


def test_an_allocation_on_a_useless_node_is_taken_back_by_any_replica():
    bench = cluster(pod(**ONE), a=1, b=1)
    first = aborted(bench).node
    bench.apply(pod("filler", 8, on=first)).restart()
    assert bench.run() == {}
    assert bench.sweep().run() == {"p": "b" if first == "a" else "a"}


def test_devices_of_a_pod_that_waits_for_something_else_go_to_others():
    bench = cluster(pod(cpu=8, **ONE), a=1)
    aborted(bench)
    assert bench.apply(pod("filler", on="a"), pod("q", **ONE)).run() == {}
    assert bench.sweep().run() == {"q": "a"}


@pytest.mark.parametrize(("users", "placed"), [([], {"p": "b"}), (["x"], {})])
def test_a_foreign_allocation_is_honoured_and_cleared_only_if_unused_and_in_the_way(users, placed):
    bench = cluster(allocated(resource_claim("c"), "a", "d1", users=users), pod(cpu=8, **naming("c")), a=2, b=1)
    assert [claim.node for claim in bench.decide()] == ["a"]
    bench.apply(pod("filler", on="a")).restart()
    assert bench.run() == {}
    assert bench.sweep().run() == placed


def test_an_allocation_that_was_written_too_late_is_not_used():
    bench = cluster(pod("q", **ONE), a=1)
    bench.run()
    bench.apply(allocated(resource_claim("c"), "a", "d0"), pod(**naming("c")))
    assert (bench.run(), bench.sweep().given("c"), bench.run()) == ({}, [], {})


@pytest.mark.parametrize(
    ("rival", "cause"),
    [
        (allocated(resource_claim("other"), "a", "d0", users=["x"]), "a device that another claim has"),
        (allocated(resource_claim("c"), "a", "d1"), "allocated otherwise"),
        (resource_claim("c", request(2)), "was replaced"),
    ],
)
def test_a_plan_that_was_overtaken_writes_nothing(rival, cause):
    bench = cluster(resource_claim("c"), pod(**naming("c")), a=2)
    [claim] = bench.decide()
    with pytest.raises(ApiError, match=cause):
        bench.apply(rival).prepare(claim)
    assert bench.writes == 0


@pytest.mark.parametrize("by", ["ledger", "annotation"])
def test_a_peer_whose_watch_of_claims_lags_does_not_give_a_device_again(by):
    card = device("d", "80Gi", {"allowMultipleAllocations": True})
    bench = DeviceBench(node("a"), published("a", card), claim_template("one"), pod(**ONE), pod("q", **ONE)).control()
    peer = ClusterCache()
    for obj in bench.objects.values():
        show(peer, obj)
    [claim] = bench.decide()
    if by == "ledger":
        peer.reservations.put(*decode(encode(Entry([claim]))).assumed)
        assert peer.reservations.assumed[claim.uid] == claim
    else:
        show(peer, bench.bind(claim).get("p"))
    assert plan(peer, job_of(peer, bench.job_key("q"))).reason is Reason.DEVICES
