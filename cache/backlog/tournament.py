"""Whose turn it is: each tenant's best job competes within its queue, the winner among its siblings, and so up."""

from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Generic, Protocol, TypeVar

from cache.heap import KeyedHeap
from cache.model.job import Job
from cache.model.queue import QueueId
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account

Rank = tuple[float, ...]
"""Lower goes first."""
T = TypeVar("T", bound=Hashable)

_TENANTS_FRESH_FOR = 1.0  # seconds; past use grows and fades with no event


class Order(Protocol):
    def rank(self, job: Job) -> Rank:
        """Among the jobs of one tenant, and among those that share no queue tree."""

    def among_tenants(self, account: Account, job: Job) -> Rank: ...

    def among_siblings(self, account: Account, job: Job) -> Rank:
        """Of the job as the winner of this queue."""


class _Round(Generic[T]):
    """The contest within a tenant, a queue, or everything."""

    __slots__ = ("account", "entrants", "key", "parent", "rounds", "stale", "tenant", "winner")

    def __init__(self, parent: "_Round[T] | None", key: Hashable, account: Account | None, *, tenant: bool) -> None:
        self.parent, self.key, self.account, self.tenant = parent, key, account, tenant
        self.rounds: dict[Hashable, _Round[T]] = {}
        self.entrants = KeyedHeap[T | _Round[T], Rank]()
        self.stale: dict[_Round[T], None] = {}
        """Rounds below it whose winner or standing may have changed."""
        self.winner: T | None = None


class Tournament(Generic[T]):
    """A change costs one path of the tree, and only when the winner is next asked for or it is told to catch up."""

    def __init__(self, state: ClusterState, order: Order) -> None:
        self._state, self._order = state, order
        self._entered: dict[T, tuple[Job, _Round[T]]] = {}
        self.due: dict[T, Job] = {}
        """Those that have yet to take their places."""
        self._capacity_version = state.nodes.capacity_version
        self._reset()

    def __len__(self) -> int:
        """Return how many entrants there are. One whose job has changed may count twice."""
        return len(self._entered) + len(self.due)

    def __contains__(self, entrant: T) -> bool:
        return entrant in self._entered or entrant in self.due

    def put(self, entrant: T, job: Job) -> None:
        # One that has its place takes up no part of a portion, or a stream of changes would let none be the last.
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
        """Takes in that the tree or the nodes have changed, or the use of these queues."""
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
                fresh = len(found.rounds) > 16 and now < self._tenants_ranked.get(queue, 0) + _TENANTS_FRESH_FOR
                if found.account is account and not fresh:
                    self._tenants_ranked[queue] = now
                    found.stale |= dict.fromkeys(found.rounds.values())

    def catch_up(self, most: int | None = None) -> None:
        """Gives up to so many their places."""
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
        """Whether its winner would beat the other's, where their ways part."""
        ours, theirs = self._top, other._top
        self.first()
        other.first()
        while (a := ours.entrants.first()) and (b := theirs.entrants.first()):
            if not (isinstance(a[1], _Round) and isinstance(b[1], _Round) and a[1].key == b[1].key):
                return a[0] < b[0]
            ours, theirs = a[1], b[1]
        return False

    def _reset(self) -> None:
        self._top = _Round[T](None, None, None, tenant=False)
        self._queues: dict[Account, _Round[T]] = {}
        self._tenants_ranked: dict[QueueId, float] = {}
        self._tree_version = self._state.queues.version

    def _round_of(self, job: Job) -> _Round[T]:
        account, found = self._state.queues.accounts.get(job.queue), self._top
        if account is None:
            return found
        for each in reversed(list(account.path())):
            if each not in self._queues:
                self._queues[each] = found.rounds[each.queue.id] = _Round(found, each.queue.id, each, tenant=False)
            found = self._queues[each]
        if (key := (job.tenant,)) not in found.rounds:
            found.rounds[key] = _Round(found, key, account, tenant=True)
        return found.rounds[key]

    def _unsettle(self, changed: _Round[T]) -> None:
        while changed.parent:
            changed.parent.stale[changed] = None
            changed = changed.parent

    def _settle(self, contest: _Round[T]) -> None:
        while contest.stale:
            below = contest.stale.popitem()[0]
            self._settle(below)
            if below.winner is not None:
                contest.entrants.put(below, self._standing(below, self._entered[below.winner][0]))
                continue
            contest.entrants.discard(below)
            del contest.rounds[below.key]
            if below.account and not below.tenant:
                del self._queues[below.account]
        first = contest.entrants.first()
        contest.winner = None if first is None else first[1].winner if isinstance(first[1], _Round) else first[1]

    def _standing(self, contest: _Round[T], job: Job) -> Rank:
        assert contest.account
        if contest.tenant:
            return self._order.among_tenants(contest.account, job)
        return self._order.among_siblings(contest.account, job) if contest.account.parent else self._order.rank(job)
