"""What the commands that print a table have in common."""

import argparse
from collections.abc import Callable, Sequence

from controlplane.cli import asking
from controlplane.cli.display.screen import NONE, Cell, Screen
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
    """No cell is empty, so that awk can count them."""
    return NONE if value is None or value == "" else str(value)
