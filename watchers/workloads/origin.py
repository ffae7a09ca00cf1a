"""What a Workload keeps about its job, beyond the fields of its spec."""

from typing import NamedTuple

import orjson

from cache.model.queue import QueueRef, Via
from cache.model.workload import Resizing
from watchers.readers.fields import Fields, Raw
from watchers.readers.kueue_keys import ORIGIN_ANNOTATION

_FORMAT = "v1:"
_STORED_KEYS = (
    "api_version",
    "kind",
    "name",
    "created",
    "arrival",
    "via",
    "quota",
    "deadline",
    "serves",
    "digest",
    "needs",
    "priority",
    "resizes",
)
"""The annotation's keys, in the order of `Origin`'s fields. They must stay when a field is renamed."""
_WAYS = {via.value: via for via in (Via.QUOTA_NAME, Via.NAMESPACE)}


class Origin(NamedTuple):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    """Of the job. Its owner reference would not do: deleting a job with the orphan policy removes that."""
    created: int = 0
    arrival: int = 0
    """A resourceVersion of the job, which orders jobs created in the same second."""
    via: str = ""
    quota: str = ""
    """With `via`, the queue reference of a job that names no LocalQueue."""
    deadline: int = 0
    serves: bool = False
    digest: str = ""
    """Of what was taken from the job. The spec cannot be compared, since the API server prunes and defaults it."""
    needs: str = ""
    """A digest of the part of the job that decides its quota and nodes."""
    priority: int | None = None
    """The value last taken from a class, so that an edit of `spec.priority` stands until the class changes."""
    resizes: Resizing = Resizing.NEVER

    def reference(self, namespace: str) -> QueueRef | None:
        return QueueRef(_WAYS[self.via], namespace, self.quota) if self.via in _WAYS else None

    def encoded(self) -> str:
        fields = zip(_STORED_KEYS, self, Origin(), strict=True)
        return versioned({key: value for key, value, default in fields if value != default})


def versioned(content: Raw) -> str:
    return _FORMAT + orjson.dumps(content).decode()


def read_versioned(annotations: Fields, key: str) -> Fields:
    """Read an annotation that Rouse wrote as `v1:` and a JSON object."""
    text = annotations.text(key)
    try:
        content = orjson.loads(text.removeprefix(_FORMAT)) if text.startswith(_FORMAT) else None
    except orjson.JSONDecodeError:
        content = None
    if type(content) is not dict:
        if text:
            annotations.reject(key, f"is not {_FORMAT} followed by a JSON object")
        content = {}
    return annotations.derived(content, "metadata", "annotations", key)


def read_origin(annotations: Fields) -> Origin:
    stored = read_versioned(annotations, ORIGIN_ANNOTATION)
    if stored.has("via"):
        stored.choice("via", _WAYS)
    return Origin(
        stored.text("api_version"),
        stored.text("kind"),
        stored.text("name"),
        _long(stored, "created"),
        _long(stored, "arrival"),
        stored.text("via"),
        stored.text("quota"),
        _long(stored, "deadline"),
        stored.flag("serves"),
        stored.text("digest"),
        stored.text("needs"),
        stored.integer("priority") if stored.has("priority") else None,
        stored.choice("resizes", {each.value: each for each in Resizing}) or Resizing.NEVER,
    )


def _long(holder: Fields, key: str) -> int:
    value = holder.raw.get(key, 0)
    if type(value) is int and 0 <= value < 2**63:
        return value
    holder.reject(key, "is not a whole number")
    return 0
