"""An object with the place that it came from, the limits on files, and the error for a wrong one."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from watchers.api.protocol import Object
from watchers.readers.fields import quote

MIB = 2**20
MOST_YAML_BYTES, MOST_JSON_BYTES = 32 * MIB, 256 * MIB
MOST_YAML_VALUES, MOST_JSON_VALUES = 4_000_000, 16_000_000
MOST_COLLECTIONS = 6_000_000
"""Mappings and lists in JSON, which cost the most memory."""
MOST_OBJECTS = 1_000_000
MOST_ALIAS_BYTES = 32 * MIB
"""What the aliases of one file may add to it."""
DEEPEST = 100
TOO_DEEP = f"is nested more than {DEEPEST} levels deep, which is the limit"

_STEP = re.compile(r"(\w+)|\[([0-9]+)\]|\['([^']*)'\]")

Steps = tuple[str | int, ...]
"""Keys and indexes that lead into a document."""


class ManifestError(Exception):
    """Names the file, the line if there is one, and the cause."""

    def __init__(self, file: str, line: int, cause: str) -> None:
        super().__init__(f"{file}, line {line}: {cause}" if line else f"{file}: {cause}")
        self.file, self.line, self.cause = file, line, cause


@dataclass(slots=True)
class Document:
    object: Object
    file: str
    locate: Callable[[Steps], int] = field(repr=False, compare=False)
    """The line of a field, or of the nearest one above it. It reads the file's text again, so it is for errors."""

    @property
    def line(self) -> int:
        return self.locate(())

    @property
    def place(self) -> str:
        return f"{self.file}, line {line}" if (line := self.line) else self.file

    @property
    def title(self) -> str:
        metadata = self.object.get("metadata")
        name = (metadata.get("name") or metadata.get("generateName")) if isinstance(metadata, dict) else None
        kind = str(self.object["kind"])[:63]
        return f"{kind} {quote(name)}" if name else kind

    def unreadable(self, said: str) -> ManifestError:
        """Return an error from a reader's message, which names the object, the field and the cause."""
        path, _, cause = said.partition(": ")[2].partition(": ")
        return self.error(cause, *(int(index) if index else word or key for word, index, key in _STEP.findall(path)))

    def error(self, cause: str, *steps: str | int) -> ManifestError:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in steps).removeprefix(".")
        return ManifestError(self.file, self.locate(steps), ": ".join(filter(None, (self.title, path, cause))))
