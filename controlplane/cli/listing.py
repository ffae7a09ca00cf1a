"""What the commands that print a table have in common."""

import argparse
import csv
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

from controlplane.cli import asking
from controlplane.cli.display.screen import NONE, Cell, Screen
from controlplane.telemetry.logs import printable
from watchers.api.protocol import Object

Row = dict[str, Cell]
"""By the column's heading. Every row of a table has the same columns."""


def show_list(
    options: argparse.Namespace,
    answer: Object,
    *,
    name: Callable[[Object], str],
    rows: Callable[[list[Object]], Sequence[Row]],
    if_empty: str,
) -> None:
    screen, items = Screen(), answer["items"]
    if options.output in ("json", "yaml"):
        screen.data(answer, options.output)
    elif options.output == "name":
        for item in items:
            screen.line(name(item))
    elif items:
        table = rows(items)
        screen.table([*table[0]], [[*row.values()] for row in table], headed=not options.no_headers)
    else:
        asking.tell(if_empty)


def or_none(value: object) -> str:
    """Return the value as a table's cell. No cell is empty, so that awk can count them."""
    return NONE if value is None or value == "" else str(value)


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]], *, headed: bool) -> None:
    """Write rows whose texts a spreadsheet cannot take for formulas."""

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([map(cell, columns)] if headed else [])
    writer.writerows([cell(row.get(name)) for name in columns] for row in rows)
