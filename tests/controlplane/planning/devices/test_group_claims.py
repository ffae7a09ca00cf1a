"""Claims that belong to one of Kubernetes' own PodGroups."""

import pytest

from controlplane.kube.writers import pods
from tests.controlplane.planning.test_upstream_gangs import ALPHA, BETA, group, members
from tests.support.bench_devices import DeviceBench, made_from, naming, published, resource_claim
from tests.support.bench_objects import node, pod

SHARED = made_from("t")
MADE = {"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "c"}]}}


def sharers(count, **parts):
    return [each | MADE for each in members(count, 1, **SHARED | parts)]


def generated(bench, api=BETA):
    claim = resource_claim("c")
    claim["metadata"]["ownerReferences"] = [{"uid": bench.get("g", api)["metadata"]["uid"], "controller": True}]
    return claim


def sharing(count=2):
    bench = DeviceBench(node("a"), published("a", 1), group(count, **SHARED), sharers(count))
    return bench.apply(generated(bench))


def for_group(bench, api=BETA):
    uid = bench.get("g", api)["metadata"]["uid"]
    return [{"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "g", "uid": uid}]


@pytest.mark.parametrize("api", [ALPHA, BETA])
def test_the_claim_is_waited_for_allocated_once_and_reserved_for_the_group(api):
    bench = DeviceBench(node("a"), node("b"), published("b", 2), group(2, api, **SHARED), members(2, 1, **SHARED))
    assert bench.run() == {}
    assert "has not been made from its template yet" in bench.why("g-0").message
    assert bench.apply(sharers(2)).run() == {}
    evaluations = bench.evaluations
    assert (bench.apply(resource_claim("other")).run(), bench.evaluations) == ({}, evaluations)
    assert bench.apply(generated(bench, api)).run() == {"g-0": "b", "g-1": "b"}
    assert (len(bench.given("c")), bench.status("c")["reservedFor"]) == (1, for_group(bench, api))


def test_more_members_share_it_than_a_claim_can_have_consumers():
    nodes = [node(name, 100) for name in "abc"]
    bench = DeviceBench(nodes, published(None, 1, allNodes=True), group(260, **SHARED), sharers(260))
    bench.apply(generated(bench))
    assert len({each.shape for each in bench.state.pods.values()}) == 1
    assert (len(bench.run()), bench.status("c")["reservedFor"]) == (260, for_group(bench))


def test_a_named_claim_is_reserved_for_the_group_and_for_other_pods_singly():
    bench = DeviceBench(node("a"), published("a", 1), resource_claim("c"), group(2, **naming("c")))
    assert len(bench.apply(members(2, 1, **naming("c")), pod("p", 1, **naming("c"))).run()) == 3
    assert sorted(each["name"] for each in bench.status("c")["reservedFor"]) == ["g", "p"]


@pytest.mark.parametrize("stranger", [pod("p", 1, **SHARED), *members(1, 1, **made_from("another"))])
def test_only_a_member_with_the_same_entry_may_use_it(stranger):
    bench = DeviceBench(node("a"), published("a", 1), group(**SHARED), stranger | MADE)
    assert bench.apply(generated(bench)).run() == {}
    assert "is not controlled by this pod" in bench.why(stranger["metadata"]["name"]).message


def test_a_group_that_is_made_again_does_not_get_the_old_claim():
    bench = sharing().delete("g", kind=BETA).apply(group(2, **SHARED))
    assert bench.run() == {}
    assert "nor by its PodGroup" in bench.why("g-0").message


@pytest.mark.parametrize("order", [list, reversed])
def test_it_outlives_a_restart_and_the_members_and_goes_with_the_group(order):
    bench = sharing()
    assert len(bench.run()) == 2
    status = bench.status("c")
    bench.apply(sharers(1, first=2)).restart(order)
    assert bench.run() == {"g-2": "a"}
    bench.apply(resource_claim("mine"), pod("p", 1, priority=9, **naming("mine")))
    assert (bench.run(), bench.evicted) == ({}, [])
    assert (bench.delete("g-0", "g-1", "g-2").sweep().run(), bench.status("c")) == ({}, status)
    assert bench.delete("g", kind=BETA).run() == {"p": "a"}
    devices = bench.delete("p").delete("c", "mine", kind="ResourceClaim").state.devices
    assert not (devices.groups or devices.claims or devices.waiting or devices.usage.holders)


def aborted():
    bench = sharing()
    claims = bench.decide()
    assert bench.prepare(claims[0])
    assert bench.sweep().given("c") == ["d0"]
    assert bench.release(*claims).delete("a", kind="Node").apply(node("b"), published("b", 1)).run() == {}
    return bench


def test_the_allocation_of_an_aborted_start_is_taken_back():
    bench = aborted().sweep()
    assert bench.status("c") == {}
    assert bench.run() == {"g-0": "b", "g-1": "b"}


def test_it_is_kept_if_one_member_may_yet_be_bound(monkeypatch):
    async def tell(api, told, *_, **__):
        return told.name == "g-0"

    monkeypatch.setattr(pods, "tell", tell)
    assert aborted().sweep().given("c") == ["d0"]


def test_it_is_kept_while_a_member_runs():
    bench = sharing()
    assert len(bench.run()) == 2
    assert bench.apply(members(1, 99, first=2, **SHARED)[0] | MADE).run() == {}
    assert bench.sweep().status("c")["reservedFor"] == for_group(bench)
