"""Reports an unexpected exception that was caught so that other work can go on. Each one is a bug in Rouse."""

import logging
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from traceback import walk_tb
from typing import Any, NamedTuple

from cache.model.gang import JobKey

log = logging.getLogger(__name__)

MESSAGE = "contained an internal error, which is a bug in Rouse"
_STATEFUL = ("cache.view.", "cache.backlog.")


class Fault(NamedTuple):
    stage: str
    """What Rouse was doing, such as "planning". It is a metric's label, so it never names an object."""
    error: BaseException
    job: JobKey | None = None
    obj: Mapping[str, Any] | None = None
    """The API object that was being read or handled."""

    @property
    def damages_view(self) -> bool:
        """Whether the exception came through the view or the backlog, where it may have left a change half made."""
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(self.error.__traceback__))
        return any(module.startswith(_STATEFUL) for module in modules)


def log_fault(fault: Fault, subject: str = "") -> None:
    cause = f"{type(fault.error).__name__}: {fault.error}"
    log.error(MESSAGE, extra={"stage": fault.stage, "object": subject, "cause": cause}, exc_info=fault.error)


handler = ContextVar[Callable[[Fault], None]]("handler", default=log_fault)
"""A replica sets it for all of its tasks."""


def report(
    stage: str, error: BaseException, *, job: JobKey | None = None, obj: Mapping[str, Any] | None = None
) -> None:
    handler.get()(Fault(stage, error, job, obj))
