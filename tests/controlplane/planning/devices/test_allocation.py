"""Which devices a claim gets."""

import pytest

from cache.model.decision import Reason
from tests.support.bench_devices import (
    DRIVER,
    DeviceBench,
    allocated,
    device,
    device_class,
    first_of,
    naming,
    option,
    published,
    request,
    resource_claim,
)
from tests.support.bench_objects import ZONE, expression, manifest, node, node_terms, pod, taint

OWN, NUMA = f'device.attributes["{DRIVER}"]', f"{DRIVER}/numa"
SHAREABLE = {"allowMultipleAllocations": True}


def asking(*requests, name="p", **more):
    return resource_claim(name, *requests, **more), pod(name, 0, **naming(name))


def test_the_status_has_all_that_the_kubelet_and_the_driver_read():
    def opaque(word):
        return {"opaque": {"driver": DRIVER, "parameters": {"word": word}}}

    tolerations = [{"key": "t", "operator": "Exists"}]
    config = [
        opaque("all"),
        opaque("first") | {"requests": ["gpu/alt0"]},
        opaque("second") | {"requests": ["gpu/alt1"]},
    ]
    wanted = asking(first_of(option(2), option(tolerations=tolerations)), config=config)
    bench = DeviceBench(device_class(config=[opaque("class")]), node("a"), published("a", 1), wanted)
    assert bench.run() == {"p": "a"}
    expected = allocated({}, "a", "d0", request="gpu/alt1", tolerations=tolerations)["status"]["allocation"]
    expected["devices"]["config"] = [
        opaque("class") | {"source": "FromClass", "requests": ["gpu/alt1"]},
        config[0] | {"source": "FromClaim"},
        config[2] | {"source": "FromClaim"},
    ]
    reserved = {"resource": "pods", "name": "p", "uid": bench.get("p")["metadata"]["uid"]}
    assert bench.status("p") == {"allocation": expected, "reservedFor": [reserved]}
    assert bench.get("p", "ResourceClaim")["metadata"]["finalizers"] == ["resource.kubernetes.io/delete-protection"]


def test_the_node_with_the_earlier_alternative_wins():
    nodes = [(node(name), published(name, count)) for name, count in (("a", 1), ("b", 4), ("c", 2))]
    wanted = [asking(first_of(option(4), option(2), option()), name=name) for name in "pqr"]
    assert DeviceBench(nodes, wanted).run() == {"p": "b", "q": "c", "r": "a"}


def test_only_the_newest_generation_counts_and_only_when_complete():
    bench = DeviceBench(node("a"), published("a", device("old"), name="old"), asking())
    bench.apply(published("a", device("new"), generation=2, slices=2, name="one"))
    assert bench.run() == {}
    assert "no device of a complete pool matches request gpu of resource claim p" in bench.why().message
    assert bench.apply(published("a", device("new"), generation=2, slices=2, name="two")).run() == {}
    assert bench.apply(published("a", device("x"), generation=2, slices=2, name="two")).run() == {"p": "a"}
    assert bench.given("p") == ["new"]


IN_WEST = node_terms([expression(ZONE, "In", "west")])
ON_B = allocated({}, "b")["status"]["allocation"]["nodeSelector"]


@pytest.mark.parametrize(
    ("spec", "fields", "selector"),
    [
        ({"allNodes": True}, {}, None),
        ({"nodeSelector": IN_WEST}, {}, IN_WEST),
        ({"nodeSelector": IN_WEST}, {"bindsToNode": True}, ON_B),
        ({"perDeviceNodeSelection": True}, {"nodeSelector": IN_WEST}, IN_WEST),
        ({"perDeviceNodeSelection": True}, {"nodeName": "b"}, ON_B),
    ],
)
def test_a_device_that_several_nodes_reach_is_given_once(spec, fields, selector):
    nodes = node("b", zone="west"), node("a", zone="east")
    bench = DeviceBench(nodes, published(None, device("d", None, fields), **spec), asking(), asking(name="q"))
    assert bench.run() == {"p": "b"}
    assert bench.status("p")["allocation"].get("nodeSelector") == selector


def test_all_needs_every_match_free_and_every_pool_of_the_node_complete():
    holder = allocated(resource_claim("other"), "a", "d1", users=["x"])
    partial = published("a", 1, pool="nic", driver="nic.example.com", slices=2)
    bench = DeviceBench(node("a"), node("bare"), published("a", 3), holder, partial, asking(request(None)))
    assert bench.run() == {}
    assert bench.delete("other", kind="ResourceClaim").run() == {}
    assert bench.delete("nic", kind="ResourceSlice").run() == {"p": "a"}
    assert bench.given("p") == ["d0", "d1", "d2"]


def test_admin_access_takes_what_is_in_use_and_uses_nothing_up():
    watchers = [asking(request(None, adminAccess=True), name=name) for name in ("before", "after")]
    bench = DeviceBench(node("a"), published("a", 2), watchers[0], asking(request(2)), watchers[1])
    assert len(bench.run()) == 3
    assert [each["adminAccess"] for each in bench.results("after")] == [True, True]


@pytest.mark.parametrize(("kind", "given"), [("matchAttribute", ["b", "c"]), ("distinctAttribute", ["a", "b"])])
def test_constraints_compare_type_and_value(kind, given):
    cards = device("none"), device("a", numa=True), device("b", numa=1), device("c", numa=1)
    bench = DeviceBench(node("a"), published("a", *cards), asking(request(2), constraints=[{kind: NUMA}]))
    bench.run()
    assert bench.given("p") == given


