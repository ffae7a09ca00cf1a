"""Builds YAML documents from the parser's events. The library's own builder recurses, and deep nesting crashes it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from watchers.manifests.document import DEEPEST, MIB, MOST_ALIAS_BYTES, TOO_DEEP, ManifestError, Steps
from watchers.manifests.scalars import Bare, plain
from watchers.parsing import slip_at
from watchers.readers.fields import quote

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MERGE = "<<"
_LEAST_BYTES = 16  # that a value counts for
_TAGS = "tag:yaml.org,2002:"
_TYPED = frozenset(_TAGS + each for each in ("int", "float", "bool", "null"))
_KNOWN = _TYPED | {None, "!"} | {_TAGS + each for each in ("str", "map", "seq", "timestamp", "binary")}


class _WrongError(Exception):
    """The parser's current event cannot be part of a manifest."""


@dataclass(slots=True)
class _Open:
    value: Any
    anchor: str | None
    size: int = _LEAST_BYTES
    key: str | None = None
    merged: list[dict[str, Any]] = field(default_factory=list)


class _Builder:
    def __init__(self) -> None:
        self.root = _Open([], None)
        self._open = [self.root]
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._aliased = 0

    def take(self, event: Any) -> None:
        kind = type(event)
        if getattr(event, "tag", None) not in _KNOWN:
            raise _WrongError(f"the tag {quote(event.tag)} has no meaning in a manifest")
        if kind is yaml.ScalarEvent:
            text = event.value
            value = Bare(text) if event.tag in _TYPED else text if event.style or event.tag else plain(text)
            self._add(value, max(len(text), _LEAST_BYTES), event.anchor)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(self._open) > DEEPEST:
                raise _WrongError(TOO_DEEP)
            self._open.append(_Open({} if kind is yaml.MappingStartEvent else [], event.anchor))
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = self._open.pop()
            for source in done.merged:
                done.value = source | done.value
            self._add(done.value, done.size, done.anchor)
        elif kind is yaml.AliasEvent:
            self._alias(event.anchor)
        elif kind is yaml.DocumentEndEvent:
            self._anchors.clear()

    def _alias(self, name: str) -> None:
        if name not in self._anchors:
            raise _WrongError(f"the alias {quote(name)} names no anchor that ends before it in its document")
        value, size = self._anchors[name]
        self._aliased += size
        if self._aliased > MOST_ALIAS_BYTES:
            raise _WrongError(f"its aliases expand to more than {MOST_ALIAS_BYTES // MIB} MiB, which is the limit")
        self._add(value, size, None)

    def _add(self, value: Any, size: int, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = value, size
        holder = self._open[-1]
        holder.size += size
        if type(holder.value) is list:
            holder.value.append(value)
        elif holder.key is None:
            holder.key = _key(value, holder.value)
        else:
            key, holder.key = holder.key, None
            if key == _MERGE:
                holder.merged += _sources(value)
            else:
                holder.value[key] = value


def _key(value: Any, mapping: dict[str, Any]) -> str:
    if not isinstance(value, str):
        raise _WrongError("a key is not text; if this is a template with {{ }}, render it first")
    if value in mapping:
        hint = "; is a line of --- missing above it?" if value in ("apiVersion", "kind") else ""
        raise _WrongError(f"the key {quote(value)} is given twice{hint}")
    return str(value)


def _sources(value: Any) -> list[dict[str, Any]]:
    sources = value if type(value) is list else [value]
    if not all(type(each) is dict for each in sources):
        raise _WrongError("<< takes a mapping, or a list of mappings")
    return sources


def read_yaml(text: str, file: str) -> Iterator[tuple[Any, int, int]]:
    """Yield each document's value, its number and its first line."""
    builder, number, line = _Builder(), 0, 0
    try:
        for event in yaml.parse(text, _LOADER):
            if not line and isinstance(event, yaml.NodeEvent):
                line = _line(event)
            builder.take(event)
            if type(event) is yaml.DocumentEndEvent:
                yield builder.root.value.pop(), number, line
                number, line = number + 1, 0
    except _WrongError as error:
        raise ManifestError(file, _line(event), str(error)) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except yaml.reader.ReaderError as error:
        wrong = chr(error.character) if isinstance(error.character, int) else error.character
        line = text.count("\n", 0, max(text.find(wrong), 0)) + 1
        raise ManifestError(file, line, f"holds the control character {wrong!r}; is it a text file?") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> ManifestError:
    mark, began = error.problem_mark, error.context_mark
    line = mark.line + 1 if mark else 0
    if "nesting depth" in (error.problem or ""):  # A newer libyaml looks ahead, and meets a limit of its own.
        return ManifestError(file, line, TOO_DEEP)
    cause = f"is not valid YAML: {error.problem}"
    if began and began.line + 1 != line:
        cause += f" ({error.context} from line {began.line + 1})"
    return ManifestError(file, line, cause + slip_at(text, line))


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def find_line(text: str, steps: Steps) -> int:
    """Return the line of the last of the steps that the text has, or 0. The first step is a document's number."""
    path: list[str | int | None] = [0]
    """Where the next value goes. None in a mapping whose next key is yet to come."""
    line = 0
    with suppress(yaml.YAMLError):
        for event in yaml.parse(text, _LOADER):
            is_key = path[-1] is None and isinstance(event, yaml.ScalarEvent)
            if is_key:
                path[-1] = getattr(event, "value", "")
            begins = is_key or (isinstance(event, yaml.NodeEvent) and isinstance(path[-1], int))
            if begins and tuple(path) == steps[: len(path)]:
                line = _line(event)
                if len(path) == len(steps):
                    break
            if isinstance(event, yaml.CollectionStartEvent):
                path.append(None if isinstance(event, yaml.MappingStartEvent) else 0)
            elif isinstance(event, yaml.CollectionEndEvent | yaml.NodeEvent) and not is_key:
                del path[len(path) - isinstance(event, yaml.CollectionEndEvent) :]
                path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
    return line
