"""Each row: what exists besides the nodes, the pod, and every node that may take it."""

import pytest

from tests.support.bench import Bench
from tests.support.bench_objects import (
    HOST,
    REQUIRED,
    SELECTED_NODE,
    ZONE,
    attach_limit,
    attachment,
    capacity,
    claim,
    expression,
    far,
    namespace,
    near,
    node,
    on_nodes,
    pod,
    spread,
    storage_class,
    storage_driver,
    taint,
    term,
    volume,
)

SAME = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [expression("metadata.name", "In", "b")]}]}}}
ZONED = [node("a", zone="1"), node("b", zone="1"), node("c", zone="2"), node("d")]
TIERED = [node("a", labels={"tier": "1"}), node("b", labels={"tier": "10"}), node("c", labels={"tier": "x"}), node("d")]
TAINTED = [
    node("a", taints=[taint(value="5")]),
    node("b", taints=[taint(value="5", effect="NoExecute"), taint("u")]),
    node("c", unschedulable=True),
    node("d", taints=[taint(effect="PreferNoSchedule")]),
]


def takers(nodes, objects, candidate):
    """Fills all the nodes but one, in turn."""
    names = [each["metadata"]["name"] for each in nodes]
    fillers = {name: pod(f"filler-{name}", 0, more={"memory": 1}, on=name) for name in names}
    nodes = [
        each | {"status": {**each["status"], "allocatable": each["status"]["allocatable"] | {"memory": "1"}}}
        for each in nodes
    ]
    container = candidate["spec"]["containers"][0]
    requests = {"requests": container["resources"]["requests"] | {"memory": "1"}}
    candidate = candidate | {"spec": candidate["spec"] | {"containers": [container | {"resources": requests}]}}
    runs = [Bench(nodes, objects, [fillers[n] for n in names if n != name], candidate).run() for name in names]
    return "".join(at for started in runs for at in started.values())


def web(on, name="web", **parts):
    return pod(name, app="web", on=on, **parts)


def port(**fields):
    return [{"hostPort": 80} | fields]


@pytest.mark.parametrize(
    ("objects", "candidate", "expected"),
    [
        ([], pod(cpu="4000m"), "ab"),
        ([], pod(cpu="4001m"), ""),
        ([], pod(gpu=2), "b"),
        ([], pod(more={"example.com/unheard-of": 1}), ""),
        ([pod("x", 4, on="a", schedulerName="other")], pod(), "b"),
        ([pod("x", 4, on="a") | {"status": {"phase": "Succeeded"}}], pod(), "ab"),
        ([pod("x", 9, on="a")], pod(cpu=0), "ab"),
        ([pod("x", 0, on="b"), pod("y", 0, on="b")], pod(cpu=0), "a"),
        ([], pod(cpu=2, overhead={"cpu": "2001m"}), ""),
        ([], pod(initContainers=[{"name": "init", "resources": {"requests": {"cpu": "5"}}}]), ""),
        ([], pod(schedulingGates=[{"name": "wait"}]), ""),
        ([], pod(schedulerName="other"), ""),
        ([], pod(hostNetwork=True, hostUsers=False), "b"),
        ([pod("x", on="a", ports=port())], pod(ports=port()), "b"),
        ([pod("x", on="a", ports=port())], pod(ports=port(protocol="UDP")), "ab"),
        ([pod("x", on="a", ports=port())], pod(ports=port(hostIP="10.0.0.1")), "b"),
        ([pod("x", on="a", ports=port(hostIP="10.0.0.1"))], pod(ports=port(hostIP="0.0.0.0")), "b"),
        ([pod("x", on="a", ports=port(hostIP="10.0.0.1"))], pod(ports=port(hostIP="10.0.0.1")), "b"),
        ([pod("x", on="a", ports=port(hostIP="10.0.0.1"))], pod(ports=port(hostIP="10.0.0.2")), "ab"),
        ([pod("x", on="a", ports=port(hostPort=0))], pod(ports=port(hostPort=0)), "ab"),
    ],
)
def test_resources_features_and_ports(objects, candidate, expected):
    nodes = [node("a"), node("b", gpu=2, more={"pods": 2}, features=["UserNamespacesHostNetworkSupport"])]
    assert takers(nodes, objects, candidate) == expected


