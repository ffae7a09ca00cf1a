"""The kinds of job that can wait in a queue. A new kind is a new row."""

from functools import partial
from typing import NamedTuple

from watchers.api.kinds import JOBS, PODS
from watchers.api.protocol import Kind
from watchers.workloads import appwrapper, podsets, progress, spark, trainjob
from watchers.workloads.patches import Patches

WORKLOADS = Kind("kueue.x-k8s.io/v1beta2", "workloads")
WORKLOAD_PRIORITY_CLASSES = Kind("kueue.x-k8s.io/v1beta2", "workloadpriorityclasses")


class JobKind(NamedTuple):
    """How to read and to suspend one kind of job. The paths of fields begin at the object's root."""

    name: str
    api: Kind
    suspend: tuple[str, ...]
    """The field that suspends the job. Empty for a kind whose pods are gated instead."""
    pod_sets: podsets.PodSets
    finished: progress.Finished
    ready: progress.Ready
    active: progress.Active
    """Whether it still has pods that use its quota."""
    reclaimable: progress.Reclaimable = progress.nothing
    deadline: tuple[str, ...] = ()
    """Its own limit on its run, in seconds."""
    priority_class: tuple[str, ...] = ()
    """Read before those of its templates."""
    exempt: tuple[str, ...] = ()
    """A job that sets this field runs on another's pods, and is left alone."""
    freezes_templates: str = ""
    """A field of the status that must be cleared before the templates may change."""
    patches: Patches | None = None
    """For a kind whose templates cannot be edited."""
    also_suspend: tuple[str, ...] = ()
    """A second switch, which only newer versions of its operator have."""
    managed_by: tuple[str, ...] = ("spec", "managedBy")
    """The field that keeps its own controller off it. Empty for a kind that cannot be sent to another cluster."""

    reruns: bool = False
    """Whether pods that have succeeded can be needed again."""

    @property
    def group(self) -> str:
        return self.api.group

    @property
    def serves(self) -> bool:
        return self.finished is progress.never


def _reader_for(api_version: str, name: str) -> podsets.PodSets | None:
    """Return the reader of a kind that an AppWrapper may contain without declaring its pod sets."""
    kind = kind_of(api_version, name)
    return kind.pod_sets if kind and not kind.patches else None


def _replicated(name: str, plural: str) -> JobKind:
    tests = progress.never, progress.replicas_ready, progress.replicas_active
    return JobKind(name, Kind("apps/v1", plural), (), podsets.of_replicas, *tests, managed_by=())


def _kubeflow(name: str, version: str, field: str, *roles: str) -> JobKind:
    return JobKind(
        name,
        Kind(f"kubeflow.org/{version}", f"{name.lower()}s"),
        ("spec", "runPolicy", "suspend"),
        podsets.of_roles(field, *roles),
        progress.ends_with("Succeeded"),
        progress.has_condition("Running"),
        progress.roles_active,
        deadline=("spec", "runPolicy", "activeDeadlineSeconds"),
        priority_class=("spec", "runPolicy", "schedulingPolicy", "priorityClass"),
        managed_by=("spec", "runPolicy", "managedBy"),
    )


_SUSPEND, _DEADLINE = ("spec", "suspend"), ("spec", "activeDeadlineSeconds")
_REPLICATED_JOBS, _TRAINING_JOBS = progress.ChildJobs("replicatedJobsStatus"), progress.ChildJobs("jobsStatus")

POD = JobKind(
    "Pod",
    PODS,
    (),
    podsets.of_pod,
    progress.pod_finished,
    progress.has_condition("Ready"),
    progress.pod_active,
    deadline=_DEADLINE,
    managed_by=(),
)
"""Alone or in a group."""
DEPLOYMENT = _replicated("Deployment", "deployments")
"""Each of its pods is a job."""
STATEFUL_SET = _replicated("StatefulSet", "statefulsets")
"""Its pods are one serving group."""
LEADER_WORKER_SET = STATEFUL_SET._replace(
    name="LeaderWorkerSet",
    api=Kind("leaderworkerset.x-k8s.io/v1", "leaderworkersets"),
    pod_sets=podsets.of_leaders_and_workers,
)
"""Each leader and its workers are one serving group."""

