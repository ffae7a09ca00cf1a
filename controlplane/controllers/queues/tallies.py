"""How much work each queue has. A reference's work is counted again only when it has changed."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from sys import intern

from cache.model.queue import VOLCANO_DEFAULT, FlavorResource, QueueId, QueueRef, queue_id
from cache.state.cluster import ClusterState
from cache.state.counts import bump_in, drop_from
from watchers.api.protocol import Object
from watchers.queues.queue_kinds import NAMESPACE_QUEUE, VOLCANO_QUEUE
from watchers.readers.fields import Fields
from watchers.readers.metadata import read_key

_OF_NAMESPACE = "namespace/"


@dataclass(slots=True)
class Tally:
    pending: int = 0
    reserving: int = 0
    admitted: int = 0
    reserved: Counter[FlavorResource] = field(default_factory=Counter)
    unadmitted: Counter[FlavorResource] = field(default_factory=Counter)
    """The part of `reserved` whose checks have not passed."""

    def add(self, other: "Tally") -> None:
        self.pending += other.pending
        self.reserving += other.reserving
        self.admitted += other.admitted
        self.reserved.update(other.reserved)
        self.unadmitted.update(other.unadmitted)


class WorkloadTallies:
    """Counts workloads by queue. Each counts where it was admitted, even if its LocalQueue has gone or changed."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._by_ref: dict[QueueRef, dict[QueueId, Tally]] = {}
        self._refs: dict[QueueId, set[QueueRef]] = {}

    @property
    def refs(self) -> list[QueueRef]:
        return list(self._by_ref)

    def recount(self, ref: QueueRef) -> set[QueueId]:
        """Count the reference's workloads again, and return the queues in which they counted before or do now."""
        before = self._by_ref.pop(ref, {})
        for queue in before:
            self._refs[queue].remove(ref)
            if not self._refs[queue]:
                del self._refs[queue]
        if tallies := self._count(ref):
            self._by_ref[ref] = tallies
            for queue in tallies:
                self._refs.setdefault(queue, set()).add(ref)
        return {*before, *tallies}

    def of_ref(self, ref: QueueRef) -> Tally:
        total = Tally()
        for tally in self._by_ref.get(ref, {}).values():
            total.add(tally)
        return total

    def of_queue(self, queue: QueueId) -> Tally:
        total = Tally()
        for ref in self._refs.get(queue, ()):
            total.add(self._by_ref[ref][queue])
        return total

    def _count(self, ref: QueueRef) -> dict[QueueId, Tally]:
        workloads, route = self._state.workloads, self._state.queues.route(ref)
        tallies: dict[QueueId, Tally] = defaultdict(Tally)
        pending = 0
        for workload in workloads.by_ref.get(ref, {}).values():
            if workload.admission is None:
                pending += workload.pending
                continue
            tally = tallies[workload.admission.queue]
            tally.reserving += 1
            tally.admitted += bool(workload.admitted_at)
            for flavor_resource, amount in workloads.charged(workload):
                tally.reserved[flavor_resource] += amount
                if not workload.admitted_at:
                    tally.unadmitted[flavor_resource] += amount
        if pending:
            tallies[route.queue if route else ""].pending = pending
        return dict(tallies)


class GroupTallies:
    """A sink of Volcano's PodGroups, which counts them by phase."""

    def __init__(self) -> None:
        self.touched: set[QueueId] = set()
        self.queued: dict[QueueId, dict[str, None]] = {}
        """The uids of the groups that are Inqueue."""
        self._groups: dict[str, tuple[QueueId, str, str]] = {}
        self._counts: dict[QueueId, dict[str, int]] = {}

    def of_queue(self, queue: QueueId) -> Counter[str]:
        return Counter(self._counts.get(queue))

    def key(self, obj: Object) -> str:
        return read_key(Fields(obj).child("metadata"))

    def put(self, obj: Object) -> None:
        root, key = Fields(obj), self.key(obj)
        name = root.child("spec").text("queue").strip() or VOLCANO_DEFAULT
        queue = queue_id(VOLCANO_QUEUE.name, name)
        if name.startswith(_OF_NAMESPACE):
            queue = queue_id(NAMESPACE_QUEUE.name, f"{key.partition('/')[0]}/{name.removeprefix(_OF_NAMESPACE)}")
        phase, uid = root.child("status").text("phase", "Pending").lower(), root.child("metadata").text("uid")
        entry = intern(queue), intern(phase), uid
        if entry != self._groups.get(key):
            self.remove(key)
            self._groups[key] = entry
            self._count(*entry, 1)

    def remove(self, key: str) -> None:
        if entry := self._groups.pop(key, None):
            self._count(*entry, -1)

    def reached(self, version: int) -> None:
        """Do nothing, since the counts are collected on a timer."""

    def _count(self, queue: QueueId, phase: str, uid: str, change: int) -> None:
        bump_in(self._counts, queue, phase, change)
        if phase == "inqueue" and change > 0:
            self.queued.setdefault(queue, {})[uid] = None
        else:
            drop_from(self.queued, queue, uid)
        self.touched.add(queue)
