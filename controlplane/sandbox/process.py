"""Child processes that write to a log file and cannot outlive their parent."""

import asyncio
import ctypes
import os
import signal
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from controlplane.runtime.errors import UserError

_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.02


class ProcessError(UserError):
    """A child did not do as expected. The message quotes its log, which goes with the sandbox's folder."""


class Process:
    """A child, started at once. The kernel kills it when the thread that started it ends, so start it from the loop."""

    def __init__(
        self,
        name: str,
        command: Sequence[object],
        folder: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ):
        self.name = name
        self.log_file = folder / f"{name}.log"
        self._told_to_end = False
        words = [str(word) for word in command]
        with self.log_file.open("ab") as log:
            try:
                self._child = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=env,
                    cwd=cwd,
                    start_new_session=True,  # Ctrl-C goes to the parent alone, which ends its children in order.
                    preexec_fn=_die_with_parent(),
                )
            except OSError as error:
                raise ProcessError(f"cannot start {name} from {words[0]}: {error.strerror}") from error
        self.pid = self._child.pid

    @property
    def exit_code(self) -> int | None:
        """None while it runs, and minus the signal's number if a signal ended it."""
        return self._child.poll()

    @property
    def ended_unasked(self) -> bool:
        return self.exit_code is not None and not self._told_to_end

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        """Kill the child and wait for it. This is no coroutine, so that no cancellation can cut a clean-up short."""
        self._told_to_end = True
        if self.exit_code is None:
            os.killpg(self.pid, signal.SIGKILL)
            self._child.wait()

    async def stop(self, seconds: float = 30) -> int:
        """Send SIGTERM and return the exit code. If the child does not end in time, kill it and raise."""
        self._told_to_end = True
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        try:
            return await self.wait(seconds)
        finally:
            self.kill()

    async def wait(self, seconds: float = 30) -> int:
        try:
            async with asyncio.timeout(seconds):
                while (code := self.exit_code) is None:
                    await asyncio.sleep(_POLL_SECONDS)
                return code
        except TimeoutError:
            raise self.failure(f"did not end within {seconds:g} s") from None

    async def wait_until(self, ready: Callable[[], Awaitable[bool]], seconds: float) -> None:
        """Poll until the child is ready. Raise as soon as it has exited."""
        try:
            async with asyncio.timeout(seconds):
                while not await ready():
                    if self.exit_code is not None:
                        raise self.failure(f"exited with code {self.exit_code} before it was ready")
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise self.failure(f"was not ready within {seconds:g} s") from None

    def failure(self, what: str) -> ProcessError:
        last_lines = "\n".join(self.log.splitlines()[-15:])
        return ProcessError(f"{self.name} {what}; " + (f"its log ends:\n{last_lines}" if last_lines else "no log"))


def _die_with_parent() -> Callable[[], None]:
    # Looked up before the fork: the loader's lock may be held by a thread that the child does not have.
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def in_child() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)

    return in_child
