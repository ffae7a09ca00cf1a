"""Refusals, and how often callers may ask."""

import math
from collections.abc import Hashable

from controlplane.runtime.pulse import now

_MOST_CALLERS = 4096


class RefusedError(Exception):
    def __init__(self, status: int, text: str, retry_after: float = 0) -> None:
        super().__init__(text)
        self.status, self.retry_after = status, math.ceil(retry_after)


class Rate:
    """A rate limit for each caller: `burst` at once, and then one in `every` seconds."""

    def __init__(self, what: str, burst: int, every: float) -> None:
        self._what, self._every, self._credit = what, every, (burst - 1) * every
        self._paid_until: dict[Hashable, float] = {}

    def spend(self, caller: Hashable = None) -> None:
        paid_until = max(self._paid_until.get(caller, 0), now())
        if (early := paid_until - now() - self._credit) > 0:
            raise RefusedError(429, f"too many {self._what}: try again in {math.ceil(early)} s", early)
        self._paid_until.pop(caller, None)
        self._paid_until[caller] = paid_until + self._every
        if len(self._paid_until) > _MOST_CALLERS:
            del self._paid_until[next(iter(self._paid_until))]
