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
from controlplane.insight.remarks import remark_on
from controlplane.insight.sight import Sight
from controlplane.insight.stand_ins import StandIns
from controlplane.insight.titles import spells, title_of
from controlplane.insight.work import Record, Work
from controlplane.runtime.steps import Steps, chunks, in_order
from controlplane.scheduler.life_cycle import FINISHED, Status
from watchers.readers.kueue_keys import GROUP_NAME, MANAGED_LABEL

Explanation = tuple[str, str]
"""A reason and its message."""
Test = Callable[[Work], bool]
_UNEXPLAINED = None, None
_SHELVES = 64
_LARGE = 256  # pods, beyond which a row is worth keeping


class JobFilter(NamedTuple):
    namespace: str = ""
    queue: str = ""
    """An id, a bare name, or the name of a LocalQueue. The queues below it count too."""
    user: str = ""
    reason: str = ""
    state: str = ""
    status: str = ""
    search: str = ""


class Selection(NamedTuple):
    works: list[Work]
    hidden: int
    """How many more match, in namespaces that the caller may not see."""
    counts: dict[str, Counter[str]]
    """By status and by reason, as if the filter named neither those nor a state."""


class Roster:
    def __init__(self) -> None:
        self.waiting: list[Work] = []
        self.running: list[Work] = []
        self.inactive: list[Work] = []
        """The jobs that neither run nor wait for the planner, with the finished ones last."""
        self.by_status = Counter[Status]()
        self.classes: dict[Work, EquivalenceClass] = {}
        self.reasons: dict[EquivalenceClass, Explanation] = {}
        self.by_namespace = Counter[str]()
        self.by_queue = Counter[tuple[QueueId | QueueRef, bool]]()
        """By a queue or a LocalQueue, and by whether the work waits."""
        self.by_class = Counter[EquivalenceClass]()
        """Counts only the jobs that wait, as does `by_shard`."""
        self.by_shard = Counter[tuple[str, EquivalenceClass]]()
        self.local_use: dict[QueueRef, Counter[str]] = {}
        self._large_rows: dict[Work, dict[str, Any]] = {}

    @property
    def unplanned_classes(self) -> list[EquivalenceClass]:
        """The equivalence classes that this replica does not plan, and so has no reasons for."""
        return [eq_class for eq_class in self.by_class if not eq_class.own]

    def reason_of(self, work: Work) -> Explanation | tuple[None, None]:
        eq_class = self.classes.get(work)
        return self.reasons.get(eq_class, _UNEXPLAINED) if eq_class else _UNEXPLAINED

    def row(self, state: ClusterState, work: Work, position: int | None, sight: Sight) -> Steps[dict[str, Any]]:
        row = self._large_rows.get(work) or (yield from work.row(state))
        if row["pods"] + row["runningPods"] > _LARGE:
            self._large_rows[work] = row
        reason, message = self.reason_of(work)
        message = " ".join(filter(None, (None if work.waiting else remark_on(state, work), message))) or None
        return row | {
            "queue": row["queue"] and sight.censored(row["queue"]),
            "reason": reason,
            "message": message and sight.censored(message),
            "position": position,
        }

    def select(
        self, state: ClusterState, wanted: JobFilter, sight: Sight, turns: Mapping[str, int]
    ) -> Steps[Selection]:
        """Return the work that the caller may see. `turns` orders the waiting jobs."""
        tests, narrower = list(_tests(state, wanted)), list(self._status_tests(wanted))
        found, hidden, statuses, classes = list[Work](), 0, Counter[str](), Counter[EquivalenceClass | None]()
        # A count that followed a search would give away others' names, letter by letter.
        probes = wanted.search or wanted.user or (wanted.queue and not sight.sees_queue(wanted.queue))
        counts_others = not (sight.sees_all or probes)
        for chunk in chunks([*self.waiting, *self.running, *self.inactive], 1024):
            chunk = _passing(chunk, tests)
            seen = chunk if sight.sees_all else [work for work in chunk if sight.sees(work.namespace)]
            statuses.update(work.status for work in seen)
            classes.update(map(self.classes.get, seen))
            found += (seen := _passing(seen, narrower))
            hidden += len(_passing(chunk, narrower)) - len(seen) if counts_others else 0
            yield
        places: list[int] = []
        for chunk in chunks(found, 1024):
            places += [turns.get(job_field(work.key), len(turns)) if work.waiting else len(turns) for work in chunk]
            yield
        order = sorted(range(len(found)), key=places.__getitem__)
        yield
        reasons = Counter[str]()
        for eq_class, (reason, _) in self.reasons.items():
            reasons[reason] += classes[eq_class]
        return Selection([*map(found.__getitem__, order)], hidden, {"statuses": statuses, "reasons": +reasons})

    def _status_tests(self, wanted: JobFilter) -> Iterator[Test]:
        if wanted.status:
            yield lambda work: work.status == wanted.status
        elif not wanted.search:
            yield lambda work: work.status not in FINISHED
        if wanted.state:
            yield lambda work: work.state == wanted.state
        if wanted.reason:
            classes = {each for each, (reason, _) in self.reasons.items() if reason.lower() == wanted.reason.lower()}
            yield lambda work: self.classes.get(work) in classes


