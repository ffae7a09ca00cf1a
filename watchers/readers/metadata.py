"""The parts of `metadata` that several kinds share."""

from functools import lru_cache
from sys import intern

from cache.model.pod import Owner
from watchers.readers.fields import Fields

_TRACEPARENT_LENGTH = 55
_shared_owner = lru_cache(maxsize=256)(Owner)  # The pods of one owner come together.


def read_key(metadata: Fields) -> str:
    return f"{metadata.required_text('namespace')}/{metadata.required_text('name')}"


def read_version(metadata: Fields) -> int:
    try:
        return int(metadata.text("resourceVersion", "0"))
    except ValueError:
        metadata.reject("resourceVersion", "is not a number")
        return 0


def read_owner(metadata: Fields) -> Owner | None:
    for owner in metadata.children("ownerReferences"):
        if owner.flag("controller"):
            return _shared_owner(owner.text("kind"), owner.text("name"), owner.text("uid"))
    return None


def read_controller(metadata: Fields) -> str:
    """Return the uid of the owner that controls the object, if any does."""
    owner = read_owner(metadata)
    return owner.uid if owner else ""


def read_traceparent(annotations: Fields) -> str:
    """Read the `traceparent` annotation without checking it, since a wrong one must not keep work from running."""
    given = annotations.raw.get("traceparent")
    return intern(given[: _TRACEPARENT_LENGTH + 1]) if isinstance(given, str) else ""