KINDS: tuple[JobKind, ...] = (
    JobKind(
        "Job",
        JOBS,
        _SUSPEND,
        podsets.of_job,
        progress.ends_with("Complete"),
        progress.job_ready,
        progress.job_active,
        progress.job_reclaimable,
        deadline=_DEADLINE,
        freezes_templates="startTime",
    ),
    POD,
    DEPLOYMENT,
    STATEFUL_SET,
    LEADER_WORKER_SET,
    JobKind(
        "JobSet",
        Kind("jobset.x-k8s.io/v1alpha2", "jobsets"),
        _SUSPEND,
        podsets.of_jobset,
        progress.ends_with("Completed"),
        _REPLICATED_JOBS.ready,
        _REPLICATED_JOBS.active,
        _REPLICATED_JOBS.reclaimable,
        reruns=True,
    ),
    JobKind(
        "RayJob",
        Kind("ray.io/v1", "rayjobs"),
        _SUSPEND,
        podsets.of_ray_job,
        progress.ray_job_finished,
        progress.ray_ready("status", "rayClusterStatus"),
        progress.ray_job_active,
        deadline=_DEADLINE,
        exempt=("spec", "clusterSelector"),
    ),
    JobKind(
        "RayCluster",
        Kind("ray.io/v1", "rayclusters"),
        _SUSPEND,
        podsets.of_ray_cluster("spec"),
        progress.never,
        progress.ray_ready("status"),
        progress.ray_ready("status"),
    ),
    JobKind(
        "RayService",
        Kind("ray.io/v1", "rayservices"),
        ("spec", "rayClusterConfig", "suspend"),
        podsets.of_ray_cluster("spec", "rayClusterConfig"),
        progress.never,
        progress.has_condition("Ready"),
        progress.has_condition("Ready", "Suspending"),
        also_suspend=_SUSPEND,  # From KubeRay 1.7 on, the first does not reach a cluster that exists.
    ),
    _kubeflow("MPIJob", "v2beta1", "mpiReplicaSpecs", "Launcher", "Worker"),
    JobKind(
        "TrainJob",
        Kind(trainjob.API_VERSION, "trainjobs"),
        _SUSPEND,
        trainjob.of_train_job,
        progress.ends_with("Complete"),
        _TRAINING_JOBS.ready,
        _TRAINING_JOBS.active,
        _TRAINING_JOBS.reclaimable,
        reruns=True,
        deadline=_DEADLINE,
        patches=trainjob.PATCHES,
    ),
    _kubeflow("TFJob", "v1", "tfReplicaSpecs", "Chief", "Master", "PS", "Worker", "Evaluator"),
    _kubeflow("PyTorchJob", "v1", "pytorchReplicaSpecs", "Master", "Worker"),
    _kubeflow("JAXJob", "v1", "jaxReplicaSpecs", "Worker"),
    _kubeflow("XGBoostJob", "v1", "xgbReplicaSpecs", "Master", "Worker"),
    _kubeflow("PaddleJob", "v1", "paddleReplicaSpecs", "Master", "Worker"),
    JobKind(
        "AppWrapper",
        Kind("workload.codeflare.dev/v1beta2", "appwrappers"),
        _SUSPEND,
        partial(appwrapper.pod_sets, _reader_for),
        appwrapper.finished,
        progress.has_condition("PodsReady"),
        progress.has_condition("QuotaReserved"),
        patches=appwrapper.patches(_reader_for),
    ),
    JobKind(
        "SparkApplication",
        Kind("sparkoperator.k8s.io/v1beta2", "sparkapplications"),
        _SUSPEND,
        spark.pod_sets,
        spark.finished,
        spark.ready,
        spark.active,
        managed_by=(),
    ),
)

_BY_NAME = {(kind.api.api_version, kind.name): kind for kind in KINDS}


def kind_of(api_version: str, name: str) -> JobKind | None:
    """Return the row for an object or an owner reference."""
    return _BY_NAME.get((api_version, name))
