"""Moves a replica to a ledger in memory while Redis is away, and back when Redis returns.

This only decides when to move. The Leases keep a leader from working beside replicas that use Redis, and each move
of a leader begins a new epoch.
"""

import asyncio
import logging

from cache.ledger.memory import MemoryLedger
from cache.ledger.protocol import Ledger, LedgerError
from controlplane.runtime.pulse import now
from controlplane.scheduler.replication.leases import LeaseMembers
from controlplane.scheduler.replication.sync import LedgerSync

log = logging.getLogger(__name__)

# In lease durations.
_LOOK_EVERY = 0.05
_PATIENCE = 0.5
"""How long Redis must have failed before a replica leaves it, and worked before the replica returns."""
_LONGEST_CHANGE = 3


class Fallback:
    def __init__(self, redis: Ledger, sync: LedgerSync, members: LeaseMembers, lease_duration: float) -> None:
        self._redis, self._sync, self._members, self._duration = redis, sync, members, lease_duration
        self._works_since: float | None = None
        """Since when Redis has taken every probe."""
        self._in_order_at = now()
        self._has_admitted = False
        sync.outage_ends_after = lease_duration * _PATIENCE
        members.wanted = self._wants_lease

    @property
    def redis_up(self) -> bool:
        return self._works_since is not None if self._members.fallen_back else not self._sync.unreachable

    @property
    def changing_over(self) -> bool:
        """Whether a pause in admission can still be put down to a change of ledger or of epoch.

        The replica stays ready meanwhile. All replicas pause together, so the webhook would otherwise have none left.
        """
        has_begun = self._has_admitted or self._sync.errors or self._members.fallen_back
        return bool(has_begun) and now() < self._in_order_at + self._duration * _LONGEST_CHANGE

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._note_order(), name="time the pauses in admission")
            while True:
                await self._leave_redis()
                await self._return_to_redis()

    async def _note_order(self) -> None:
        while True:
            self._has_admitted |= not self._sync.problem
            if self._members.standing_by or not self._sync.obstacle:
                self._in_order_at = now()
            await asyncio.sleep(self._duration * _LOOK_EVERY)

    @property
    def _cut_off(self) -> bool:
        sync = self._sync
        return bool(sync.unreachable and sync.errors) and now() >= sync.away_since + self._duration * _PATIENCE

    @property
    def _redis_is_back(self) -> bool:
        return self._works_since is not None and now() >= self._works_since + self._duration * _PATIENCE

    def _wants_lease(self) -> bool:
        members = self._members
        if members.fallen_back:
            return members.held or not self._redis_is_back
        # A Lease of its own stops a leader, so it takes none that it could not use.
        return not self._cut_off if members.held else not (self._sync.unreachable or members.has_other_leader)

    def _may_leave(self) -> bool:
        """Return whether this replica may leave the ledger.

        A replica that knows of assumed reservations goes on binding them for as long as its Lease lasts."""
        members = self._members
        if members.held:
            return self._cut_off and not self._sync.has_assumed
        return self._cut_off or members.has_other_leader

    async def _leave_redis(self) -> None:
        while not self._members.fallen_back:
            await asyncio.sleep(self._duration * _LOOK_EVERY)
            if self._may_leave():
                async with self._sync.lock:
                    if self._may_leave():
                        cause = self._sync.unreachable or "another replica leads without Redis"
                        log.warning("falling back to one leader with the ledger in memory", extra={"cause": cause})
                        await self._members.fall_back(cleanly=not self._sync.has_assumed)
                        self._sync.use(MemoryLedger(server=lambda: f"term {self._members.term}"))

    def _may_return(self) -> bool:
        """Return whether this replica may return to Redis.

        The leader returns first, so that its assumed reservations go with it. It hurries if a peer is already there."""
        members = self._members
        if members.held and len(members.live) > 1:
            return self._works_since is not None
        return self._redis_is_back and not members.has_other_leader

    async def _return_to_redis(self) -> None:
        while not self._may_return():
            await asyncio.sleep(self._duration * _LOOK_EVERY)
            try:
                await self._redis.probe()
                self._works_since = self._works_since or now()
            except LedgerError:
                self._works_since = None
                self._sync.errors += 1
        async with self._sync.lock:
            log.info("returning to the ledger in Redis")
            await self._members.rejoin()
            self._sync.use(self._redis)
            self._works_since = None
