"""The kinds that bear on scheduling, by the names that manifests give them."""

import unicodedata
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from cache.model.gang import GroupApi
from watchers.api import kinds
from watchers.api.protocol import Kind
from watchers.feed import SOURCES
from watchers.manifests.document import Document
from watchers.queues.catalog import READERS
from watchers.queues.queue_kinds import KUEUE
from watchers.readers.gangs import group_kind
from watchers.workloads.defaults import LIMIT_RANGES, RUNTIME_CLASSES
from watchers.workloads.kinds import KINDS, WORKLOAD_PRIORITY_CLASSES, WORKLOADS
from watchers.workloads.trainjob import RUNTIME_KINDS

VOLCANO_JOBS = Kind("batch.volcano.sh/v1alpha1", "jobs")

_LIKENESS = 0.85
_NAMESPACED_SOURCES = ("ResourceClaim", "ResourceClaimTemplate", "ConfigMap", "ResourcePolicy")
_ALIKE = {
    "resource.k8s.io/v1beta2": "resource.k8s.io/v1",
    "policy/v1beta1": "policy/v1",
    "scheduling.k8s.io/v1beta1": "scheduling.k8s.io/v1",
}
"""Older versions whose fields are those of the one that is watched, as are all of Kueue's."""
_NAMESAKES = (("kubeflow.org/v1", "MPIJob"),)
"""Kinds of their own, and no slips."""


class ManifestKind(NamedTuple):
    name: str
    api: Kind
    namespaced: bool = False
    is_work: bool = False
    """Whether it comes and goes, where the others make up the cluster."""


KNOWN: tuple[ManifestKind, ...] = (
    ManifestKind("Namespace", kinds.NAMESPACES),
    ManifestKind("Node", kinds.NODES),
    ManifestKind("PriorityClass", kinds.PRIORITY_CLASSES),
    ManifestKind("WorkloadPriorityClass", WORKLOAD_PRIORITY_CLASSES),
    ManifestKind("LimitRange", LIMIT_RANGES, namespaced=True),
    ManifestKind("RuntimeClass", RUNTIME_CLASSES),
    ManifestKind("TrainingRuntime", RUNTIME_KINDS[0], namespaced=True),
    ManifestKind("ClusterTrainingRuntime", RUNTIME_KINDS[1]),
    ManifestKind("StorageClass", kinds.STORAGE_CLASSES),
    ManifestKind("CSIDriver", kinds.STORAGE_DRIVERS),
    ManifestKind("CSINode", kinds.STORAGE_NODES),
    ManifestKind("CSIStorageCapacity", kinds.STORAGE_CAPACITIES, namespaced=True),
    ManifestKind("PersistentVolume", kinds.VOLUMES),
    ManifestKind("PersistentVolumeClaim", kinds.VOLUME_CLAIMS, namespaced=True),
    ManifestKind("VolumeAttachment", kinds.ATTACHMENTS),
    ManifestKind("PodDisruptionBudget", kinds.BUDGETS, namespaced=True),
    *(ManifestKind(each.noun, each.kind, each.noun in _NAMESPACED_SOURCES) for each in SOURCES),
    *(ManifestKind(each.name, each.api, each.namespaced) for each in READERS),
    *(ManifestKind("PodGroup", group_kind(each), True, True) for each in GroupApi if each is not GroupApi.JOB),
    ManifestKind("Job", VOLCANO_JOBS, True, True),
    *(ManifestKind(each.name, each.api, True, True) for each in sorted(KINDS, key=lambda each: each.api == kinds.PODS)),
    ManifestKind("Workload", WORKLOADS, True, True),
)
"""Each comes after those that it depends on."""

_BY_NAME = {(each.api.api_version, each.name): each for each in KNOWN}


def known_as(api_version: str, name: str) -> ManifestKind | None:
    watched = WORKLOADS.api_version if _group(api_version) == KUEUE else _ALIKE.get(api_version, api_version)
    return _BY_NAME.get((api_version, name)) or _BY_NAME.get((watched, name))


def kind_of_document(document: Document) -> ManifestKind | None:
    """Return the document's kind, or None if Rouse does not read it.

    Raise ManifestError for a misspelling of a kind that it does read."""
    api_version, name = document.object["apiVersion"], document.object["kind"]
    if known := known_as(api_version, name):
        return known
    if (api_version, name) in _NAMESAKES:
        return None
    group = _group(api_version).lower()
    # Other projects have a Job or a Queue too, but each under a group with a domain of its own.
    near = _named_like(name[:64])
    near = [each for each in near if each.api.group == group] or ([] if "." in group else near)
    if near:
        spellings = " or ".join(each.api.api_version for each in near)
        wrong = "apiVersion" if near[0].name == name else "kind"
        raise document.error(f"is not one that Rouse reads; did you mean {near[0].name} of {spellings}?", wrong)
    return None


@lru_cache(maxsize=256)
def _named_like(name: str) -> list[ManifestKind]:
    letters = unicodedata.normalize("NFKC", name).lower()
    nearest = get_close_matches(letters, {each.name.lower() for each in KNOWN}, 1, _LIKENESS)
    return [each for each in KNOWN if each.name.lower() in nearest]


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
