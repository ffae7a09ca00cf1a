"""What the first release stored is still read whole. The literals are its output, and must never be edited.

The ledger's entries are in tests/cache/ledger/test_entry.py.
"""

from random import Random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from cache.backlog.reasons import Reasons
from cache.mirrors.history_format import merge
from cache.model.numa import Placing
from cache.model.queue import QueueRef, Via
from cache.model.selectors import Operator, Requirement
from cache.model.workload import Admission, PodSetAssignment
from controlplane.cli.client.search import _loopback_url
from controlplane.controllers.checks.multicluster.trail import Trail
from controlplane.controllers.checks.site import made_for
from controlplane.controllers.queues.managed_catalog import FLAVORS, item_of
from controlplane.controllers.workloads.jobs import JobRunner
from controlplane.scheduler.replication.leases import LeaseMembers
from tests.watchers.readers.objects import container, pod, raw
from watchers.readers.allocation.resource_policy import read_policy
from watchers.readers.fields import Fields
from watchers.workloads.admission import admission_of
from watchers.workloads.kinds import kind_of
from watchers.workloads.members import read_member
from watchers.workloads.needs import digest, needs_of
from watchers.workloads.origin import read_origin
from watchers.workloads.workload import read_workload

ORIGIN = (
    'v1:{"api_version":"batch/v1","kind":"Job","name":"train","created":1700000000,"arrival":42,"via":"quota",'
    '"quota":"team","deadline":600,"serves":true,"digest":"abc","needs":"def","priority":0}'
)
DEVICES = (
    'v1:[["gpu","","",[[["r","d.io","p","g0",false,null],["s","d.io","p","g1",true,[["mem","5"]]]],'
    '[[["rack","In",["a"]]]]]]]'
)
ADDITIONS = (
    'v1:{"workload":"uid-w","sets":{"main":{"labels":["kueue.x-k8s.io/podset","kueue.x-k8s.io/local-queue-name",'
    '"kueue.x-k8s.io/cluster-queue-name"],"annotations":["kueue.x-k8s.io/workload"],"nodeSelector":["gpu"],'
    '"tolerations":[{"key":"gpu","operator":"Exists"}],"schedulingGates":["kueue.x-k8s.io/topology"],"size":3,'
    '"was":{"parallelism":6}}}}'
)


def bound_pod(key, value, **spec):
    return pod(notes={f"rouse.scheduler/{key}": value}, nodeName="n", **spec)


def workload(**parts):
    pod_set = {"name": "main", "count": 3, "template": {"spec": {"containers": [container("500m")]}}}
    found = read_workload(raw(spec={"queueName": "q", "podSets": [pod_set]}, **parts), {"rouse"}, 0)
    assert not found.problem
    return found


def test_gang_ring():
    assert bound_pod("next-member", "v1:uid-next").next_member == "uid-next"


def test_devices():
    claims = [{"name": "gpu", "resourceClaimName": "c"}]
    (use,) = bound_pod("devices", DEVICES, resourceClaims=claims).allocations
    assert use.parts.allocation == (
        (("r", "d.io", "p", "g0", False, None), ("s", "d.io", "p", "g1", True, (("mem", "5"),))),
        ((Requirement("rack", Operator.IN, ("a",)),),),
    )


def test_numa_prediction():
    stored = 'v1:{"1":{"cpu":"2000m","memory":"1073741824"}}'
    (zones,) = bound_pod("numa", stored, containers=[container(2, {"memory": "1Gi"})]).allocations
    assert Placing(*zones.parts).predicted == ((1, (("cpu", 2000), ("memory", 2**30))),)


def test_a_pods_unit_is_still_that_unit_of_its_policy():
    unit = {"resource": "acs", "nodeSelector": {"pool": "a"}, "podLabels": {"a": "b"}, "podAnnotations": {"c": "d"}}
    policy = read_policy("ns/p", {"spec": {"units": [unit, {}, {}]}})
    marks = [
        bound_pod("unit", each).allocations[0].parts[0]
        for each in ("v1:75b87099fb82", "v1:7595fee412ce", "v1:741fa6b10150")
    ]
    assert [each.mark for each in policy.pools] == marks


def test_origin():
    notes = {"rouse.scheduler/origin": ORIGIN}
    found = workload(notes=notes)
    assert (found.made_for[:2], found.created, found.arrival) == (("Job", "train"), 1700000000, 42)
    assert (found.queue, found.terms.run_time) == (QueueRef(Via.QUOTA_NAME, "ns", "team"), 600)
    assert read_origin(Fields(notes)).encoded() == ORIGIN


def test_the_digest_of_an_unchanged_pod_spec_is_unchanged():
    """Another digest would requeue every running job at an upgrade."""
    spec = {"nodeSelector": {"a": "b"}, "containers": [{"resources": {"requests": {"cpu": "1"}}, "image": "x"}]}
    assert digest(needs_of(Fields(spec))) == "1f47fc94e720"


