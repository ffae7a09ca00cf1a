"""A template is planned with what its real pods will have."""

import copy

import pytest

from tests.support.bench import Bench
from tests.support.bench_objects import HOST, REQUIRED, node, pod, taint
from tests.support.bench_queues import kueue, pod_set, workload
from watchers.readers.fields import Fields
from watchers.readers.pod import read_pod
from watchers.workloads import progress
from watchers.workloads.defaults import Defaults
from watchers.workloads.operator_labels import labelled_template
from watchers.workloads.podsets import WorkloadPodSet
from watchers.workloads.workload import read_workload

TOLERATION = {"key": "sandboxed", "operator": "Exists"}


def read(defaults, **spec):
    obj = workload("w", 1, ours=True, **spec)
    before = copy.deepcopy(obj)
    record = read_workload(obj, {"rouse"}, 0, defaults)
    assert obj == before
    return record


@pytest.fixture
def defaults():
    defaults = Defaults()
    defaults.put_runtime_class("kata", {"scheduling": {"nodeSelector": {"kata": "yes"}, "tolerations": [TOLERATION]}})
    return defaults


def test_a_runtime_class_adds_its_node_rules(defaults):
    [template] = read(defaults, runtimeClassName="kata", nodeSelector={"a": "b"}, tolerations=[taint()]).templates
    real = pod(nodeSelector={"a": "b", "kata": "yes"}, tolerations=[taint(), TOLERATION])
    assert template.pod.shape.rule == read_pod(real, {"rouse"}).shape.rule
    assert defaults.put_runtime_class("kata", {}), "its Workloads must be read again"


def test_a_selector_that_contradicts_the_runtime_class_is_refused(defaults):
    problem = read(defaults, runtimeClassName="kata", nodeSelector={"kata": "no"}).problem
    assert "template.spec.nodeSelector.kata: 'no' conflicts with its RuntimeClass" in problem


def test_an_ephemeral_volume_waits_for_its_class(defaults):
    volumes = [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "fast"}}}}]
    assert "storageClassName: 'fast' names no StorageClass" in read(defaults, volumes=volumes).problem
    assert defaults.put_storage_class("fast", {})
    assert not read(defaults, volumes=volumes).problem


@pytest.mark.parametrize(("rule", "admitted"), [("podAffinity", True), ("podAntiAffinity", False)])
@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("PyTorchJob", "training.kubeflow.org/job-name", "j"),
        ("MPIJob", "training.kubeflow.org/job-role", "main"),
        ("JobSet", "batch.kubernetes.io/job-name", "j-main-0"),
        ("RayCluster", "ray.io/cluster", "j"),
        ("Job", "kueue.x-k8s.io/podset", "main"),
    ],
)
def test_rules_on_labels_that_are_added_later(kind, key, value, rule, admitted):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {key: value}}}
    stated = pod_set(1, 2, ours=True, affinity={rule: {REQUIRED: [term]}})
    stated["template"] = labelled_template(kind, "j", WorkloadPodSet("main", stated["template"], 2))
    assert bool(Bench(node("a"), kueue("q", 9), workload("w", 1, sets=[stated])).run()) == admitted


def test_label_keys_narrow_a_term_as_the_api_server_will():
    term = {"topologyKey": HOST, "labelSelector": {}, "matchLabelKeys": ["app"]}
    apart = workload("w", 1, ours=True, app="mine", affinity={"podAntiAffinity": {REQUIRED: [term]}})
    assert list(Bench(node("a"), pod(app="other", on="a"), kueue("q", 9), apart).run()) == ["w"]


@pytest.mark.parametrize(("completions", "ready", "expected"), [(3, 2, True), (3, 1, False), (9, 2, False)])
def test_a_job_is_ready_without_the_indexes_that_have_failed_for_good(completions, ready, expected):
    job = {"spec": {"parallelism": 3, "completions": completions}, "status": {"ready": ready, "failedIndexes": "1"}}
    assert progress.job_ready(Fields(job), []) == expected
