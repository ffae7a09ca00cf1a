"""A Job and its Workload."""

import asyncio
import time
from types import SimpleNamespace

from cache.model.decision import Cause, Reason, Rejection
from cache.model.reservation import PreemptionReason
from controlplane.controllers.workloads.restoring import restore_child_jobs
from controlplane.sandbox import manifests
from tests.e2e.cluster import eventually
from tests.support.bench import stamp
from tests.support.queued import condition, reference, template
from tests.watchers.queues import objects as o
from watchers.readers import kueue_keys
from watchers.workloads.kinds import kind_of
from watchers.workloads.mirror import pack
from watchers.workloads.podsets import WorkloadPodSet

RELEASED = {"QuotaReserved": (False, "Pending"), "Admitted": (False, "NoReservation")}
SPOT = {"key": "spot", "operator": "Exists"}


def pod_spec(job):
    return job["spec"]["template"]["spec"]


async def test_a_preempted_job_is_restored_and_runs_again(team):
    await team.patch(team.flavor, {"spec": {"tolerations": [SPOT]}})
    job = team.job(pods=2, pod=template(nodeSelector={"own": "x"}, tolerations=[{"key": "own", "value": "x"}]))
    await team.create(job)
    written, workload = await team.read(job), await team.workload_of(job)
    await eventually(lambda: (f := team.state.queues.flavors.get(team.name)) and f.tolerations, "the flavor is read")
    uid = await team.admission(workload)
    started = await team.runs(job)
    assert pod_spec(started)["nodeSelector"] == {"own": "x", "pool": team.name}
    assert pod_spec(started)["tolerations"][1:] == [SPOT]
    for pod in await team.pods(2):
        assert pod["metadata"]["annotations"][kueue_keys.WORKLOAD_ANNOTATION] == workload["metadata"]["name"]
        assert pod["metadata"]["labels"][kueue_keys.POD_SET_LABEL] == "main"
    assert team.charged(workload) == 2

    await asyncio.gather(
        *(team.controller.evict(uid, PreemptionReason.RECLAIM, "Its lender wants it") for _ in range(2))
    )
    released = await team.shows(workload, Preempted=(True, "InCohortReclamation"), **RELEASED)
    assert [each["count"] for each in released["status"]["schedulingStats"]["evictions"]] == [1]
    assert all("deletionTimestamp" in pod["metadata"] for pod in await team.tenant.pods())
    assert (await team.rests(job))["spec"] == written["spec"]
    assert team.charged(workload) == 0
    assert await team.events(job, "Stopped") == ["Its lender wants it"]

    await team.admission(workload)
    assert (await team.runs(job))["spec"] == started["spec"]
    await team.shows(workload, Evicted=(False, "QuotaReserved"))
    await team.delete(job)
    await team.workloads(0)
    await eventually(lambda: not team.charged(workload), "its quota is free")


async def test_a_claim_is_fenced(team):
    await team.create(bare := team.workload())
    aborted = await team.assume(bare)
    for _ in range(2):
        await team.controller.abort(aborted, "its author has gone")
    await team.controller.admit(aborted)
    again = await team.assume(bare)
    await team.controller.abort(again, "its author has gone")

    outdated = await team.assume(bare)
    assert aborted.version < again.version < outdated.version
    team.state.reservations.put(outdated)
    await asyncio.gather(team.patch(bare, {"spec": {"priority": 5}}), asyncio.sleep(0))
    await team.controller.admit(outdated)
    assert "admission" not in (await team.read(bare))["status"]
    assert not team.state.reservations.assumed_for(outdated.uid)

    team.state.reservations.put(lost := await team.assume(bare))
    await team.delete(bare)
    await team.controller.admit(lost)
    assert not team.state.reservations.assumed_for(lost.uid) and lost.uid not in team.state.workloads.by_uid


async def test_partial_admission_is_undone(team):
    notes = {kueue_keys.MIN_PARALLELISM_ANNOTATION: "2", kueue_keys.EQUAL_COMPLETIONS_ANNOTATION: "true"}
    job = team.job(pods=6, spec={"completionMode": "Indexed"}, annotations=notes)
    workload = await team.start(job, size=3)
    assert workload["spec"]["podSets"][0]["minCount"] == 2
    await team.pods(3)
    spec = (await team.read(job))["spec"]
    assert (spec["parallelism"], spec["completions"], team.charged(workload)) == (3, 3, 3)
    await team.controller.evict(workload["metadata"]["uid"], PreemptionReason.PRIORITY, "")
    spec = (await team.rests(job))["spec"]
    assert (spec["parallelism"], spec["completions"]) == (6, 6)


