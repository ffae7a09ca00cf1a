"""Keeps the cluster state's reservations equal to the ledger's, and starts a new epoch when entries may be lost."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from random import Random

from cache.ledger.entry import Entry, UnreadableEntryError, decode, encode
from cache.ledger.protocol import Head, Ledger, LedgerError, LedgerPage
from cache.model.reservation import Reservation, ReservationKind
from cache.state.cluster import ClusterState
from controlplane.runtime.pulse import Pulse, now
from controlplane.scheduler.replication.members import Members
from watchers.backoff import Backoff

log = logging.getLogger(__name__)

CHECKPOINT_EVERY = 2000
"""Counts entries and their reservations. Two such stretches are kept, so a replica further behind must relist."""
_POLL = 1.0


class LedgerSync:
    def __init__(
        self,
        ledger: Ledger,
        state: ClusterState,
        members: Members,
        *,
        relist: Callable[[], Awaitable[None]],
        on_entry: Callable[[Entry], None],
        on_change: Callable[[], None],
        rng: Random,
    ) -> None:
        self._ledger, self._state, self._members = ledger, state, members
        self._relist, self._on_entry, self._on_change, self._rng = relist, on_entry, on_change, rng
        self.lock = asyncio.Lock()
        """Held from planning to `commit`, so that no entry is applied in between."""
        self._pulse = Pulse()
        self.head = Head()
        self.unreachable = "not reached yet"
        self.away_since = self._failed_at = now()
        self.outage_ends_after = 0.0
        """Seconds without a failure. A ledger that fails again sooner counts as away since its first failure."""
        self.turn_ends = 0.0
        """Until when a replica has asked the others not to append."""
        self.appends = self.conflicts = self.epochs = self.gaps = self.errors = 0
        self._joined: set[str] = set()
        self._carried: list[Reservation] = []
        """Reservations of a lost epoch, out of the state until they are published in the new one."""
        self._outdated: dict[str, int] = {}
        """Pods that a release has shown to be past this version, ahead of the watch."""
        self._undone: set[tuple[str, int]] = set()
        """The uids and versions of reservations on objects that a restore of etcd has taken back."""
        self._verified_term = 0
        """The last term of membership in which this replica was found to be part of the current epoch."""
        self._listed_term = 0
        """The last term in which it has listed the Leases, and so knows of any leader that has worked meanwhile."""
        self._epoch_is_void = False
        """Whether Redis needs a new epoch: this replica has had one in memory since, or etcd has been restored."""
        self._outlived_leader = 0
        """The version of the leader's Lease after which it has begun a new epoch."""
        self._broken = self._writes_fail = False
        self._recoveries_due = self._recoveries_done = 0
        self._checkpoint = self._since_checkpoint = 0

    @property
    def epoch_is_current(self) -> bool:
        """Whether no epoch can have begun without this replica. This reads no ledger, so binds go on in an outage."""
        return self._members.held and self._verified_term == self._members.term

    @property
    def ahead_of_watch(self) -> bool:
        """Whether the ledger shows that a pod has changed, and the watch does not yet."""
        pods = self._state.pods
        self._outdated = {
            uid: past for uid, past in self._outdated.items() if uid in pods and pods[uid].version <= past
        }
        return bool(self._outdated)

    @property
    def idle(self) -> bool:
        """Whether every reservation that it knows of is in the ledger."""
        return not (self.lock.locked() or self._carried)

    @property
    def has_assumed(self) -> bool:
        return bool(self._state.reservations.assumed or self._carried)

    @property
    def problem(self) -> str:
        """Why no job may be planned now, or the empty string."""
        return self.obstacle or ("listing the pods for a new epoch of the ledger" if self._recovering else "")

    @property
    def obstacle(self) -> str:
        """Why this replica cannot use the ledger, or the empty string. A pending relist does not count."""
        if self.unreachable:
            return f"the ledger is away: {self.unreachable}"
        if not self._members.held:
            return self._members.problem or "its Lease has lapsed"
        if self._members.leader_version:
            return "waiting for the leader that has scheduled without Redis to hand over"
        if self._broken or not self.epoch_is_current or self._members.identity not in self._joined:
            return "joining the ledger"
        needs_all = self._recovering or self._members.fallen_back
        # A peer that owns shards without having joined may be giving the same room away on another ledger.
        if absent := [replica for replica in self._absent() if needs_all or replica in self._members.owners]:
            return f"waiting for {', '.join(absent)} to join the ledger; all replicas must use the same Redis"
        return ""

    @property
    def _recovering(self) -> bool:
        return self._recoveries_done < self._recoveries_due

    def use(self, ledger: Ledger) -> None:
        """Switch to another ledger. Call it under `lock`.

        The reservations are carried over as into any new epoch."""
        self._ledger, self.unreachable, self.turn_ends = ledger, "", 0.0
        self._broken, self._writes_fail = True, False
        self.notify()

    def notify(self) -> None:
        """Wake whatever waits on the ledger. Call it also when the live replicas change."""
        self._pulse.notify()
        self._on_change()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._recover(), name="recover the ledger")
            await self._follow()

    async def commit(self, entry: Entry, undo: Callable[[], None] = lambda: None) -> bool:
        """Append the entry, and return whether it is known to stand. Call it under `lock`.

        If it is not, `undo` runs before anything else is applied."""
        try:
            return await self._append(entry, undo)
        except LedgerError as error:
            self._failed(error)
            return False

    async def begin_turn(self, seconds: float) -> bool:
        """Catch up, and have the peers append nothing until this replica's next entry. Call it under `lock`."""
        try:
            page = await self._ledger.begin_turn(self.head, encode(Entry(turn=seconds)))
        except LedgerError as error:
            self._failed(error)
            return False
        self._broken = not self._apply(page)
        self.notify()
        return page.appended and not self._broken

    async def _append(self, entry: Entry, undo: Callable[[], None] = lambda: None, keep_from: int = 0) -> bool:
        payload = encode(entry)
        try:
            page = await self._ledger.append(self.head, payload, keep_from)
        except LedgerError:
            undo()  # If the entry did land, it is read back like anyone's.
            self._writes_fail = True
            raise
        self._writes_fail = False
        stands = page.appended and self._continues(page)
        self.appends += stands
        self.conflicts += not stands
        if not stands:
            undo()
        self._broken = not self._apply(page, known=(payload, entry))
        self.notify()
        return stands

    async def _follow(self) -> None:
        backoff = Backoff(cap=_POLL, rng=self._rng)
        newest: int | None = None
        while True:
            ledger = self._ledger
            try:
                async with self.lock:
                    ledger = self._ledger
                    if newest is None or newest > self.head.number or self.problem:
                        await self._catch_up()
                    await self._keep_up()
                    if self._writes_fail:  # A full or cut-off master still answers reads.
                        await self._append(Entry())
                    if self.unreachable and self.errors:
                        log.info("the ledger answers again")
                    self.unreachable = ""
                backoff.reset()
                self.notify()
                if self._members.held and not self._members.leader_version:
                    newest = await self._ledger.wait(self.head.number, _POLL) if self._settled else None
                else:
                    newest = None
                    await self._pulse.wait(now() + _POLL)
            except LedgerError as error:
                if ledger is self._ledger:
                    self._failed(error)
                    await asyncio.sleep(backoff.next())

    @property
    def _settled(self) -> bool:
        return not self._broken and self.epoch_is_current and self._members.identity in self._joined

    async def _catch_up(self) -> None:
        members, term = self._members, self._members.term
        if members.held and self._listed_term != term:
            await members.refresh()
            self._listed_term = term
        # Noted before the read: a page is only known to come after the leader's time if its Lease had gone by then.
        leader, leader_is_gone = members.leader_version, not members.has_other_leader
        page = await self._ledger.read(self.head.number)
        if leader or (self._epoch_is_void and not members.fallen_back):
            self._broken = not self._apply(page)
            if members.held and leader_is_gone:
                await self._succeed_leader(page, leader)
            return
        if page.head.epoch != self.head.epoch and _begun_here(page):
            self._enter(page.head.epoch)
            page = await self._ledger.read(0)
        self._broken = not self._apply(page)
        if self._broken and self._members.held and (page.head.epoch == self.head.epoch or not _begun_here(page)):
            if self.head.epoch and not members.fallen_back:
                log.warning("the ledger may have lost entries, so a new epoch begins")
            await self._restart(page)
        elif not self._broken and members.identity in self._joined and self._listed_term == term:
            self._verified_term = term

    async def _succeed_leader(self, page: LedgerPage, leader: int) -> None:
        """End the epoch in Redis, whose reservations may be for room that a leader has given away since."""
        if self._epoch_is_void or leader != self._outlived_leader:
            await self._restart(page)
            self._broken, self._epoch_is_void, self._outlived_leader = True, False, leader
        if leader:
            await self._members.delete_leader_lease(leader)

    async def _restart(self, page: LedgerPage) -> None:
        epoch = f"{page.server}/{self._rng.getrandbits(48):012x}"
        await self._ledger.restart(page.head.epoch, epoch, encode(Entry(checkpoint=True)))

    async def _keep_up(self) -> None:
        """Publish what this replica owes the ledger: its joining, or a checkpoint."""
        if self._broken or not self._members.held:
            return
        if self._members.identity not in self._joined:
            # After a lapse the peers may have gone on without these reservations, and given their room away.
            doubtful = not self.epoch_is_current
            reservations = [assumed._replace(doubtful=assumed.doubtful or doubtful) for assumed in self._carried]
            await self._append(Entry(reservations, members=[self._members.identity]))
        elif self._since_checkpoint >= CHECKPOINT_EVERY + 4 * (
            len(self._state.reservations.assumed) + len(self._state.reservations.by_job)
        ):
            members = [replica for replica in self._members.live if replica in self._joined]
            checkpoint = Entry(self._state.reservations.in_ledger(), members=members, checkpoint=True)
            await self._append(checkpoint, keep_from=self._checkpoint)

    async def _recover(self) -> None:
        """List the pods again after a new epoch or a gap, to find binds whose reservations were lost."""
        while True:
            await self._pulse.until(lambda: self._recovering and self._all_joined())
            due = self._recoveries_due
            await self._members.refresh()
            if self._all_joined():
                reservations, outdated = list(self._state.unseen_assumed()), dict(self._outdated)
                await self._relist()
                await self._forget_undone(reservations, outdated)
                self._recoveries_done = due
                self.notify()

    async def _forget_undone(self, reservations: list[Reservation], outdated: dict[str, int]) -> None:
        """Drop the reservations and releases that were known before a fresh list and are still ahead of it.

        Their versions were lost in a restore of etcd. A new epoch keeps them from replicas that join later.
        """
        async with self.lock:
            self._outdated = {uid: past for uid, past in self._outdated.items() if outdated.get(uid) != past}
            unseen = {(assumed.uid, assumed.version) for assumed in self._state.unseen_assumed()}
            if undone := unseen.intersection((assumed.uid, assumed.version) for assumed in reservations):
                log.warning("the ledger is ahead of etcd, so a new epoch begins", extra={"claims": len(undone)})
                self._undone |= undone
                for uid, version in undone:
                    self._state.reservations.remove(Reservation(ReservationKind.ASSUMED, uid, version=version))
                self._epoch_is_void = self._broken = True

    def _absent(self) -> list[str]:
        return [replica for replica in self._members.live if replica not in self._joined]

    def _all_joined(self) -> bool:
        return self._settled and not self._absent()

    def _enter(self, epoch: str) -> None:
        self.epochs += 1
        self._epoch_is_void = self._members.fallen_back
        self._recoveries_due += 1
        self.head, self._joined = Head(epoch), set()
        self._carried += self._take_assumed()

    def _take_assumed(self) -> list[Reservation]:
        """Remove the ledger's reservations from the state, and return the assumed ones.

        Waiting jobs make theirs anew."""
        taken = self._state.reservations.in_ledger()
        for each in taken:
            self._state.reservations.remove(each)
        return [each for each in taken if each.is_assumed]

    def _continues(self, page: LedgerPage) -> bool:
        return _begun_here(page) and page.head.epoch == self.head.epoch and page.head.number >= self.head.number

    def _apply(self, page: LedgerPage, known: tuple[bytes, Entry] | None = None) -> bool:
        """Apply the page's entries. Return False if it does not continue from those applied, with nothing lost."""
        if not self._continues(page):
            return False
        for number, payload in page.entries:
            try:
                entry = known[1] if known and payload == known[0] else decode(payload)
            except UnreadableEntryError as error:
                log.error("an entry of the ledger cannot be read", extra={"number": number, "cause": str(error)})
                return False
            skipped = number != self.head.number + 1
            if skipped and not entry.checkpoint:
                return False
            if skipped and self.head.number:
                self.gaps += 1
                self._recoveries_due += 1
                self._take_assumed()
            self.head = Head(self.head.epoch, number)
            self._apply_entry(entry, fresh=skipped or not entry.checkpoint)
        return self.head == page.head

    def _apply_entry(self, entry: Entry, *, fresh: bool) -> None:
        self._since_checkpoint += 1 + len(entry.reserved)
        self.turn_ends = now() + entry.turn if entry.turn else 0.0
        if entry.checkpoint:
            self._joined, self._checkpoint, self._since_checkpoint = set(), self.head.number, 0
        self._joined.update(entry.members)
        if self._members.identity in entry.members:
            self._carried = []
        if self._undone:
            entry = entry._replace(reserved=[r for r in entry.reserved if (r.owner, r.version) not in self._undone])
        if not self._verified_term:  # These are older than this replica, so etcd may have been restored since.
            entry = entry._replace(reserved=[*(each._replace(doubtful=True) for each in entry.assumed), *entry.waiting])
        if fresh:
            for each in entry.released:
                self._state.reservations.remove(each)
                if each.is_assumed:
                    self._outdated[each.uid] = each.version
            for each in entry.reserved:
                self._state.reservations.put(each)
            self._on_entry(entry)

    def _failed(self, error: LedgerError) -> None:
        if not (self.unreachable and self.errors):
            if not self.errors or now() > self._failed_at + self.outage_ends_after:
                self.away_since = now()
            log.warning("the ledger is away", extra={"cause": str(error)})
        self.errors, self._failed_at = self.errors + 1, now()
        self.unreachable = str(error)
        self.notify()


def _begun_here(page: LedgerPage) -> bool:
    """Return whether this Redis server began the epoch.

    An epoch that another server began has come through a restart or a failover, and may lack its last entries."""
    return page.head.epoch.startswith(f"{page.server}/")
