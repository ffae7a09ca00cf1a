import pytest

from cache.model.queue import Extent, Preemption, QueueRef, Quota, Route, Stop, Tenancy, Via, Whom
from cache.model.selectors import matches
from tests.watchers.queues import objects as o
from watchers.readers.node_rules import PREFERRED, REQUIRED

GROUP = "volcano.sh/nodegroup-name"


def shared(**spec):
    return o.queue("shared", **{"allowedNamespaces": ["*"]} | spec)


def attached(namespace, cpus, **more):
    return o.namespace_queue("n", namespace, parent="cluster/shared", deserved={"cpu": cpus}, **more)


def judged(reason, generation, observed):
    conditions = [{"type": "Ready", "reason": reason, "observedGeneration": observed}]
    return {"metadata": {"generation": generation}, "status": {"conditions": conditions}}


def test_every_field_is_read():
    setup = o.setup_of(
        o.queue(
            "q",
            weight=3,
            priority=2,
            reclaimable=False,
            dequeueStrategy="fifo",
            capability={"cpu": 8, "memory": 0, "gpu": 0},
            deserved={"cpu": 4},
            guarantee={"resource": {"cpu": 2, "pods": 1}},
        )
    )
    queue = setup.queues["Queue/q"]
    assert queue.quotas == (
        Quota("", "cpu", nominal=4000, guarantee=2000, ceiling=8000),
        Quota("", "gpu", ceiling=0),
        Quota("", "pods", nominal=1, guarantee=1),
    )
    assert (queue.parent, queue.weight, queue.priority, queue.reclaimable, queue.strict) == (
        "Queue/root",
        3,
        2,
        False,
        True,
    )
    assert (queue.groups, queue.fair, queue.tenancy) == (None, True, Tenancy.AFTER_PRIORITY)
    assert queue.preemption == Preemption(Whom.LOWER, Whom.ANYBODY)
    assert setup.queues["Queue/root"].extent is Extent.CLUSTER
    assert setup.routes == {QueueRef(Via.VOLCANO_QUEUE, "", "q"): Route("Queue/q")}


@pytest.mark.parametrize(
    ("state", "stop"), [("", Stop.NONE), ("Open", Stop.NONE), ("Closing", Stop.HOLD), ("Unknown", Stop.HOLD)]
)
def test_only_an_open_queue_takes_work(state, stop):
    assert o.setup_of(o.queue("q", status={"state": state})).queues["Queue/q"].stop is stop


def test_a_namespace_queues_spec_overrides_its_last_state():
    setup = o.setup_of(
        o.namespace_queue("a", "x", state="Closed", status={"state": "Open"}),
        o.namespace_queue("b", "y", state="Open", status={"state": "Closed"}),
    )
    assert [setup.queues[f"NamespaceQueue/{name}"].stop for name in ("x/a", "y/b")] == [Stop.HOLD, Stop.NONE]


def test_the_root_keeps_only_its_capability():
    setup = o.setup_of(o.queue("root", capability={"cpu": 1}, deserved={"cpu": 9, "memory": 9}))
    root = setup.queues["Queue/root"]
    assert (root.parent, root.quotas, root.problem) == ("", (Quota("", "cpu", ceiling=1000),), None)
    assert setup.routes[QueueRef(Via.VOLCANO_QUEUE, "", "root")].problem


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"capability": {"cpu": "-1"}}, "spec.capability.cpu: '-1' is negative"),
        ({"capability": {"cpu": 1}}, "spec.guarantee.resource.cpu: 2 is above capability"),
        ({"deserved": {"cpu": 1}}, "spec.guarantee.resource.cpu: 2 is above deserved"),
        ({"priority": -1}, "spec.priority: -1 is not an integer from 0"),
        ({"allowedNamespaces": ["*", "a"]}, "'*' must stand alone"),
    ],
)
def test_a_faulty_queue_keeps_its_route_and_withholds_nothing(spec, cause):
    setup = o.setup_of(o.queue("q", guarantee={"resource": {"cpu": 2}}, **spec))
    assert cause in setup.queues["Queue/q"].problem.message
    assert not any(quota.guarantee for quota in setup.queues["Queue/q"].quotas)
    assert len(setup.routes) == 1


def test_node_groups_bind_the_queues_below():
    affinity = {
        "nodeGroupAffinity": {REQUIRED: ["a", "b"], PREFERRED: ["a"]},
        "nodeGroupAntiAffinity": {REQUIRED: ["b"]},
    }
    queue = o.setup_of(shared(affinity=affinity), attached("team", 1)).queues["NamespaceQueue/team/n"]
    [selector], [preference] = queue.nodes, queue.preferences
    assert [matches(selector, {GROUP: name}) for name in "abc"] == [True, False, False]
    assert [matches(preference.selector, {GROUP: name}) for name in "ab"] == [True, False]


def test_only_a_valid_child_of_its_own_kind_closes_a_queue_to_work():
    setup = o.setup_of(
        o.queue("dept"),
        o.queue("x", parent="dept"),
        o.queue("broken", parent="x", weight=-1),
        o.queue("default", allowedNamespaces=["*"]),
        o.namespace_queue("top"),
        o.namespace_queue("below", parent="top"),
    )
    assert {route.queue for route in setup.routes.values() if route.problem} == {
        "Queue/dept",
        "NamespaceQueue/team/top",
    }


