"""The ways in which a question can end, as exit codes."""

from collections.abc import Iterable
from enum import IntEnum

from controlplane.runtime.errors import UserError


class Exit(IntEnum):
    """1 is left to Python, which ends a crash with it."""

    OK = 0
    WRONG_USE = 2
    WAITS = 3
    NOT_FOUND = 4
    UNREACHABLE = 5
    REFUSED = 6


class Unanswered(UserError):
    status = Exit.WRONG_USE

    def __init__(self, message: str, details: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.details = tuple(details)
        """Further lines, printed below the message."""


class NotFound(Unanswered):
    status = Exit.NOT_FOUND


class Unreachable(Unanswered):
    status = Exit.UNREACHABLE


class Refused(Unanswered):
    status = Exit.REFUSED
