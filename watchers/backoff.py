"""Waits that grow while something keeps failing."""

import random


class Backoff:
    """Doubles from `first` to `cap`. Jitter takes up to half off each wait, so that retries do not fall in step."""

    __slots__ = ("_cap", "_first", "_next", "_rng")

    def __init__(self, first: float = 0.1, cap: float = 3.0, rng: random.Random | None = None) -> None:
        self._first = self._next = min(first, cap)
        self._cap = cap
        self._rng = rng

    def next(self) -> float:
        """Seconds to wait before the next try."""
        longest, self._next = self._next, min(self._next * 2, self._cap)
        return longest * (self._rng or random).uniform(0.5, 1.0)

    def reset(self) -> None:
        self._next = self._first
