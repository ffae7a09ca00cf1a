"""Draws the plot of docs/reference/performance.md from the JSON of `burst`, `blocked`, `large` and `soak`."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from controlplane.runtime.errors import UserError
from loadtests.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rouse",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_STALL_TARGET_MS = 250


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", type=Path, nargs="+", help="each gives one panel")
    parser.add_argument("--out", type=Path, default=Path("docs/images/performance.svg"), help="the SVG to write")


async def run(options: argparse.Namespace) -> Report:
    import matplotlib.style  # Slow to import, and no other command needs it.
    from matplotlib.figure import Figure

    columns = min(2, len(options.files))
    rows = -(-len(options.files) // columns)
    with matplotlib.style.context(["tableau-colorblind10", _STYLE]):
        figure = Figure(figsize=(4.2 * columns, 2.5 * rows), layout="constrained")
        for place, file in enumerate(options.files, 1):
            _draw(figure.add_subplot(rows, columns, place), file)
        try:
            figure.savefig(options.out, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        except OSError as error:
            raise UserError(f"cannot write {options.out}: {error.strerror}") from None
    return Report("plot", {"out": str(options.out)}, {"svg": {"kilobytes": options.out.stat().st_size / 1000}})


def _draw(axes: "Axes", file: Path) -> None:
    try:
        fields = json.loads(file.read_text())
        report = Report(fields["test"], fields["settings"], fields["figures"], series=fields.get("series", {}))
        if report.test not in _PANELS:
            raise UserError(f"{file}: only {', '.join(_PANELS)} are drawn, and this is {report.test}")
        _PANELS[report.test](axes, report)
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{file} is not what --json prints: {type(error).__name__}: {error}") from None


def _bars(axes: "Axes", report: Report, row: str, title: str) -> None:
    names = [name.replace("_", " ") for name in report.figures]
    axes.bar_label(axes.barh(names, [column[row] for column in report.figures.values()]), fmt="{:,.0f}", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_title(title)


def _burst(axes: "Axes", report: Report) -> None:
    _bars(
        axes, report, "pods_per_s", f"Pods a second, {report.settings['pods']:,} on {report.settings['nodes']:,} nodes"
    )


def _large(axes: "Axes", report: Report) -> None:
    _bars(axes, report, "longest_stall_ms", f"Longest stall in ms, {report.settings['waiting_jobs']:,} waiting jobs")
    axes.axvline(_STALL_TARGET_MS, color="grey", linestyle=":")


def _blocked(axes: "Axes", report: Report) -> None:
    prefix = "gangs_per_s_at_"
    for subject, figures in report.figures.items():
        rates = {f"{int(row.removeprefix(prefix)):,}": rate for row, rate in figures.items() if row.startswith(prefix)}
        axes.plot(list(rates), list(rates.values()), marker="o", label=subject)
    _finish_lines(axes, "Four-pod gangs a second", "blocked jobs")


def _soak(axes: "Axes", report: Report) -> None:
    for name, points in report.series.items():
        axes.plot([seconds / 60 for seconds, _ in points], [megabytes for _, megabytes in points], label=name)
    _finish_lines(axes, "Memory in MB, under churn and faults", "minutes")


def _finish_lines(axes: "Axes", title: str, across: str) -> None:
    axes.set(title=title, xlabel=across, ylim=(0, 1.15 * axes.get_ylim()[1]))
    axes.legend()


_PANELS: dict[str, Callable[["Axes", Report], None]] = {
    "burst": _burst,
    "blocked": _blocked,
    "large": _large,
    "soak": _soak,
}
