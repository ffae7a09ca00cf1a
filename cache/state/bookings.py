"""The bookings, the nodes that each has, and the quota that those add to its queue."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cache.model.booking import Booking
from cache.model.hints import Topic
from cache.model.node import Node
from cache.model.queue import NO_FLAVOR, Demand, QueueId, demand
from cache.model.resources import PODS
from cache.model.selectors import CORDON, matches
from cache.model.terms import Terms
from cache.state.journal import Journal
from cache.state.nodes.residents import Residents
from cache.state.nodes.table import NodeTable
from cache.state.quota.queues import Queues


class Booked(NamedTuple):
    booking: Booking
    nodes: tuple[str, ...]
    lack: str
    """Why it cannot be met in full, or the empty string."""


class Bookings:
    def __init__(self, journal: Journal, nodes: NodeTable, residents: Residents, queues: Queues) -> None:
        self._journal, self._nodes, self._residents, self._queues = journal, nodes, residents, queues
        self.by_name: dict[str, Booking] = {}
        self.open: dict[str, Booked] = {}
        """Those that are valid and have not ended."""
        self.next_change: float | None = None
        """When one of them next starts or ends."""
        self.on_change: Callable[[], None] = lambda: None
        self._seen: object = None
        """The `_inputs` of the last refresh. None while there are no bookings, and `()` after one has changed."""

    def put(self, name: str, booking: Booking | None) -> None:
        if self.by_name.pop(name, None) != booking:
            self._seen = ()
        if booking:
            self.by_name[name] = booking

    def barring(self, queue: QueueId, terms: Terms, now: float) -> tuple[str, ...]:
        """Return the bookings on whose nodes such work may not start now."""
        return tuple(
            name
            for name, (booking, *_) in self.open.items()
            if not booking.allows(queue, now, terms.run_time, evictable=terms.evictable)
        )

    def active_against(self, queue: QueueId, now: float) -> tuple[str, ...]:
        """Return the bookings whose window is open, and is not for this queue."""
        active = (each.booking for each in self.open.values() if each.booking.is_active(now))
        return tuple(each.name for each in active if not (queue and each.queue == queue))

    def refresh(self, now: float) -> bool:
        """Catch up with the clock, the nodes and the queues. Return whether anything has changed."""
        has_passed = bool(self.next_change and now >= self.next_change)
        if self._seen is None or (self._seen == self._inputs() and not has_passed):
            return False
        before, self.open = self.open, {}
        # Maintenance comes first, and then the oldest.
        for booking in sorted(self.by_name.values(), key=lambda each: (bool(each.queue), each.created, each.name)):
            if not booking.problem and now < booking.end:
                known = before.get(booking.name)
                self.open[booking.name] = self._choose(booking, known.nodes if known else ())
        times = (time for each in self.open.values() for time in (each.booking.start, each.booking.end))
        self.next_change = min((time for time in times if time > now), default=None)
        self._queues.boost(self.quota(each for each in self.open.values() if each.booking.is_active(now)))
        if changed := has_passed or self.open != before:
            self._nodes.traits.book({name: each.nodes for name, each in self.open.items()})
            self._journal.signal(Topic.NODES)
        self._seen = self._inputs() if self.by_name else None
        self.on_change()
        return changed

    def quota(self, bookings: Iterable[Booked]) -> dict[QueueId, Demand]:
        """Return what these add to each queue: the amounts that they state, and their nodes' other resources."""
        totals: dict[QueueId, Counter[tuple[str, str]]] = {}
        for booking, names, _ in (each for each in bookings if each.booking.queue in self._queues.accounts):
            left, total = dict(booking.resources), totals.setdefault(booking.queue, Counter())
            for node in filter(None, map(self._nodes.get, names)):
                for name, offered in node.allocatable:
                    amount = min(offered, left.get(name, offered))
                    if name in left:
                        left[name] -= amount
                    if (flavor := self._flavor(booking.queue, node, name)) is not None:
                        total[flavor, name] += amount
        return {queue: demand(total) for queue, total in totals.items()}

    def _inputs(self) -> object:
        return self._nodes.traits.version, self._nodes.capacity_version, self._queues.version

    def _flavor(self, queue: QueueId, node: Node, resource: str) -> str | None:
        groups, flavors = self._queues.accounts[queue].queue.groups, self._queues.flavors
        if groups is None:
            return None if resource == PODS else NO_FLAVOR
        names = (name for group in groups if resource in group.resources for name in group.flavors if name in flavors)
        return next((name for name in names if dict(flavors[name].labels).items() <= node.labels.items()), None)

    def _choose(self, booking: Booking, former: tuple[str, ...]) -> Booked:
        matching = [node for node in self._nodes.traits.nodes if node and matches(booking.selector, node.labels)]
        rivals = (each for each in self.open.values() if each.booking.overlaps(booking))
        taken = {name: each.booking.name for each in rivals for name in each.nodes if booking.queue}
        free, account = [node for node in matching if node.name not in taken], self._queues.accounts.get(booking.queue)
        if booking.queue and (account is None or account.children):
            return Booked(booking, (), f"spec.queue: {booking.queue} does not exist, or has queues below it")
        if not booking.resources:
            if clash := next((taken[node.name] for node in matching if node.name in taken), ""):
                lack = f"Booking {clash} has some of its nodes"
            else:
                lack = "" if free else "spec.nodeSelector matches no node"
            return Booked(booking, tuple(sorted(node.name for node in free)), lack)
        stored, kept, on_row = set(booking.stored_nodes), set(former), self._residents.on_row

        def order(node: Node) -> tuple[object, ...]:
            in_use = len(on_row.get(self._nodes.rows[node.name], ()))
            return node.name not in stored, node.name not in kept, len(node.taints), in_use, node.name

        left, chosen = Counter(dict(booking.resources)), []
        for node in sorted((node for node in free if not node.is_down and CORDON not in node.taints), key=order):
            helps = [name for name, amount in node.allocatable if left[name]]
            if helps and not (booking.queue and any(self._flavor(booking.queue, node, n) is None for n in helps)):
                chosen.append(node.name)
                left -= Counter(dict(node.allocatable))
        lack = f"the working nodes that are not booked have too little {', '.join(left)}" if left else ""
        return Booked(booking, tuple(sorted(chosen)), lack)
