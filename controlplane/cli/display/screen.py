"""Standard output: styled and wrapped on a terminal, plain in a pipe. No text can pass for an escape."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from controlplane.telemetry.logs import printable

NONE = "-"

_ASCII = str.maketrans({"├": "|", "└": "`", "─": "-", "│": "|", "█": "#", "░": "."})
_GAP = "   "


class Style(StrEnum):
    PLAIN = ""
    BOLD = "1"
    DIM = "2"
    BAD = "31"
    GOOD = "32"
    WARNING = "33"


class Styled(NamedTuple):
    text: str
    style: Style = Style.PLAIN


Cell = str | Styled


class Screen:
    def __init__(self) -> None:
        self.terminal = sys.stdout.isatty()
        term = os.environ.get("TERM")
        # Windows' older console shows escapes as they are.
        capable = term != "dumb" and (sys.platform != "win32" or bool(term or os.environ.get("WT_SESSION")))
        self._colours = self.terminal and capable and not os.environ.get("NO_COLOR")
        self._width = max(40, min(shutil.get_terminal_size().columns, 120))
        self._encoding = sys.stdout.encoding or "utf-8"

    def data(self, answer: object, form: str) -> None:
        """Print the answer as JSON or YAML, in ASCII, in which both formats escape all that a terminal would act on."""
        if form == "json":
            print(json.dumps(answer, indent=2))
            return
        import yaml

        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        # Through JSON, so that no part is shared and written as an alias.
        print(yaml.dump(json.loads(json.dumps(answer)), Dumper=dumper, sort_keys=False, width=2**20), end="")

    def line(self, *cells: Cell) -> None:
        text = "".join(map(self._painted, cells)).rstrip(" ")
        if not self._encoding.lower().startswith("utf"):
            text = text.translate(_ASCII).encode(self._encoding, "backslashreplace").decode(self._encoding)
        print(text)

    def paragraph(self, cell: Cell, lead: Cell = "") -> None:
        """Print a wrapped paragraph. Its further lines start below the end of `lead`."""
        text, style = _clean(cell)
        indent = len(_clean(lead).text)
        lines = [text]
        if self.terminal and indent + len(text) > self._width:
            lines = textwrap.wrap(text, max(20, self._width - indent), break_long_words=False, break_on_hyphens=False)
        for index, line in enumerate(lines):
            self.line(" " * indent if index else lead, Styled(line, style))

    def section(self, label: str, entries: Iterable[Cell], indent: int = 14) -> None:
        """Print the entries beside their label, or nothing if there are none."""
        for index, entry in enumerate(entries):
            self.paragraph(entry, Styled(f"  {'' if index else label}".ljust(indent), Style.BOLD))

    def table(self, headers: Sequence[str], rows: Sequence[Sequence[Cell]], *, headed: bool = True) -> None:
        head = [[Styled(header, Style.BOLD) for header in headers]] if headed else []
        for cells in _padded([*head, *rows]):
            self.line(*cells)

    def _painted(self, cell: Cell) -> str:
        text, style = _clean(cell)
        return f"\x1b[{style}m{text}\x1b[0m" if self._colours and style and text.strip() else text


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a small table with no head, without its empty columns."""
    columns = [column for column in zip(*rows, strict=True) if any(column)]
    return ["".join(cell.text for cell in cells).rstrip() for cells in _padded([*zip(*columns, strict=True)])]


def _padded(rows: Sequence[Sequence[Cell]]) -> Iterable[list[Styled]]:
    cleaned = [[_clean(cell) for cell in row] for row in rows]
    widths = [max(len(cell.text) for cell in column) for column in zip(*cleaned, strict=True)]
    for *cells, last in cleaned:
        padded = (Styled(text.ljust(width) + _GAP, style) for (text, style), width in zip(cells, widths, strict=False))
        yield [*padded, last]


def _clean(cell: Cell) -> Styled:
    return Styled(printable(cell)) if isinstance(cell, str) else Styled(printable(cell.text), cell.style)
