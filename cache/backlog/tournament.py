"""Whose turn it is: each user's best job competes within its tenant, that within its queue, and so up the tree."""

from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from typing import Generic, Protocol, TypeVar

from cache.heap import KeyedHeap
from cache.model.job import Job
from cache.model.queue import QueueId, Tenancy
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account

Rank = tuple[float, ...]
"""Lower goes first."""
T = TypeVar("T", bound=Hashable)

Standing = Callable[[Account, Job], Rank]
"""Ranks the winner of a round in the round above."""
_TENANTS_FRESH_FOR = 1.0  # seconds; past use grows and fades with no event


class Order(Protocol):
    def rank(self, job: Job) -> Rank:
        """Rank the job among those of its tenant, and among those with which it shares no queue tree."""

    def among_tenants(self, account: Account, job: Job) -> Rank: ...

    def among_users(self, account: Account, job: Job) -> Rank: ...

    def among_siblings(self, account: Account, job: Job) -> Rank:
        """Rank the job as the winner of this queue."""


class _Round(Generic[T]):
    """The contest within a user, a tenant, a queue, or everything."""

    __slots__ = ("account", "entrants", "key", "parent", "rounds", "stale", "standing", "winner")

    def __init__(self, parent: "_Round[T] | None", key: Hashable, account: Account | None, standing: Standing) -> None:
        self.parent, self.key, self.account, self.standing = parent, key, account, standing
        self.rounds: dict[Hashable, _Round[T]] = {}
        self.entrants = KeyedHeap[T | _Round[T], Rank]()
        self.stale: dict[_Round[T], None] = {}
        """Rounds below it whose winner or standing may have changed."""
        self.winner: T | None = None


class Tournament(Generic[T]):
    """Finds the best entrant. A change costs one path of the tree, and only at the next `first` or `catch_up`."""

    def __init__(self, state: ClusterState, order: Order) -> None:
        self._state, self._order = state, order
        self._entered: dict[T, tuple[Job, _Round[T]]] = {}
        self.due: dict[T, Job] = {}
        """The entrants that are yet to be ranked."""
        self._capacity_version = state.nodes.capacity_version
        self._reset()

    def __len__(self) -> int:
        """Return how many entrants there are. One whose job has changed may count twice."""
        return len(self._entered) + len(self.due)

    def __contains__(self, entrant: T) -> bool:
        return entrant in self._entered or entrant in self.due

    def put(self, entrant: T, job: Job) -> None:
        # An entrant that is ranked already is not due, or a stream of changes could keep `catch_up` from finishing.
        if (known := self._entered.get(entrant)) and known[0] is job:
            self.due.pop(entrant, None)
        else:
            self.due[entrant] = job

    def discard(self, entrant: T) -> None:
        self.due.pop(entrant, None)
        if known := self._entered.pop(entrant, None):
            known[1].entrants.discard(entrant)
            self._unsettle(known[1])
            if not self._entered:  # It may not be asked for its winner for a long time.
                self._settle(self._top)

    def follow(self, used: Iterable[QueueId]) -> None:
        """Follow a change of the queue tree, of the nodes, or of the use of these queues."""
        queues, nodes, now = self._state.queues, self._state.nodes, self._state.now
        if self._tree_version != queues.version:
            self.due = {entrant: job for entrant, (job, _) in self._entered.items()} | self.due
            self._entered = {}
            self._reset()
        if self._capacity_version != nodes.capacity_version:
            self._capacity_version = nodes.capacity_version
            self._tenants_ranked.clear()
            for contest in (self._top, *self._queues.values()):
                contest.stale |= dict.fromkeys(contest.rounds.values())
        for queue in used:
            account = queues.accounts.get(queue)
            found = next(
                (self._queues[each] for each in (account.path() if account else ()) if each in self._queues), None
            )
            if found:
                self._unsettle(found)
                if found.account is account:
                    self._rank_tenants(queue, found, now)

    def _rank_tenants(self, queue: QueueId, contest: _Round[T], now: float) -> None:
        tenants = contest.rounds.values()
        if (
            now >= self._tenants_ranked.get(queue, 0) + _TENANTS_FRESH_FOR
            or sum(len(each.rounds) for each in tenants) <= 16
        ):
            self._tenants_ranked[queue] = now
            for each in (contest, *tenants):
                each.stale |= dict.fromkeys(each.rounds.values())

    def catch_up(self, most: int | None = None) -> None:
        """Rank up to `most` of the entrants that are due."""
        if most is None or len(self.due) <= most:
            entering, self.due = self.due, {}
        else:
            entering = {entrant: self.due.pop(entrant) for entrant in list(islice(self.due, most))}
        for entrant, job in entering.items():
            known = self._entered.get(entrant)
            own = known[1] if known else self._round_of(job)
            self._entered[entrant] = job, own
            own.entrants.put(entrant, self._order.rank(job))
            self._unsettle(own)
        if self.due:
            self._settle(self._top)

    def first(self) -> T | None:
        if self.due:
            self.catch_up()
        self._settle(self._top)
        return self._top.winner

    def outranks(self, other: "Tournament[T]") -> bool:
        """Return whether this winner would beat the other's, in the round where their paths through the tree part."""
        ours, theirs = self._top, other._top
        self.first()
        other.first()
        while (a := ours.entrants.first()) and (b := theirs.entrants.first()):
            if not (isinstance(a[1], _Round) and isinstance(b[1], _Round) and a[1].key == b[1].key):
                return a[0] < b[0]
            ours, theirs = a[1], b[1]
        return False

    def _reset(self) -> None:
        self._top = _Round[T](None, None, None, self._among_trees)
        self._queues: dict[Account, _Round[T]] = {}
        self._tenants_ranked: dict[QueueId, float] = {}
        self._tree_version = self._state.queues.version

    def _round_of(self, job: Job) -> _Round[T]:
        account, found = self._state.queues.accounts.get(job.queue), self._top
        if account is None:
            return found
        for each in reversed(list(account.path())):
            if each not in self._queues:
                self._queues[each] = found.rounds[each.queue.id] = _Round(
                    found, each.queue.id, each, self._order.among_siblings if each.parent else self._among_trees
                )
            found = self._queues[each]
        tenant = "" if account.queue.tenancy is Tenancy.IGNORED else job.tenant
        user = job.user, job.is_large  # A user's large jobs may stand better than the others.
        for key, standing in (((tenant,), self._order.among_tenants), (user, self._order.among_users)):
            if key not in found.rounds:
                found.rounds[key] = _Round(found, key, account, standing)
            found = found.rounds[key]
        return found

    def _unsettle(self, changed: _Round[T]) -> None:
        while changed.parent:
            changed.parent.stale[changed] = None
            changed = changed.parent

    def _settle(self, contest: _Round[T]) -> None:
        while contest.stale:
            below = contest.stale.popitem()[0]
            self._settle(below)
            if below.winner is not None and below.account:
                contest.entrants.put(below, below.standing(below.account, self._entered[below.winner][0]))
                continue
            contest.entrants.discard(below)
            del contest.rounds[below.key]
            if below.account and self._queues.get(below.account) is below:
                del self._queues[below.account]
        first = contest.entrants.first()
        contest.winner = None if first is None else first[1].winner if isinstance(first[1], _Round) else first[1]

    def _among_trees(self, _: Account, job: Job) -> Rank:
        return self._order.rank(job)
