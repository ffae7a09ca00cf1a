"""The outcome for a terminal."""

from controlplane.cli.simulation.tables import Outcome, Table, headline, tables_of
from controlplane.telemetry.logs import printable

_MOST_ROWS = 30


def text_of(outcome: Outcome) -> str:
    notes = "\n".join(f"Note: {printable(note)}" for note in outcome["notes"])
    return "\n\n".join(filter(None, (*map(_table, tables_of(outcome)), notes, headline(outcome))))


def _table(table: Table) -> str:
    rows = [tuple(map(str.upper, table.heads)), *(tuple(map(printable, row)) for row in table.rows[:_MOST_ROWS])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if (more := len(table.rows) - _MOST_ROWS) > 0:
        lines.append(f"  and {more:,} more; -o json lists them all")
    return "\n".join((table.title, *lines))
