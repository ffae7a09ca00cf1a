"""Waits that grow while something keeps failing."""

import random


class Backoff:
    """Waits that double from `first` to `cap`, in seconds."""

    __slots__ = ("_cap", "_failures", "_first", "_rng")

    def __init__(self, first: float = 0.1, cap: float = 3.0, rng: random.Random | None = None) -> None:
        self._first, self._cap, self._rng, self._failures = first, cap, rng, 0

    def after(self, earlier_failures: int) -> float:
        """Return the wait after a failure, for a caller that counts failures itself."""
        return min(self._first * 2.0 ** min(earlier_failures, 32), self._cap)

    def next(self) -> float:
        """Count a failure and return the wait. Jitter takes up to half off, so that retries do not fall in step."""
        self._failures += 1
        return self.after(self._failures - 1) * (self._rng or random).uniform(0.5, 1.0)

    def reset(self) -> None:
        self._failures = 0
