"""Inputs that once cost far more than their neighbours. Work is counted, and not timed."""

from cache.model.decision import Reason
from tests.support import bench_devices as d
from tests.support.bench import Bench
from tests.support.bench_objects import HOST, REQUIRED, gang, node, pod

GROUP = "pod-group.scheduling.sigs.k8s.io/name"


def apart_from(*expressions):
    term = {"topologyKey": HOST, "labelSelector": {"matchExpressions": list(expressions)}}
    return {"podAntiAffinity": {REQUIRED: [term]}}


def test_jobs_that_keep_all_others_off_their_nodes_share_one_query():
    def exclusive(name):
        others = {"key": GROUP, "operator": "Exists"}, {"key": GROUP, "operator": "NotIn", "values": [name]}
        return gang(name, 2, affinity=apart_from(*others))

    bench = Bench(
        node("a"), node("b"), [exclusive(f"j{number}") for number in range(50)], gang("plain", 1), pod("free")
    )
    bound = bench.run()
    assert set(bound) == {"j0-0", "j0-1", "j1-0", "j1-1", "free"}
    assert bound["j0-0"] == bound["j0-1"] != bound["j1-0"]
    assert max(len(each.matches) for each in bench.state.pods.values()) == 2
    assert set(bench.delete("j0-0", "j0-1").run()) == {"j2-0", "j2-1"}


def test_a_gang_of_two_shapes_that_is_one_host_short_is_refused_without_a_search():
    rule = apart_from({"key": GROUP, "operator": "In", "values": ["g"]})
    members = gang("g", 65, 1, cpu=2, affinity=rule), gang("g", 65, 64, first=1, affinity=rule)
    bench = Bench([node(f"n{number}") for number in range(64)], members)
    assert bench.run() == {}
    assert (bench.why("g-0").reason, bench.why("g-0").limits_reached) == (Reason.POD_ANTI_AFFINITY, ())
    assert len(bench.apply(node("more")).run()) == 65


def test_too_many_terms_are_refused_by_name():
    terms = [{"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": str(number)}}} for number in range(65)]
    bench = Bench(node("a"), pod(affinity={"podAntiAffinity": {REQUIRED: terms}}))
    assert (bench.run(), bench.why().reason) == ({}, Reason.INVALID)
    assert "has 65 entries, and Rouse supports 64" in bench.why().message


def test_selectors_that_accept_the_same_devices_share_a_table_until_a_device_tells_them_apart():
    def asking(name, least):
        test = f'device.capacity["{d.DRIVER}"].memory.isGreaterThan(quantity("{least}Gi"))'
        return d.claim_template(name, d.request(where=test)), pod(name, **d.made_from(name))

    cards = [d.device(name, {"value": "80Gi"}) for name in "xy"]
    bench = d.DeviceBench(d.device_class(), node("a"), d.published("a", *cards), asking("p", 10), asking("q", 50))
    assert (len(bench.run()), len(bench.state.devices.memo[2])) == (2, 1)
    small = d.published("b", d.device("z", {"value": "20Gi"}))
    assert bench.apply(node("b"), small, asking("large", 50), asking("small", 10)).run() == {"small": "b"}
