"""The queue tree: which queue work goes to, and what each piece of work is charged there."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from cache.model.hints import Topic
from cache.model.queue import (
    LARGE,
    LARGE_JOBS,
    MAX_DEPTH,
    NON_PREEMPTIBLE,
    USER,
    VOLCANO_DEFAULT,
    Demand,
    Flavor,
    FlavorResource,
    Limit,
    Problem,
    Queue,
    QueueId,
    QueueRef,
    QueueSetup,
    Route,
    Stop,
    Via,
    limit_of,
    without_limits,
)
from cache.model.queue_policy import NO_POLICY, QueuePolicy
from cache.model.terms import Terms
from cache.state.counts import bump, bump_in, drop_from
from cache.state.journal import Journal
from cache.state.nodes.table import NodeTable
from cache.state.quota.account import Account, FlavorAmounts
from cache.state.quota.boosts import boosted
from cache.state.quota.history import UsageHistory
from cache.state.quota.meter import Meter


class Charge(NamedTuple):
    queue: QueueId
    tenant: str
    """Empty for a reservation whose object has not been seen.

    It may be long gone, so it takes quota but makes no history."""
    priority: int
    demand: Demand
    user: str = ""

    @property
    def is_non_preemptible(self) -> bool:
        return any(limit_of(each)[0] == NON_PREEMPTIBLE for each, _ in self.demand)


class Queues:
    """Charges are kept by the queue's id, so they outlast any edit of the tree and may precede the queue."""

    def __init__(self, journal: Journal, nodes: NodeTable, history: UsageHistory, clock: Callable[[], float]) -> None:
        self._journal, self._nodes, self._history = journal, nodes, history
        self.now = clock
        self.source: Callable[[], QueueSetup | None] = lambda: None
        self.on_configure: list[Callable[[], None]] = []
        self.accounts: dict[QueueId, Account] = {}
        self.flavors: Mapping[str, Flavor] = {}
        self.charges: dict[str, Charge] = {}
        """By the uid of a pod or a workload."""
        self.members: dict[QueueId, dict[str, Charge]] = {}
        self.priorities: dict[QueueId, dict[int, int]] = {}
        """How many members have each priority."""
        self.sizes: dict[FlavorResource, dict[int, int]] = {}
        """How many members of any queue have each amount."""
        self.setup = QueueSetup({}, {}, {})
        self.boosts: Mapping[QueueId, Demand] = {}
        """What bookings add to the setup's quotas."""
        self._departed: dict[QueueId, Queue] = {}
        self._routes: Mapping[QueueRef, Route] = {}
        self._limit_users: set[QueueId] = set()
        self._namespace_quotas: dict[str, Account] = {}
        self._own: dict[QueueId, FlavorAmounts] = {}
        self._reserved: dict[QueueId, FlavorAmounts] = {}
        """What reservations and transactions take of each queue, and what charges take of limits."""
        self._large: dict[Charge, int] = {}
        """The charges that were large when they were made, with how many there are of each."""
        self._rerouted: set[QueueRef] = set()
        self._touched: set[QueueId | QueueRef] = set()
        self._capacity_version = -1
        self.policies_changed: set[QueueId] = set()
        """The queues whose work is to be charged again."""
        self.meter = Meter(clock)
        self.version = 0
        """Rises with each new tree."""
        self.autoscaler = False
        """Whether something adds nodes for pods that wait."""

    def route(self, ref: QueueRef) -> Route | None:
        return self._routes.get(ref) or self._routes.get(QueueRef(ref.via, "", ref.name))

    def direct(self, ref: QueueRef | None, namespace: str) -> Route | None:
        """Return the route for work that names `ref`, or else its namespace's. Return None if no quota applies."""
        if ref and (ref.via, ref.name) == (Via.VOLCANO_QUEUE, VOLCANO_DEFAULT):
            # Volcano fills this name in, so it is no way around the namespace's own quota.
            return self.route(QueueRef(Via.NAMESPACE, namespace)) or self.route(ref)
        if ref and ref.via is not Via.NAMESPACE:
            if route := self.route(ref):
                return route
            where = "" if ref.via is Via.VOLCANO_QUEUE else f" for namespace {namespace}"
            return Route("", problem=f"there is no {ref.via} {ref.name!r}{where}")
        return self.route(QueueRef(Via.NAMESPACE, namespace)) if self._routes else None

    def refresh(self) -> set[QueueRef]:
        """Catch up with the configuration and the nodes. Return the references that now lead elsewhere."""
        if setup := self.source():
            self.configure(setup)
        elif self._departed and not self._departed.keys() <= self.members.keys():
            self.configure(self.setup)
        self.follow_nodes()
        rerouted, self._rerouted = self._rerouted, set()
        return rerouted

    def follow_nodes(self) -> None:
        """Update the limits that depend on what the nodes offer."""
        if self._capacity_version == self._nodes.capacity_version:
            return
        self._capacity_version = self._nodes.capacity_version
        for account in _parents_first(self.accounts):
            was_sized = bool(account.sized_by_nodes)
            account.follow_nodes()
            if was_sized or account.sized_by_nodes or account.queue.by_weight:
                self._journal.queue(account.queue.id)
                self._journal.signal(Topic.QUOTA_FREED, account.root.queue.id)

    def configure(self, setup: QueueSetup) -> None:
        old, old_flavors = self.accounts, self.flavors
        self._rerouted |= {ref for ref, _ in self._routes.items() ^ setup.routes.items()}
        self._routes, self.flavors = setup.routes, setup.flavors
        self._own = {key: own for key, own in self._own.items() if own}
        self.setup, self._departed = setup, self._still_borrowing(setup)
        self.accounts, queues = {}, boosted(setup.queues, self.boosts)
        self.accounts |= {key: self._account(queue) for key, queue in {**queues, **self._departed}.items()}
        _link(self.accounts)
        for account in _parents_first(self.accounts):
            for amounts in (account.own, self._reserved.get(account.queue.id, {})):
                account.shift(tuple(amounts.items()), 1)
            account.follow_nodes()
        self._limit_users = {
            key for key, each in self.accounts.items() if any(a.queue.policy.per_user for a in each.path())
        }
        changed = {key for key, each in self.accounts.items() if _policies(each) != _policies(old.get(key))}
        self._rerouted |= {ref for ref, route in setup.routes.items() if route.queue in changed}
        self.policies_changed |= changed
        self._namespace_quotas = {
            ref.namespace: self.accounts[route.queue]
            for ref, route in setup.routes.items()
            if ref.via is Via.NAMESPACE and route.queue in self.accounts
        }

        edited = {key for key in old.keys() | self.accounts.keys() if _record(old, key) != _record(self.accounts, key)}
        flavors = {name for name, _ in old_flavors.items() ^ self.flavors.items()}
        edited |= {key for key, each in self.accounts.items() if any(q.flavor in flavors for q in each.queue.quotas)}
        # Limits and problems pass up and down a tree, so an edit concerns all of it.
        roots = {accounts[key].root for key in edited for accounts in (old, self.accounts) if key in accounts}
        for key in {account.queue.id for root in roots for account in root.subtree()}:
            self._journal.signal(Topic.QUEUE, key)
            self._touched.add(key)
        self.version += 1
        for callback in self.on_configure:
            callback()

    def boost(self, boosts: Mapping[QueueId, Demand]) -> None:
        if boosts != self.boosts:
            self.boosts = boosts
            self.configure(self.setup)

    def put_autoscaler(self, present: bool) -> None:
        self.autoscaler = present
        for key in self.accounts:
            self._journal.signal(Topic.QUEUE, key)

    def put_charge(self, uid: str, charge: Charge | None) -> None:
        old = self.charges.get(uid)
        if old == charge:
            return
        if old:
            del self.charges[uid]
            drop_from(self.members, old.queue, uid)
            self._count(old, -1)
        if charge:
            self.charges[uid] = self.members.setdefault(charge.queue, {})[uid] = charge
            self._count(charge, 1)

    def policy(self, queue: QueueId) -> QueuePolicy:
        return account.policy if (account := self.accounts.get(queue)) else NO_POLICY

    def limits_for(self, queue: QueueId, namespace: str, terms: Terms) -> tuple[Limit, ...]:
        """Return the limits that work in this queue is charged against as well."""
        limits: tuple[Limit, ...] = (NON_PREEMPTIBLE,) if terms.protected and queue else ()
        if queue in self._limit_users:
            limits += (USER + (terms.user or f"unknown in {namespace}"),)
        own = self._namespace_quotas.get(namespace)
        if own and (account := self.accounts.get(queue)) and account.root is not own.root:
            limits += (own.queue.id,)
        return limits

    def reserve(self, queue: QueueId, demand: Demand, sign: int) -> None:
        """Take quota for a reservation or a transaction. Unlike a charge, it counts as nobody's use."""
        for flavor_resource, amount in demand:
            bump_in(self._reserved, queue, flavor_resource, sign * amount)
        self._shift(queue, demand, sign)

    def _shift(self, queue: QueueId, demand: Demand, sign: int) -> None:
        if account := self.accounts.get(queue):
            account.shift(demand, sign)
            if not self._journal.muted:
                self._announce(account, sign)
                for limit in {limit_of(each)[0] for each, _ in demand[len(without_limits(demand)) :]}:
                    if limit in self.accounts:
                        self._announce(self.accounts[limit], sign)
                        self._touched.add(limit)

    def _announce(self, account: Account, sign: int) -> None:
        self._journal.queue(account.queue.id)
        self._journal.signal(Topic.QUOTA, account.root.queue.id)
        if sign < 0:
            self._journal.signal(Topic.QUOTA_FREED, account.root.queue.id)

    def touch(self, subject: QueueId | QueueRef) -> None:
        self._touched.add(subject)

    def take_touched(self) -> set[QueueId | QueueRef]:
        touched, self._touched = self._touched, set()
        return touched

    def _still_borrowing(self, setup: QueueSetup) -> dict[QueueId, Queue]:
        """Return the deleted ClusterQueues that still have workloads. They stay in their cohorts, stopped."""
        gone = (each.queue for key, each in self.accounts.items() if key in self.members and key not in setup.queues)
        return {
            queue.id: queue._replace(stop=Stop.HOLD)
            for queue in gone
            if queue.groups is not None and queue.parent in setup.queues
        }

    def _account(self, queue: Queue) -> Account:
        return Account(queue, self._own.setdefault(queue.id, {}), self._nodes.offered_in_total, self.accounts)

    def _count(self, charge: Charge, sign: int) -> None:
        own, used = self._own.setdefault(charge.queue, {}), without_limits(charge.demand)
        for flavor_resource, amount in charge.demand[len(used) :]:
            bump_in(self._reserved, charge.queue, flavor_resource, sign * amount)
        for flavor_resource, amount in used:
            bump(own, flavor_resource, sign * amount)
            bump_in(self.sizes, flavor_resource, amount, sign)
        if charge.priority not in self.priorities.get(charge.queue, ()):
            self._journal.signal(Topic.LOWEST_PRIORITY, charge.queue)
        bump_in(self.priorities, charge.queue, charge.priority, sign)
        if charge.tenant:
            self._history.charge(charge.queue, charge.tenant, used, sign, self.now())
        if charge.user:
            self._history.charge(charge.queue, USER + charge.user, used, sign, self.now())
        if self._is_large(charge, used) if sign > 0 else self._large and charge in self._large:
            bump(self._large, charge, sign)
            self._history.charge(charge.queue, LARGE_JOBS, used, sign, self.now())
        self._shift(charge.queue, charge.demand, sign)
        self._touched.add(charge.queue)

    def _is_large(self, charge: Charge, used: Demand) -> bool:
        if not (charge.tenant and (account := self.accounts.get(charge.queue))):
            return False
        totals: dict[str, int] = {}
        for (_, resource), amount in used:
            bump(totals, resource, amount)
        return account.largest_part(totals.items()) > LARGE


