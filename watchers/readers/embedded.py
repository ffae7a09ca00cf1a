"""JSON and lists of numbers that are written inside an annotation or a ConfigMap's value."""

import re
from copy import copy

import orjson

from watchers.readers.fields import Fields

_RANGE = re.compile(r"([0-9]{1,6})(?:-([0-9]{1,6}))?")


def embedded(holder: Fields, key: str) -> Fields:
    """Return the holder, with the text under `key` replaced by the JSON value that it spells."""
    text = holder.text(key).strip()
    try:
        value = orjson.loads(text) if text else None
    except orjson.JSONDecodeError:
        holder.reject(key, "is not valid JSON")
        value = None
    decoded = copy(holder)
    decoded.raw = {key: value}
    return decoded


def numbers(holder: Fields, key: str, below: int) -> tuple[int, ...]:
    """Read a list such as `0-3,8`: sorted, and each number only once."""
    found: list[int] = []
    for part in holder.text(key).replace(",", " ").split():
        match = _RANGE.fullmatch(part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span[-1] >= below or len(found) > below:
            holder.reject(key, f"is not a list such as 0-3,8 of numbers below {below}")
            return ()
        found += span
    return tuple(sorted(set(found)))


def index(holder: Fields, key: str, below: int) -> int:
    """Return the number that a key spells."""
    if key.isascii() and key.isdigit() and len(key) < 7 and int(key) < below:
        return int(key)
    holder.note(key, f"the key is not a number below {below}")
    return 0
