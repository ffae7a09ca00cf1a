"""An event loop in virtual time that runs several processes, each of which can be frozen."""

import contextvars
from collections import Counter

from controlplane.simulator.clock import VirtualLoop

PROCESS = contextvars.ContextVar("process", default=None)
"""Tasks and timers inherit it. While its `held` is a list, their callbacks are put there instead of being run."""

_MOST_STEPS_AT_ONE_TIME = 100_000


class Loop(VirtualLoop):
    def __init__(self):
        super().__init__(0.0, 1_000_000)
        self.errors = []
        self._outside = contextvars.Context()
        self._steps = Counter()

    @property
    def now(self):
        return self.time()

    def after(self, seconds, callback, *args):
        """A timer that belongs to no process."""
        return self.call_at(self.now + seconds, callback, *args, context=self._outside)

    def resume(self, handles):
        self._ready.extend(handles)

    def call_exception_handler(self, context):
        self.errors.append(context.get("exception") or AssertionError(context["message"]))

    def run_handle(self, handle):
        process = handle._context.get(PROCESS)
        if process and process.held is not None:
            process.held.append(handle)
        else:
            super().run_handle(handle)
        self._steps = self._steps if self.now in self._steps else Counter()
        self._steps[self.now] += 1
        assert self._steps[self.now] < _MOST_STEPS_AT_ONE_TIME, f"{handle} spins"
