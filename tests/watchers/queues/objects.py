"""Short ways to write queue objects."""

from tests.support.queue_keys import queue_key
from watchers.queues.catalog import Catalog

KUEUE, VOLCANO = "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1"


def manifest(api_version, kind, name, namespace=None, *, born=0, metadata=None, status=None, **spec):
    head = {"name": name, "creationTimestamp": f"2026-01-01T00:00:{born:02}Z", **(metadata or {})}
    head |= {"namespace": namespace} if namespace else {}
    body = {"apiVersion": api_version, "kind": kind, "metadata": head, "spec": spec}
    return body | ({"status": status} if status else {})


def groups(*flavors, **quota):
    entry = {"name": "cpu", "nominalQuota": 4} | quota
    return [{"coveredResources": ["cpu"], "flavors": [{"name": name, "resources": [entry]} for name in flavors]}]


def flavor(name="any", **spec):
    return manifest(KUEUE, "ResourceFlavor", name, **spec)


def cluster_queue(name="q", **spec):
    return manifest(KUEUE, "ClusterQueue", name, **{"resourceGroups": groups("any"), "namespaceSelector": {}} | spec)


def cohort(name, **spec):
    return manifest(KUEUE, "Cohort", name, **spec)


def local_queue(name="lq", namespace="team", **spec):
    return manifest(KUEUE, "LocalQueue", name, namespace, **{"clusterQueue": "q"} | spec)


def check(name, controller="example.org/check", active="True"):
    status = {"conditions": [{"type": "Active", "status": active}]}
    return manifest(KUEUE, "AdmissionCheck", name, controllerName=controller, status=status)


def queue(name, **spec):
    return manifest(VOLCANO, "Queue", name, **spec)


def namespace_queue(name, namespace="team", **spec):
    return manifest(VOLCANO, "NamespaceQueue", name, namespace, **spec)


def tree(*children, name="tree", namespace="kube-system", born=0, **root):
    root = {"name": "root", "children": list(children)} | root
    return manifest("scheduling.sigs.k8s.io/v1beta1", "ElasticQuotaTree", name, namespace, born=born, root=root)


def leaf(name, *namespaces, **fields):
    return {"name": name, "namespaces": list(namespaces), **fields}


def elastic_quota(namespace, name="quota", group="scheduling.x-k8s.io", **spec):
    return manifest(f"{group}/v1alpha1", "ElasticQuota", name, namespace, **spec)


def kube_queue(name, **spec):
    return manifest("scheduling.x-k8s.io/v1alpha1", "Queue", name, "kube-queue", **spec)


def put(catalog, obj):
    catalog.file(queue_key(obj), obj)


def catalog_of(*objects, **options):
    catalog = Catalog(**options)
    for obj in objects:
        put(catalog, obj)
    return catalog


def setup_of(*objects, **options):
    return catalog_of(*objects, **options).take()


def reasons(setup):
    return {name: each.problem.reason for name, each in setup.queues.items() if each.problem}
