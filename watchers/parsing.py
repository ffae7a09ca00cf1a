"""Counts the values in JSON and YAML before they are built. Three bytes of text can become a hundred in memory."""

from collections.abc import Iterable

import yaml


class TooManyError(ValueError):
    def __init__(self, event: yaml.Event, cause: str) -> None:
        super().__init__(cause)
        self.line = event.start_mark.line + 1 if event.start_mark else 1


def count_marks(content: bytes, marks: Iterable[bytes] = (b",", b"[", b"{")) -> int:
    """Return an upper bound on the values in JSON, each of which follows one of these marks.

    Those in strings count too."""
    return sum(map(content.count, marks))


def check_yaml(text: str | bytes, most_values: int, deepest: int) -> None:
    """Raise TooManyError if the document would be too large or too deep with its aliases written out."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = most_values  # Until it closes, an alias to it is a cycle.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else isinstance(event, yaml.NodeEvent)
        if len(opened) > deepest:
            raise TooManyError(event, f"nested over {deepest} deep")
        if total > most_values:
            raise TooManyError(event, f"over {most_values:,} values, with aliases expanded")


def slip_at(text: str, line: int) -> str:
    """Return a clause to add to the syntax error at this line, counted from 1, or nothing. It never quotes the text."""
    wrong = "".join(text.split("\n", line)[line - 1 : line]).lstrip(" ")
    if wrong.startswith("\t"):
        return "; indent with spaces, not tabs"
    if wrong.startswith("```"):
        return "; remove the Markdown fence"
    return "; the file has no-break spaces, which YAML does not take for spaces" if "\xa0" in text else ""
