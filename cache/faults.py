"""Reports an unexpected exception that was caught so that other work can go on. Each one is a bug in Rouse."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from traceback import walk_tb
from typing import Any, Literal, NamedTuple

from cache.model.gang import JobKey

log = logging.getLogger(__name__)

MESSAGE = "contained an internal error, which is a bug in Rouse"
_STATEFUL = ("cache.state.", "cache.backlog.")

Stage = Literal["reading", "planning", "binding", "admitting", "evicting", "reporting", "reconciling", "running"]


class Fault(NamedTuple):
    stage: Stage
    error: BaseException
    job: JobKey | None = None
    obj: Mapping[str, Any] | None = None
    """The API object that was being read or handled."""

    @property
    def damages_state(self) -> bool:
        """Whether the exception came through the state or the backlog, where it may have left a change half made."""
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(self.error.__traceback__))
        return any(module.startswith(_STATEFUL) for module in modules)

    @property
    def cause(self) -> str:
        return f"{type(self.error).__name__}: {self.error}"


class Handler:
    """Logs each fault. `rouse run` has a handler that does more."""

    def __init__(self) -> None:
        self.left_out: dict[str, str] = {}
        """By uid, the resourceVersion of each object that must not be read, since it keeps damaging the state."""

    def handle(self, fault: Fault) -> None:
        self.log(fault, "")

    def log(self, fault: Fault, name: str) -> None:
        log.error(MESSAGE, extra={"stage": fault.stage, "object": name, "cause": fault.cause}, exc_info=fault.error)


_LOGGING = Handler()
handler = ContextVar[Handler]("handler", default=_LOGGING)
"""Every task of a replica inherits it."""


def report(
    stage: Stage, error: BaseException, *, job: JobKey | None = None, obj: Mapping[str, Any] | None = None
) -> None:
    handler.get().handle(Fault(stage, error, job, obj))


@contextmanager
def contained(stage: Stage, *, job: JobKey | None = None, obj: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Report an exception in the block, and go on after it. Code that runs for every pod uses `report` instead."""
    try:
        yield
    except Exception as error:
        report(stage, error, job=job, obj=obj)