@pytest.mark.parametrize(
    ("queue", "stored_name", "flavors", "level"),
    [
        ("ClusterQueue/team", "team", {}, "rouse.scheduler/v1-node"),
        (
            "ElasticQuota/team",
            "rouse.elasticquota.team",
            {"rouse.scheduler/v1-queue/ElasticQuota/team": "rouse.elasticquota.team"},
            "kubernetes.io/hostname",
        ),
    ],
)
def test_an_admissions_queue_and_nodes(queue, stored_name, flavors, level):
    nodes = {
        "domainCount": 2,
        "valuesPerLevel": [{"individual": {"roots": ["n1", "n2"]}}],
        "podCounts": {"individual": [2, 1]},
    }
    assignment = {"name": "main", "count": 3, "flavors": {"cpu": "a100"} | flavors, "resourceUsage": {"cpu": "1500m"}}
    assignment["topologyAssignment"] = {"levels": [level], "slices": [nodes]}
    stored = {"clusterQueue": stored_name, "podSetAssignments": [assignment]}
    found = workload(status={"admission": stored}).admission
    assert found == Admission(queue, (PodSetAssignment("main", 3, ((("a100", "cpu"), 500),), (("n1", 2), ("n2", 1))),))
    assert admission_of(found, lambda node: node if flavors else None) == stored


def test_additions_are_all_taken_off_again():
    labels = {"podset": "main", "local-queue-name": "q", "cluster-queue-name": "team"}
    template = {
        "metadata": {
            "labels": {"app": "a"} | {f"kueue.x-k8s.io/{key}": value for key, value in labels.items()},
            "annotations": {"kueue.x-k8s.io/workload": "w"},
        },
        "spec": {
            "containers": [],
            "nodeSelector": {"gpu": "a100"},
            "tolerations": [{"key": "gpu", "operator": "Exists"}],
            "schedulingGates": [{"name": "kueue.x-k8s.io/topology"}],
        },
    }
    notes = {"kueue.x-k8s.io/job-min-parallelism": "2", "rouse.scheduler/additions": ADDITIONS}
    job = raw(notes=notes, spec={"suspend": True, "parallelism": 3, "template": template})
    (write,) = JobRunner(read_member(kind_of("batch/v1", "Job"), job), None, Mock()).tidy().writes
    assert write.obj["spec"]["parallelism"] == 6
    assert write.obj["spec"]["template"] == {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": []}}


def test_what_a_check_made():
    stored = 'v1:{"manager":"m1","worker":"east","reservation":"uid-1-1700000000"}'
    found = made_for(raw(notes={"rouse.scheduler/made-for": stored}))
    assert [found.text(key) for key in ("manager", "worker", "reservation")] == ["m1", "east", "uid-1-1700000000"]


def test_where_a_job_may_run():
    stored = 'v1:{"check":"dispatch","clusters":["east","west"]}'
    found = Trail.of(raw(notes={"rouse.scheduler/workers": stored}))
    assert found == ("dispatch", ("east", "west"))
    assert found.written(None, raw()).obj["metadata"]["annotations"] == {"rouse.scheduler/workers": stored}


@pytest.mark.parametrize("name", ["gpu-nvidia-a100", "gpu-nvidia-a100-943f4f"])
def test_managed_flavor(name):
    notes = {"rouse.scheduler/hardware": "v1:nvidia.com/gpu.product=NVIDIA-A100"}
    found = item_of(FLAVORS, raw(name, {"rouse.scheduler/managed-by": "rouse"}, notes), "rouse")
    assert found.content["spec"]["nodeLabels"] == {"nvidia.com/gpu.product": "NVIDIA-A100"}


async def test_membership():
    notes = {"rouse.scheduler/role": "v1:active", "rouse.scheduler/address": "v1:127.0.0.1:8080"}
    lease = raw("rouse-r1", notes=notes, spec={"holderIdentity": "r1", "leaseDurationSeconds": 15})
    members = LeaseMembers(None, "r2", namespace="ns", instance="rouse", duration=15, exclusive=False, rng=Random(0))
    members.put(lease)
    members.reached(7)
    assert members.owners == ("r1",)
    assert _loopback_url(lease) == "http://127.0.0.1:8080"


def test_usage_history():
    stored = b'{"format":1,"at":1700000000.0,"queues":{"ClusterQueue/team":{"ns":{"cpu":5000.0}}}}'
    history = SimpleNamespace(merge=Mock())
    merge(history, stored, 1700000060)
    history.merge.assert_called_once_with("ClusterQueue/team", "ns", {"cpu": 5000}, 1700000000, 1700000060)


def test_reasons():
    reasons = Reasons()
    reasons.fields = {
        "job:uid-p": b"9f62d817f4ea7d0a1b92",
        "reason:9f62d817f4ea7d0a1b92": b'{"format":1,"reason":"Unschedulable",'
        b'"message":"The gang waits: too few pods.",'
        b'"wakesWhen":["the job itself changes"]}',
    }
    found = reasons.get("uid-p")
    assert (found["reason"], found["message"]) == ("Unschedulable", "The gang waits: too few pods.")
    assert found["wakesWhen"] == ["the job itself changes"]
