"""A QueuePolicy: limits and a budget for a queue of any dialect."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from cache.model.resources import Resources
from cache.model.terms import Terms

Period = Literal["day", "week", "month"]


class QueuePolicy(NamedTuple):
    name: str = ""
    default_run_time: int | None = None
    """The limit of work that states none. Where there is one, stated run times are enforced too."""
    max_run_time: int | None = None
    min_run_time: int | None = None
    """For so long work is not preempted."""
    per_user: Resources = ()
    """Zero amounts are kept."""
    max_waiting: int | None = None
    period: Period = "month"
    hours: tuple[tuple[str, float], ...] = ()
    """Its budget, in the units of `Resources`."""
    priority_classes: tuple[str, ...] = ()

    def objection(self, terms: Terms) -> str:
        """Return why work with these terms may not start, or the empty string."""
        if self.max_run_time and (terms.run_time or 0) > self.max_run_time:
            return f"QueuePolicy {self.name}: its run time is above runTime.max, {self.max_run_time / 3600:g} h"
        if self.priority_classes and terms.priority_class not in ("", *self.priority_classes):
            return f"QueuePolicy {self.name}: its priority class is not one of {', '.join(self.priority_classes)}"
        return ""

    def under(self, parent: "QueuePolicy") -> "QueuePolicy":
        """Return the policy with the run times and classes of the queue above, where it states none."""
        most = min(filter(None, (self.max_run_time, parent.max_run_time)), default=None)
        default = self.default_run_time or parent.default_run_time
        return self._replace(
            name=self.name or parent.name,
            default_run_time=min(filter(None, (default, most)), default=None),
            max_run_time=most,
            min_run_time=self.min_run_time or parent.min_run_time,
            max_waiting=parent.max_waiting if self.max_waiting is None else self.max_waiting,
            priority_classes=self.priority_classes or parent.priority_classes,
        )


NO_POLICY = QueuePolicy()


def period_around(time: float, period: Period) -> tuple[float, float]:
    """Return the start and the end of the calendar period, in UTC. A week begins on Monday."""
    day = datetime.fromtimestamp(time, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if period == "month":
        start = day.replace(day=1)
        return start.timestamp(), (start + timedelta(days=32)).replace(day=1).timestamp()
    start = day - timedelta(days=day.weekday() if period == "week" else 0)
    return start.timestamp(), (start + timedelta(days=7 if period == "week" else 1)).timestamp()
