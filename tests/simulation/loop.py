"""An event loop in virtual time that runs several processes, each of which can be frozen."""

import asyncio
import contextvars
import heapq
import itertools

PROCESS = contextvars.ContextVar("process", default=None)
"""Tasks and timers inherit it. While its `held` is a list, their callbacks are put there instead of being run."""

_MOST_STEPS_AT_ONE_TIME = 100_000


class Loop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.errors = []
        self._timers = []
        self._order = itertools.count()
        self._outside = contextvars.Context()
        self._steps = 0

    def time(self):
        return self.now

    def wall(self):
        return 1_000_000 + self.now

    def call_at(self, when, callback, *args, context=None):
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._order), timer))
        return timer

    def after(self, seconds, callback, *args):
        """A timer that belongs to no process."""
        return self.call_at(self.now + seconds, callback, *args, context=self._outside)

    def resume(self, handles):
        self._ready.extend(handles)

    def call_exception_handler(self, context):
        self.errors.append(context.get("exception") or AssertionError(context["message"]))

    def _run_once(self):
        ready = self._ready
        while not ready:
            when, _, timer = heapq.heappop(self._timers)
            if not timer._cancelled:
                if when > self.now:
                    self.now, self._steps = when, 0
                ready.append(timer)
        while ready:
            handle = ready.popleft()
            process = handle._context.get(PROCESS)
            if process and process.held is not None:
                process.held.append(handle)
            elif not handle._cancelled:
                handle._run()
            self._steps += 1
            assert self._steps < _MOST_STEPS_AT_ONE_TIME, f"{handle} spins"

    def _timer_handle_cancelled(self, handle):
        """It is dropped when its time comes."""

    def _write_to_self(self):
        """There are no threads to wake it."""
