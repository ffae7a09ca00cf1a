import pytest

from cache.model.pod import NEXT_MEMBER_ANNOTATION, Phase, Pod, Told
from cache.model.selectors import NODE_NAME, NOTHING, Operator, Requirement, Toleration, matches
from cache.model.shape import HostPort, NamespaceScope, NodePreference, PodQuery, PodTerm, Spread, VolumeRef, shape
from tests.watchers.readers.objects import ACK, PREFERRED, REQUIRED, container, expression, pod, sidecar, spread, term

HERE = NamespaceScope(("ns",))


def is_(key, value):
    return Requirement(key, Operator.IN, (value,))


WEB = is_("app", "web")


def node_affinity(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def test_a_plain_pod():
    read = pod(labels={"a": "b"}, priority=-5)
    assert read == Pod("uid-p", "ns", "p", 7, 86400, {"a": "b"}, shape((("cpu", 1000), ("pods", 1))), priority=-5)
    assert (read.version, read.told, read.wants_node) == (7, None, True)


@pytest.mark.parametrize(
    ("parts", "field", "value"),
    [
        ({"nodeName": "a"}, "node", "a"),
        ({"schedulerName": "other"}, "ours", False),
        ({"schedulingGates": [{"name": "g"}]}, "gated", True),
        ({"meta": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, "terminating", True),
        ({"status": {"phase": "Failed"}}, "phase", Phase.FAILED),
        ({"status": {"phase": "Unknown"}}, "phase", Phase.RUNNING),
        ({"notes": {NEXT_MEMBER_ANNOTATION: "v1:abc"}}, "next_member", "abc"),
        ({"notes": {NEXT_MEMBER_ANNOTATION: "v2:abc"}}, "next_member", ""),
        ({"status": {"conditions": [{"type": "PodScheduled", "status": "True"}]}}, "told", None),
        (
            {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "r", "message": "m"}]}},
            "told",
            Told("r", "m"),
        ),
    ],
)
def test_state(parts, field, value):
    read = pod(**parts)
    assert (getattr(read, field), read.problem) == (value, "")


NODES = {"a": {"zone": "1", "gen": "5"}, "b": {"zone": "2", "gen": "3"}, "c": {}}
BY_NAME = {"matchFields": [expression("metadata.name", "In", "b")]}
NEWER = {"matchExpressions": [expression("gen", "Gt", "4")]}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"affinity": {"nodeAffinity": {}}}, "abc"),
        ({"nodeSelector": {"zone": "1"}}, "a"),
        ({"affinity": node_affinity({"matchExpressions": [expression("zone", "NotIn", "1")]})}, "bc"),
        ({"affinity": node_affinity(BY_NAME, NEWER, {})}, "ab"),
        ({"affinity": node_affinity(BY_NAME | NEWER)}, ""),
        ({"affinity": node_affinity(BY_NAME, NEWER), "nodeSelector": {"zone": "2"}}, "b"),
        ({"affinity": node_affinity({}), "nodeSelector": {"zone": "2"}}, ""),
        ({"affinity": node_affinity()}, ""),
    ],
)
def test_node_selection(spec, expected):
    ways = pod(**spec).shape.rule.selector
    chosen = [name for name, labels in NODES.items() if any(matches(way, labels | {NODE_NAME: name}) for way in ways)]
    assert "".join(chosen) == expected


def test_node_preferences_add_up_and_an_empty_one_is_dropped():
    terms = [{"weight": 3, "preference": BY_NAME}] * 2 + [{"weight": 9, "preference": {}}]
    preferences = pod(affinity={"nodeAffinity": {PREFERRED: terms}}).shape.preferences
    assert preferences == (NodePreference(3, (is_(NODE_NAME, "b"),)),) * 2


@pytest.mark.parametrize(
    ("spec", "features"),
    [
        ({"hostNetwork": True}, ()),
        ({"hostUsers": False}, ()),
        ({"hostNetwork": True, "hostUsers": False}, ("UserNamespacesHostNetworkSupport",)),
        ({"containers": [container(restartPolicyRules=[{"action": "Restart"}])]}, ()),
        (
            {"initContainers": [container(restartPolicyRules=[{"action": "RestartAllContainers"}])]},
            ("RestartAllContainersOnContainerExits",),
        ),
    ],
)
def test_declared_features(spec, features):
    assert pod(**spec).shape.rule.features == features


def test_host_ports_of_containers_and_sidecars():
    read = pod(
        containers=[container(ports=[{"containerPort": 1}, {"hostPort": 80}])],
        initContainers=[
            sidecar(ports=[{"hostPort": 53, "protocol": "UDP", "hostIP": "10.0.0.1"}]),
            container(ports=[{"hostPort": 81}]),
        ],
    )
    assert read.shape.ports == (HostPort(53, "UDP", "10.0.0.1"), HostPort(80))


def test_volumes():
    volumes = [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "tmp", "ephemeral": {}}]
    assert pod(volumes=volumes).shape.volumes == (VolumeRef("ns/data"), VolumeRef("ns/p-tmp", "uid-p"))


