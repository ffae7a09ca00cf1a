"""Two queues for the workers, so that a tenant whose binds hang cannot occupy all of them."""

import asyncio
from typing import Generic, TypeVar

from cache.heap import KeyedHeap, pop_due
from controlplane.runtime.pulse import now

T = TypeVar("T")

_TROUBLED_FOR = 120.0  # longer than the longest back-off, after which the same pods come again


class Lanes(Generic[T]):
    def __init__(self) -> None:
        self.fast = asyncio.Queue[T]()
        """First tries. Admission waits for this one."""
        self.slow = asyncio.Queue[T]()
        """Further tries, and all the work of a namespace in which a bind has hung and none succeeded since."""
        self._troubled = KeyedHeap[str, float]()

    def is_troubled(self, namespace: str) -> bool:
        if self._troubled:
            pop_due(self._troubled, now())
        return namespace in self._troubled

    def note(self, namespace: str, *, failed: bool) -> None:
        if failed:
            self._troubled.put(namespace, now() + _TROUBLED_FOR)
        else:
            self._troubled.discard(namespace)
