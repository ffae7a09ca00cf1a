"""Which nodes were charged last, so that what is worked out for all nodes can be mended for those alone."""

_LONGEST = 4096


class RowLog:
    def __init__(self) -> None:
        self._rows: list[int] = []
        self.end = 0
        """A mark for `since`."""

    def note(self, row: int) -> None:
        self._rows.append(row)
        self.end += 1
        if len(self._rows) > _LONGEST:
            del self._rows[: _LONGEST // 2]

    def restart(self) -> None:
        """Start the log anew, after a change that may concern every row."""
        self._rows.clear()
        self.end += 1

    def since(self, mark: int) -> set[int] | None:
        """Return the rows that have changed since `mark`, or None if any may have."""
        first = len(self._rows) - (self.end - mark)
        return set(self._rows[first:]) if first >= 0 else None
