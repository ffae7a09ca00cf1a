"""Turns the signals that ask a command to end into a cancellation, so that its sandbox is cleaned up."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


def run_until_interrupted(work: Coroutine[Any, Any, None]) -> None:
    """Run the work like `asyncio.run`, but return quietly after Ctrl-C, SIGTERM or the loss of the terminal."""

    async def guarded() -> None:
        task = asyncio.create_task(work)

        def interrupt() -> None:
            # Only once: an impatient second Ctrl-C must not cut the clean-up short.
            if not task.cancelling():
                task.cancel()

        # Windows has neither handlers nor SIGHUP, and must get as far as being told that it has no sandbox.
        with suppress(NotImplementedError):
            for name in ("SIGINT", "SIGTERM", "SIGHUP"):
                asyncio.get_running_loop().add_signal_handler(signal.Signals[name], interrupt)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(guarded())
