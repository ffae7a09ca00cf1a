"""Long work as a generator that yields wherever it may be interrupted.

The state may change at each of those points."""

import asyncio
import heapq
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
Steps = Generator[None, None, T]

_SLICE = 0.004  # seconds
_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


def chunks(items: Iterable[T], size: int = 256) -> Iterator[list[T]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


def in_order(items: Iterable[T], key: Callable[[T], Any]) -> Steps[list[T]]:
    """Sort the items, in steps."""
    runs, merged = [], list[T]()
    for chunk in chunks(items, 2048):
        runs.append(sorted(chunk, key=key))
        yield
    for chunk in chunks(heapq.merge(*runs, key=key), 1024):
        merged += chunk
        yield
    return merged


def at_once(steps: Steps[T]) -> T:
    """Run all the steps with no pause, as a process may that does nothing else."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


async def paced(steps: Steps[T]) -> T:
    """Run the steps in slices, yielding to the event loop. All callers together get one slice of each round."""
    turn = _turns.setdefault(asyncio.get_running_loop(), asyncio.Lock())
    while True:
        async with turn:
            until = time.perf_counter() + _SLICE
            try:
                while time.perf_counter() < until:
                    next(steps)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            await asyncio.sleep(0)
