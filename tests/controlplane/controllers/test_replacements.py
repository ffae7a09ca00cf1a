"""Which node each waiting pod of the chart is nominated to."""

from controlplane.controllers.replacements import NAME_LABEL, nominations


def pod(name, room="rouse", node="", stops="", nominated=""):
    metadata = {"name": name, "labels": {NAME_LABEL: room}} | ({"deletionTimestamp": stops} if stops else {})
    return {"metadata": metadata, "spec": {"nodeName": node}, "status": {"nominatedNodeName": nominated}}


def chosen(*pods):
    return {each["metadata"]["name"]: node for each, node in nominations(pods)}


def test_a_pod_gets_the_room_of_a_stopping_pod_of_its_own_kind():
    old = pod("old", node="a", stops="1"), pod("old-redis", "rouse-redis", "b", stops="1"), pod("stays", node="c")
    assert chosen(*old, pod("new"), pod("new-redis", "rouse-redis")) == {"new": "a", "new-redis": "b"}


def test_the_uninstall_hook_gets_the_room_of_a_replica():
    assert chosen(pod("old", node="a", stops="1"), pod("hook", "rouse-uninstall")) == {"hook": "a"}


def test_no_room_is_given_twice():
    old = pod("x", node="a", stops="2"), pod("y", node="b", stops="1")
    assert chosen(*old, pod("p"), pod("q"), pod("r")) == {"p": "a", "q": "b"}
    assert chosen(*old, pod("p"), pod("q", nominated="a")) == {"p": "b"}


def test_the_pod_that_was_stopped_last_goes_before_one_on_a_lost_node():
    assert chosen(pod("lost", node="a", stops="1"), pod("old", node="b", stops="2"), pod("new")) == {"new": "b"}


def test_a_pod_that_is_bound_or_deleted_needs_no_room():
    assert chosen(pod("old", node="a", stops="1"), pod("bound", node="b"), pod("deleted", stops="2")) == {}
