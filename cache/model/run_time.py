"""What is known of how long a job runs."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from cache.model.queue import QueueId

_SHORTEST = 10  # seconds
_WORTH_AN_OVERRUN, _WORTH_A_STATED_OVERRUN = 1200, 300
"""The typical run, in seconds, at which an overrun weighs as much as the gap. Where run times are stated, enough other
jobs are sure to fit, so caution costs less."""


class JobClass(NamedTuple):
    """What jobs with similar run times have in common."""

    user: str
    queue: QueueId
    stem: str
    size: tuple[int, int]
    """Its pods, and its accelerators or else its CPU."""
    stated: int | None


class RunTime(NamedTuple):
    stated: int | None = None
    """An upper bound."""
    samples: Sequence[int] = ()
    """What jobs like it took, the shortest first."""
    is_own: bool = False
    """Whether those jobs were its user's."""

    def quantile(self, part: float, elapsed: float = 0) -> float | None:
        """Return the time within which this part of such jobs end, of those that last longer than `elapsed`.

        A job that has outlived every sample is expected to last as long again. None if nothing is known."""
        if self.stated is not None and elapsed > self.stated:
            return None
        if not self.samples:
            return self.stated
        longer = self.samples[bisect_right(self.samples, elapsed) :]
        # Powers of two keep the answer the same for a while, so that reservations do not move with the clock.
        seconds = (
            longer[min(int(part * len(longer)), len(longer) - 1)] if longer else 2 << int(elapsed + 60).bit_length()
        )
        return min(seconds, self.stated or seconds)

    @property
    def safe_gap(self) -> float | None:
        """A gap that it hardly ever overruns: twice its longest sample, within its stated run time."""
        return min(2 * self.samples[-1], self.stated or math.inf) if self.samples else self.stated

    @property
    def least_gap(self) -> float | None:
        """The shortest gap that it may be backfilled into, which is at least its shortest sample.

        The gap must outweigh the expected overrun. A short job gains most from an early start, so its overrun weighs
        less."""
        if not self.samples:
            return self.stated
        worth = _WORTH_A_STATED_OVERRUN if self.stated else _WORTH_AN_OVERRUN
        weight, count = math.sqrt(self.typical / worth), len(self.samples)
        # Each solves gap = weight * mean overrun, on the assumption that so many of the longest samples overrun.
        totals = enumerate(accumulate(reversed(self.samples)), 1)
        gap = max(self.samples[0], *(weight * total / (count + weight * overrun) for overrun, total in totals))
        return min(gap, self.stated or gap)

    @property
    def typical(self) -> float:
        """The harmonic mean, which short runs dominate as they do the slowdown. 0 if nothing has been learned."""
        capped = (max(_SHORTEST, min(each, self.stated or each)) for each in self.samples)
        return len(self.samples) / sum(1 / each for each in capped) if self.samples else 0


UNKNOWN = RunTime()
