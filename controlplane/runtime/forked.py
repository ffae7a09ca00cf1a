"""Runs a function in a forked child, which has a copy of the whole replica and cannot stall it.

At a container's memory limit the kernel may kill the replica with the child. So the kernel refuses the child new memory
beyond its share of what is free. No such limit counts the pages that parent and child copy as they touch them, so both
keep checking what is free: either may be busy in a long call.
"""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import orjson

from controlplane.runtime.errors import UserError
from controlplane.runtime.headroom import data_size, headroom

log = logging.getLogger(__name__)

MOST_CHILDREN = 2
_REST = 10  # times what a fork took, which is time that the loop stood still
_NICENESS = 3
_MEMORY_CHECK = 0.01  # seconds
_NO_MEMORY = "the replica is too close to its memory limit to work out this answer"
_EXCUSE = orjson.dumps({"excuse": _NO_MEMORY})
_LARGEST_ANSWER = 64 << 20
_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


class ChildError(Exception):
    """There is no answer, through no fault of the question. The text is fit for any caller."""


def can_fork() -> bool:
    return hasattr(os, "fork")


async def run_in_child(function: Callable[[], Any], seconds: float, *, harmless: bool = False) -> Any:
    """Run the function in a child process, and return its result through JSON.

    A UserError is raised again here. `seconds` include the wait for a turn. Where there is no fork, a function that is
    `harmless`, and so changes nothing, runs in place; others are refused."""
    if not can_fork():
        if not harmless:
            raise ChildError("this answer needs a platform that can fork")
        return orjson.loads(orjson.dumps(function()))
    try:
        async with asyncio.timeout(seconds):
            reply = await _in_turn(function, seconds)
    except TimeoutError:
        raise ChildError(f"no answer was found within {seconds:g} s") from None
    except OSError as error:
        raise ChildError(f"cannot start a process for the answer: {error.strerror}") from None
    return _decode_reply(reply)


async def _in_turn(function: Callable[[], Any], seconds: float) -> bytes:
    loop = asyncio.get_running_loop()
    slots = _slots.setdefault(loop, asyncio.Semaphore(MOST_CHILDREN))
    await slots.acquire()
    began = time.thread_time()
    try:
        pid, channel = _fork(function, seconds, _spare_memory() // MOST_CHILDREN)
    except (OSError, ChildError):
        slots.release()
        raise
    rest = _REST * (time.thread_time() - began)
    reading = asyncio.create_task(_read(channel))
    reading.add_done_callback(lambda _: channel.close())
    try:
        while not (await asyncio.wait([reading], timeout=_MEMORY_CHECK))[0]:
            _spare_memory()
        return reading.result()
    finally:
        reading.cancel()
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        # In a thread, since a large process is slow to go, and so that no cancellation can leave a zombie.
        loop.run_in_executor(None, _reap, pid).add_done_callback(lambda _: loop.call_later(rest, slots.release))


def _spare_memory() -> int:
    if (spare := headroom()) <= 0:
        raise ChildError(_NO_MEMORY)
    return spare


def _fork(function: Callable[[], Any], seconds: float, memory: int) -> tuple[int, socket.socket]:
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    # Until the child has dropped our handlers, a signal to it would be passed to our loop as if it were ours.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        with warnings.catch_warnings():
            # About threads. A child that meets a lock which one of them held is killed at the limit.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if not pid:
            _run_child(function, seconds, memory, theirs, loop)
    except OSError:
        ours.close()
        raise
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
    ours.setblocking(False)
    return pid, ours


def _run_child(
    function: Callable[[], Any], seconds: float, memory: int, channel: socket.socket, loop: asyncio.AbstractEventLoop
) -> NoReturn:
    try:
        gc.disable()  # A collection would copy every page, and close descriptors whose numbers have been reused.
        logging.disable()
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds + 1)  # in case the parent is killed
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        # Or a connection that the parent closes, and its port after a crash, would stay open.
        os.closerange(3, channel.fileno())
        os.closerange(channel.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        with contextlib.suppress(OSError):
            os.nice(_NICENESS)
            Path("/proc/self/oom_score_adj").write_text("1000")
        with contextlib.suppress(OSError, ValueError):  # ValueError: the limit is lower already.
            import resource  # Not on platforms without fork.

            resource.setrlimit(resource.RLIMIT_DATA, (data_size() + memory,) * 2)
        asyncio._set_running_loop(loop)  # The replica's clocks ask for it. It never runs here.
        signal.signal(signal.SIGPROF, lambda *_: _exit_if_out_of_memory(channel))
        signal.setitimer(signal.ITIMER_PROF, _MEMORY_CHECK, _MEMORY_CHECK)
        reply = _encode_reply(function)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
        channel.sendall(reply)
        channel.close()
    finally:
        os._exit(0)


def _exit_if_out_of_memory(channel: socket.socket) -> None:
    if headroom() <= 0:
        try:
            channel.sendall(_EXCUSE)
        finally:
            os._exit(0)


def _encode_reply(function: Callable[[], Any]) -> bytes:
    try:
        return orjson.dumps({"answer": function()})
    except MemoryError:
        return _EXCUSE
    except UserError as error:
        return orjson.dumps({"refusal": str(error).encode(errors="replace").decode()})
    except Exception:
        return orjson.dumps({"failure": traceback.format_exc().encode(errors="replace").decode()})


def _decode_reply(reply: bytes) -> Any:
    try:
        decoded = orjson.loads(reply)
    except ValueError:
        raise ChildError("the process for the answer was killed, perhaps for lack of memory") from None
    if "refusal" in decoded:
        raise UserError(decoded["refusal"])
    if "excuse" in decoded:
        raise ChildError(decoded["excuse"])
    if "failure" in decoded:
        log.error("could not work out an answer", extra={"cause": decoded["failure"]})
        raise ChildError("the answer could not be worked out; the replica's log has the cause")
    return decoded["answer"]


async def _read(channel: socket.socket) -> bytes:
    reply = bytearray()
    while chunk := await asyncio.get_running_loop().sock_recv(channel, 1 << 18):
        reply += chunk
        if len(reply) > _LARGEST_ANSWER:
            raise ChildError("the answer is too large")
    return bytes(reply)


def _reap(pid: int) -> None:
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)