@pytest.mark.parametrize(
    ("tolerations", "expected"),
    [
        ([], "d"),
        ([{"operator": "Exists"}], "abcd"),
        ([{"operator": "Exists", "effect": "NoSchedule"}], "acd"),
        ([{"key": "t", "value": "5"}], "ad"),
        ([{"key": "t", "value": "6"}], "d"),
        ([{"key": "t", "operator": "Exists", "tolerationSeconds": 0}, {"key": "u"}], "abd"),
        ([{"key": "t", "operator": "Gt", "value": "4"}], "ad"),
        ([{"key": "t", "operator": "Lt", "value": "5"}], "d"),
        ([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}], "cd"),
    ],
)
def test_taints_and_cordons(tolerations, expected):
    assert takers(TAINTED, [], pod(tolerations=tolerations)) == expected


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"nodeSelector": {"tier": "1"}}, "a"),
        ({"affinity": on_nodes([expression("tier", "In", "1", "x")])}, "ac"),
        ({"affinity": on_nodes([expression("tier", "NotIn", "1")])}, "bcd"),
        ({"affinity": on_nodes([expression("tier", "Exists")])}, "abc"),
        ({"affinity": on_nodes([expression("tier", "DoesNotExist")])}, "d"),
        ({"affinity": on_nodes([expression("unheard-of", "NotIn", "1")])}, "abcd"),
        ({"affinity": on_nodes([expression("tier", "Gt", "2")])}, "b"),
        ({"affinity": on_nodes([expression("tier", "Lt", "10")])}, "a"),
        ({"affinity": on_nodes([expression("tier", "Exists"), expression("tier", "NotIn", "x")])}, "ab"),
        ({"affinity": on_nodes([expression("tier", "In", "1")], [expression("tier", "DoesNotExist")])}, "ad"),
        ({"affinity": on_nodes([])}, ""),
        ({"affinity": on_nodes([], [expression("tier", "In", "x")])}, "c"),
        ({"affinity": SAME}, "b"),
        ({"affinity": SAME, "nodeSelector": {"tier": "1"}}, ""),
    ],
)
def test_node_affinity(spec, expected):
    assert takers(TIERED, [], pod(**spec)) == expected


TEAM = {"namespaceSelector": {"matchLabels": {"team": "x"}}}
CACHE = term("web", HOST, labelSelector={"matchLabels": {"tier": "cache"}})


@pytest.mark.parametrize(
    ("objects", "candidate", "expected"),
    [
        ([web("a")], pod(affinity=near(term("web"))), "ab"),
        ([web("a")], pod(affinity=near(term("web", HOST))), "a"),
        ([web("d")], pod(affinity=near(term("web"))), ""),
        ([web("a"), pod("x", labels={"tier": "cache"}, on="a")], pod(affinity=near(term("web"), CACHE)), ""),
        ([web("a", labels={"tier": "cache"})], pod(affinity=near(term("web"), CACHE)), "a"),
        ([], pod(app="web", affinity=near(term("web"))), "abc"),
        ([web("d")], pod(app="web", affinity=near(term("web"))), "abc"),
        ([web("c")], pod(app="web", affinity=near(term("web"))), "c"),
        ([], pod(app="web", affinity=near(term("web"), CACHE)), ""),
        ([web("a", "other/web")], pod(affinity=near(term("web"))), ""),
        ([web("a", "other/web"), web("c")], pod(affinity=near(term("web", namespaces=["other"]))), "ab"),
        ([web("a", "other/web"), web("c")], pod(affinity=near(term("web", namespaceSelector={}))), "abc"),
        (
            [web("a", "other/web"), web("c"), namespace("other", team="x")],
            pod(affinity=near(term("web", **TEAM))),
            "ab",
        ),
        ([web("c"), namespace("other", team="x")], pod(affinity=near(term("web", namespaces=["ns"], **TEAM))), "c"),
        ([web("a")], pod(affinity=near({"topologyKey": ZONE})), ""),
        ([web("a")], pod(affinity=far(term("web"))), "cd"),
        ([web("a")], pod(affinity=far(term("web", HOST))), "bcd"),
        ([web("d")], pod(affinity=far(term("web"))), "abcd"),
        ([web("a")], pod(affinity=far({"topologyKey": ZONE})), "abcd"),
        ([web("a", "other/x")], pod(affinity=far(term("", labelSelector={}, namespaces=["other"]))), "cd"),
        ([web("a"), pod("x", app="db", on="c")], pod(affinity=far(term("web"), term("db"))), "d"),
        ([pod("x", on="a", affinity=far(term("web")), schedulerName="other")], pod(app="web"), "cd"),
        ([pod("other/x", on="a", affinity=far(term("web")))], pod(app="web"), "abcd"),
        ([pod("other/x", on="a", affinity=far(term("web", **TEAM))), namespace("ns", team="x")], pod(app="web"), "cd"),
        ([pod("x", on="a", affinity=near(term("web")))], pod(app="web"), "abcd"),
    ],
)
def test_pod_affinity_both_ways(objects, candidate, expected):
    assert takers(ZONED, objects, candidate) == expected


