"""The ledger's holds, charged to nodes and queues like running work."""

from collections.abc import Callable

from cache.model.gang import JobKey
from cache.model.hints import Topic
from cache.model.reservation import Hold, Victim
from cache.state.counts import bump, drop_from
from cache.state.footprint import Footprint
from cache.state.journal import Journal
from cache.state.nodes.table import NodeTable
from cache.state.quota.queues import Queues


class Holds:
    def __init__(
        self,
        journal: Journal,
        nodes: NodeTable,
        queues: Queues,
        charge: Callable[[Footprint, int], None],
        on_hold: Callable[[Hold], None],
    ) -> None:
        self._journal, self._nodes, self._queues, self._charge, self._on_hold = journal, nodes, queues, charge, on_hold
        self.by_job: dict[JobKey, Hold] = {}
        self.reservations: dict[JobKey, Hold] = {}
        self.entangled: dict[JobKey, Hold] = {}
        self.by_victim: dict[str, dict[JobKey, Victim]] = {}
        self.on_node: dict[str, int] = {}
        """How many holds each node bears."""
        self._made_after: dict[JobKey, int] = {}

    def is_up_to_date(self, key: JobKey) -> bool:
        """Whether nothing but holds has changed since this one did."""
        return self._made_after.get(key) == self._journal.events

    def put(self, key: JobKey, hold: Hold | None) -> None:
        if (old := self.by_job.get(key)) != hold:
            self._file(key, old, hold)
            with self._journal.uncounted():
                self._recharge(key, old, hold)

    def charge(self, hold: Hold, sign: int) -> None:
        for node, allotments in hold.allotments:
            self._charge(Footprint(self._nodes.row(node), (), allotments=allotments), sign)
        for node, requests in hold.places:
            self._nodes.charge(self._nodes.row(node), requests, sign)
        self.charge_quota(hold, sign)

    def victim_changed(self, uid: str) -> None:
        for key in self.by_victim.get(uid, ()):
            self._journal.signal(Topic.VICTIM, key)

    def _file(self, key: JobKey, old: Hold | None, hold: Hold | None) -> None:
        if old:
            del self.by_job[key], self._made_after[key]
            self.reservations.pop(key, None)
            self.entangled.pop(key, None)
            for victim in old.victims:
                drop_from(self.by_victim, victim.uid, key)
        if hold:
            self.by_job[key], self._made_after[key] = hold, self._journal.events
            self._on_hold(hold)
            if hold.entangled:
                self.entangled[key] = hold
            if not (hold.victims or hold.foreign):
                self.reservations[key] = hold
            for victim in hold.victims:
                self.by_victim.setdefault(victim.uid, {})[key] = victim

    def _recharge(self, key: JobKey, old: Hold | None, hold: Hold | None) -> None:
        if not (old and hold and old._replace(until=hold.until) == hold):
            for each, sign in ((hold, 1), (old, -1)):
                if each:
                    self.charge(each, sign)
                    for node, _ in each.places:
                        bump(self.on_node, node, sign)
            self._journal.signal(Topic.HELD)
        self._journal.signal(Topic.HOLD, key)
        self._journal.job(key)

    def charge_quota(self, hold: Hold, sign: int) -> None:
        for queue, demand in hold.charges:
            self._queues.reserve(queue, demand, sign)
