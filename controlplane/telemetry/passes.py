"""The last wakes of each line, for the jobs in it whose turn did not come."""

from cache.backlog.equivalence_class import EquivalenceClass
from cache.backlog.job_events import Event, Moment
from controlplane.telemetry.story import counted

_KEPT = 8


class LineWakes:
    def __init__(self) -> None:
        self.by_class: dict[EquivalenceClass, dict[int, tuple[float, str]]] = {}
        """The time and the cause of each, by its number."""

    def note(self, eq_class: EquivalenceClass, now: float) -> None:
        if eq_class.woken_by:
            kept = self.by_class.setdefault(eq_class, {})
            kept.setdefault(eq_class.wakes, (now, eq_class.woken_by))
            if len(kept) > _KEPT:
                del kept[next(iter(kept))]

    def left(self, eq_class: EquivalenceClass) -> None:
        """By a job that has caught up with it."""
        if not eq_class.jobs:
            self.by_class.pop(eq_class, None)

    def count_at(self, eq_class: EquivalenceClass, time: float) -> int:
        return max((number for number, (then, _) in self.by_class.get(eq_class, {}).items() if then <= time), default=0)

    def passed(self, eq_class: EquivalenceClass, after: int, through: int, now: float) -> Moment:
        """One moment for these wakes, at the time of the last."""
        time, cause = self.by_class.get(eq_class, {}).get(through, (now, eq_class.woken_by))
        text = f"jobs like it were woken {counted(through - after, 'time')}, and its turn did not come"
        return Moment(time, Event.PASSED, f"{text}; last cause: {cause}" if cause else text)
