"""The parts of both checks that need no server."""

import pytest

from cache.model.workload import Admission, PodSetAssignment
from controlplane.controllers.checks.case import CheckedWorkload
from controlplane.controllers.checks.multicluster.copies import ManagerOrigin, at_rest, mirrored
from controlplane.controllers.checks.multicluster.nomination import nominate
from controlplane.controllers.checks.multicluster.worker import Link, Worker, WorkerSource, read_source
from controlplane.controllers.checks.provisioning.config import read_config
from controlplane.controllers.checks.provisioning.order import RequestedCapacity
from controlplane.controllers.workloads.record import Record
from controlplane.kube.writers.timestamps import stamp
from controlplane.runtime.settings import Settings
from tests.support.queued import template
from tests.watchers.queues import objects as o
from tests.watchers.workloads import jobs
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.kinds import KINDS, kind_of
from watchers.workloads.operator_labels import labelled_template
from watchers.workloads.podsets import WorkloadPodSet
from watchers.workloads.workload import read_workload

JOB, BEGAN = kind_of("batch/v1", "Job"), 1_800_000_000


def case_of(name="w", sets=None, size=2, after=0, wake_at=None, **status):
    pod_sets = sets or [{"name": "main", "count": 2, "template": template()}]
    reserved = {"type": "QuotaReserved", "status": "True", "reason": "x", "lastTransitionTime": stamp(BEGAN)}
    obj = o.manifest(o.KUEUE, "Workload", name, "team", queueName="lq", podSets=pod_sets)
    obj["metadata"] |= {"uid": "u", "resourceVersion": "1"}
    obj["status"] = {"conditions": [reserved], **status}
    workload = read_workload(obj, (), BEGAN)
    workload.admission = Admission(
        "ClusterQueue/q", tuple(PodSetAssignment(each["name"], size, ()) for each in pod_sets)
    )
    return CheckedWorkload(Record(obj, BEGAN + after), workload, {}, wake_at)


def config(**spec):
    return read_config("c", Fields({"provisioningClassName": "x", **spec}))


def test_the_pause_doubles_up_to_its_limit():
    assert [config().pause_after(n) for n in (1, 2, 3, 6, 10**6)] == [60, 120, 240, 1800, 1800]


def test_long_names_fit_and_differ():
    names = ["a" * 241 + "." + "b" * 10 + end for end in "xy"]
    retried = {"admissionChecks": [{"name": "check", "retryCount": 11}]}
    orders = [RequestedCapacity(case_of(name, **retried), "check", config(), None) for name in names]
    made = [name for each in orders for name in (each.name, *each.template_names)]
    assert len(set(made)) == 4 and max(map(len, made)) <= 253 and not any(".-" in name for name in made)
    assert orders[0].name.endswith("-12")


def test_roles_with_one_template_merge_despite_their_operators_labels():
    roles = [WorkloadPodSet(name, template(), 2) for name in ("master", "worker")]
    sets = [{"name": each.name, "count": 2, "template": labelled_template("PyTorchJob", "j", each)} for each in roles]
    order = RequestedCapacity(case_of(sets=sets), "check", config(podSetMergePolicy="IdenticalPodTemplates"), None)
    assert order.request()["spec"]["podSets"] == [{"podTemplateRef": {"name": "ppt-w-check-1-master"}, "count": 4}]


def test_incremental_dispatch_adds_three_usable_workers_at_a_time():
    clusters, settings, wakes, stored = list("hgfedcba"), Settings(dispatch="incremental"), [], []
    for after, usable, wanted in ((0, "gfedcba", "gfe"), (299, "hfedcba", "gfe"), (300, clusters, "gfehdc")):
        case = case_of(after=after, wake_at=wakes.append, nominatedClusterNames=stored)
        assert nominate(case, "check", clusters, list(usable), settings) == list(wanted)
        stored = case.record.raw_status["nominatedClusterNames"]
    assert wakes == [BEGAN + 300, BEGAN + 300, BEGAN + 600]


def test_a_worker_is_asked_for_no_more_than_has_quota_here():
    case = case_of(sets=[{"name": "main", "count": 8, "minCount": 2, "template": template()}], size=5)
    assert ManagerOrigin("hub", "m").workload(case, "east")["spec"]["podSets"][0]["count"] == 5


def test_only_a_managers_own_objects_are_its_to_remove():
    local = o.manifest("batch/v1", "Job", "job", "team", managedBy=kueue_keys.MULTIKUEUE, template=template())
    sent = ManagerOrigin("hub", "m").job(JOB, local, case_of(), "east")
    assert [ManagerOrigin(*each).workload_of(JOB.api, sent) for each in (("hub", "m"), ("hub", "n"), ("x", "m"))] == [
        "w",
        "",
        "",
    ]
    del sent["metadata"]["annotations"]
    assert ManagerOrigin("hub", "n").workload_of(JOB.api, sent) == "w", "what Kueue sent is taken over"
    sent["metadata"]["ownerReferences"] = [{"uid": "its maker", "controller": True}]
    assert not ManagerOrigin("hub", "m").workload_of(JOB.api, sent)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.managed_by], ids=lambda kind: kind.name)
def test_a_job_at_rest_uses_no_quota(kind):
    status = {"active": 2, "ready": 2} if kind is JOB else jobs.samples(template())[kind.name].ready
    assert [kind.active(Fields({"status": each})) for each in (status, at_rest(status))] == [True, False]


def test_a_jobs_status_never_goes_back():
    local = {"status": {"succeeded": 3, "failed": 1, "startTime": stamp(BEGAN + 9)}}
    doomed = {"succeeded": 1, "startTime": stamp(BEGAN), "conditions": [{"type": "FailureTarget", "status": "True"}]}
    assert mirrored(JOB, local, {"status": doomed}) == local["status"]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({}, "kubeConfig.location: is missing"),
        ({"kubeConfig": {"location": "a,b=c"}}, "is not the name of a Secret"),
        ({"kubeConfig": {"location": "/etc/worker", "locationType": "Path"}}, "kubeConfig.locationType"),
        ({"clusterSource": {"clusterProfileRef": {"name": "p"}}}, "clusterSource.clusterProfileRef"),
    ],
)
def test_a_source_other_than_a_secret_is_refused(spec, field):
    assert field in read_source(Fields(spec)).problem


async def test_a_worker_stays_lost_since_before_a_restart_only_if_it_still_fails():
    link = Link(None, None, None, None, lambda: None)
    assert Worker(link, WorkerSource(problem="still bad"), 100).lost_since(JOB.api) == 100
    assert Worker(link, WorkerSource("yet-to-be-tried"), 100).lost_since(JOB.api) is None
