"""`python -m loadtests.large.probe FILE FRAMES WORDS` runs `rouse WORDS`, and notes each stall of its loop in FILE."""

import asyncio
import gc
import json
import runpy
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import NamedTuple, TextIO

SHORTEST_STALL = 0.02
_BEAT, _SAMPLE = 0.01, 0.005
_CAUSES = 5
_PLUMBING = ("controlplane/cli/", "controlplane/server/service.py")
_ROOT = f"{Path(__file__).parents[2]}/"


class Stall(NamedTuple):
    """A gap between two beats, so it is too long by one beat at most."""

    ended: float
    """On the monotonic clock, which processes share."""
    seconds: float
    cpu_seconds: float
    """Far less than `seconds` if the machine was busy with something else, or a call blocked."""
    gc_seconds: float
    causes: list[tuple[str, float]]
    """Call stacks with their seconds, the longest first."""


class Probe:
    """Each beat of the loop puts off an alarm. Once a beat is late, the alarm samples the stack until it comes."""

    def __init__(self, out: TextIO, frames: int) -> None:
        self._out, self._frames = out, frames
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stacks = defaultdict[str, float](float)
        self._gc_began = 0.0
        self._reset()

    @contextmanager
    def installed(self) -> Iterator[None]:
        gc.callbacks.append(self._on_collection)
        signal.signal(signal.SIGALRM, self._on_alarm)
        signal.setitimer(signal.ITIMER_REAL, _SAMPLE, _SAMPLE)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _reset(self) -> None:
        self._beat_at = self._sampled_at = time.monotonic()
        self._cpu, self._gc_seconds = time.thread_time(), 0.0
        self._stacks.clear()

    def _beat(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, SHORTEST_STALL, _SAMPLE)
        if (gap := time.monotonic() - self._beat_at) > SHORTEST_STALL:
            causes = sorted(self._stacks.copy().items(), key=lambda cause: -cause[1])[:_CAUSES]
            stall = Stall(self._beat_at + gap, gap, time.thread_time() - self._cpu, self._gc_seconds, causes)
            print(json.dumps(stall), file=self._out, flush=True)
        self._reset()
        asyncio.get_running_loop().call_later(_BEAT, self._beat)

    def _on_alarm(self, _: int, frame: FrameType | None) -> None:
        if self._loop:
            now = time.monotonic()
            self._stacks[_describe(frame, self._frames)] += now - self._sampled_at
            self._sampled_at = now
        elif loop := asyncio._get_running_loop():
            self._loop = loop
            self._reset()
            loop.call_soon_threadsafe(self._beat)

    def _on_collection(self, phase: str, _: object) -> None:
        if phase == "start":
            self._gc_began = time.monotonic()
        else:
            self._gc_seconds += time.monotonic() - self._gc_began


def _describe(frame: FrameType | None, most: int) -> str:
    """Rouse's own functions, from the outermost in. A deep stack is cut short, so that its samples add up."""
    names = []
    while frame:
        file = frame.f_code.co_filename.removeprefix(_ROOT)
        if file.startswith(("cache/", "watchers/", "controlplane/")) and not file.startswith(_PLUMBING):
            names.append(f"{Path(file).stem}.{frame.f_code.co_name}")
        frame = frame.f_back
    return " > ".join(names[::-1][:most]) or "the loop and libraries"


def read_stalls(file: Path) -> list[Stall]:
    whole_lines = file.read_text().split("\n")[:-1]
    return [Stall(*json.loads(line)) for line in whole_lines]


if __name__ == "__main__":
    with Path(sys.argv.pop(1)).open("w") as stalls, Probe(stalls, int(sys.argv.pop(1))).installed():
        runpy.run_module("controlplane.cli", run_name="__main__")
