"""The parts of a replica that its controllers use."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Protocol

from cache.model.decision import Rejection
from cache.model.gang import JobKey
from cache.state.cache import ClusterCache
from controlplane.kube.writers.events import Events
from controlplane.kube.writers.outbox import Outbox
from controlplane.runtime.settings import Settings
from watchers.api.protocol import Api, Kind
from watchers.informers.informer import Informer, Sink


class Follow(Protocol):
    def __call__(
        self,
        kind: Kind,
        sink: Sink,
        *,
        optional: bool = True,
        namespace: str = "",
        query: Mapping[str, str] | None = None,
        metadata_only: bool = False,
    ) -> Informer:
        """Watch a kind; call it before the replica runs. An `optional` kind counts as empty while it is not served."""


@dataclass(slots=True)
class Rivals:
    """Other controllers that are alive, and manage objects which Rouse would otherwise manage."""

    kueue: bool = False
    volcano_scheduler: bool = False
    volcano_controller: bool = False
    instance: str = ""
    """`NAMESPACE/NAME` of another instance of Rouse that has the queues. It also counts as each of the above."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    api: Api
    state: ClusterCache
    settings: Settings
    rng: Random
    follow: Follow
    wake: Callable[[], None]
    """Wakes the scheduler. Call it after a change to the state."""
    outbox: Outbox
    events: Events
    owns: Callable[[str], bool]
    may_write: Callable[[], bool]
    reason: Callable[[JobKey], Rejection | None]
    ledger_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Whoever holds it sees no reservation that may yet be rolled back."""
    rivals: Rivals = field(default_factory=Rivals)
    on_reshard: list[Callable[[], None]] = field(default_factory=list)
    """Each is called when `owns`, `may_write` or `rivals` may have changed."""
