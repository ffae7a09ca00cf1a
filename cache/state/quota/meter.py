"""Adds up what work uses, in resource-seconds for each day, queue, namespace and user.

Every replica sees the same work. Each day's totals say up to which time they count, and a replica adds only what was
used after that time, so nothing is counted twice whichever replica stores them.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from cache.model.queue import JOBS, Demand, QueueId, without_limits
from cache.model.resources import PODS, Resources, resources

DAY = 86400
KEPT_DAYS = 400
_MOST_CHANGES = 100_000

Payer = tuple[QueueId, str, str]
"""A queue, a namespace and a user, of which the first and the last may be empty."""
Totals = dict[Payer, dict[str, float]]


class Day(NamedTuple):
    until: float
    """The Unix time up to which it counts."""
    totals: Totals


class Meter:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.days: dict[int, Day] = {}
        """By the Unix time of their start, in UTC."""
        self.until = 0.0
        """Up to when `days` count, or 0 before any is known."""
        self.is_stored = False
        """Whether the bookkeeper stores the days. Otherwise the meter closes them itself."""
        self._running: dict[str, tuple[Payer, Resources]] = {}
        self._rates: dict[Payer, Counter[str]] = {}
        """What was in use at `until`."""
        self._changes: list[tuple[float, Payer, Resources, int]] = []
        self._by_queue: dict[tuple[QueueId, str], list[float]] = {}
        """For each resource of a queue, what is in use, and the sum of each change times when it happened."""
        self._closed: dict[float, Counter[tuple[QueueId, str]]] = {}

    def put(self, uid: str, payer: Payer, demand: Demand, started: float) -> None:
        """Count work from its start, which may be before this replica's, or else from this change."""
        new = payer, _metered(demand)
        if (old := self._running.get(uid)) != new:
            self.remove(uid)
            self._running[uid] = new
            self._change(self._clock() if old else min(started, self._clock()), *new, 1)

    def remove(self, uid: str) -> None:
        if old := self._running.pop(uid, None):
            self._change(self._clock(), *old, -1)

    def advance(self, now: float) -> None:
        if (not self.is_stored and now >= self.until + 3600) or len(self._changes) > _MOST_CHANGES + len(self._running):
            for start, day in list(self.up_to(now)):
                self.put_day(start, day)

    def up_to(self, now: float) -> Iterator[tuple[int, Day]]:
        """Yield, in order, each day from `until` to now with what it lacks added."""
        since = self.until or min((time for time, *_ in self._changes), default=now)
        for start in range(int(max(since, now - KEPT_DAYS * DAY) // DAY * DAY), int(now) + 1, DAY):
            begin, end = max(since, start), min(now, start + DAY)
            totals = {payer: dict(used) for payer, used in self.days.get(start, Day(0, {})).totals.items()}
            uses = [(begin, payer, tuple(rate.items()), 1) for payer, rate in self._rates.items()]
            for time, payer, amounts, sign in (*uses, *self._changes):
                for name, amount in amounts if time < end else ():
                    used = totals.setdefault(payer, {})
                    used[name] = used.get(name, 0) + sign * amount * (end - max(time, begin))
            yield (
                start,
                Day(end, {payer: used for payer, used in totals.items() if any(n >= 0.5 for n in used.values())}),
            )

    def put_day(self, start: int, day: Day | None) -> None:
        """Take in a day as it is stored, and drop the changes that it covers."""
        self._closed = {}
        if day is None:
            self.days.pop(start, None)
            return
        self.days[start] = day
        if day.until > self.until:
            self.until, changes, self._changes, self._by_queue = day.until, self._changes, [], {}
            rates, self._rates = self._rates, {}
            for payer, rate in rates.items():
                self._change(0, payer, resources(rate), 1)
            for change in changes:
                self._change(*change)

    def spent(self, queues: Collection[QueueId], resource: str, since: float, now: float) -> tuple[float, float]:
        """Return the resource-seconds that these queues have used since the start of a day, and what they use now."""
        if since not in self._closed:
            closed = self._closed[since] = Counter()
            for day in (day for start, day in self.days.items() if start >= since):
                for (queue, _, _), used in day.totals.items():
                    closed.update({(queue, name): round(amount) for name, amount in used.items()})
        sums = [self._by_queue.get((queue, resource), (0, 0)) for queue in queues]
        rate, moments = sum(each[0] for each in sums), sum(each[1] for each in sums)
        begin = self.until
        if 0 < self.until < since:  # The day before is still open, and what it used does not count.
            begin, changes = since, (each for each in self._changes if each[0] > since and each[1][0] in queues)
            moments = sum(sign * dict(used).get(resource, 0) * (time - since) for time, _, used, sign in changes)
        return sum(self._closed[since][queue, resource] for queue in queues) + rate * (now - begin) - moments, rate

    def _change(self, time: float, payer: Payer, amounts: Resources, sign: int) -> None:
        if time > self.until:
            self._changes.append((time, payer, amounts, sign))
        else:
            rate = self._rates.setdefault(payer, Counter())
            rate.update({name: sign * amount for name, amount in amounts})
            if not any(rate.values()):
                del self._rates[payer]
        for name, amount in amounts if payer[0] else ():
            sums = self._by_queue.setdefault((payer[0], name), [0, 0])
            sums[0] += sign * amount
            sums[1] += sign * amount * max(0, time - self.until)


@lru_cache(maxsize=4096)
def _metered(demand: Demand) -> Resources:
    total = Counter[str]()
    for flavor_resource, amount in without_limits(demand):
        total[flavor_resource[1]] += amount * (flavor_resource != JOBS and flavor_resource[1] != PODS)
    return resources(total)
