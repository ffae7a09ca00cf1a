"""Readings of metrics, with bounded label sets, and their form on Prometheus's page."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from types import SimpleNamespace
from typing import Any, NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.samples import Sample
from prometheus_client.utils import floatToGoString

from controlplane.runtime.steps import chunks

OVERFLOW = "(other)"
"""The value of each label that is past its cap. No object can have this name."""

Labels = tuple[str, ...]
_SAMPLES_AT_ONCE = 100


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
    description: str
    labels: Labels = ()
    prefix: str = "rouse_"

    @property
    def kind(self) -> str:
        return "counter" if self.name.endswith("_total") else "histogram" if self.name.endswith("seconds") else "gauge"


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
        """Free the places of all but these names."""
        self._admitted.intersection_update(names)


def page_parts(readings: Readings) -> Iterator[bytes]:
    """Yield Prometheus's page in small parts, so that the caller can let scheduling run between them."""
    for family, series in readings.items():
        metric = Metric(f"{family.prefix}{family.name.removesuffix('_total')}", family.description, family.kind)
        collector: Any = SimpleNamespace(collect=[metric].copy)
        yield (header := generate_latest(collector))
        for metric.samples in chunks(_samples(family, series), _SAMPLES_AT_ONCE):
            yield generate_latest(collector).removeprefix(header)


def _samples(family: Family, series: dict[Labels, float | Histogram]) -> Iterator[Sample]:
    name = f"{family.prefix}{family.name}"
    for values, reading in series.items():
        labels = {
            label: value.encode(errors="replace").decode() for label, value in zip(family.labels, values, strict=True)
        }
        if isinstance(reading, Histogram):
            for bound, count in zip((*reading.bounds, math.inf), accumulate(reading.counts), strict=True):
                yield Sample(f"{name}_bucket", labels | {"le": floatToGoString(bound)}, count)  # type: ignore[no-untyped-call]
            yield Sample(f"{name}_sum", labels, reading.total)
            yield Sample(f"{name}_count", labels, sum(reading.counts))
        else:
            yield Sample(name, labels, reading)
