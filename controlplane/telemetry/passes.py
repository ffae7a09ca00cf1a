"""The last wakes of each line, for the jobs in it whose turn did not come."""

from cache.backlog.backlog import Line
from cache.backlog.job_events import Event, Moment
from controlplane.telemetry.story import counted

_KEPT = 8


class LineWakes:
    def __init__(self) -> None:
        self.by_line: dict[Line, dict[int, tuple[float, str]]] = {}
        """The time and the cause of each, by its number."""

    def note(self, line: Line, now: float) -> None:
        if line.woken_by:
            kept = self.by_line.setdefault(line, {})
            kept.setdefault(line.wakes, (now, line.woken_by))
            if len(kept) > _KEPT:
                del kept[next(iter(kept))]

    def left(self, line: Line) -> None:
        """By a job that has caught up with it."""
        if not line.jobs:
            self.by_line.pop(line, None)

    def count_at(self, line: Line, time: float) -> int:
        return max((number for number, (then, _) in self.by_line.get(line, {}).items() if then <= time), default=0)

    def passed(self, line: Line, after: int, through: int, now: float) -> Moment:
        """One moment for these wakes, at the time of the last."""
        time, cause = self.by_line.get(line, {}).get(through, (now, line.woken_by))
        text = f"jobs like it were woken {counted(through - after, 'time')}, and its turn did not come"
        return Moment(time, Event.PASSED, f"{text}; last cause: {cause}" if cause else text)
