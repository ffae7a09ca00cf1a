"""Manifests of queues, and of Jobs that wait in them."""

from collections.abc import Mapping

from controlplane.sandbox.manifests import GPU
from watchers.api.kinds import JOBS
from watchers.api.protocol import Object

KUEUE, VOLCANO = "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1"
VOLCANO_QUEUE_NAME = "scheduling.volcano.sh/queue-name"
FLAVOR: Object = {"apiVersion": KUEUE, "kind": "ResourceFlavor", "metadata": {"name": "any"}}


def kueue_queues(name: str, namespace: str, quotas: Mapping[str, object], **spec: object) -> list[Object]:
    """A ClusterQueue on the flavor above, and a LocalQueue of the same name."""
    resources = [{"name": resource, "nominalQuota": quota} for resource, quota in quotas.items()]
    group = {"coveredResources": list(quotas), "flavors": [{"name": "any", "resources": resources}]}
    spec |= {"namespaceSelector": {}, "resourceGroups": [group]}
    local = {"name": name, "namespace": namespace}
    return [
        {"apiVersion": KUEUE, "kind": "ClusterQueue", "metadata": {"name": name}, "spec": spec},
        {"apiVersion": KUEUE, "kind": "LocalQueue", "metadata": local, "spec": {"clusterQueue": name}},
    ]


def volcano_queue(name: str, *, parent: str = "root", deserved: int = 0, most: int = 0) -> Object:
    """The amounts are GPUs, and 0 is none stated."""
    amounts = {field: {GPU: str(gpus)} for field, gpus in (("deserved", deserved), ("capability", most)) if gpus}
    return {"apiVersion": VOLCANO, "kind": "Queue", "metadata": {"name": name}, "spec": {"parent": parent, **amounts}}


def queued_job(name: str, namespace: str, queue: str, template: Object, **spec: object) -> Object:
    return {
        "apiVersion": JOBS.api_version,
        "kind": "Job",
        "metadata": {"name": name, "namespace": namespace, "labels": {"kueue.x-k8s.io/queue-name": queue}},
        "spec": {"suspend": True, "template": template, **spec},
    }