def _passing(works: list[Work], tests: list[Test]) -> list[Work]:
    for test in tests:
        works = list(filter(test, works))
    return works


def _tests(state: ClusterState, wanted: JobFilter) -> Iterator[Test]:
    if wanted.namespace:
        yield lambda work: work.namespace == wanted.namespace
    if wanted.queue:
        named = (each for key, each in state.queues.accounts.items() if wanted.queue in (key, queue_name(key)))
        below = {each.queue.id for account in named for each in account.subtree()}
        yield lambda work: work.queue in below or _is_in(work, wanted.queue)
    if wanted.user:
        yield lambda work: work.first.terms.user == wanted.user
    if search := wanted.search.lower():
        word, _, name = search.rpartition("/")
        yield (
            lambda work: (
                search in f"{work.namespace}/{work.name}"
                or (name in work.name and bool(word) and spells(word, work.kind))
            )
        )


def _is_in(work: Work, queue: str) -> bool:
    if queue in (work.queue, queue_name(work.queue)):
        return True
    return (ref := work.local_queue) is not None and queue in (ref.name, f"LocalQueue/{ref.name}")


def roster(state: ClusterState, backlog: Backlog, stand_ins: StandIns) -> Steps[Roster]:
    # On several shelves, since one large table would be slow to grow and to drop.
    shelves: list[dict[str, Work]] = [{} for _ in range(_SHELVES)]
    works: list[Work] = []
    unmade = {each.uid: each for each in (yield from stand_ins.of_queued_jobs())}
    tables: tuple[Mapping[str, Record], ...] = state.workloads.by_uid, state.pods, unmade
    for table in tables:
        for uids in chunks(list(table)):
            for record in filter(None, map(table.get, uids)):
                if _is_ours(state, record):
                    name = "/".join(title := title_of(state, record))
                    shelf = shelves[hash(name) % _SHELVES]
                    if name not in shelf:
                        works.append(shelf.setdefault(name, Work(state, title, record)))
                    elif table is not unmade:
                        shelf[name].add(state, record)
            yield
    while shelves:
        shelves.pop()
        yield
    made = Roster()
    for chunk in chunks(works):
        for work in chunk:
            work.settle(state, backlog, stand_ins, len(made.inactive))
            _enter(made, state, backlog, work)
        yield
    made.running = yield from in_order(made.running, lambda work: f"{work.namespace} {work.name}")
    made.inactive = yield from in_order(made.inactive, lambda w: f"{w.status in FINISHED} {w.namespace} {w.name}")
    return made


def _is_ours(state: ClusterState, record: Record) -> bool:
    if not isinstance(record, Pod):
        return True
    if record.gated and MANAGED_LABEL in record.labels:  # Its Workload speaks for it, once there is one.
        return not state.workloads.is_for(record, record.labels.get(GROUP_NAME, ""))
    return record.ours or record.uid in state.queues.charges or record.pod_set is not None


def _enter(made: Roster, state: ClusterState, backlog: Backlog, work: Work) -> None:
    made.by_status[work.status] += 1
    made.by_namespace[work.namespace] += work.status not in FINISHED
    if work.state == "inactive":
        made.inactive.append(work)
        return
    (made.waiting if work.waiting else made.running).append(work)
    made.by_queue[work.queue, work.waiting] += 1
    if ref := work.local_queue:
        made.by_queue[ref, work.waiting] += 1
        for charge in filter(None, (state.queues.charges.get(each.uid) for each in work.records)):
            use = made.local_use.setdefault(ref, Counter())
            for (_, resource), amount in charge.demand:
                use[resource] += amount
    if eq_class := backlog.class_of(work.key):  # A job that runs has one for the pods that it is missing.
        made.classes[work] = eq_class
        made.by_class[eq_class] += work.waiting
        if work.waiting:
            made.by_shard[eq_class.jobs[work.key].shard, eq_class] += 1
        if eq_class.told and eq_class not in made.reasons:
            made.reasons[eq_class] = eq_class.told.reason.value, eq_class.told.message
