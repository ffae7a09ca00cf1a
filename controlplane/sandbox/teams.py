"""The manifests of teams that share a pool of GPUs through Kueue's queues."""

from collections.abc import Mapping

from controlplane.sandbox import manifests
from watchers.api.protocol import Object
from watchers.readers.kueue_keys import QUEUE_LABEL

_KUEUE = "kueue.x-k8s.io/v1beta2"
_COHORT, _FLAVOR, _LOCAL_QUEUE = "research", "h100", "gpus"
_MODEL = {"nvidia.com/gpu.product": "NVIDIA-H100"}
_CPUS_PER_GPU = 4


def pool(count: int, after: int = 0) -> list[Object]:
    """Return nodes of eight GPUs in the queues' flavor, numbered from `after`."""
    nodes = manifests.fleet(after + count)[after:]
    for node in nodes:
        node["metadata"]["labels"] |= _MODEL
    return nodes


def queues(gpus_by_team: Mapping[str, int]) -> list[Object]:
    """Return one cohort, with a ClusterQueue and a LocalQueue for each team's namespace."""
    made = [_kueue("ResourceFlavor", _FLAVOR, nodeLabels=_MODEL), _kueue("Cohort", _COHORT)]
    for team, gpus in gpus_by_team.items():
        quotas = {manifests.GPU: gpus, "cpu": gpus * _CPUS_PER_GPU * 2}
        resources = [{"name": name, "nominalQuota": amount} for name, amount in quotas.items()]
        spec = {
            "cohortName": _COHORT,
            "namespaceSelector": {},
            "fairSharing": {"weight": 1},
            "preemption": {"reclaimWithinCohort": "Any"},
            "resourceGroups": [{"coveredResources": [*quotas], "flavors": [{"name": _FLAVOR, "resources": resources}]}],
        }
        made += _kueue("ClusterQueue", team, **spec), _kueue("LocalQueue", _LOCAL_QUEUE, team, clusterQueue=team)
    return made


def job(
    team: str, name: str, pods: int, gpus: int, hours: int = 0, queue: str = _LOCAL_QUEUE, **pod_spec: object
) -> Object:
    limits = {"cpu": str(gpus * _CPUS_PER_GPU), manifests.GPU: str(gpus)}
    container = {"name": "main", "image": "busybox", "resources": {"limits": limits}}
    template = {"spec": {"schedulerName": "rouse", "restartPolicy": "Never", "containers": [container], **pod_spec}}
    sizes = {"parallelism": pods, "completions": pods} | ({"activeDeadlineSeconds": hours * 3600} if hours else {})
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"namespace": team, "name": name, "labels": {QUEUE_LABEL: queue}},
        "spec": {"suspend": True, **sizes, "template": template},
    }


def _kueue(kind: str, name: str, namespace: str = "", /, **spec: object) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": _KUEUE, "kind": kind, "metadata": metadata, "spec": spec}
