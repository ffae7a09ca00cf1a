"""Amounts, times and names as kubectl's users read them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

_BYTES = ("memory", "ephemeral-storage", "hugepages-", "storage")
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_LAST = ("cpu", "memory", "ephemeral-storage", "pods")


def number(value: float, digits: int = 3) -> str:
    return f"{value:.{digits}f}".rstrip("0").rstrip(".")


def amount(resource: str, value: float) -> str:
    if not resource.startswith(_BYTES):
        return number(value)
    power = max((power for power in range(len(_BINARY)) if abs(value) >= 1024**power), default=0)
    return number(value / 1024**power, 1) + _BINARY[power]


def resource_order(resource: str) -> tuple[int, str]:
    """Return a sort key that puts devices first, since they are what is scarce."""
    return _LAST.index(resource) if resource in _LAST else -1, resource


def amounts(values: Mapping[str, float] | None) -> str:
    named = sorted((name for name, value in (values or {}).items() if value), key=resource_order)
    shown = [name for name in named if name != "pods"] or named
    return ", ".join(f"{amount(name, (values or {})[name])} {name}" for name in shown)


def count(how_many: int, noun: str) -> str:
    return f"{how_many:,} {noun}{'' if how_many == 1 else 's'}"


def ordinal(place: int) -> str:
    ending = "th" if place % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(place % 10, "th")
    return f"{place:,}{ending}"


def some(names: Sequence[str], most: int | None) -> str:
    left = len(names) - len(shown := names[:most])
    return ", ".join(shown) + (f" and {left:,} more" if left else "")


def duration(seconds: float) -> str:
    """Return one unit, or two while the first is below ten: 45s, 3m20s, 25m, 2h5m, 12d."""
    whole = max(0, round(seconds))
    for (unit, size), (smaller, its_size) in pairwise(TIME_UNITS):
        if whole >= size:
            rest = whole % size // its_size
            return f"{whole // size}{unit}" + (f"{rest}{smaller}" if rest and whole < 10 * size else "")
    return f"{whole}s"


def seconds_until(stamp: object) -> float | None:
    """Return the seconds until a timestamp, or None for a time that is not known."""
    try:
        return (datetime.fromisoformat(str(stamp)) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return None


def age(stamp: object) -> str:
    return "" if (until := seconds_until(stamp)) is None else duration(-until)


def clock(stamp: str) -> str:
    """Return the reader's time, with the date unless that is today."""
    time = datetime.fromisoformat(stamp).astimezone()
    return f"{time:%H:%M %Z}" if time.date() == datetime.now().astimezone().date() else f"{time:%Y-%m-%d %H:%M %Z}"


def in_local_time(text: str) -> str:
    """Return the text with its timestamps in the reader's time. Those in quotes are a user's own words."""

    def local(found: re.Match[str]) -> str:
        with suppress(ValueError, OverflowError):
            return clock(found[0])
        return found[0]

    return re.sub(r"(?<= )\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", local, text)


def reference(job: Mapping[str, Any], seen_from: str | None = None) -> str:
    """Return what `rouse why` takes. The namespace is added if it is not the one that the job is `seen_from`."""
    elsewhere = seen_from is not None and job.get("namespace") not in (None, "", seen_from)
    return f"{job['kind'].lower()}/{job['name']}" + (f" in {job['namespace']}" if elsewhere else "")


def sentence(text: str) -> str:
    """Return the text as a sentence. A first word that may be a name is left as it is."""
    first = text.partition(" ")[0]
    text = text[0].upper() + text[1:] if first.isalpha() and first.islower() else text
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."