async def test_finished_pods_give_quota_back(team):
    workload = await team.start(team.job(pods=3))
    for left, pod in zip((2, 1, 0), await team.pods(3), strict=True):
        await team.patch(pod, {"status": {"phase": "Succeeded"}}, "status")
        await eventually(lambda left=left: team.charged(workload) == left, f"{left} cpus are charged")
    await team.shows(workload, Finished=(True, "Succeeded"))


async def test_an_edit_changes_the_workload_and_requeues_a_running_job(team):
    await team.create(job := team.job(spec={"completions": 9}))
    workload = await team.workload_of(job)
    await team.patch(job, {"spec": {"parallelism": 2}})
    await team.until(workload, lambda w: w["spec"]["podSets"][0]["count"] == 2, "follows the job")
    await team.admission(workload)
    await team.runs(job)
    await team.patch(job, {"spec": {"parallelism": 4}})
    await team.shows(workload, Evicted=(True, "OutOfSync"), **RELEASED)
    await team.until(workload, lambda w: w["spec"]["podSets"][0]["count"] == 4, "follows the job")
    await team.admission(workload)
    await team.runs(job)
    await team.patch(job, {"metadata": {"labels": {kueue_keys.QUEUE_LABEL: None}}})
    await team.workloads(0)
    await team.rests(job)


async def test_a_job_without_admission_is_stopped(team):
    await team.create(
        job := team.job(spec={"suspend": False}), free := team.job("free", labels={kueue_keys.QUEUE_LABEL: ""})
    )
    await team.admission(first := await team.workload_of(job))
    await team.runs(job)
    await team.delete(first)
    await team.rests(job)
    [second] = await team.workloads(1)
    assert second["metadata"]["uid"] != first["metadata"]["uid"]
    assert "nodeSelector" not in second["spec"]["podSets"][0]["template"]["spec"]
    assert (await team.read(free))["spec"]["suspend"]


async def test_deactivation(team):
    workload = await team.start(job := team.job())
    await team.patch(workload, {"spec": {"active": False}})
    await team.shows(workload, Evicted=(True, "Deactivated"), Requeued=(False, "Deactivated"), **RELEASED)
    await team.rests(job)
    assert not team.state.workloads.by_uid[workload["metadata"]["uid"]].pending
    await team.patch(workload, {"spec": {"active": True}})
    await team.shows(workload, Requeued=(True, "Reactivated"))
    await team.assume(workload)


