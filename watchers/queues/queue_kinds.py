"""The kinds of object that configure queues."""

from typing import NamedTuple

from watchers.api.protocol import Kind
from watchers.readers.fields import Fields, Raw, quote

KUEUE, VOLCANO = "kueue.x-k8s.io", "scheduling.volcano.sh"


class QueueKind(NamedTuple):
    group: str
    version: str
    """The one that is watched and written. Any is read."""
    name: str
    plural: str
    namespaced: bool = False

    @property
    def api(self) -> Kind:
        return Kind(f"{self.group}/{self.version}", self.plural)


FLAVOR = QueueKind(KUEUE, "v1beta2", "ResourceFlavor", "resourceflavors")
CLUSTER_QUEUE = QueueKind(KUEUE, "v1beta2", "ClusterQueue", "clusterqueues")
LOCAL_QUEUE = QueueKind(KUEUE, "v1beta2", "LocalQueue", "localqueues", namespaced=True)
COHORT = QueueKind(KUEUE, "v1beta2", "Cohort", "cohorts")
CHECK = QueueKind(KUEUE, "v1beta2", "AdmissionCheck", "admissionchecks")
TOPOLOGY = QueueKind(KUEUE, "v1beta2", "Topology", "topologies")
VOLCANO_QUEUE = QueueKind(VOLCANO, "v1beta1", "Queue", "queues")
NAMESPACE_QUEUE = QueueKind(VOLCANO, "v1beta1", "NamespaceQueue", "namespacequeues", namespaced=True)
QUOTA_TREE = QueueKind("scheduling.sigs.k8s.io", "v1beta1", "ElasticQuotaTree", "elasticquotatrees", namespaced=True)
ELASTIC_QUOTA = QueueKind("scheduling.x-k8s.io", "v1alpha1", "ElasticQuota", "elasticquotas", namespaced=True)
LEGACY_ELASTIC_QUOTA = ELASTIC_QUOTA._replace(group="scheduling.sigs.k8s.io")
KUBE_QUEUE = QueueKind("scheduling.x-k8s.io", "v1alpha1", "Queue", "queues", namespaced=True)

QUEUE_POLICY = QueueKind("rouse.scheduler", "v1alpha1", "QueuePolicy", "queuepolicies")


class Key(NamedTuple):
    """One object."""

    kind: QueueKind
    namespace: str
    name: str

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def path(self) -> str:
        return self.kind.api.path(self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.kind.name} {quote(self.full_name)}"


def key_of(kind: QueueKind, obj: Raw) -> Key:
    metadata = Fields(obj).child("metadata")
    return Key(kind, metadata.text("namespace", "default") if kind.namespaced else "", metadata.text("name"))