LEAVING = web("a")
LEAVING["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
EVEN = [web("a"), web("c", "second")]
BOTH_KEYS = {"topologySpreadConstraints": [spread("web", key)["topologySpreadConstraints"][0] for key in (ZONE, HOST)]}
CORDONED = node("c", zone="2", unschedulable=True)


@pytest.mark.parametrize(
    ("objects", "spec", "expected"),
    [
        ([], spread("web"), "abc"),
        ([web("a")], spread("web"), "c"),
        ([web("a")], spread("web", maxSkew=2), "abc"),
        ([web("a")], spread("web") | {"app": "db"}, "abc"),
        ([web("a")], spread("web", whenUnsatisfiable="ScheduleAnyway"), "abcd"),
        ([web("a")], spread("web", labelSelector={}), "abc"),
        ([web("a", "other/web")], spread("web"), "abc"),
        ([LEAVING], spread("web"), "abc"),
        (EVEN, spread("web", minDomains=2), "abc"),
        (EVEN, spread("web", minDomains=3), ""),
        ([web("a", labels={"run": "1"})], spread("web", matchLabelKeys=["run"]) | {"labels": {"run": "2"}}, "abc"),
        ([web("a", labels={"run": "2"})], spread("web", matchLabelKeys=["run"]) | {"labels": {"run": "2"}}, "c"),
        ([web("a")], spread("web") | {"nodeSelector": {ZONE: "1"}}, "ab"),
        ([web("a")], spread("web", nodeAffinityPolicy="Ignore") | {"nodeSelector": {ZONE: "1"}}, ""),
        ([web("a"), CORDONED], spread("web"), ""),
        ([web("a"), CORDONED], spread("web", nodeTaintsPolicy="Honor"), "ab"),
        (EVEN, BOTH_KEYS, "b"),
        ([*EVEN, web("b", "third")], BOTH_KEYS, "c"),
    ],
)
def test_topology_spread(objects, spec, expected):
    assert takers(ZONED, objects, pod(**{"app": "web"} | spec)) == expected


BOUND, LATE, STATIC = claim(to="pv"), storage_class(), storage_class(provisioner=None)
OTHER_DISK = [claim("other", to="other"), volume("other")]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([], ""),
        ([claim("other/data", to="pv"), volume()], ""),
        ([BOUND], ""),
        ([BOUND, volume()], "abcd"),
        ([BOUND | {"status": {"phase": "Lost"}}, volume()], ""),
        ([BOUND, volume(on="b")], "b"),
        ([BOUND, volume(labels={ZONE: "2"})], "cd"),
        ([BOUND, volume(labels={ZONE: "1__3"})], "abd"),
        ([BOUND, volume(labels={"failure-domain.beta.kubernetes.io/zone": "2"})], "cd"),
        ([claim(volumeName="pv"), volume(), LATE], ""),
        ([claim(), volume(), storage_class(mode="Immediate")], ""),
        ([claim(of=""), volume(of="")], ""),
        ([claim(), STATIC], ""),
        ([claim(), STATIC, volume(on="c")], "c"),
        ([claim(size=2), STATIC, volume()], ""),
        ([claim(), STATIC, volume(of="other")], ""),
        ([claim(), STATIC, volume(phase="Released")], ""),
        ([claim(), STATIC, volume(volumeMode="Block")], ""),
        ([claim(), STATIC, volume(volumeAttributesClassName="fast")], ""),
        ([claim(modes=["ReadWriteMany"]), STATIC, volume()], ""),
        ([claim(selector={"matchLabels": {"k": "v"}}), STATIC, volume(), volume("v", on="b", labels={"k": "v"})], "b"),
        ([claim(), STATIC, volume(claimRef={"namespace": "ns", "name": "other"})], ""),
        ([claim(), STATIC, volume(claimRef={"namespace": "ns", "name": "data", "uid": "earlier"})], ""),
        ([claim(), STATIC, volume("free"), volume(on="b", claimRef={"namespace": "ns", "name": "data"})], "b"),
        ([claim(), LATE], "abcd"),
        ([claim(), storage_class(zones=["2"]), volume(on="a")], "ac"),
        ([claim(notes={SELECTED_NODE: "b"}), LATE, volume()], "b"),
        ([claim(), LATE, storage_driver()], ""),
        ([claim(), LATE, storage_driver(False)], "abcd"),
        ([claim(size=2), LATE, storage_driver(), capacity("1", 1), capacity("2", 2)], "c"),
        ([claim(size=2), LATE, storage_driver(), capacity("1", 9, maximumVolumeSize="1")], ""),
        ([BOUND, volume(), attach_limit("a", 0), attach_limit("b", 1)], "bcd"),
        ([claim(), LATE, attach_limit("a", 0)], "bcd"),
        ([BOUND, volume(driver="other"), attach_limit("a", 0)], "abcd"),
        ([BOUND, volume(), attach_limit("a", 1), OTHER_DISK, pod("x", on="a", claims=["other"])], "bcd"),
        ([BOUND, volume(), attach_limit("a", 1), OTHER_DISK, attachment("other", "a")], "bcd"),
        (
            [
                BOUND,
                volume(),
                attach_limit("a", 2),
                OTHER_DISK,
                attachment("other", "a"),
                pod("x", on="a", claims=["other"]),
            ],
            "abcd",
        ),
        ([BOUND, volume(), attach_limit("a", 1), pod("x", on="a", claims=["data"])], "abcd"),
        ([claim(to="pv", modes=["ReadWriteOncePod"]), volume()], "abcd"),
        ([claim(to="pv", modes=["ReadWriteOncePod"]), volume(), pod("x", on="a", claims=["data"])], ""),
    ],
)
def test_volumes(objects, expected):
    assert takers(ZONED, objects, pod(claims=["data"])) == expected


