"""Plots as inline SVG, so that the report needs no script and no other file."""

import math
from collections.abc import Callable, Sequence
from html import escape

from controlplane.cli.simulation.tables import Outcome, duration

Steps = Sequence[tuple[float, float]]

_WIDTH, _HEIGHT, _RIGHT, _TOP, _BOTTOM = 920, 220, 30, 10, 24
_LEFT, _LEFT_OF_NAMES = 50, 220
_ROW, _LONGEST_NAME = 18, 32
_COLOURS = 6
_TIME_STEPS = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400)
_MOST_TICKS = 8


def step_plot(title: str, lines: dict[str, Steps], span: int, top: float, label: Callable[[float], str]) -> str:
    def y(value: float) -> float:
        return _TOP + (_HEIGHT - _TOP - _BOTTOM) * (1 - value / top)

    parts, x = _time_axis(span, _LEFT, _HEIGHT)
    for value in (top * quarter / 4 for quarter in range(5)):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(value):.1f}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y(value) + 4:.1f}" text-anchor="end">{label(value)}</text>')
    for number, steps in enumerate(lines.values()):
        turns = "".join(f"H{x(time):.1f}V{y(value):.1f}" for time, value in steps[1:])
        parts.append(
            f'<path class="line c{number % _COLOURS}" d="M{_LEFT} {y(steps[0][1]):.1f}{turns}H{x(span):.1f}"/>'
        )
    return _figure(title, parts, _HEIGHT, {name: f"c{number % _COLOURS}" for number, name in enumerate(lines)})


def timeline(title: str, jobs: Sequence[Outcome], span: int) -> str:
    height = _TOP + _ROW * len(jobs) + _BOTTOM
    parts, x = _time_axis(span, _LEFT_OF_NAMES, height)
    for row, job in enumerate(jobs):
        top, name = _TOP + row * _ROW, job["job"]
        short = name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]
        parts.append(f'<text x="{_LEFT_OF_NAMES - 6}" y="{top + 12}" text-anchor="end">{escape(short)}</text>')
        end = span if job["ended"] is None else job["ended"]
        start = end if job["started"] is None else job["started"]
        for style, since, until in (("c1", job["created"], start), ("c0", start, end)):
            if until > max(since, 0):
                left, said = x(max(since, 0)), f"<title>{escape(name)}: {duration(until - since)}</title>"
                size = f'width="{max(x(until) - left, 1):.1f}" height="{_ROW - 5}"'
                parts.append(f'<rect class="{style}" x="{left:.1f}" y="{top + 2}" {size}>{said}</rect>')
    return _figure(title, parts, height, {"waiting for its first start": "c1", "from then to its end": "c0"})


def bars(title: str, values: dict[str, float], top: float, label: Callable[[float], str]) -> str:
    parts, room = [], _WIDTH - _LEFT_OF_NAMES - 2 * _RIGHT
    for row, (name, value) in enumerate(values.items()):
        y, width = _TOP + row * (_ROW + 4), room * value / top
        parts.append(
            f'<text x="{_LEFT_OF_NAMES - 6}" y="{y + 13}" text-anchor="end">{escape(name[-_LONGEST_NAME:])}</text>'
        )
        parts.append(f'<rect class="track" x="{_LEFT_OF_NAMES}" y="{y}" width="{room}" height="{_ROW}"/>')
        parts.append(f'<rect class="c0" x="{_LEFT_OF_NAMES}" y="{y}" width="{width:.1f}" height="{_ROW}"/>')
        parts.append(f'<text x="{_LEFT_OF_NAMES + room + 6}" y="{y + 13}">{label(value)}</text>')
    return _figure(title, parts, 2 * _TOP + len(values) * (_ROW + 4), {})


def _time_axis(span: int, left: int, height: int) -> tuple[list[str], Callable[[float], float]]:
    def x(time: float) -> float:
        return left + (_WIDTH - left - _RIGHT) * time / span

    days = 86400 * math.ceil(span / 86400 / _MOST_TICKS)
    step = next((each for each in _TIME_STEPS if span <= each * _MOST_TICKS), days)
    parts = []
    for time in range(0, span + 1, step):
        parts.append(f'<path class="grid" d="M{x(time):.1f} {_TOP}V{height - _BOTTOM}"/>')
        parts.append(f'<text x="{x(time):.1f}" y="{height - 7}" text-anchor="middle">{duration(time)}</text>')
    return parts, x


def _figure(title: str, parts: list[str], height: int, legend: dict[str, str]) -> str:
    keys = "".join(f'<span><i class="{style}"></i>{escape(name)}</span>' for name, style in legend.items())
    picture = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
    return f"<figure><figcaption><h2>{escape(title)}</h2>{keys}</figcaption>{picture}</figure>"
