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


def holds(kind):
    return {"conditions": [{"type": kind, "status": "True"}]}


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
        spec = {field: {first: {"template": pod}, "Worker": {"replicas": 2, "template": pod}}}
        ready, stopped = ({"replicaStatuses": {"Worker": {"active": count}}} for count in (2, 0))
        return Sample(spec, {first.lower(): 1, "worker": 2}, ready | holds("Running"), stopped, holds("Succeeded"))

    def children(field, up):
        return {field: [{"name": "node", "active": up, "ready": up}]}

    def ray(workers):
        group = {"groupName": "Small", "replicas": workers, "template": pod}
        return {"headGroupSpec": {"template": pod}, "workerGroupSpecs": [group]}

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
    }