def test_the_default_parent_needs_no_object_and_gets_no_route():
    setup = o.setup_of(o.namespace_queue("n"))
    assert setup.queues[setup.queues["NamespaceQueue/team/n"].parent].parent == "Queue/root"
    assert setup.routes == {QueueRef(Via.NAMESPACE_QUEUE, "team", "n"): Route("NamespaceQueue/team/n")}
    assert o.reasons(setup) == {}


def test_a_namespace_needs_leave():
    greedy = {"guarantee": {"resource": {"cpu": 99}}}
    setup = o.setup_of(
        shared(allowedNamespaces=["red"]),
        attached("red", 1),
        attached("blue", 99, **greedy),
        o.namespace_queue("below", "blue", parent="n", **greedy),
    )
    assert o.reasons(setup) == {
        "NamespaceQueue/blue/n": "NamespaceNotAllowed",
        "NamespaceQueue/blue/below": "ParentNotAuthorized",
    }
    assert all(setup.queues[name].quotas == () for name in o.reasons(setup))


@pytest.mark.parametrize("parent", ["cluster/root", "cluster/", "namespace/x", "other/x", "cluster/a/b", "/"])
def test_a_parent_outside_the_grammar(parent):
    assert o.reasons(o.setup_of(o.namespace_queue("n", parent=parent))) == {
        "NamespaceQueue/team/n": "InvalidParentReference"
    }


def test_the_oldest_attachment_wins():
    setup = o.setup_of(o.namespace_queue("a", born=2), o.namespace_queue("b", born=1), o.namespace_queue("a", "other"))
    assert o.reasons(setup) == {"NamespaceQueue/team/a": "DuplicateClusterAttachment"}


def test_five_levels_are_allowed():
    chain = [o.namespace_queue("1"), *(o.namespace_queue(str(i), parent=str(i - 1)) for i in range(2, 7))]
    assert o.reasons(o.setup_of(*chain)) == {"NamespaceQueue/team/6": "HierarchyDepthExceeded"}


def test_a_capability_is_bounded_by_the_nearest_one_above():
    setup = o.setup_of(
        shared(capability={"cpu": 4}),
        attached("team", 1),
        o.namespace_queue("fits", parent="n", capability={"cpu": 4, "memory": 9}),
        o.namespace_queue("over", parent="n", capability={"cpu": 5}),
    )
    assert o.reasons(setup) == {"NamespaceQueue/team/over": "ParentConstraintViolation"}


@pytest.mark.parametrize(
    ("old", "young", "loser"),
    [
        ({}, {}, "young"),
        (judged("Ready", 2, 1), judged("Ready", 1, 1), "old"),
        (judged("ParentConstraintViolation", 2, 2), judged("Ready", 2, 1), "old"),
    ],
    ids=["both new", "the older one grew", "an edit does not hand the place to a refused one"],
)
def test_of_siblings_that_deserve_too_much_the_one_that_changed_is_stopped(old, young, loser):
    siblings = attached("old", 3, born=1, **old), attached("young", 2, born=2, **young), attached("small", 1, born=3)
    setup = o.setup_of(shared(deserved={"cpu": 4}), *siblings)
    assert o.reasons(setup) == {f"NamespaceQueue/{loser}/n": "ParentConstraintViolation"}


@pytest.mark.parametrize(
    ("stated", "refused"),
    [
        ({}, True),
        ({"capability": {"memory": 9}}, True),
        ({"capability": {"cpu": 4}}, False),
        ({"capability": {"cpu": 4}, "deserved": {"cpu": 2}}, True),
        ({"capability": {"cpu": 4}, "guarantee": {"resource": {"cpu": 3}}}, False),
    ],
)
def test_a_tenants_guarantee_comes_out_of_what_its_queue_states(stated, refused):
    mine = o.namespace_queue("n", parent="cluster/shared", guarantee={"resource": {"cpu": 3}})
    setup = o.setup_of(shared(**stated), mine)
    assert o.reasons(setup) == ({"NamespaceQueue/team/n": "ParentConstraintViolation"} if refused else {})
    assert any(quota.guarantee for quota in setup.queues["NamespaceQueue/team/n"].quotas) != refused


def test_a_tenant_cannot_state_the_bound_of_its_own_guarantee():
    top = o.namespace_queue("top", capability={"cpu": 99}, deserved={"cpu": 99})
    setup = o.setup_of(top, o.namespace_queue("n", parent="top", guarantee={"resource": {"cpu": 99}}))
    assert o.reasons(setup) == {"NamespaceQueue/team/n": "ParentConstraintViolation"}


def test_cycles_and_orphans_keep_their_records_and_parents():
    objects = o.queue("a", parent="b"), o.queue("b", parent="a"), o.namespace_queue("n", parent="gone")
    assert {name: each.parent for name, each in o.setup_of(*objects).queues.items()} == {
        "Queue/root": "",
        "Queue/a": "Queue/b",
        "Queue/b": "Queue/a",
        "NamespaceQueue/team/n": "NamespaceQueue/team/gone",
    }
