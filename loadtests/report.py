"""What a load test found, as a table or as JSON."""

import json
import platform
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

Figures = dict[str, float]
Point = tuple[float, float]
"""Seconds, and a reading."""


@dataclass
class Report:
    test: str
    settings: Mapping[str, object]
    figures: dict[str, Figures] = field(default_factory=dict)
    """By column."""
    violations: list[str] = field(default_factory=list)
    logs: str = ""
    """The folder of the logs, if they were kept."""
    series: dict[str, list[Point]] = field(default_factory=dict)
    """Readings over time, which only the JSON shows."""

    def table(self) -> str:
        columns = self.figures.values()
        rows = [["", *self.figures]]
        for name in dict.fromkeys(name for column in columns for name in column):
            rows.append([name, *(_rounded(column[name]) if name in column else "-" for column in columns)])
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = [
            f"{self.test}: " + ", ".join(f"{name}={value}" for name, value in self.settings.items()),
            hardware(),
            "",
            *("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows),
            *(f"VIOLATION: {violation}" for violation in self.violations),
        ]
        return "\n".join([*lines, f"The logs are in {self.logs}"] if self.logs else lines)

    def json(self) -> str:
        return json.dumps({"hardware": hardware(), **asdict(self)}, indent=2)


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "")
    return (
        f"{psutil.cpu_count()} CPUs ({model or platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"
