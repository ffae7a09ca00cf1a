"""Seeded changes to objects that use every field that is read."""

import json
import random

import pytest

from cache.model.gang import GroupApi
from cache.model.resources import MAX_AMOUNT
from tests.watchers.readers import objects as o
from watchers.readers.gangs import read_pod_group
from watchers.readers.pod import read_pod

JUNK = [None, True, 0, -1, 2**64 - 1, 1.5, "", " ", "x\n" * 500, "1e999999999", "-1", "[" * 2000, "0001-01-01T00:00:00"]
JUNK += [[], [None], [[]], [{}], ["x"], {}, {"": None}, {"k\n" * 500: {"x": []}}]

NODE_TERMS = [
    {"matchExpressions": [o.expression("a", "In", "1", "2"), o.expression("b", "Exists")]},
    {"matchFields": [o.expression("metadata.name", "NotIn", "n")]},
]
TERMS = [o.term(), o.term(namespaces=["ns"], namespaceSelector={"matchExpressions": [o.expression("t", "Exists")]})]
POD_TERMS = {o.REQUIRED: TERMS, o.PREFERRED: [{"weight": 1, "podAffinityTerm": term} for term in TERMS]}
REPORT = {"resources": o.asks(2), "allocatedResources": {"cpu": "2"}}
LABELS = {"rev": "1", f"{o.ACK}/name": "g", f"{o.ACK}/min-available": "2", f"{o.ACK}/match-policy": "only-waiting"}
NOTES = {
    f"{o.ACK}/groups": '["a/b"]',
    "scheduling.k8s.io/group-name": "",
    "scheduling.alibabacloud.com/numa-topology-spec": '{"numaTopologyPolicy": "BestEffort"}',
    "volcano.sh/network-topology-highest-tier": "1",
    "volcano.sh/network-topology-mode": "soft",
    "rouse.scheduler/next-member": "v1:u",
}
POD = o.raw_pod(
    labels=LABELS,
    notes=NOTES,
    status=REPORT
    | {
        "phase": "Running",
        "conditions": [
            {"type": kind, "status": "False", "reason": "r"} for kind in ("PodScheduled", "PodResizePending")
        ],
        "containerStatuses": [REPORT | {"name": "main"}],
        "initContainerStatuses": [REPORT | {"name": "side"}],
    },
    nodeName="n",
    priority=1,
    hostNetwork=True,
    containers=[o.container(1, {"memory": "1Gi"}, ports=[{"hostPort": 1}, {"hostPort": 2}]), o.container(2, name="b")],
    initContainers=[o.sidecar(1, name="side", restartPolicyRules=[{"action": "RestartAllContainers"}])],
    resources=o.asks(4),
    overhead={"cpu": "1", "memory": "1"},
    nodeSelector={"c": "1", "d": "2"},
    tolerations=[{"key": "a", "value": "b"}, {"operator": "Exists"}],
    affinity={
        "nodeAffinity": {
            o.REQUIRED: {"nodeSelectorTerms": NODE_TERMS},
            o.PREFERRED: [{"weight": 1, "preference": term} for term in NODE_TERMS],
        },
        "podAffinity": POD_TERMS,
        "podAntiAffinity": POD_TERMS,
    },
    topologySpreadConstraints=[o.spread(matchLabelKeys=["rev"]), o.spread(topologyKey="rack", minDomains=2)],
    volumes=[{"name": "a", "persistentVolumeClaim": {"claimName": "c"}}, {"name": "b", "ephemeral": {}}],
)
GROUP = o.raw(
    labels=LABELS,
    notes=NOTES,
    spec={
        "minMember": 3,
        "minResources": {"cpu": "1"},
        "minTaskMember": {"a": 1, "b": 2},
        "queue": "default",
        "priorityClassName": "high",
        "networkTopology": {"mode": "soft", "highestTierAllowed": 1},
        "topologyAffinity": {"podGroupAntiAffinity": {"required": []}},
    },
    status={"phase": "Pending"},
)


def slots(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from slots(value[key])


def mutants(obj, count):
    rng = random.Random(1)
    for _ in range(count):
        mutant = json.loads(json.dumps(obj))
        for holder, key in rng.sample(list(slots(mutant)), rng.randint(1, 4)):
            if isinstance(holder, dict) and rng.random() < 0.2:
                del holder[key]
            else:
                holder[key] = rng.choice(JUNK)
        yield mutant


def shuffled(value, rng):
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(item, rng) for item in rng.sample(value, len(value))] if isinstance(value, list) else value


def assert_fit_to_show(problems):
    assert "" in problems
    assert len(problems) > 30
    assert all(problem.isprintable() and len(problem) < 400 for problem in problems)


def test_no_mutant_pod_raises():
    pods = [read_pod(mutant, {"rouse"}) for mutant in mutants(POD, 500)]
    assert_fit_to_show({pod.problem for pod in pods})
    for pod in pods:
        assert ("pods", 1) in pod.shape.requests
        assert all(0 < amount <= MAX_AMOUNT for _, amount in pod.shape.requests)


@pytest.mark.parametrize("api", [GroupApi.COSCHEDULING, GroupApi.COSCHEDULING_LEGACY, GroupApi.VOLCANO])
def test_no_mutant_group_raises(api):
    groups = [read_pod_group(mutant, api) for mutant in mutants(GROUP, 500)]
    # A group's own name has passed the API server's validation, so it is shown as it is.
    assert_fit_to_show({group.problem.removeprefix(f"PodGroup {group.key}") for group in groups})
    assert all(group.rule.minimum >= 1 for group in groups)


def test_the_order_of_lists_and_maps_does_not_change_a_pod():
    rng, first = random.Random(1), read_pod(POD, {"rouse"})
    assert first.problem == ""
    for _ in range(30):
        assert read_pod(shuffled(POD, rng), {"rouse"}) == first