def test_what_admission_adds_leaves_pods_with_one_shape():
    def admitted(name, seconds):
        toleration = {"key": "not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}
        return pod(name=name, tolerations=[toleration], volumes=[{"name": f"access-{name}", "projected": {}}]).shape

    assert admitted("a", 300) is admitted("b", 60)
    assert admitted("a", 300).rule.tolerations == (Toleration("not-ready", "Exists", "", "NoExecute"),)


@pytest.mark.parametrize(
    ("fields", "query"),
    [
        ({}, PodQuery((WEB,), (HERE,))),
        ({"labelSelector": {}}, PodQuery((), (HERE,))),
        ({"labelSelector": None}, PodQuery(NOTHING, (HERE,))),
        ({"namespaces": ["b", "a"]}, PodQuery((WEB,), (NamespaceScope(("a", "b")),))),
        ({"namespaces": ["a"], "namespaceSelector": {}}, PodQuery((WEB,), (NamespaceScope((), ()),))),
        ({"namespaceSelector": {"matchLabels": {"t": "x"}}}, PodQuery((WEB,), (NamespaceScope((), (is_("t", "x"),)),))),
    ],
)
def test_a_pod_term(fields, query):
    assert pod(affinity={"podAffinity": {REQUIRED: [term(**fields)]}}).shape.queries == {query}


def test_required_affinity_shares_one_query_and_other_terms_do_not():
    terms = [term("zone"), term("rack", "db", namespaces=["other"])]
    idle = term(labelSelector=None)
    near = {REQUIRED: terms, PREFERRED: [{"weight": 2, "podAffinityTerm": each} for each in (terms[0], idle)]}
    far = {REQUIRED: [*terms, idle], PREFERRED: [{"weight": 5, "podAffinityTerm": terms[0]}]}
    rules = pod(affinity={"podAffinity": near, "podAntiAffinity": far}).shape.pod_rules
    there, db = NamespaceScope(("other",)), is_("app", "db")
    shared, web = PodQuery((db, WEB), (HERE, there)), PodQuery((WEB,), (HERE,))
    assert rules.affinity == (PodTerm(shared, "rack"), PodTerm(shared, "zone"))
    assert set(rules.anti_affinity) == {PodTerm(web, "zone"), PodTerm(PodQuery((db,), (there,)), "rack")}
    assert set(rules.preferences) == {PodTerm(web, "zone", 2), PodTerm(web, "zone", -5)}


@pytest.mark.parametrize(
    ("fields", "selector", "changes"),
    [
        ({}, (WEB,), {}),
        ({"labelSelector": {}}, NOTHING, {}),
        ({"labelSelector": None, "matchLabelKeys": ["rev"]}, NOTHING, {}),
        ({"labelSelector": {}, "matchLabelKeys": ["rev"]}, (is_("rev", "3"),), {}),
        ({"matchLabelKeys": ["rev", "absent"]}, (WEB, is_("rev", "3")), {}),
        ({"whenUnsatisfiable": "ScheduleAnyway"}, (WEB,), {"required": False}),
        (
            {"minDomains": 3, "nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor"},
            (WEB,),
            {"min_domains": 3, "honours_selector": False, "honours_taints": True},
        ),
    ],
)
def test_spread(fields, selector, changes):
    read = pod(labels={"rev": "3"}, topologySpreadConstraints=[spread(**fields)])
    expected = Spread(PodQuery(selector, (HERE,), skips_terminating=True), "zone", 2, True)._replace(**changes)
    assert read.shape.pod_rules.spreads == (expected,)


def test_another_schedulers_pod_keeps_what_matters_to_others():
    shared = {
        "containers": [container(1, {"aliyun.com/gpu-mem": "4"}, ports=[{"hostPort": 80}])],
        "volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}],
        "affinity": {
            "podAffinity": {REQUIRED: [term()], PREFERRED: [{"weight": 1, "podAffinityTerm": term()}]},
            "podAntiAffinity": {REQUIRED: [term()]},
        },
    }
    read = pod(schedulerName="other", labels={f"{ACK}/name": "g"}, nodeSelector={"a": "b"}, **shared)
    assert read.shape is pod(**shared).shape
    assert (read.membership, read.problem) == (None, "")


def test_binding_keeps_the_shape():
    spec = {"nodeSelector": {"a": "b"}, "topologySpreadConstraints": [spread()]}
    assert pod(nodeName="a", **spec).shape is pod(**spec).shape


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"tolerations": "all"}, "spec.tolerations: 'all' is not a list of objects"),
        ({"tolerations": [{"operator": "Like"}]}, "spec.tolerations[0].operator: 'Like' is not one of Equal, Exists"),
        ({"nodeSelector": {"a/b": 1}}, "spec.nodeSelector['a/b']: 1 is not a string"),
        ({"affinity": node_affinity({"matchFields": [expression("spec.x", "In")]})}, "is not one of metadata.name"),
        ({"topologySpreadConstraints": [spread(topologyKey="")]}, "[0].topologyKey: is missing"),
        ({"affinity": {"podAffinity": {REQUIRED: [term(f"k{i}") for i in range(33)]}}}, "more than 32 topology keys"),
        (
            {
                "nodeSelector": {f"k{i}": "v" for i in range(400)},
                "affinity": node_affinity(*({"matchExpressions": [expression(f"t{i}", "Exists")]} for i in range(400))),
            },
            "spec.nodeSelector: 400 labels with 400 node affinity terms are too many",
        ),
    ],
)
def test_problems_name_the_field_and_the_cause(spec, problem):
    assert problem in pod(**spec).problem


def test_what_is_remembered_of_one_pod_is_not_taken_for_another():
    resized = {"containerStatuses": [container(3)]}
    variants = [
        {},
        {"containers": [container(2)]},
        {"nodeName": "n", "status": resized},
        {"nodeSelector": {"a": "b"}},
        {"nodeSelector": {"a": "b"}, "schedulerName": "other", "overhead": {"cpu": "5"}},
        {"containers": [container(1, ports=[{"hostPort": 80}])]},
    ]
    first, again = ([pod(**parts) for parts in variants] for _ in range(2))
    assert first == again
    assert len({each.shape for each in first}) == len(variants)
    assert [bool(pod(hostNetwork=value).problem) for value in (True, 1, True, 1)] == [False, True, False, True]