async def test_stop_policies(team):
    workload = await team.start(job := team.job())
    await team.patch(team.local_queue, {"spec": {"stopPolicy": "Hold"}})
    await team.patch(team.cluster_queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
    await team.shows(workload, Evicted=(True, "ClusterQueueStopped"), **RELEASED)
    await team.rests(job)
    await team.patch(team.cluster_queue, {"spec": {"stopPolicy": "None"}})
    await team.shows(workload, Requeued=(True, "ClusterQueueRestarted"))


async def test_admission_checks(team):
    async def answer(state, **more):
        await team.shows(workload, QuotaReserved=(True, "QuotaReserved"))
        entry = {"name": team.name, "state": state, "message": "so it is", **more}
        await team.patch(workload, {"status": {"admissionChecks": [entry]}}, "status")

    await team.create(check := o.check(team.name))
    await team.patch(check, {"status": check["status"]}, "status")
    await team.patch(
        team.cluster_queue, {"spec": {"admissionChecksStrategy": {"admissionChecks": [{"name": team.name}]}}}
    )
    accounts = lambda: team.state.queues.accounts.get(f"ClusterQueue/{team.name}")  # noqa: E731
    await eventually(lambda: accounts() and accounts().queue.checks and not accounts().problem, "the check is read")
    await team.create(job := team.job())
    await team.admission(workload := await team.workload_of(job))
    assert condition(await team.read(workload), "Admitted") is None

    await answer("Retry", requeueAfterSeconds=1)
    seen = await team.shows(workload, Evicted=(True, "AdmissionCheck"), Requeued=(True, "BackoffFinished"))
    assert [(each["state"], each["retryCount"]) for each in seen["status"]["admissionChecks"]] == [("Pending", 1)]
    assert (await team.read(job))["spec"]["suspend"]

    await team.admission(workload)
    await answer("Ready", podSetUpdates=[{"name": "main", "nodeSelector": {"booked": "yes"}}])
    assert pod_spec(await team.runs(job))["nodeSelector"] == {"pool": team.name, "booked": "yes"}

    await answer("Rejected")
    seen = await team.shows(workload, Evicted=(True, "DeactivatedDueToAdmissionCheck"), **RELEASED)
    assert seen["spec"]["active"] is False
    assert "nodeSelector" not in pod_spec(await team.rests(job))


async def test_a_selector_that_contradicts_the_flavor_fails_the_start(team):
    await team.create(job := team.job(pod=template(nodeSelector={"pool": "other"})))
    await team.admission(workload := await team.workload_of(job))
    await team.shows(workload, Finished=(True, "FailedToStart"))
    assert "nodeSelector 'pool'" in (await team.events(job, "FailedToStart"))[0]
    await team.patch(job, {"spec": {"template": {"spec": {"nodeSelector": None}}}})
    await team.until(workload, lambda new: new["metadata"]["uid"] != workload["metadata"]["uid"], "is made anew")


async def test_priority_follows_its_class(team):
    async def has(value):
        await team.until(workload, lambda w: w["spec"]["priority"] == value, f"has priority {value}")

    await team.create(job := team.job(labels={kueue_keys.PRIORITY_CLASS_LABEL: f"{team.name}-high"}))
    assert "there is no WorkloadPriorityClass" in (await team.events(job, "CannotQueue"))[0]
    await team.create(high := team.tenant.global_object(o.KUEUE, "WorkloadPriorityClass", "high", value=7))
    workload = await team.workload_of(job)
    await has(7)
    await team.patch(workload, {"spec": {"priority": 8}})
    await team.admission(workload)
    await team.runs(job)
    await has(8)
    await team.patch(high, {"value": 9})
    await has(9)


async def test_bad_input_is_named_and_holds_nobody_up(team):
    bad = team.job("bad", labels={kueue_keys.MAX_EXECUTION_LABEL: "1h"})
    await team.create(bad)
    await team.start(team.job())
    [note] = await team.events(bad, "CannotQueue")
    assert note.startswith(f"Job 'bad': metadata.labels['{kueue_keys.MAX_EXECUTION_LABEL}']: '1h' is not an integer")
    await team.patch(bad, {"metadata": {"labels": {kueue_keys.MAX_EXECUTION_LABEL: "3600"}}})
    assert (await team.workload_of(bad))["spec"]["maximumExecutionTimeSeconds"] == 3600


async def test_a_waiting_workload_is_told_why_when_the_meaning_changes(team):
    async def told(rejection, reason):
        team.reasons[uid] = rejection
        team.controller.note([uid])
        await team.shows(workload, QuotaReserved=(False, reason))
        return await team.read(workload)

    await team.create(job := team.job(annotations={kueue_keys.GATED_BY_ANNOTATION: "example.org/gate"}))
    workload = await team.workload_of(job)
    uid, quota = workload["metadata"]["uid"], Cause(Reason.QUOTA, "too little cpu")
    await told(None, "AdmissionGated")
    await team.patch(job, {"metadata": {"annotations": {kueue_keys.GATED_BY_ANNOTATION: None}}})
    first = await told(Rejection("It waits", (quota,)), "Pending")
    assert first["status"]["resourceRequests"][0]["resources"]["cpu"] == "1"
    await team.events(workload, "Pending")
    await told(Rejection("It waits", (quota,), (Cause(Reason.TAINT, "a taint"),)), "Pending")
    await told(Rejection("It waits", (Cause(Reason.QUEUE_MISSING, "no queue"),)), "Inadmissible")
    assert await team.events(workload, "Pending") == ["It waits: too little cpu."]


async def test_a_child_is_not_charged_again(team):
    await team.create(parent := team.job("parent"))
    child = team.job("child", spec={"suspend": False}, ownerReferences=[reference(await team.read(parent))])
    await team.create(child)
    await team.start(team.job("later"))
    await team.workloads(2)
    assert not (await team.read(child))["spec"]["suspend"]


async def test_workloads_without_a_job_of_ours(team):
    owner = await manifests.create(team.api, team.tenant.object("v1", "ConfigMap", "owner"))
    await team.create(
        bare := team.workload(), foreign := team.workload("x", metadata={"ownerReferences": [reference(owner)]})
    )
    for each in (foreign, bare):
        await team.controller.evict(await team.admission(each), PreemptionReason.PRIORITY, "")
    await team.shows(bare, **RELEASED)
    kept = await team.shows(foreign, Evicted=(True, "Preempted"))
    assert team.charged(kept) == 1, "its own controller gives the quota up, once its pods have gone"


async def test_a_prebuilt_workload_is_taken_and_must_match(team):
    jobs = [
        team.job(name, pods, labels={kueue_keys.PREBUILT_WORKLOAD: name}) for name, pods in (("fits", 2), ("big", 3))
    ]
    await team.create(*jobs)
    assert "there is no prebuilt Workload 'fits'" in (await team.events(jobs[0], "CannotQueue"))[0]
    await team.create(fits := team.workload("fits", 2), big := team.workload("big", 2))
    await team.workload_of(jobs[0])
    await team.admission(fits)
    await team.runs(jobs[0])
    await team.shows(big, Finished=(True, "OutOfSync"))
    await team.create(
        thief := team.job("thief", 2, spec={"suspend": False}, labels={kueue_keys.PREBUILT_WORKLOAD: "fits"})
    )
    await team.rests(thief)
    assert "is another job's" in (await team.events(thief, "CannotQueue"))[0]


async def test_a_job_that_kueue_started_is_taken_over(team):
    workload = await team.start(job := team.job())
    team.side.reshard(owner=False)
    left = {"annotations": {kueue_keys.ORIGIN_ANNOTATION: None}, "finalizers": [kueue_keys.WORKLOAD_FINALIZER]}
    await team.patch(workload, {"metadata": left})
    await team.patch(job, {"metadata": {"annotations": {kueue_keys.ADDITIONS_ANNOTATION: None}}})
    team.side.reshard()
    await team.start(team.job("later"))
    assert not (await team.read(job))["spec"]["suspend"]
    await team.controller.evict(workload["metadata"]["uid"], PreemptionReason.PRIORITY, "")
    assert "nodeSelector" not in pod_spec(await team.rests(job))
    await team.delete(job)
    await team.workloads(1)


async def test_only_the_owner_acts_and_it_catches_up(team):
    workload = await team.start(job := team.job())
    team.side.reshard(owner=False)
    await team.create(new := team.job("new"))
    await team.patch(workload, {"spec": {"active": False}})
    await asyncio.sleep(0.3)
    assert len(await team.workloads()) == 1 and not (await team.read(job))["spec"]["suspend"]
    team.side.reshard()
    await team.workload_of(new)
    await team.rests(job)


async def test_requests_get_the_namespace_s_defaults(team):
    await team.create(job := team.job(pod=template(containers=[{"name": "main", "image": "busybox"}])))
    workload = await team.workload_of(job)
    limits = [{"type": "Container", "defaultRequest": {"cpu": "3"}}]
    await team.create(team.tenant.object("v1", "LimitRange", "defaults", spec={"limits": limits}))
    known = team.state.workloads.by_uid
    uid = workload["metadata"]["uid"]
    await eventually(lambda: ("cpu", 3000) in known[uid].templates[0].pod.shape.requests, "the default counts")


async def test_a_running_job_moves_only_to_a_queue_that_exists(team):
    workload = await team.start(job := team.job())
    await team.patch(job, {"metadata": {"labels": {kueue_keys.QUEUE_LABEL: "later"}}})
    [note] = await team.events(job, "CannotMove")
    assert "there is no LocalQueue 'later'" in note
    assert not condition(await team.read(workload), "Evicted")
    assert not (await team.read(job))["spec"]["suspend"]
    assert team.charged(workload) == 1

    spec = {"clusterQueue": team.name}
    await team.create(team.tenant.object(workload["apiVersion"], "LocalQueue", "later", spec=spec))
    await team.shows(workload, Evicted=(True, "OutOfSync"))
    await team.until(workload, lambda w: w["spec"]["queueName"] == "later", "follows the job")


def test_the_child_jobs_of_an_evicted_jobset_lose_the_selector_of_its_former_flavor():
    admitted = template(nodeSelector={"pool": "old", "own": "x", "alpha.jobset.sigs.k8s.io/namespaced-job": "j"})
    admitted["metadata"]["labels"] = {kueue_keys.POD_SET_LABEL: "node"}
    child = {"metadata": {"name": "j"}, "spec": {"suspend": True, "template": admitted}}
    member = SimpleNamespace(kind=kind_of("batch/v1", "Job"), packed=pack(child))
    [write] = restore_child_jobs([member], [WorkloadPodSet("node", template(nodeSelector={"own": "x"}), 1)]).writes
    assert set(pod_spec(write.obj)["nodeSelector"]) == {"own", "alpha.jobset.sigs.k8s.io/namespaced-job"}


async def test_a_job_that_ran_unadmitted_is_resumed_only_once_its_operator_confirms_the_suspension(team):
    await team.create(job := team.job(spec={"suspend": False, "managedBy": "example.com/slow"}))
    await team.admission(await team.workload_of(job))
    await team.start(team.job("later"))
    assert (await team.read(job))["spec"]["suspend"]
    suspended = {"type": "Suspended", "status": "True", "lastTransitionTime": stamp(time.time())}
    await team.patch(job, {"status": {"conditions": [suspended]}}, "status")
    assert "suspendedAt" not in (await team.runs(job))["metadata"]["annotations"][kueue_keys.ADDITIONS_ANNOTATION]
