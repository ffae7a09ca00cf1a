"""What a ledger does. It orders opaque entries and knows nothing of what they mean."""

from typing import NamedTuple, Protocol


class Head(NamedTuple):
    """The latest entry. An empty ledger has no epoch and number 0."""

    epoch: str = ""
    number: int = 0


class LedgerPage(NamedTuple):
    server: str
    """Names the copy of the data that answered. It changes with any restart or failover, which may lose entries."""
    head: Head
    entries: list[tuple[int, bytes]]
    """Those that are kept, after the number that was asked for."""
    appended: bool = False


class LedgerError(Exception):
    """The ledger gave no answer, so an append may or may not have been made."""


class Ledger(Protocol):
    async def read(self, after: int) -> LedgerPage: ...

    async def append(self, head: Head, payload: bytes, keep_from: int = 0) -> LedgerPage:
        """Append only if `head` is the head, and then drop entries before `keep_from`. A repeat appends nothing."""

    async def begin_turn(self, head: Head, payload: bytes) -> LedgerPage:
        """Append an entry that depends on no other, unless the last one is after `head` and has begun a turn too."""

    async def restart(self, old_epoch: str, epoch: str, payload: bytes) -> None:
        """Replace everything by entry 1 of a new epoch, unless somebody has already ended `old_epoch`."""

    async def wait(self, after: int, timeout: float) -> int | None:
        """Return the number of a later entry, as soon as there is one."""

    async def probe(self) -> None:
        """Raise LedgerError unless an append could be made now. It changes no entry."""
