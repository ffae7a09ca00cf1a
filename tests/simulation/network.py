"""The way from one replica to one server, with all that can happen to a request on it."""

import asyncio
import math

LONGEST_DELAY = 9.0


class Link:
    """A subclass names the `error` that its server raises, and makes one with `no_answer`."""

    def __init__(self, loop, rng):
        self.loop, self.rng = loop, rng
        self.trouble = 0.0
        """The share of requests that meet a fault."""
        self.cut_until = 0.0
        self.closed = False
        """Its process is dead. What is on the way still arrives."""
        self.quiet_at = 0.0
        """When the last request will have arrived."""

    @property
    def cut(self):
        return self.closed or self.loop.now < self.cut_until

    def heal(self):
        self.trouble = self.cut_until = 0.0

    def request(self, serve, timeout, fault=None, delay=None):
        """A future of what `serve` returns or raises at the server."""
        rng, answer = self.rng, self.loop.create_future()
        there, back = 0.001 + 0.004 * rng.random(), 0.001 + 0.004 * rng.random()
        if self.cut:
            fault = "lost request"
        elif not fault and self.trouble and rng.random() < self.trouble:
            fault = rng.choice(["lost request", "lost reply", "late request", "late reply", "twice", "abandoned"])
        if fault:
            delay = delay or LONGEST_DELAY * rng.random() ** 2
        match fault:
            case "lost request":
                there = math.inf
            case "lost reply":
                back = math.inf
            case "late request":
                there = delay
            case "late reply":
                back = delay
            case "abandoned":  # The connection breaks, and the server gets to the request later.
                there, back = delay, math.inf
            case "twice":  # The caller hears either answer.
                self._send(serve, answer, delay / rng.choice([1, 1000]), back)
                back = rng.choice([back, delay])
        if there + back > timeout:
            broken = there + back == math.inf and rng.random() < 0.8
            self.loop.after(0.05 if broken else timeout, _finish, answer, self.no_answer())
        if there < math.inf:
            self._send(serve, answer, there, back)
        return answer

    def _send(self, serve, answer, there, back):
        self.quiet_at = max(self.quiet_at, self.loop.now + there)
        self.loop.after(there, self._arrive, serve, answer, back)

    def _arrive(self, serve, answer, back):
        try:
            result = serve()
        except self.error as error:
            result = error
        if back < math.inf:
            self.loop.after(back, _finish, answer, result)


def _finish(answer: asyncio.Future, result):
    if answer.done():
        return
    if isinstance(result, Exception):
        answer.set_exception(result)
        answer.exception()  # A process that is killed now will never look at it.
    else:
        answer.set_result(result)
