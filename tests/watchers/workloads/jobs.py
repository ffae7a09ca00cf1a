"""A small job of each third-party kind, and what its operator would say of it. Each has 3 pods."""

from typing import NamedTuple

from watchers.workloads.trainjob import API_VERSION


class Sample(NamedTuple):
    spec: dict
    sizes: dict
    ready: dict
    """Its status, as are the next two."""
    stopped: dict
    done: dict | None


def holds(*kinds):
    return {"conditions": [{"type": kind, "status": "True"} for kind in kinds]}


def replicated_jobs(pod):
    def entry(name, replicas, labels):
        job = {"metadata": {"labels": labels}, "spec": {"parallelism": 1, "template": pod}}
        return {"name": name, "replicas": replicas, "template": job}

    return [entry("driver", 1, {}), entry("node", 1, {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"})]


def runtime(namespace, pod):
    spec = {"mlPolicy": {"numNodes": 1}, "template": {"spec": {"replicatedJobs": replicated_jobs(pod)}}}
    metadata = {"name": "runtime", "namespace": namespace}
    return {"apiVersion": API_VERSION, "kind": "TrainingRuntime", "metadata": metadata, "spec": spec}


def samples(pod):
    def kubeflow(field, first):
        roles = {first: 1, "Worker": 2} if first else {"Worker": 3}
        spec = {field: {role: {"replicas": size, "template": pod} for role, size in roles.items()}}
        ready, stopped = ({"replicaStatuses": {"Worker": {"active": count}}} for count in (2, 0))
        return Sample(
            spec, {role.lower(): n for role, n in roles.items()}, ready | holds("Running"), stopped, holds("Succeeded")
        )

    def children(field, up):
        return {field: [{"name": "node", "active": up, "ready": up}]}

    def ray(workers):
        group = {"groupName": "Small", "replicas": workers, "template": pod}
        return {"headGroupSpec": {"template": pod}, "workerGroupSpecs": [group]}

    def spark(state):
        return {"applicationState": {"state": state}}

    wrapped = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"parallelism": 2, "template": pod}}
    declared = {"template": {"kind": "Odd", "parts": [{"pod": pod}]}, "podSets": [{"path": "template.parts[0].pod"}]}
    jobs = replicated_jobs(pod)
    jobs[1]["replicas"] = 2
    return {
        "JobSet": Sample(
            {"replicatedJobs": jobs},
            {"driver": 1, "node": 2},
            children("replicatedJobsStatus", 3),
            children("replicatedJobsStatus", 0),
            holds("Completed"),
        ),
        "TrainJob": Sample(
            {"runtimeRef": {"kind": "TrainingRuntime", "name": "runtime"}, "trainer": {"numNodes": 2}},
            {"driver": 1, "node": 2},
            children("jobsStatus", 2),
            children("jobsStatus", 0),
            holds("Complete"),
        ),
        "RayJob": Sample(
            {"shutdownAfterJobFinishes": True, "rayClusterSpec": ray(1), "submitterPodTemplate": pod},
            {"head": 1, "small": 1, "submitter": 1},
            {"jobDeploymentStatus": "Running", "rayClusterStatus": {"state": "ready"}},
            {"jobDeploymentStatus": "Suspended"},
            {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"},
        ),
        "RayCluster": Sample(ray(2), {"head": 1, "small": 2}, {"state": "ready"}, {"state": "suspended"}, None),
        "RayService": Sample(
            {"rayClusterConfig": ray(2)}, {"head": 1, "small": 2}, holds("Ready"), {"conditions": []}, None
        ),
        "MPIJob": kubeflow("mpiReplicaSpecs", "Launcher"),
        "TFJob": kubeflow("tfReplicaSpecs", "Chief"),
        "PyTorchJob": kubeflow("pytorchReplicaSpecs", "Master"),
        "JAXJob": kubeflow("jaxReplicaSpecs", None),
        "XGBoostJob": kubeflow("xgbReplicaSpecs", "Master"),
        "PaddleJob": kubeflow("paddleReplicaSpecs", "Master"),
        "AppWrapper": Sample(
            {"components": [{"template": wrapped}, {"template": {"kind": "Service"}}, declared]},
            {"job-0": 2, "job-1": 1},
            holds("PodsReady", "QuotaReserved"),
            {"conditions": []},
            {"phase": "Succeeded"},
        ),
        "SparkApplication": Sample(
            {"driver": {"template": pod}, "executor": {"instances": 2, "template": pod}},
            {"driver": 1, "executor": 2},
            spark("RUNNING") | {"executorState": {"a": "RUNNING", "b": "RUNNING"}},
            spark("SUSPENDED"),
            spark("COMPLETED"),
        ),
    }
