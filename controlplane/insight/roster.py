"""All the work in the cluster, counted and ready to be listed. Making it takes one pass, in short steps."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from cache.backlog.backlog import Backlog
from cache.backlog.equivalence_class import EquivalenceClass
from cache.backlog.reasons import job_field
from cache.model.pod import Pod
from cache.model.queue import QueueId, QueueRef, queue_name
from cache.state.cluster import ClusterState
from controlplane.insight.sight import Sight
from controlplane.insight.titles import title_of
from controlplane.insight.work import Record, Work, runs, waits
from controlplane.runtime.steps import Steps, chunks, in_order

Told = tuple[str, str]
"""A reason and its message."""
_UNTOLD = None, None
_SHELVES = 64
_LARGE = 256  # pods, beyond which a row is worth keeping


class JobFilter(NamedTuple):
    namespace: str = ""
    queue: str = ""
    """An id, a bare name, or the name of a LocalQueue."""
    reason: str = ""
    state: str = ""
    search: str = ""


class Roster:
    def __init__(self) -> None:
        self.waiting: list[Work] = []
        self.running: list[Work] = []
        self.classes: dict[Work, EquivalenceClass] = {}
        self.told: dict[EquivalenceClass, Told] = {}
        self.by_namespace = Counter[str]()
        self.by_queue = Counter[tuple[QueueId | QueueRef, bool]]()
        """By a queue or a LocalQueue, and by whether the work waits."""
        self.by_class = Counter[EquivalenceClass | None]()
        self.by_shard = Counter[tuple[str, EquivalenceClass]]()
        self.local_use: dict[QueueRef, Counter[str]] = {}
        self._large_rows: dict[Work, dict[str, Any]] = {}

    @property
    def untold(self) -> list[EquivalenceClass]:
        """Lines that another replica plans, or none does."""
        return [eq_class for eq_class in self.by_class if eq_class and not eq_class.own]

    def reason_of(self, work: Work) -> Told | tuple[None, None]:
        eq_class = self.classes.get(work)
        return self.told.get(eq_class, _UNTOLD) if eq_class else _UNTOLD

    def row(self, state: ClusterState, work: Work, position: int | None, sight: Sight) -> Steps[dict[str, Any]]:
        row = self._large_rows.get(work) or (yield from work.row(state))
        if row["pods"] + row["runningPods"] > _LARGE:
            self._large_rows[work] = row
        reason, message = self.reason_of(work)
        return row | {
            "state": "waiting" if work.waiting else "running",
            "queue": row["queue"] and sight.censored(row["queue"]),
            "reason": reason,
            "message": message and sight.censored(message),
            "position": position,
        }

    def select(self, wanted: JobFilter, sight: Sight, turns: Mapping[str, int]) -> Steps[tuple[list[Work], int]]:
        """Return the work that the caller may see, and how much else there is. `turns` orders the waiting jobs."""
        waiting, hidden = yield from self._among(self.waiting if wanted.state != "running" else [], wanted, sight)
        wants_running = wanted.state != "waiting" and not wanted.reason
        running, more = yield from self._among(self.running if wants_running else [], wanted, sight)
        places: list[int] = []
        for chunk in chunks(waiting, 1024):
            places += [turns.get(job_field(work.key), len(turns)) for work in chunk]
            yield
        order = sorted(range(len(waiting)), key=places.__getitem__)
        yield
        return [*map(waiting.__getitem__, order), *running], hidden + more

    def _among(self, works: list[Work], wanted: JobFilter, sight: Sight) -> Steps[tuple[list[Work], int]]:
        found, hidden, tests = list[Work](), 0, list(self._tests(wanted))
        for chunk in chunks(works, 1024):
            for test in tests:
                chunk = list(filter(test, chunk))
            seen = chunk if sight.sees_all else [work for work in chunk if sight.sees(work.namespace)]
            # A count that followed a search would give away others' names, letter by letter.
            hidden += (
                0 if wanted.search or (wanted.queue and not sight.sees_queue(wanted.queue)) else len(chunk) - len(seen)
            )
            found += seen
            yield
        return found, hidden

    def _tests(self, wanted: JobFilter) -> Iterator[Callable[[Work], bool]]:
        if wanted.namespace:
            yield lambda work: work.namespace == wanted.namespace
        if wanted.reason:
            classes = {
                eq_class for eq_class, (reason, _) in self.told.items() if reason.lower() == wanted.reason.lower()
            }
            yield lambda work: self.classes.get(work) in classes
        if wanted.queue:
            yield lambda work: _is_in(work, wanted.queue)
        if search := wanted.search.lower():
            yield lambda work: search in f"{work.namespace}/{work.name}".lower()


def _is_in(work: Work, queue: str) -> bool:
    if queue in (work.queue, queue_name(work.queue)):
        return True
    return (ref := work.local_queue) is not None and queue in (ref.name, f"LocalQueue/{ref.name}")


def roster(state: ClusterState, backlog: Backlog) -> Steps[Roster]:
    # On several shelves, since one large table would be slow to grow and to drop.
    shelves: list[dict[str, Work]] = [{} for _ in range(_SHELVES)]
    works: list[Work] = []
    tables: tuple[Mapping[str, Record], ...] = state.workloads.by_uid, state.pods
    for table in tables:
        for uids in chunks(list(table)):
            for record in filter(None, map(table.get, uids)):
                if waits(state, record) or (runs(state, record) and _is_ours(state, record)):
                    name = "/".join(title := title_of(state, record))
                    shelf = shelves[hash(name) % _SHELVES]
                    if name in shelf:
                        shelf[name].add(state, record)
                    else:
                        works.append(shelf.setdefault(name, Work(state, title, record)))
            yield
    while shelves:
        shelves.pop()
        yield
    made = Roster()
    for chunk in chunks(works):
        for work in chunk:
            _enter(made, state, backlog, work)
        yield
    made.running = yield from in_order(made.running, lambda work: f"{work.namespace} {work.name}")
    return made


def _is_ours(state: ClusterState, record: Record) -> bool:
    return (
        not isinstance(record, Pod) or record.ours or record.uid in state.queues.charges or record.pod_set is not None
    )


def _enter(made: Roster, state: ClusterState, backlog: Backlog, work: Work) -> None:
    (made.waiting if work.waiting else made.running).append(work)
    made.by_namespace[work.namespace] += 1
    made.by_queue[work.queue, work.waiting] += 1
    if ref := work.local_queue:
        made.by_queue[ref, work.waiting] += 1
        for charge in filter(None, (state.queues.charges.get(each.uid) for each in work.records)):
            use = made.local_use.setdefault(ref, Counter())
            for (_, resource), amount in charge.demand:
                use[resource] += amount
    if work.waiting:
        made.by_class[eq_class := backlog.class_of(work.key)] += 1
        if eq_class:
            made.classes[work] = eq_class
            made.by_shard[eq_class.jobs[work.key].shard, eq_class] += 1
            if eq_class.told and eq_class not in made.told:
                made.told[eq_class] = eq_class.told.reason.value, eq_class.told.message
