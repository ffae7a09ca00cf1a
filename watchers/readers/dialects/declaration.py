"""What the dialects share: gang names and minimums written as text, and keys that must agree."""

import re
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from watchers.readers.fields import Fields

_T = TypeVar("_T")

GANG_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")
_MINIMUM = re.compile(r"\+?[0-9]{1,9}")


class Stated(NamedTuple, Generic[_T]):
    """A value, and the label or annotation that gave it."""

    value: _T
    holder: Fields
    key: str


def stated(read: Callable[[Fields, str], _T | None], *places: tuple[Fields, str]) -> Stated[_T] | None:
    """Read one setting that can be written in several places."""
    found = [Stated(value, *at) for at in places if at[1] in at[0].raw and (value := read(*at)) is not None]
    return agreed(found) if found else None


def agreed(statements: Iterable[Stated[_T]]) -> Stated[_T]:
    """Return the first statement. Any other that differs from it is a problem."""
    first, *others = statements
    for other in others:
        if other.value != first.value:
            other.holder.reject(other.key, f"conflicts with {first.holder.path(first.key)}")
    return first


def read_name(holder: Fields, key: str) -> str | None:
    """Read a gang's name. A blank name, as a template leaves when it has no gang to fill in, names nothing."""
    name = holder.text(key).strip()
    if GANG_NAME.fullmatch(name):
        return name
    if name:
        holder.reject(key, "is not a valid gang name")
    return None


def read_minimum(holder: Fields, key: str) -> int | None:
    text = holder.text(key).strip()
    if _MINIMUM.fullmatch(text) and int(text):
        return int(text)
    holder.reject(key, "is not a positive integer of at most 9 digits")
    return None
