"""Readings of metrics, with bounded label sets, and their form on Prometheus's page."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

OVERFLOW = "(other)"
"""The value of each label that is past its cap. No object can have this name."""

Labels = tuple[str, ...]


@dataclass(slots=True)
class Histogram:
    bounds: Sequence[float]
    counts: list[int]
    """For each bound, and for what lies above them all. They are not cumulative."""
    total: float = 0

    @classmethod
    def empty(cls, bounds: Sequence[float]) -> "Histogram":
        return cls(bounds, [0] * (len(bounds) + 1))

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    def copy(self) -> "Histogram":
        return Histogram(self.bounds, list(self.counts), self.total)


class Family(NamedTuple):
    name: str
    """Without the prefix `rouse_`."""
    description: str
    labels: Labels = ()

    @property
    def kind(self) -> str:
        return "counter" if self.name.endswith("_total") else "histogram" if self.name.endswith("_seconds") else "gauge"


Readings = dict[Family, dict[Labels, float | Histogram]]


class Cap:
    """Gives the first comers a series each, and lets them keep it."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._admitted: set[Hashable] = set()

    def admits(self, name: Hashable) -> bool:
        if len(self._admitted) < self._most:
            self._admitted.add(name)
        return name in self._admitted

    def keep(self, names: Iterable[Hashable]) -> None:
        """Frees the places of all others."""
        self._admitted.intersection_update(names)


def page_lines(readings: Readings) -> Iterator[str]:
    """One string for each series."""
    for family, series in readings.items():
        name = f"rouse_{family.name}"
        yield f"# HELP {name} {family.description}\n# TYPE {name} {family.kind}\n"
        for values, reading in series.items():
            labels = ",".join(map(_label, family.labels, values))
            braced = f"{{{labels}}}" if labels else ""
            if isinstance(reading, Histogram):
                yield _histogram(name, labels, braced, reading)
            else:
                yield f"{name}{braced} {_number(reading)}\n"


def _histogram(name: str, labels: str, braced: str, histogram: Histogram) -> str:
    lines, count = [], 0
    for bound, more in zip((*histogram.bounds, math.inf), histogram.counts, strict=True):
        count += more
        lines.append(f'{name}_bucket{{{labels}{"," if labels else ""}le="{_number(bound)}"}} {count}\n')
    return f"{''.join(lines)}{name}_sum{braced} {_number(histogram.total)}\n{name}_count{braced} {count}\n"


@lru_cache(maxsize=8192)
def _label(name: str, value: str) -> str:
    escaped = value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return f'{name}="{escaped}"'


def _number(value: float) -> str:
    return "+Inf" if value == math.inf else repr(float(value))
