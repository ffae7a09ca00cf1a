"""One object under review, and the JSON patch that collects the changes to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from watchers.api.protocol import Kind, Object
from watchers.readers.fields import Fields, quote

LABELS, ANNOTATIONS = ("metadata", "labels"), ("metadata", "annotations")


class DeniedError(Exception):
    """Denies the request under review. The message names the field and the cause."""


@dataclass(slots=True)
class Review:
    uid: str
    api: Kind
    kind: str
    namespace: str
    new: Fields
    old: Fields | None
    """The stored object, in an update."""
    user: str = ""
    """Who makes the request."""
    patch: list[Object] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, body: object) -> Self:
        if not isinstance(body, dict):
            raise ValueError("it is not an object")
        request = Fields(body).child("request")
        resource = request.child("resource")
        if not request.has("object"):
            request.note("object", "is missing")
        version = f"{resource.text('group')}/{resource.required_text('version')}".removeprefix("/")
        review = cls(
            uid=request.required_text("uid"),
            api=Kind(version, resource.required_text("resource")),
            kind=request.child("kind").text("kind"),
            namespace=request.text("namespace"),
            new=Fields(request.child("object").raw),
            old=Fields(request.child("oldObject").raw) if request.has("oldObject") else None,
            user=request.child("userInfo").text("username"),
        )
        if request.problem:
            raise ValueError(request.problem)
        return review

    def __str__(self) -> str:
        return f"{self.kind} {quote(self.name)}"

    @property
    def name(self) -> str:
        metadata = self.new.child("metadata")
        return metadata.text("name") or metadata.text("generateName")

    def check(self) -> None:
        """Deny the request if any field that was read is bad."""
        if self.new.problem:
            raise DeniedError(self.new.problem)

    def set(self, path: Sequence[str | int], value: object) -> None:
        """Set a field, creating its parents, and add that to the patch. None removes the field."""
        parent: Any = self.new.raw
        for depth, step in enumerate(path[:-1], 1):
            if isinstance(step, str) and parent.get(step) is None:
                if value is None:
                    return
                parent[step] = {}
                self.patch.append({"op": "add", "path": _pointer(path[:depth]), "value": {}})
            parent = parent[step]
            if not isinstance(parent, list if isinstance(path[depth], int) else dict):
                raise DeniedError(f"{'.'.join(map(str, path[:depth]))}: is not an object")
        if parent.get(path[-1]) == value:
            return
        if value is None:
            del parent[path[-1]]
            self.patch.append({"op": "remove", "path": _pointer(path)})
        else:
            parent[path[-1]] = value
            self.patch.append({"op": "add", "path": _pointer(path), "value": value})


def _pointer(path: Sequence[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
