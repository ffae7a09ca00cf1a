"""From paths to documents: folders, standard input, encodings and lists."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from watchers.manifests.document import (
    MIB,
    MOST_COLLECTIONS,
    MOST_JSON_BYTES,
    MOST_JSON_VALUES,
    MOST_OBJECTS,
    MOST_YAML_BYTES,
    MOST_YAML_VALUES,
    TOO_DEEP,
    Document,
    ManifestError,
    Steps,
)
from watchers.manifests.json_text import NotJsonError, read_json, skip_space
from watchers.manifests.scalars import TooDeepError, settled
from watchers.manifests.yaml_text import find_line, read_yaml
from watchers.parsing import count_marks
from watchers.readers.fields import quote

STDIN = "standard input"
_SUFFIXES = (".yaml", ".yml", ".json")
_YAML_MARKS = b",", b"[", b"{", b"\n", b"- ", b"? "
_SURROGATE = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F]|\\\\|(\\u[dD][89a-fA-F])")

Locate = Callable[[Steps], int]


def read_paths(paths: Iterable[str | os.PathLike[str]]) -> list[Document]:
    """Read the files in the order given, or raise ManifestError.

    `-` is standard input, and a folder is its YAML and JSON files."""
    files: dict[str, str] = {}
    for path in (os.fspath(each) for each in paths):
        for file in _files_in(path) if path != "-" and os.path.isdir(path) else [path]:  # noqa: PTH112
            files.setdefault(file if file == "-" else os.path.realpath(file), file)
    return [each for file in files.values() for each in read_bytes(_content(file), STDIN if file == "-" else file)]


def read_bytes(content: bytes, file: str) -> list[Document]:
    text = _decoded(content, file)
    if text.startswith(("{", "["), skip_space(text)):
        _check_size(content, MOST_JSON_BYTES, "JSON", file)
        _check_count(count_marks(content), MOST_JSON_VALUES, "values", file)
        _check_count(count_marks(content, (b"[", b"{")), MOST_COLLECTIONS, "mappings and lists", file)
        try:
            return _json_documents(text, file)
        except NotJsonError as error:
            if len(content) > MOST_YAML_BYTES:
                raise
            try:
                return _yaml_documents(text, file)
            except ManifestError:
                if file.lower().endswith(".json"):
                    raise error from None
                raise
    _check_size(content, MOST_YAML_BYTES, "YAML", file)
    return _yaml_documents(text, file)


def documents_of(values: Iterable[object], origin: str) -> list[Document]:
    """Return the documents of objects that were parsed already, as in the body of a request."""
    return [
        document
        for number, value in enumerate(values, 1)
        for document in _documents(value, f"{origin} {number}", lambda _: 0)
    ]


def _files_in(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise ManifestError(error.filename, 0, error.strerror or str(error))

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        names = [name for name in sorted(names) if name.lower().endswith(_SUFFIXES) and not name.startswith(".")]
        found += [str(Path(parent, name)) for name in names]
    if not found:
        raise ManifestError(folder, 0, f"holds no file that ends in {', '.join(_SUFFIXES)}")
    return found


def _content(file: str) -> bytes:
    try:
        if file == "-":
            return sys.stdin.buffer.read(MOST_JSON_BYTES + 1)
        with Path(file).open("rb") as stream:
            return stream.read(MOST_JSON_BYTES + 1)
    except OSError as error:
        raise ManifestError(STDIN if file == "-" else file, 0, error.strerror or str(error)) from None


def _check_size(content: bytes, most: int, syntax: str, file: str) -> None:
    if len(content) > most:
        raise ManifestError(file, 0, f"is larger than {most // MIB} MiB, which is the limit for {syntax}; split it")


def _check_count(count: int, most: int, what: str, file: str) -> None:
    if count > most:
        raise ManifestError(file, 0, f"has more than {most:,} {what}, which is the limit; split it")


def _collected(documents: Iterable[Document], file: str) -> list[Document]:
    found = list(islice(documents, MOST_OBJECTS + 1))
    _check_count(len(found), MOST_OBJECTS, "objects", file)
    return found


def _decoded(content: bytes, file: str) -> str:
    _check_size(content, MOST_JSON_BYTES, "any file", file)
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ManifestError(file, line, "is not text in UTF-8 or UTF-16; save it as UTF-8") from None
    # Files that were joined keep their byte order marks.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def _yaml_documents(text: str, file: str) -> list[Document]:
    def locate(number: int, first: int, steps: Steps) -> int:
        return find_line(text, (number, *steps)) if steps else first

    _check_count(count_marks(text.encode(), _YAML_MARKS), MOST_YAML_VALUES, "values", file)
    found = (_documents(value, file, partial(locate, at, line)) for value, at, line in read_yaml(text, file))
    return _collected(chain.from_iterable(found), file)


def _json_documents(text: str, file: str) -> list[Document]:
    def locate(part: slice, first: int, steps: Steps) -> int:
        return first + max(find_line(text[part], (0, *steps)) - 1, 0) if steps else first

    if half := next((match for match in _SURROGATE.finditer(text) if match[1]), None):
        raise ManifestError(file, text.count("\n", 0, half.start()) + 1, "holds half of a \\u surrogate pair")
    found = (_documents(value, file, partial(locate, part, line)) for value, part, line in read_json(text, file))
    return _collected(chain.from_iterable(found), file)


def _documents(value: Any, file: str, locate: Locate) -> Iterator[Document]:
    try:
        value = settled(value)
    except TooDeepError:
        raise ManifestError(file, locate(()), TOO_DEEP) from None
    if value not in (None, {}):
        yield from _unlisted(value, file, locate, {})


def _unlisted(value: Any, file: str, locate: Locate, implied: dict[str, str]) -> Iterator[Document]:
    """Yield a list's items as documents.

    The items of a typed list, such as a PodList, have no kind of their own."""
    if type(value) is list:
        for index, item in enumerate(value):
            yield from _unlisted(item, file, partial(_below, locate, index), implied)
        return
    if type(value) is not dict:
        raise ManifestError(file, locate(()), f"{quote(value)} is not a Kubernetes object")
    obj = implied | value
    kind = str(obj.get("kind", "")).strip()
    if "spec" not in obj and (kind.endswith("List") or type(obj.get("items")) is list):
        is_typed = kind.endswith("List") and kind != "List"
        typed = {"apiVersion": obj.get("apiVersion", ""), "kind": kind.removesuffix("List")} if is_typed else {}
        yield from _unlisted(obj.get("items", []), file, partial(_below, locate, "items"), typed)
        return
    for key in ("kind", "apiVersion"):
        if not (isinstance(obj.get(key), str) and obj[key].strip()):
            cause = f"{key} is not a name" if key in obj else f"has no {key}"
            raise ManifestError(file, locate((key,)), f"{cause}, so it is not a Kubernetes object")
        obj[key] = obj[key].strip()
    yield Document(obj, file, locate)


def _below(locate: Locate, step: str | int, steps: Steps) -> int:
    return locate((step, *steps))
