import random

import pytest

from cache.model.workload import Admission, PodSetAssignment
from tests.support.queued import template
from watchers.readers import kueue_keys
from watchers.workloads.admission import NODE_LEVEL, admission_of
from watchers.workloads.workload import read_workload

NOON = 1_767_268_800  # 2026-01-01T12:00:00Z


def read(status=None, annotations=None, pod_set=None, **spec):
    metadata = {"uid": "u", "name": "w", "namespace": "n", "resourceVersion": "1", "annotations": annotations}
    pod_sets = [{"name": "main", "count": 4, "template": template(), **(pod_set or {})}]
    obj = {"metadata": metadata, "spec": {"queueName": "lq", "podSets": pod_sets, **spec}, "status": status}
    return read_workload(obj, {"rouse"}, NOON)


def says(kind, holds=True, reason="r"):
    condition = {"type": kind, "status": str(holds), "reason": reason, "lastTransitionTime": "2026-01-01T12:00:00Z"}
    return {"conditions": [condition]}


def test_an_admission_survives_being_written():
    rng = random.Random(1)
    for _ in range(300):
        queue, flavor = rng.choice([("ClusterQueue/q", "f"), ("ElasticQuotaTree/A_b#2", "")])
        amounts = (1, 1500, 2**20, 3 * 2**30, 10**12 + 1)
        each = tuple(((flavor, name), rng.choice(amounts)) for name in ("cpu", "example.com/gpu", "memory"))
        nodes = tuple((f"n{i}", rng.randint(1, 2)) for i in range(rng.randint(0, 3)))
        admission = Admission(queue, (PodSetAssignment("main", rng.randint(1, 4), each, nodes),))
        workload = read({"admission": admission_of(admission, rng.choice([str, str.upper]))})
        assert (workload.admission, workload.problem, workload.pending) == (admission, "", False)


def test_a_node_that_is_not_its_hostname_is_not_called_one():
    admission = Admission("ClusterQueue/q", (PodSetAssignment("main", 1, (), (("a", 1),)),))
    [assignment] = admission_of(admission, str.upper)["podSetAssignments"]
    assert assignment["topologyAssignment"]["levels"] == [NODE_LEVEL]


@pytest.mark.parametrize(
    "written",
    [
        {"active": False},
        {"annotations": {kueue_keys.GATED_BY_ANNOTATION: "example.org/gate"}},
        {"status": says("Finished")},
        {"status": says("Requeued", False, "PodsReadyTimeout")},
        {"status": {"requeueState": {"requeueAt": "2026-01-01T12:00:01Z"}}},
        {"status": {"admissionChecks": [{"name": "c", "state": "Retry"}]}},
    ],
)
def test_what_keeps_a_workload_out_of_the_backlog(written):
    assert read().pending and not read(**written).pending


def test_only_some_evictions_send_it_to_the_back():
    assert [read(says("Evicted", reason=reason)).created for reason in ("Preempted", "AdmissionCheck")] == [0, NOON]


@pytest.mark.parametrize("key", ["accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds"])
def test_past_runs_and_finished_pods_count(key):
    workload = read({key: 40, "reclaimablePods": [{"name": "main", "count": 3}]}, maximumExecutionTimeSeconds=100)
    assert (workload.terms.run_time, workload.templates[0].size) == (60, 1)


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ({"queueName": ""}, "spec.queueName: is missing"),
        ({"podSets": []}, "spec.podSets: has 0 entries"),
        ({"pod_set": {"minCount": 5}}, "spec.podSets[0].minCount: 5 is more than the count of 4"),
        ({"pod_set": {"template": template("lots")}}, "requests.cpu: 'lots'"),
        ({"pod_set": {"topologyRequest": {"required": "a", "preferred": "a"}}}, "cannot be combined with required"),
        ({"annotations": {kueue_keys.ORIGIN_ANNOTATION: "v2:{}"}}, "is not v1: followed by a JSON object"),
    ],
)
def test_problems_name_the_field(written, problem):
    said = read(**written).problem
    assert said.startswith("Workload 'w': ") and problem in said
