"""Waiting for a state instead of sleeping."""

import asyncio
import inspect
import time


async def eventually(check, what, seconds=30):
    """Calls `check`, plain or async, until its result is true, and returns that result."""
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        if time.monotonic() > deadline:
            raise AssertionError(f"not within {seconds:g} s: {what} (last seen: {result!r})")
        await asyncio.sleep(0.05)
