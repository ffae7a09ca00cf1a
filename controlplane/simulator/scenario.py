"""From documents to the objects of one cluster: checked, named, and in the order in which they are created."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from controlplane.controllers.queues.spelling import ignored_field
from controlplane.simulator.apiserver.store import Name, name_of
from controlplane.simulator.header import Header, is_header, read_header
from watchers.api.kinds import PODS
from watchers.api.protocol import Kind, Object
from watchers.kueue_config import KueueConfig, find_configuration, is_configuration, read_configuration
from watchers.manifests import Document
from watchers.manifests.checks import check
from watchers.manifests.kinds import KNOWN, ManifestKind, kind_of_document, known_as
from watchers.queues.catalog import READERS
from watchers.queues.queue_kinds import key_of
from watchers.readers.fields import Fields
from watchers.readers.ignored import ignored_annotations
from watchers.readers.kueue_keys import QUEUE_LABEL
from watchers.workloads.kinds import WORKLOADS

_ORDER = {each: index for index, each in enumerate(KNOWN)}
_QUEUE_KINDS = {queue_kind.api: queue_kind for queue_kind in READERS}
_UNDATED = 1_893_456_000  # 2030-01-01
_MOST_IGNORED = 50
_NOT_READ = "Rouse does not read this kind"
_WHY_NOT_READ = {
    **dict.fromkeys(("DaemonSet", "ReplicaSet"), "its controller is not simulated; give its pods or Jobs"),
    "ResourceQuota": "the API server's own quotas are not simulated",
    "Kustomization": "it is not built; pipe in the output of kubectl kustomize",
}


class Item(NamedTuple):
    document: Document
    known: ManifestKind
    stored: bool
    """Whether a real API server has had it."""
    created: int
    """Unix seconds, or 0."""

    @property
    def obj(self) -> Object:
        return self.document.object


class Skipped(NamedTuple):
    what: str
    reason: str
    number: int = 1


@dataclass(slots=True)
class Scenario:
    cluster: list[Item] = field(default_factory=list)
    work: list[Item] = field(default_factory=list)
    header: Header | None = None
    kueue: KueueConfig | None = None
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def start(self) -> int:
        """A snapshot or a dump shows a moment, and begins there. Anything else begins with its first arrival."""
        if self.header:
            return self.header.taken
        moments = [_latest_time(item) for item in self.work if _is_under_way(item)]
        return max(moments, default=0) or min((item.created for item in self.work if item.created), default=_UNDATED)


def scenario_of(documents: Iterable[Document], namespace: str = "default") -> Scenario:
    """Sort the documents into a scenario, or raise ManifestError."""
    scenario, unread = Scenario(), Counter[tuple[str, str]]()
    items: dict[tuple[Kind, Name], Item] = {}
    documents, generated = list(documents), Counter[str]()
    if configuration := find_configuration(documents):
        scenario.kueue = read_configuration(configuration)
        scenario.notes += (f"{configuration.file}: {note}" for note in scenario.kueue.notes)
    for document in (each for each in documents if not is_configuration(each.object)):
        if document.object["kind"] == "CronJob" and (first := _first_run(document)):
            scenario.notes.append(f"{document.title} is simulated as one run, which starts at once")
            document = first
        elif _is_bare_replica_set(document.object):
            scenario.notes.append(f"{document.title} is simulated as a Deployment")
            document = replace(document, object=document.object | {"kind": "Deployment"})
        obj = document.object
        if is_header(obj):
            if scenario.header:
                raise document.error("is a second snapshot, and one run takes only one")
            scenario.header = read_header(document, sum(each.file == document.file for each in documents) - 1)
        elif known := kind_of_document(document):
            check(document, known)
            _name(obj, known, namespace, generated)
            _add(items, document, known, scenario.notes)
        else:
            if QUEUE_LABEL in Fields(obj).child("metadata").child("labels").raw:
                scenario.notes.append(
                    f"{document.title}: Rouse cannot queue this kind, so its queue label has no effect"
                )
            unread[obj["kind"][:63], obj["apiVersion"][:100]] += 1
    scenario.skipped = [
        Skipped(f"{kind} ({version})", _WHY_NOT_READ.get(kind, _NOT_READ), number)
        for (kind, version), number in unread.items()
    ]
    _link(list(items.values()))
    scenario.cluster = sorted(
        (each for each in items.values() if not each.known.is_work), key=lambda i: _ORDER[i.known]
    )
    scenario.work = [each for each in items.values() if each.known.is_work]
    scenario.notes += filter(None, map(_slip, scenario.cluster))
    ignored = ((each.document.title, note) for each in scenario.work for note in ignored_annotations(Fields(each.obj)))
    scenario.notes += (f"{title}: {note}" for title, note in islice(ignored, _MOST_IGNORED))
    return scenario


def _first_run(cron_job: Document) -> Document | None:
    """Return the Job that a CronJob of Kubernetes or of Volcano makes."""
    root = Fields(cron_job.object)
    template, own = root.child("spec").child("jobTemplate"), root.child("metadata")
    if not (template.raw and known_as(root.text("apiVersion"), "Job")) or own.has("uid"):  # A dump has its Jobs.
        return None
    metadata = {
        **template.child("metadata").raw,
        **{key: own.raw[key] for key in ("name", "namespace") if own.has(key)},
    }
    job = {"apiVersion": root.text("apiVersion"), "kind": "Job", "metadata": metadata, "spec": template.raw.get("spec")}
    return replace(cron_job, object=job)


def _is_bare_replica_set(obj: Object) -> bool:
    """One from a dump has a uid, and its pods are there too."""
    return (obj["apiVersion"], obj["kind"]) == ("apps/v1", "ReplicaSet") and not Fields(obj).child("metadata").has(
        "uid"
    )


def _name(obj: Object, known: ManifestKind, namespace: str, generated: Counter[str]) -> None:
    obj["apiVersion"], metadata = known.api.api_version, obj["metadata"]
    metadata.pop("managedFields", None)
    if not metadata.get("name"):
        generated[stem := metadata["generateName"]] += 1
        metadata["name"] = f"{stem}{generated[stem]:05}"
    if known.namespaced:
        metadata["namespace"] = metadata.get("namespace") or namespace
    else:
        metadata.pop("namespace", None)


def _add(items: dict[tuple[Kind, Name], Item], document: Document, known: ManifestKind, notes: list[str]) -> None:
    """Add an object to the scenario.

    As with kubectl apply, the later of two objects of one name stands, and stays the same object."""
    obj, metadata = document.object, document.object["metadata"]
    stored = bool(metadata.get("uid") or (known.api == PODS and obj["spec"].get("nodeName")))
    if earlier := items.get(key := (known.api, name_of(obj))):
        stored |= earlier.stored and known.is_work  # It must be there before the pods that it has.
        if earlier.obj != obj:
            notes.append(f"{document.title} of {document.file} replaces the one of {earlier.document.file}")
        for part in ("uid", "creationTimestamp"):
            if part in earlier.obj["metadata"]:
                metadata.setdefault(part, earlier.obj["metadata"][part])
    items[key] = Item(document, known, stored, Fields(metadata).seconds("creationTimestamp"))


def _link(items: list[Item]) -> None:
    """Dumps get copied and cut: no two objects may share a uid, and a Workload whose job is absent stands alone."""
    uids: set[str] = set()
    for item in items:
        metadata = item.obj["metadata"]
        if metadata.get("uid") in uids:
            del metadata["uid"]
        uids.add(metadata.get("uid", ""))
    for metadata in (item.obj["metadata"] for item in items if item.known.api == WORKLOADS):
        owners = metadata.pop("ownerReferences", ())
        if kept := [each for each in owners if each.get("uid") and Fields(each).text("uid") in uids]:
            metadata["ownerReferences"] = kept


def _slip(item: Item) -> str:
    queue_kind = _QUEUE_KINDS.get(item.known.api)
    problem = queue_kind and ignored_field(key_of(queue_kind, item.obj), item.obj)
    return f"{item.document.file}: {problem.message}" if problem else ""


def _is_under_way(item: Item) -> bool:
    obj = item.obj
    made = item.stored and "ownerReferences" in obj["metadata"]
    return made or "nodeName" in obj.get("spec", ()) or "admission" in obj.get("status", ())


def _latest_time(item: Item) -> int:
    conditions = Fields(item.obj).child("status").children("conditions")
    return max([item.created, *(each.seconds("lastTransitionTime") for each in conditions)])
