"""What a value without quotes means. That depends on its field: `version: 1.10` under `labels` is the text 1.10."""

import re
import sys
from typing import Any

from watchers.manifests.document import DEEPEST

_TRUE, _FALSE = ("y", "yes", "true", "on"), ("n", "no", "false", "off")
_WORDS: dict[str, bool | None] = {"": None, "~": None} | {
    spelt: meaning
    for words, meaning in ((_TRUE, True), (_FALSE, False), (("null",), None))
    for word in words
    for spelt in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"([-+]?(?:0x[0-9a-fA-F]{1,16}|0o[0-7]{1,22}|0b[01]{1,64}|[0-9][0-9_]{0,25}))(?:\.0+)?")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_LARGEST = 2**63 - 1

_MAPS_OF_TEXT = frozenset(("labels", "annotations", "matchLabels", "nodeSelector", "nodeLabels", "data", "parameters"))
_LISTS_OF_TEXT = frozenset(("values", "command", "args", "namespaces"))
_TEXTS = frozenset(
    (
        *("name", "generateName", "namespace", "uid", "resourceVersion", "key", "nodeName", "schedulerName", "queue"),
        *("queueName", "clusterQueue", "cohort", "cohortName", "parent", "parentName", "priorityClassName"),
        *("groupName", "podGroupName", "claimName", "volumeName", "storageClassName", "tierName", "string", "version"),
    )
)
_TEXT_VALUES_IN = frozenset(("tolerations", "taints", "nodeTaints", "env"))


class Bare(str):
    """A number, a boolean or a null as it was written."""

    __slots__ = ()


class TooDeepError(Exception):
    """Aliases can nest further than the text does."""


def plain(text: str) -> str:
    return Bare(text) if text in _WORDS or _INTEGER.fullmatch(text) else text


def settled(value: Any, key: str = "", above: str = "", depth: int = 0) -> Any:
    """Return a copy that shares nothing, with each value of the type that Kubernetes wants there, and without nulls."""
    kind = type(value)
    if kind is str:
        return value
    if kind is not dict and kind is not list:
        return _scalar(value, key, above)
    if depth >= DEEPEST:
        raise TooDeepError
    if kind is list:
        items = (settled(item, key, above, depth + 1) for item in value)
        return [item for item in items if item is not None]
    fields = ((name, settled(item, name, key, depth + 1)) for name, item in value.items())
    return {sys.intern(name): item for name, item in fields if item is not None}


def _scalar(value: Bare | float | None, key: str, above: str) -> object:
    if type(value) in (int, float):
        value = Bare(value)
    meaning = _meaning(value) if isinstance(value, str) else value
    if meaning is None:
        return "" if above in _MAPS_OF_TEXT else None
    if (
        above in _MAPS_OF_TEXT
        or key in _TEXTS
        or key in _LISTS_OF_TEXT
        or (key == "value" and above in _TEXT_VALUES_IN)
    ):
        return str(value) if isinstance(value, str) else str(value).lower()
    return str(value).title() if key == "status" and type(meaning) is bool else meaning


def _meaning(text: str) -> object:
    """Return a scalar's value as kubectl reads YAML.

    A fraction stays text, since only quantities have any, and text keeps them exact."""
    if text in _WORDS:
        return _WORDS[text]
    if not (match := _INTEGER.fullmatch(text)):
        return str(text)
    digits = match[1].replace("_", "")
    number = int(digits, 8 if _OCTAL.fullmatch(digits) else 10 if digits.lstrip("+-").isdigit() else 0)
    return number if abs(number) <= _LARGEST else str(text)
