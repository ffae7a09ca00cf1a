"""Typed access to raw JSON. A bad field is noted under its path and read as absent, so reading always goes on."""

import reprlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from sys import intern
from typing import Any, TypeVar

from cache.model.quantity import QuantityError, QuantityTooLargeError, parse_nanos
from cache.model.resources import MAX_AMOUNT
from watchers.readers.quantity import Nanos

Raw = Mapping[str, Any]
_Path = tuple[str | int, ...]
_T = TypeVar("_T")

_ABSENT: Raw = {}
_QUOTE_LENGTH = 60
_TOO_MANY_NANOS = (MAX_AMOUNT + 1) * 10**9


class UnreadableError(ValueError):
    """Names the object, the field and the cause."""


def quote(value: object) -> str:
    """Return a user's value, escaped and cut short for a message."""
    text = repr(value[:_QUOTE_LENGTH]) if isinstance(value, str) else reprlib.repr(value)
    return text if len(text) <= _QUOTE_LENGTH else text[:_QUOTE_LENGTH] + "..."


def _spell(step: str | int) -> str:
    plain = isinstance(step, str) and step.isascii() and step.isidentifier() and len(step) <= _QUOTE_LENGTH
    return f".{step}" if plain else f"[{quote(step)}]"


class Fields:
    """A JSON object inside an API object. All the parts of one API object share its first problem."""

    __slots__ = ("_path", "_problems", "raw")

    def __init__(self, raw: Raw, path: _Path = (), problems: list[str] | None = None) -> None:
        self.raw = raw
        self._path = path
        self._problems = [] if problems is None else problems

    @property
    def problem(self) -> str:
        return self._problems[0] if self._problems else ""

    def path(self, key: str) -> str:
        return "".join(map(_spell, (*self._path, key))).removeprefix(".")

    def note(self, key: str, cause: str) -> None:
        if not self._problems:
            self._problems.append(f"{self.path(key)}: {cause}")

    def adopt(self, problem: str) -> None:
        """Take on a problem that was found in another reading of the same object."""
        self._problems.append(problem)

    def reject(self, key: str, cause: str) -> None:
        """Note a cause that continues a sentence which begins with the field's value."""
        value = self.raw.get(key)
        self.note(key, "is missing" if value is None else f"{quote(value)} {cause}")

    def derived(self, raw: Raw, *path: str) -> "Fields":
        """Wrap values that were worked out from this object, so that their problems are reported under `path`."""
        return Fields(raw, path, self._problems)

    def checked(self, kind: str, name: str, record: _T) -> _T:
        """Return the record, or raise an error if reading it noted a problem. Some records have no place for one."""
        if self._problems:
            raise UnreadableError(f"{kind} {quote(name)}: {self.problem}")
        return record

    def has(self, key: str) -> bool:
        return self.raw.get(key) is not None

    def child(self, key: str) -> "Fields":
        value = self.raw.get(key)
        if type(value) is not dict:
            if value is not None:
                self.reject(key, "is not an object")
            value = _ABSENT
        return Fields(value, (*self._path, key), self._problems)

    def children(self, key: str) -> Sequence["Fields"]:
        if key not in self.raw:
            return ()
        path, problems = self._path, self._problems
        return [Fields(item, (*path, key, i), problems) for i, item in enumerate(self._list(key, dict, "objects"))]

    def texts(self, key: str) -> tuple[str, ...]:
        """Read a list of strings whose order means nothing: sorted, and each only once."""
        return tuple(sorted(set(self._list(key, str, "strings"))))

    def _list(self, key: str, kind: type[_T], plural: str) -> Sequence[_T]:
        value = self.raw.get(key)
        items = [item for item in value if type(item) is kind] if type(value) is list else []
        if value is not None and items != value:
            self.reject(key, f"is not a list of {plural}")
        return items

    def text(self, key: str, default: str = "") -> str:
        value = self.raw.get(key)
        if type(value) is str:
            return value or default
        if value is not None:
            self.reject(key, "is not a string")
        return default

    def required_text(self, key: str) -> str:
        value = self.text(key)
        if not value:
            self.note(key, "is missing")
        return value

    def integer(self, key: str, default: int = 0, least: int = -(2**31)) -> int:
        """Read an int32, as all the integers that are read here are."""
        value = self.raw.get(key)
        if type(value) is int and least <= value < 2**31:
            return value
        if value is not None:
            self.reject(key, f"is not an integer from {least} to {2**31 - 1}")
        return default

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.raw.get(key)
        if type(value) is bool:
            return value
        if value is not None:
            self.reject(key, "is not true or false")
        return default

    def choice(self, key: str, meanings: Mapping[str, _T], default: str = "") -> _T | None:
        meaning = meanings.get(self.text(key, default).strip())
        if meaning is None:
            self.reject(key, f"is not one of {', '.join(meanings)}")
        return meaning

    def labels(self) -> dict[str, str]:
        """Read this object as a map of strings."""
        labels = {}
        for key, value in self.raw.items():
            if type(value) is str:
                labels[intern(key)] = value
            else:
                self.reject(key, "is not a string")
        return labels

    def nanos(self, key: str) -> int:
        """Read a quantity.

        One with an absurd exponent is read as an amount above MAX_AMOUNT, for the caller to clamp."""
        value = self.raw.get(key)
        try:
            return 0 if value is None else parse_nanos(value)
        except QuantityTooLargeError:
            return _TOO_MANY_NANOS
        except QuantityError as error:
            self.reject(key, str(error))
            return 0

    def amounts(self) -> Nanos:
        """Read this object as a resource list."""
        return {intern(name): self.nanos(name) for name in self.raw}

    def seconds(self, key: str) -> int:
        """Read a timestamp, in Unix seconds."""
        text = self.text(key)
        try:
            return _unix_seconds(text) if text else 0
        except (ValueError, OverflowError):
            self.reject(key, "is not a timestamp")
            return 0


@lru_cache(maxsize=256)
def _unix_seconds(timestamp: str) -> int:
    moment = datetime.fromisoformat(timestamp)
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
