"""Plans a batch of jobs and commits it to the ledger, over and over."""

import asyncio
from collections.abc import Callable

from cache.ledger.entry import Entry
from cache.model.reservation import Reservation
from cache.state.cache import ClusterCache
from controlplane.runtime.pulse import Pulse, now, wall
from controlplane.scheduler.engine import REVIEWS_AT_ONCE, Engine
from controlplane.scheduler.replication.members import Members, Role
from controlplane.scheduler.replication.sync import LedgerSync

_BATCH = 128  # attempts, or pods
_LONGEST_BATCH = 0.02  # seconds
_CONTESTED_FOR = 10.0
"""Seconds after meeting a peer at the ledger in which a replica takes turns, which costs one more round trip."""
_CLASSES_OF_A_BURST = 8
_SHORTEST_TURN, _LONGEST_TURN = 0.25, 5.0


class SchedulingCycle:
    def __init__(
        self,
        state: ClusterCache,
        engine: Engine,
        sync: LedgerSync,
        members: Members,
        *,
        pulse: Pulse,
        synced: Callable[[], bool],
        workers_free: Callable[[], bool],
        after_round: Callable[[], None],
    ) -> None:
        self._state, self._engine, self._sync, self._members = state, engine, sync, members
        self._pulse, self._synced, self._workers_free, self._after_round = pulse, synced, workers_free, after_round
        self._was_open = False
        self._contested_until = self._parked_at = 0.0
        self._last_round = 0.0

    @property
    def open(self) -> bool:
        return not self._sync.problem and self._synced()

    @property
    def _behind(self) -> bool:
        return self._sync.ahead_of_watch or self._state.behind_peers

    @property
    def _peers_turn(self) -> bool:
        return now() < self._sync.turn_ends

    async def run(self) -> None:
        while not self._synced():  # Each job is then filed once, under its owner.
            self._state.advance(wall())
            await self._pulse.wait()
        while True:
            self._follow_opening()
            self._engine.absorb(now(), REVIEWS_AT_ONCE)
            if self._engine.lags:
                await asyncio.sleep(0)
                continue
            if waits_for_turn := self._peers_turn:
                self._contested_until = now() + _CONTESTED_FOR if self._engine.backlog.awake else self._contested_until
            busy = self._was_open and not waits_for_turn and self._has_work()
            self._after_round()
            if busy:
                async with self._sync.lock:
                    await self._round()
            if busy or self._engine.backlog.has_news:
                await asyncio.sleep(0)  # Leases and probes get their turn.
            else:
                timers = (self._engine.next_timer(), self._sync.turn_ends if waits_for_turn else None)
                await self._pulse.wait(min((time for time in timers if time is not None), default=None))

    def _follow_opening(self) -> None:
        opened, self._was_open = not self._was_open, self.open
        if opened and self._was_open:
            self._engine.stranded.extend(now())
            if self._members.role is Role.JOINING:
                self._members.become(Role.ACTIVE)

    def _has_work(self) -> bool:
        # Planning no further ahead than the workers keeps reservations fresh, and lets an urgent job overtake a flood.
        may_plan = not self._behind and self._workers_free()
        return may_plan and bool(self._outdated_reservations() or self._engine.has_work)

    def _outdated_reservations(self) -> list[Reservation]:
        state = self._state
        return [
            assumed
            for assumed in state.reservations.outdated.values()
            if self._members.owns(state.shard(state.pods[assumed.uid]))
        ]

    async def _round(self) -> None:
        if not self.open or self._behind or self._peers_turn:
            return
        # Without turns, a job that takes longer to plan than a peer takes between appends would lose for ever.
        # Rounds that only park jobs append nothing, and so need none.
        is_burst = len(self._members.owners) > 1 and self._engine.backlog.awake >= _CLASSES_OF_A_BURST
        has_turn = (is_burst or now() < self._contested_until) and now() > self._parked_at + _LONGEST_BATCH
        if has_turn and not await self._sync.begin_turn(min(_SHORTEST_TURN + 2 * self._last_round, _LONGEST_TURN)):
            return
        transaction, began = self._engine.transaction, now()
        if self.open and not self._behind:
            # 1. Release what can no longer bind. Those jobs may take the same capacity again in this very entry.
            for assumed in self._outdated_reservations():
                transaction.release(assumed)

            # 2. Plan. Each job's reservations are charged at once, so that the next job sees them.
            self._plan_batch(began)

        # 3. Commit. If a peer has appended first, roll back, and the jobs are planned again on what it wrote.
        reserved, released = transaction.changes()
        if reserved or released or has_turn:
            stands = await self._sync.commit(Entry(reserved, released), transaction.rollback)
            self._contested_until = self._contested_until if stands else now() + _CONTESTED_FOR
            self._last_round = now() - began
        if not (reserved or released or self._behind):
            self._parked_at = now()
        transaction.commit()

    def _plan_batch(self, began: float) -> None:
        assumed = 0
        for _ in range(_BATCH):
            made = self._engine.step(began)
            assumed += len(made or ())
            if made is None or assumed >= _BATCH or now() - began > _LONGEST_BATCH:
                break