def _record(accounts: Mapping[QueueId, Account], key: QueueId) -> Queue | None:
    return accounts[key].queue if key in accounts else None


def _policies(account: Account | None) -> list[QueuePolicy]:
    return [each.queue.policy for each in (account.path() if account else ()) if each.queue.policy is not NO_POLICY]


def _parents_first(accounts: Mapping[QueueId, Account]) -> list[Account]:
    return [account for root in accounts.values() if root.parent is None for account in root.subtree()]


def _link(accounts: Mapping[QueueId, Account]) -> None:
    """Link each account to its parent. One with a missing parent, a cycle or too great a depth becomes a root with a
    problem."""
    for key, account in accounts.items():
        parent = account.queue.parent
        if problem := _misplaced(accounts, key):
            account.problem = account.problem or problem
        elif parent:
            account.parent = accounts[parent]
            account.parent.children.append(account)
    for root in [account for account in accounts.values() if account.parent is None]:
        tree = root.subtree()
        for account in tree:
            account.inherit()
        for account in reversed(tree):
            account.sum_up()


def _misplaced(accounts: Mapping[QueueId, Account], key: QueueId) -> Problem | None:
    parent = accounts[key].queue.parent
    if parent and parent not in accounts:
        return Problem("ParentNotFound", f"{key}: its parent {parent} does not exist")
    chain = [key]
    while parent in accounts and parent not in chain and len(chain) <= MAX_DEPTH:
        chain.append(parent)
        parent = accounts[parent].queue.parent
    if parent == key:
        return Problem("HierarchyCycle", f"{key}: its parents form a cycle: {' -> '.join([*chain, key])}")
    if len(chain) > MAX_DEPTH:
        return Problem("HierarchyDepthExceeded", f"{key}: it lies more than {MAX_DEPTH} levels deep")
    return None
