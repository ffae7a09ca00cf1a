import json

import pytest

from cache.model.gang import Counting, GangKey, GangRule, GroupApi, Membership, PodGroup
from cache.model.queue import QueueRef, Via
from tests.watchers.readers.objects import ACK, KOORDINATOR, pod, raw
from watchers.readers.gangs import gang_key, read_pod_group

G, V = GangKey("ns", "g", "coscheduling"), GangKey("ns", "g", "volcano")
PAIR = (GangKey("a", "h", "coscheduling"), G)
DEFAULT = QueueRef(Via.VOLCANO_QUEUE, "ns", "default")
NAMED = {f"{ACK}/name": "g"}
IN_VOLCANO = {"scheduling.k8s.io/group-name": "g"}
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
OWNED = {"ownerReferences": [{"uid": "other"}, {"uid": "boss", "controller": True}]}
FINISHED_TOO = Counting.RUNNING_AND_SUCCEEDED


@pytest.mark.parametrize(
    ("labels", "notes", "membership"),
    [
        ({}, {}, None),
        ({f"{ACK}/name": ""}, {}, None),
        (NAMED, {}, Membership(G)),
        ({ACK: "g"}, {}, Membership(G)),
        (NAMED | {"scheduling.x-k8s.io/pod-group": "g"}, {}, Membership(G)),
        (NAMED | {f"{ACK}/min-available": "3"}, {}, Membership(G, rule=GangRule(3))),
        (NAMED | {f"{ACK}/match-policy": "only-waiting"}, {}, Membership(G, rule=GangRule(0, counting=Counting.NONE))),
        (NAMED, {f"{ACK}/groups": '[" a/h", "a/h"]'}, Membership(G, rule=GangRule(0, together=PAIR))),
        (NAMED | {f"{ACK}/groups": '["ns/g", "a/h"]'}, {}, Membership(G, rule=GangRule(0, together=PAIR))),
        (NAMED, {f"{ACK}/groups": '["ns/g"]'}, Membership(G)),
        ({}, {f"{KOORDINATOR}/name": "g"}, Membership(G)),
        (
            {},
            {f"{KOORDINATOR}/name": " g ", f"{KOORDINATOR}/min-available": " 2\n", f"{KOORDINATOR}/groups": '["a/h"]'},
            Membership(G, rule=GangRule(2, counting=Counting.ONCE, together=PAIR)),
        ),
        ({"volcano.sh/task-spec": "ps"}, IN_VOLCANO, Membership(V, "ps")),
        ({"volcano.sh/task-spec": "ps"}, IN_VOLCANO | {"volcano.sh/task-spec": "chief"}, Membership(V, "chief")),
        ({}, IN_VOLCANO | {MIN_MEMBER: "4"}, Membership(V)),
        (
            {},
            {MIN_MEMBER: "4"},
            Membership(
                V._replace(name="podgroup-boss"),
                rule=GangRule(4, counting=FINISHED_TOO, queue=DEFAULT, overrides_group=True),
            ),
        ),
    ],
)
def test_membership(labels, notes, membership):
    read = pod(labels=labels, notes=notes, meta=OWNED)
    assert (read.membership, read.problem) == (membership, "")


def test_a_minimum_for_the_controllers_pods_means_nothing_without_a_controller():
    assert pod(notes={MIN_MEMBER: "4"}).membership is None