def test_the_claims_of_a_pod_are_solved_together():
    cards = [device(f"d{i}", numa=i) for i in range(32)]
    claims = resource_claim("many", request(31)), resource_claim("one", request(1, f"{OWN}.numa == 0"))
    bench = DeviceBench(node("a"), published("a", *cards), claims, pod(**naming("many", "one")))
    assert bench.run() == {"p": "a"}
    assert bench.given("one") == ["d0"]


def test_a_hopeless_search_ends_and_says_so():
    cards = [device(f"d{i}", numa=i // 2, serial=i) for i in range(30)]
    constraints = [{"distinctAttribute": NUMA}, {"distinctAttribute": f"{DRIVER}/serial"}]
    bench = DeviceBench(node("a"), published("a", *cards), asking(request(16), constraints=constraints))
    assert bench.apply(asking(name="q")).run() == {"q": "a"}
    assert "the search for devices for resource claim p reached its limit" in bench.why().message


def test_taints_of_slices_and_of_rules_must_be_tolerated():
    cards = (
        device("d", None, {"taints": [taint("t", "NoExecute")]}),
        device("e", None, {"taints": [taint("u", "None")]}),
    )
    rule = manifest("DeviceTaintRule", "r", spec={"deviceSelector": {"device": "e"}, "taint": taint("r")})
    tolerant = asking(request(tolerations=[{"key": "t", "operator": "Exists"}]), name="q")
    bench = DeviceBench(node("a"), published("a", *cards), rule, asking(), tolerant)
    assert bench.run() == {"q": "a"}
    assert "have a taint that it does not tolerate" in bench.why().message
    assert bench.delete("r", kind="DeviceTaintRule").run() == {"p": "a"}


def test_partitions_draw_on_counters_of_another_slice():
    def part(name, gib):
        counters = [{"counterSet": "card", "counters": {"memory": {"value": f"{gib}Gi"}}}]
        return device(name, None, {"consumesCounters": counters}, gib=gib)

    sets = [{"name": "card", "counters": {"memory": {"value": "40Gi"}}}]
    pool = (
        published("a", slices=2, sharedCounters=sets),
        published("a", part("w", 40), part("l", 20), part("r", 20), slices=2, name="parts"),
    )
    half, whole = (request(1, f"{OWN}.gib == {gib}") for gib in (20, 40))
    bench = DeviceBench(node("a"), pool, asking(half), asking(whole, name="big"), asking(half, name="q"))
    assert set(bench.run()) == {"p", "q"}
    assert bench.delete("p").run() == {}
    assert bench.delete("q").run() == {"big": "a"}


@pytest.mark.parametrize(
    ("policy", "asked", "consumed", "pods"),
    [
        (None, "3500m", "3500000000n", 2),
        (None, None, "10", 1),
        ({"default": "2", "validValues": ["2", "5"]}, None, "2", 5),
        ({"default": "2", "validValues": ["2", "5"]}, "3", "5", 2),
        ({"default": "2", "validValues": ["2", "5"]}, "6", None, 0),
        ({"default": "1", "validRange": {"min": "1", "max": "5", "step": "2"}}, "2", "3", 3),
        ({"default": "1", "validRange": {"min": "1", "max": "5", "step": "2"}}, "6", None, 0),
    ],
)
def test_shares_are_rounded_up_and_stay_within_the_capacity(policy, asked, consumed, pods):
    card = device("d", {"value": "10", "requestPolicy": policy}, SHAREABLE)
    wanted = request(capacity={"requests": {"memory": asked} if asked else {}})
    bench = DeviceBench(node("a"), published("a", card), [asking(wanted, name=f"p{i}") for i in range(6)])
    results = [result for name in bench.run() for result in bench.results(name)]
    assert [each["consumedCapacity"] for each in results] == [{"memory": consumed}] * pods
    assert len({each["shareID"] for each in results}) == pods
    bench.restart()
    assert bench.run() == {}


@pytest.mark.parametrize(
    ("wanted", "reason", "text"),
    [
        (request(1, f"{OWN}.absent"), Reason.INVALID, "resource claim p: selector 1 of request gpu fails on a device"),
        (request(allocationMode="Some"), Reason.INVALID, "spec.devices.requests[0].exactly.allocationMode: 'Some'"),
        ({"name": "gpu"}, Reason.INVALID, "exactly one of it and firstAvailable"),
        (request(33), Reason.INVALID, "more than the 32 devices"),
        (request(of="tpu"), Reason.DEVICES, "DeviceClass tpu does not exist"),
        (request(1, f"{OWN}.slow"), Reason.DEVICES, "have binding conditions, which Rouse does not support"),
    ],
)
def test_what_cannot_be_had_is_said_on_its_pod_and_others_go_on(wanted, reason, text):
    cards = device("late", None, {"bindingConditions": ["Attached"]}, slow=True), device("d", slow=False)
    bench = DeviceBench(node("a"), published("a", *cards), asking(wanted), asking(name="q"))
    assert bench.run() == {"q": "a"}
    assert (bench.why().reason, text in bench.why().message) == (reason, True), bench.why().message


def test_a_pod_with_an_extended_resource_waits_for_its_claim_or_for_a_node_that_offers_it():
    implicit = pod("q", more={"deviceclass.resource.kubernetes.io/gpu": 1})
    bench = DeviceBench(device_class(extendedResourceName="nvidia.com/gpu"), node("a"), published("a", 1))
    assert bench.apply(pod(gpu=1), implicit).run() == {}
    assert "of DeviceClass gpu is yet to be made" in bench.why("p").message
    assert bench.apply(node("a", gpu=1)).run() == {"p": "a"}