def test_each_claim_gets_the_smallest_volume_that_nothing_else_was_given():
    claims = [claim("one"), claim("two", 2), claim("three"), claim("four")]
    volumes = [volume("large", 9), volume("small", 1), volume("medium", 2)]
    pods = [pod("p", claims=["two", "one"]), pod("q", claims=["three"]), pod("r", claims=["four"])]
    chosen = [dict(each.volumes) for each in Bench(node("n"), STATIC, claims, volumes, pods).decide()]
    assert chosen == [{"ns/one": "small", "ns/two": "medium"}, {"ns/three": "large"}]


def test_pods_that_share_a_claim_follow_the_first_to_where_it_is_provisioned():
    bench = Bench(
        node("a"), node("b"), LATE, claim(), [pod(name, claims=["data"]) for name in "pq"], placement="spread"
    )
    assert bench.run() == {"p": "a", "q": "a"}


def test_an_ephemeral_claim_must_belong_to_the_pod():
    bench = Bench(node("n"), LATE, pod(volumes=[{"name": "tmp", "ephemeral": {}}]), claim("p-tmp"))
    assert bench.run() == {}
    assert "was not created for this pod" in bench.why().message
    owner = {"uid": bench.get("p")["metadata"]["uid"], "controller": True}
    assert bench.patch("p-tmp", "PersistentVolumeClaim", metadata={"ownerReferences": [owner]}).run() == {"p": "n"}


def test_a_volume_seen_after_its_claim_counts_against_the_attach_limit():
    user = [claim("other", to="other"), pod("x", on="n", claims=["other"])]
    bench = Bench(node("n"), attach_limit("n", 1), user, BOUND, volume(), pod("too-big", 9, claims=["data"]))
    assert bench.run() == {}
    assert bench.apply(volume("other"), pod(claims=["data"])).run() == {}
