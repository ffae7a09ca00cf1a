"""The configuration file: one YAML mapping, read as people save it.

Values stay text, for the same parsers that read flags, so YAML's guesses (`off` is false, `010` is 8) never apply.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from controlplane.runtime.errors import UserError, suggest
from controlplane.runtime.settings.table import TABLE, Settings
from watchers.parsing import TooManyError, check_yaml, slip_at

VERSION = 1
MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_NODES = 10_000
"""With every alias counted at its expanded size."""

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


class FileValue(NamedTuple):
    """What was written for one setting, and where."""

    origin: str
    texts: list[str]
    folder: Path = Path()
    """What a relative path starts from."""


def read_file(path: Path) -> dict[str, FileValue]:
    """Return what the file gives, by key. Keys that it leaves empty are left out."""
    entries = _entries(path, _document(path))
    if "version" in entries:
        _check_version(path, entries.pop("version"))
    known = [setting.key for setting in TABLE]
    given = {}
    for name, (key, value) in entries.items():
        if name.startswith("x-"):  # A place to define anchors.
            continue
        if name not in known:
            raise UserError(f"{_at(path, key)}: unknown key {name!r}; {suggest(name, ['version', *known])}")
        origin = f"{_at(path, key)}: {name}"
        items = value.value if isinstance(value, SequenceNode) else [value]
        if not all(isinstance(item, ScalarNode) for item in items):
            raise UserError(f"{origin}: expected a plain value, not a mapping or a nested list")
        if value.tag != _NULL and value.value != "":
            given[name] = FileValue(origin, [item.value for item in items], path.parent)
    return given


def render(settings: Settings) -> str:
    """Return a file that gives the same settings from any folder, but for masked passwords."""
    document: dict[str, object] = {"version": VERSION}
    for setting in TABLE:
        value = getattr(settings, setting.field)
        document[setting.key] = setting.show(value.absolute() if isinstance(value, Path) else value)
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=MAX_BYTES)


class _Entry(NamedTuple):
    key: Node
    value: Node


def _at(path: Path, place: Node) -> str:
    return f"{path}:{place.start_mark.line + 1 if place.start_mark else 1}"


def _check_version(path: Path, entry: _Entry) -> None:
    if entry.value.value not in (str(VERSION), str(float(VERSION))):
        found = repr(entry.value.value) if isinstance(entry.value, ScalarNode) else "given as a list or a mapping"
        raise UserError(f"{_at(path, entry.key)}: version {found} is unknown; this Rouse reads version {VERSION}")


def _entries(path: Path, mapping: Node | None) -> dict[str, _Entry]:
    if mapping is None:
        return {}
    if not isinstance(mapping, MappingNode):
        raise UserError(f"{_at(path, mapping)}: expected lines of `key: value`")
    own: dict[str, _Entry] = {}
    for key, value in mapping.value:
        if not isinstance(key, ScalarNode):
            raise UserError(f"{_at(path, key)}: a key must be plain text")
        if key.value in own:
            first = own[key.value].key.start_mark.line + 1
            raise UserError(f"{_at(path, key)}: key {key.value!r} was already given on line {first}")
        own[key.value] = _Entry(key, value)
    if "<<" in own and own["<<"].key.tag == _MERGE:
        merged = own.pop("<<").value
        for source in merged.value if isinstance(merged, SequenceNode) else [merged]:
            own = _entries(path, source) | own
    return own


def _document(path: Path) -> Node | None:
    text = _read_text(path)
    with suppress(ValueError, RecursionError):
        json.loads(text)
        text = text.replace("\t", " ")  # JSON may be indented with tabs, which YAML forbids.
    try:
        check_yaml(text, MAX_NODES, MAX_DEPTH)
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node.tag != _NULL]
    except TooManyError as error:
        raise UserError(f"{path}:{error.line}: {error}") from None
    except yaml.MarkedYAMLError as error:
        # Its own text quotes the line, which may contain a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
        raise UserError(f"{path}:{line}: {error.problem}{began}{slip_at(text, line)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UserError(f"{path}:{line}: the character U+{error.character:04X} is not allowed in YAML") from None
    if len(documents) > 1:
        raise UserError(f"{_at(path, documents[1])}: a second document starts here; the file must hold only one")
    return documents[0] if documents else None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read the configuration file {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{path}: larger than {MAX_BYTES // 1024} KiB")
    encoding = json.detect_encoding(data).removesuffix("-sig")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise UserError(f"{path}:{line}: not {encoding.upper()} text; save the file as UTF-8") from None
