"""Builds the copies that are sent to a worker, and the status that is copied back from its job."""

import copy
from dataclasses import dataclass
from typing import Any

from controlplane.controllers.checks.case import CheckedWorkload
from controlplane.controllers.checks.site import made_for
from controlplane.controllers.workloads.additions import LONGEST_LABEL, made
from watchers.api.protocol import Kind, Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.readers.metadata import read_controller
from watchers.workloads import origin
from watchers.workloads.kinds import WORKLOADS, JobKind
from watchers.workloads.pods import marked
from watchers.workloads.podsets import MAIN

_JOB = "Job"
_GENERATED = ("controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name")
_LOCAL = (kueue_keys.JOB_UID_LABEL, kueue_keys.WORKERS_ANNOTATION, kueue_keys.PREBUILT_WORKLOAD, *_GENERATED[:2])
_FORETELLING = ("FailureTarget", "SuccessCriteriaMet")


@dataclass(slots=True)
class ManagerOrigin:
    label: str
    manager: str = ""
    """The uid of the manager's kube-system, so that managers with one worker and one label keep their work apart."""

    @property
    def query(self) -> dict[str, str]:
        return {"labelSelector": f"{kueue_keys.DISPATCH_ORIGIN_LABEL}={self.label}"}

    def workload_of(self, kind: Kind, obj: Object) -> str:
        metadata = Fields(obj).child("metadata")
        labelled = metadata.child("labels").text(kueue_keys.DISPATCH_ORIGIN_LABEL) == self.label
        if not labelled or made_for(obj).text("manager", self.manager) != self.manager:
            return ""
        if kind == WORKLOADS:
            return metadata.text("name")
        # An operator may hand a job's labels down, as to the cluster of a RayJob.
        return "" if read_controller(metadata) else marked(metadata, kueue_keys.PREBUILT_WORKLOAD)

    def workload(self, case: CheckedWorkload, worker: str) -> Object:
        record, admission = case.record, case.workload.admission
        assert admission
        obj = self._copy(record.obj, case, worker)
        # The rest would make the worker look for the manager's job.
        kept = origin.Origin(deadline=record.origin.deadline, serves=record.origin.serves)
        obj["metadata"]["annotations"][kueue_keys.ORIGIN_ANNOTATION] = kept.encoded()
        sizes = {each.name: each.size for each in admission.sets}
        for pod_set in obj["spec"]["podSets"]:
            if "minCount" in pod_set:
                pod_set["count"] = max(sizes[pod_set.get("name") or MAIN], pod_set["minCount"])
        return obj

    def job(self, kind: JobKind, local: Object, case: CheckedWorkload, worker: str) -> Object:
        """Return the job's copy. It is suspended, so only the admission of its Workload in the worker starts it."""
        obj, name = self._copy(local, case, worker), case.record.name
        obj["metadata"]["labels" if len(name) <= LONGEST_LABEL else "annotations"][kueue_keys.PREBUILT_WORKLOAD] = name
        made(obj, *kind.suspend[:-1])[kind.suspend[-1]] = True
        policy = made(obj, *kind.managed_by[:-1])
        del policy[kind.managed_by[-1]]
        policy.pop("ttlSecondsAfterFinished", None)  # If it went before its end was seen, it would be run again.
        if kind.name == _JOB and not obj["spec"].get("manualSelector"):
            obj["spec"].pop("selector", None)
            labels = made(obj, "spec", "template", "metadata", "labels")
            for key in _GENERATED:
                labels.pop(key, None)
        return obj

    def _copy(self, local: Object, case: CheckedWorkload, worker: str) -> Object:
        metadata = {key: local["metadata"][key] for key in ("namespace", "name")}
        for part in ("labels", "annotations"):
            metadata[part] = {key: value for key, value in local["metadata"].get(part, {}).items() if key not in _LOCAL}
        metadata["labels"][kueue_keys.DISPATCH_ORIGIN_LABEL] = self.label
        stamp = {"manager": self.manager, "worker": worker, "reservation": case.reservation}
        metadata["annotations"][kueue_keys.MADE_FOR_ANNOTATION] = origin.versioned(stamp)
        return {key: local[key] for key in ("apiVersion", "kind")} | {
            "metadata": metadata,
            "spec": copy.deepcopy(local["spec"]),
        }


def mirrored(kind: JobKind, local: Object, remote: Object) -> Object:
    """Return the status for the local job. That of a Job must pass the API server's rules even after a second start."""
    status, before = dict(remote.get("status") or {}), Fields(local).child("status")
    if kind.name != _JOB:
        return status
    for counter in ("succeeded", "failed"):
        if count := max(before.integer(counter), status.get(counter, 0)):
            status[counter] = count
    if before.has("startTime"):
        status["startTime"] = before.text("startTime")
        if "completionTime" in status:  # The clocks of two workers may differ.
            status["completionTime"] = max(status["completionTime"], status["startTime"])
    if "conditions" in status and not kind.finished(Fields(remote)):
        # These can never be taken back, and the job may yet have to start again elsewhere.
        status["conditions"] = [each for each in status["conditions"] if each["type"] not in _FORETELLING]
    return {key: value for key, value in status.items() if value != []}


def at_rest(status: Any) -> Any:
    """Return the status that a job of any kind would have without pods."""
    if type(status) is list:
        return list(map(at_rest, status))
    if type(status) is not dict:
        return status
    rested = {key: at_rest(value) for key, value in status.items() if key != "uncountedTerminatedPods"}
    rested |= {key: 0 for key in ("active", "ready", "terminating") if type(status.get(key)) is int}
    if status.get("type") in ("Ready", "Running", "PodsReady", "QuotaReserved"):
        rested["status"] = "False"
    if status.get("state") == "ready":
        rested["state"] = "suspended"
    if status.get("jobDeploymentStatus"):
        rested["jobDeploymentStatus"] = "Suspended"
    return rested
