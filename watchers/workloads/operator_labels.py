"""The labels that a job's operator gives all pods of a set, on which their affinity and spread rules may rely."""

from collections.abc import Callable

from watchers.readers.fields import Fields, Raw
from watchers.workloads.podsets import WorkloadPodSet

_Labels = Callable[[str, WorkloadPodSet], dict[str, str]]
_KUBEFLOW, _JOBSET, _RAY = "training.kubeflow.org/", "jobset.sigs.k8s.io/", "ray.io/"


def _training(job: str, pod_set: WorkloadPodSet) -> dict[str, str]:
    return {_KUBEFLOW + "job-name": job, _KUBEFLOW + "replica-type": pod_set.name}


def _mpi(job: str, pod_set: WorkloadPodSet) -> dict[str, str]:
    return {_KUBEFLOW + "job-name": job, _KUBEFLOW + "job-role": pod_set.name}


def _jobset(job: str, pod_set: WorkloadPodSet) -> dict[str, str]:
    labels = {_JOBSET + "jobset-name": job, _JOBSET + "replicatedjob-name": pod_set.name}
    if pod_set.replicas == 1:  # Otherwise its pods differ in these.
        labels |= dict.fromkeys(("batch.kubernetes.io/job-name", "job-name"), f"{job}-{pod_set.name}-0")
    return labels


def _ray(_: str, pod_set: WorkloadPodSet) -> dict[str, str]:
    if pod_set.name == "submitter":
        return {}
    role, group = ("head", "headgroup") if pod_set.name == "head" else ("worker", pod_set.name)
    return {_RAY + "is-ray-node": "yes", _RAY + "node-type": role, _RAY + "group": group}


def _ray_cluster(job: str, pod_set: WorkloadPodSet) -> dict[str, str]:
    return _ray(job, pod_set) | {_RAY + "cluster": job}


# A Job needs no row: the API server writes its name and uid into its template.
_BY_KIND: dict[str, _Labels] = {
    **dict.fromkeys(("TFJob", "PyTorchJob", "JAXJob", "XGBoostJob", "PaddleJob"), _training),
    "MPIJob": _mpi,
    "JobSet": _jobset,
    "TrainJob": _jobset,
    "RayJob": _ray,
    "RayService": _ray,
    "RayCluster": _ray_cluster,
}


def is_operators(label: str) -> bool:
    return label.startswith((_KUBEFLOW, _JOBSET, _RAY)) or label.endswith("job-name")


def labelled_template(kind: str, job: str, pod_set: WorkloadPodSet) -> Raw:
    if kind not in _BY_KIND:
        return pod_set.template
    metadata = Fields(pod_set.template).child("metadata")
    labels = {**metadata.child("labels").raw, **_BY_KIND[kind](job, pod_set)}
    return {**pod_set.template, "metadata": {**metadata.raw, "labels": labels}}