@pytest.mark.parametrize(
    ("labels", "notes", "key", "cause"),
    [
        (NAMED | {ACK: "h"}, {}, ACK, f"'h' conflicts with metadata.labels['{ACK}/name']"),
        (NAMED, IN_VOLCANO, "scheduling.k8s.io/group-name", "'g' conflicts with"),
        (
            NAMED | {f"{ACK}/min-available": "2"},
            {f"{KOORDINATOR}/min-available": "3"},
            "min-available",
            "'3' conflicts",
        ),
        ({f"{ACK}/min-available": "2"}, {}, "min-available", "needs the gang's name"),
        ({}, {f"{ACK}/groups": '["a/h"]'}, "groups", "needs the gang's name"),
        ({}, {f"{KOORDINATOR}/name": "../g"}, "name", "'../g' is not a valid gang name"),
        *(
            (NAMED | {f"{ACK}/min-available": text}, {}, "min-available", f"{text!r} is not a positive integer")
            for text in ("two", "0", "-1", "1.5", "", "1_0", "9" * 20)
        ),
        ({}, {MIN_MEMBER: "x"}, MIN_MEMBER, "'x' is not a positive integer"),
        (NAMED | {f"{ACK}/match-policy": "any"}, {}, "match-policy", "'any' is not one of only-waiting"),
        (NAMED, {f"{ACK}/groups": "[a/h]"}, "groups", "'[a/h]' is not valid JSON"),
        *(
            (NAMED, {f"{ACK}/groups": text}, "groups", f"{text!r} is not a JSON array")
            for text in ("{}", "[1]", '["h"]', '["a/b/c"]')
        ),
        (NAMED, {f"{ACK}/groups": json.dumps([f"a/{i}" for i in range(65)])}, "groups", "lists more than 64"),
    ],
)
def test_a_bad_declaration_names_its_key(labels, notes, key, cause):
    read = pod(labels=labels, notes=notes, meta=OWNED)
    assert f"{key}']: {cause}" in read.problem
    assert read.membership is None


def test_a_bound_pod_with_a_problem_still_counts_for_its_gang():
    assert pod(labels=NAMED | {f"{ACK}/min-available": "two"}, nodeName="a").membership == Membership(G)


def test_a_users_value_is_escaped_and_cut_short():
    problem = pod(notes={f"{KOORDINATOR}/name": "a\n\x1b" * 10_000}).problem
    assert problem.isprintable()
    assert len(problem) < 160


@pytest.mark.parametrize("api", [GroupApi.COSCHEDULING, GroupApi.COSCHEDULING_LEGACY])
def test_a_coscheduling_group(api):
    labels, notes = {f"{ACK}/match-policy": "once-satisfied"}, {f"{ACK}/groups": '["a/h"]'}
    obj = raw("g", labels, notes, spec={"minMember": 3, "minResources": {"cpu": 2}}, status={"phase": "Pending"})
    rule = GangRule(3, counting=Counting.ONCE, together=PAIR, min_free=(("cpu", 2000),))
    assert read_pod_group(obj, api) == PodGroup(G, api, "uid-g", 7, 86400, rule, {"phase": "Pending"}, labels=labels)
    assert gang_key(obj, api) == G


@pytest.mark.parametrize(
    ("spec", "rule"),
    [
        ({}, GangRule(1)),
        ({"minMember": 2, "priorityClassName": "hi"}, GangRule(2, priority_class="hi")),
        ({"minResources": {"cpu": "9"}}, GangRule(1, group_charge=(("cpu", 9000),))),
        ({"minMember": 3, "minTaskMember": {"w": 2, "ps": 1, "idle": 0}}, GangRule(3, (("ps", 1), ("w", 2)))),
        ({"minMember": 2, "minTaskMember": {"w": 2, "ps": 1}}, GangRule(2)),
    ],
)
def test_a_volcano_group(spec, rule):
    group = read_pod_group(raw("g", spec=spec), GroupApi.VOLCANO)
    assert (group.key, group.rule, group.problem) == (V, rule._replace(counting=FINISHED_TOO, queue=DEFAULT), "")


@pytest.mark.parametrize(
    ("api", "spec", "problem"),
    [
        (GroupApi.COSCHEDULING, {"minMember": "3"}, "spec.minMember: '3' is not an integer"),
        (GroupApi.COSCHEDULING, {"minResources": {"cpu": "x"}}, "spec.minResources.cpu: 'x' is not a quantity"),
        (GroupApi.COSCHEDULING, {"minResources": {"cpu": "1e30"}}, "spec.minResources.cpu: the amount is too large"),
        (GroupApi.VOLCANO, {"minTaskMember": {"w": -1}}, "spec.minTaskMember.w: -1 is not an integer from 0"),
    ],
)
def test_a_bad_group_is_named(api, spec, problem):
    assert read_pod_group(raw("g", spec=spec), api).problem.startswith(f"PodGroup ns/g: {problem}")
