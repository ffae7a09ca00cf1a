"""The outcome as one HTML file, with no script and nothing to fetch."""

import math
from collections import Counter
from collections.abc import Iterator
from html import escape

from controlplane.cli.simulation.plots import bars, step_plot, timeline
from controlplane.cli.simulation.tables import Outcome, Table, headline, jobs_table, tables_of

_MOST_ROWS, _OPEN_ROWS, _MOST_BARS = 2000, 25, 60
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Rouse simulation</title>
<style>
:root { color-scheme: light dark; --faint: #8883; --muted: #808894 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 960px; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 } h2 { display: inline; font-size: 1.1rem; margin-right: 1rem }
figure, details { margin: 1.6rem 0 } summary { cursor: pointer } details div { overflow-x: auto }
small, th, figcaption span { color: var(--muted); font-size: .85rem } figcaption span { margin-right: 1rem }
i { display: inline-block; width: .7em; height: .7em; margin-right: .35em; background: var(--c) }
table { border-collapse: collapse; width: 100%; margin-top: .4rem; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .25rem 1rem .25rem 0; border-bottom: 1px solid var(--faint) }
text { fill: currentColor; font-size: 12px } rect { fill: var(--c) } .track { --c: var(--faint) }
.grid { stroke: var(--faint) } .line { fill: none; stroke: var(--c); stroke-width: 2 }
.c0 { --c: #2f7ed8 } .c1 { --c: #e69f00 } .c2 { --c: #009e73 }
.c3 { --c: #cc79a7 } .c4 { --c: #d55e00 } .c5 { --c: #888 }
</style>
<h1>Rouse simulation</h1>
"""


def page_of(outcome: Outcome) -> str:
    lead = f"<small>Times count from {outcome['start']}</small><p>{escape(headline(outcome))}</p>"
    notes = "".join(f"<li>{escape(note)}</li>" for note in outcome["notes"])
    tables = sorted((*tables_of(outcome), jobs_table(outcome)), key=lambda table: table.title == "Placed")
    return _HEAD + "\n".join(
        (lead, f"<ul>{notes}</ul>" if notes else "", *_plots(outcome), *map(_table, tables), "</html>\n")
    )


def _plots(outcome: Outcome) -> Iterator[str]:
    span, use, waiting = outcome["duration"], outcome["series"]["use"], outcome["series"]["waiting"]
    top = max([1, *(each["peak"] for each in outcome["utilisation"].values())])
    if use and span:
        yield step_plot("Share of the nodes in use", use, span, top, "{:.0%}".format)
    elif use:
        yield bars(
            "Share of the nodes in use", {name: steps[-1][1] for name, steps in use.items()}, top, "{:.0%}".format
        )
    if span and any(number for _, number in waiting):
        most = 4 * math.ceil(max(number for _, number in waiting) / 4)
        yield step_plot("Backlog", {"jobs that have not started yet": waiting}, span, most, "{:,.0f}".format)
    if reasons := Counter(each["reason"] for each in outcome["waiting"].values()):
        yield bars("Why jobs wait at the end", dict(reasons.most_common()), reasons.total(), "{:,.0f}".format)
    if span and (jobs := [job for job in outcome["jobs"] if job["state"] != "skipped"]):
        longest = sorted(jobs, key=lambda job: job["created"] - span if job["wait"] is None else -job["wait"])[
            :_MOST_BARS
        ]
        title = "Timeline" if len(jobs) <= _MOST_BARS else f"The {_MOST_BARS} jobs that waited longest"
        yield timeline(title, sorted(longest, key=lambda job: job["created"]), span)


def _table(table: Table) -> str:
    heads = "".join(f"<th>{head}</th>" for head in table.heads)
    rows = "\n".join(
        f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in table.rows[:_MOST_ROWS]
    )
    size = len(table.rows)
    count = f"{size:,}" if size <= _MOST_ROWS else f"the first {_MOST_ROWS:,} of {size:,}; -o json lists them all"
    summary = f"<summary><h2>{table.title}</h2><small>{count}</small></summary>"
    return (
        f"<details{' open' * (size <= _OPEN_ROWS)}>{summary}<div><table><tr>{heads}</tr>{rows}</table></div></details>"
    )
