"""The first object of a snapshot, which gives its version and what the objects after it do not say."""

from typing import NamedTuple

from controlplane.kube.writers.timestamps import stamp
from watchers.api.protocol import Object
from watchers.manifests import Document
from watchers.readers.fields import Fields

HISTORY_SUFFIX = "-usage-history"
"""Of the ConfigMap in which an instance of Rouse keeps the past use of tenants."""
_GROUP, _KIND = "rouse.scheduler", "Snapshot"
_API_VERSION = f"{_GROUP}/v1"


class Header(NamedTuple):
    taken: int
    """Unix seconds."""
    scheduler_names: tuple[str, ...]
    unread: tuple[str, ...] = ()
    """Kinds that its taker was not allowed to list."""
    autoscaling: bool = False

    def spelt(self, objects: int) -> Object:
        return {
            "apiVersion": _API_VERSION,
            "kind": _KIND,
            "takenAt": stamp(self.taken),
            "schedulerNames": self.scheduler_names,
            "unread": self.unread,
            "autoscaling": self.autoscaling,
            "objects": objects,
        }


def is_header(obj: Object) -> bool:
    return bool(obj["kind"] == _KIND and obj["apiVersion"].partition("/")[0] == _GROUP)


def read_header(document: Document, objects: int) -> Header:
    """`objects` is how many others its file holds."""
    root = Fields(document.object)
    if root.text("apiVersion") != _API_VERSION:
        raise document.error(f"this Rouse reads only {_API_VERSION}; use the one that took it", "apiVersion")
    autoscaling = root.raw.get("autoscaling") is True
    header = Header(root.seconds("takenAt"), root.texts("schedulerNames"), root.texts("unread"), autoscaling)
    stated = root.integer("objects", least=0)
    if root.problem or not (header.taken > 0 and header.scheduler_names):
        raise document.error(root.problem or "takenAt or schedulerNames is missing")
    if objects < stated:
        cause = (
            f"says {stated}, and the file has only {objects}; if it was not cut short by accident, remove this field"
        )
        raise document.error(cause, "objects")
    return header
