"""Fits the range of an estimated start to how far off recent estimates were.

A forecast knows nothing of the jobs that are yet to come, and how often those overtake a waiting job differs
from cluster to cluster."""

import math
from collections import deque
from collections.abc import Container
from statistics import fmean

import numpy as np

from cache.model.gang import JobKey
from controlplane.planning.forecast import Estimate

_QUANTILES = 0.02, 0.88  # Late starts have a long tail, so leaving out more of them gives the narrower range.
_LEAST_ERRORS, _MOST_ERRORS = 50, 2000
_MOST_OF_A_JOB, _SECONDS_BETWEEN = 32, 600
_OFFSET = 1800
"""Seconds added to a wait before it is compared, so that one minute for two is not as far off as one day for two."""


def _scaled(wait: float) -> float:
    return math.log(max(wait, 0) + _OFFSET)


def _wait(scaled: float) -> float:
    return max(math.exp(scaled) - _OFFSET, 0)


class Calibration:
    def __init__(self) -> None:
        self._open: dict[JobKey, deque[tuple[float, float]]] = {}
        """For each waiting job, when estimates were made and the scaled waits that they expected."""
        self._errors: deque[float] = deque(maxlen=_MOST_ERRORS)

    def fit(self, estimates: dict[JobKey, Estimate], now: float) -> dict[JobKey, Estimate]:
        """Return the estimates with an expected start, and with the measured range once there is one."""
        errors = np.quantile(self._errors, _QUANTILES).tolist() if len(self._errors) >= _LEAST_ERRORS else []
        fitted = dict(estimates)
        for key, estimate in estimates.items():
            earliest, latest = estimate.earliest, estimate.latest
            if earliest is not None and latest is not None:
                expected = fmean(_scaled(start - now) for start in estimate.with_overtaking or (earliest, latest))
                self._note(key, now, expected)
                if errors:
                    earliest = now + _wait(expected + min(errors[0], 0))
                    latest = now + _wait(expected + max(errors[1], 0))
                start = min(max(now + _wait(expected), earliest), latest)
                fitted[key] = estimate._replace(earliest=earliest, latest=latest, expected=start)
        return fitted

    def note_start(self, key: JobKey, now: float) -> None:
        self._errors += (_scaled(now - made) - expected for made, expected in self._open.pop(key, ()))

    def keep_only(self, waiting: Container[JobKey]) -> None:
        self._open = {key: made for key, made in self._open.items() if key in waiting}

    def _note(self, key: JobKey, now: float, expected: float) -> None:
        made = self._open.setdefault(key, deque(maxlen=_MOST_OF_A_JOB))
        if not made or now - made[-1][0] >= _SECONDS_BETWEEN:
            made.append((now, expected))
