"""The metrics. Parts count in plain integers, which are read for each scrape or export."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, get_args

from cache.faults import Stage
from cache.model.search import Search
from controlplane.replica import Replica
from controlplane.runtime.steps import Steps, paced
from controlplane.scheduler.executor import ClusterExecutor, DryRunExecutor
from controlplane.server.metrics import queues, statuses, waits
from controlplane.server.metrics.upstream import upstream_readings
from controlplane.server.supervisor import Supervisor
from controlplane.telemetry.series import Family, Readings, page_parts
from watchers.api.client import Client
from watchers.informers.informer import Informer

Reading = float | dict[str, float]
"""A value, or values by the label `kind`."""


class Metric(NamedTuple):
    name: str
    """A counter if it ends in `_total`, else a gauge."""
    description: str
    read: Callable[[Replica], Reading]
    at_start: float | None = None
    """What it reads while the start waits for the API server. With None it is left out."""
    by_kind: bool = False

    @property
    def family(self) -> Family:
        return Family(self.name, self.description, ("kind",) if self.by_kind else ())


def _live(read: Callable[[ClusterExecutor], float]) -> Callable[[Replica], float]:
    return lambda replica: read(replica.executor) if isinstance(replica.executor, ClusterExecutor) else 0


def _by_kind(read: Callable[[Informer], float]) -> Callable[[Replica], Reading]:
    def summed(replica: Replica) -> Reading:
        """Add up the figure for each kind. A kind may be followed under several selectors."""
        totals: dict[str, float] = {}
        for informer in replica.feed.informers:
            totals[str(informer.kind)] = totals.get(str(informer.kind), 0) + read(informer)
        return totals

    return summed


def _watches_in_step(replica: Replica) -> Reading:
    troubled = {informer.kind for informer in replica.feed.informers if informer.problem or not informer.synced}
    return {str(informer.kind): informer.kind not in troubled for informer in replica.feed.informers}


def _dry_run_binds(replica: Replica) -> float:
    return replica.executor.binds if isinstance(replica.executor, DryRunExecutor) else 0


METRICS = (
    Metric("ready", "1 while /readyz answers 200", lambda r: not r.problem, at_start=0),
    Metric("replicas", "Replicas that own shards, as this one sees it", lambda r: len(r.members.owners)),
    Metric("other_instance", "1 while another instance of Rouse has the queues", lambda r: r.has_rival_instance),
    Metric("standing_by", "1 while another replica holds the only Lease", lambda r: r.members.standing_by),
    Metric("evaluations_total", "Attempts to place a job of its own shards", lambda r: r.engine.tallies.evaluations),
    Metric("peer_evaluations_total", "Checks of a peer's better job", lambda r: r.engine.tallies.peer_evaluations),
    Metric("parked_jobs", "Parked jobs in its own shards", lambda r: r.engine.backlog.count(parked=True)),
    Metric(
        "awake_jobs", "Jobs of its own shards that await an attempt", lambda r: r.engine.backlog.count(parked=False)
    ),
    Metric(
        "search_limits_reached_total",
        "Attempts in which a search of this kind reached its limit",
        lambda r: {each.name.lower(): r.engine.searches.limits_reached[each] for each in Search},
        by_kind=True,
    ),
    Metric(
        "long_searches_total", "Rounds in which a search went on past its limit", lambda r: r.engine.searches.rounds
    ),
    Metric("wakes_total", "Classes of jobs that a queueing hint has woken", lambda r: r.engine.backlog.wakes),
    Metric(
        "started_by_watchdog_total",
        "Jobs that started only thanks to the watchdog; above 0 is a bug",
        lambda r: r.engine.tallies.started_by_watchdog,
    ),
    Metric("backoffs_total", "Jobs set aside for a while after an error", lambda r: r.engine.tallies.errors),
    Metric(
        "open_claims",
        "Binds and admissions of any replica that are decided, and not yet seen",
        lambda r: len(r.state.reservations.assumed),
    ),
    Metric("binds_total", "Pods bound", _live(lambda live: live.workers.binds)),
    Metric(
        "bind_errors_total", "Failed tries to bind a pod or its volumes", _live(lambda live: live.workers.bind_errors)
    ),
    Metric("refused_binds_total", "Binds of other schedulers that were refused", lambda r: r.foreign_binds.refused),
    Metric("admissions_total", "Workloads admitted and groups queued", _live(lambda live: live.admitter.admissions)),
    Metric("admission_errors_total", "Failed tries to write an admission", _live(lambda live: live.admitter.errors)),
    Metric("preemptions_total", "Decisions to evict for a job", lambda r: r.engine.tallies.preemptions),
    Metric("evictions_total", "Pods and workloads evicted for a job", _live(lambda live: live.evictor.evictions)),
    Metric("lost_pods_total", "Pods evicted since their job lost a node", _live(lambda live: live.repairer.evictions)),
    Metric(
        "repairs", "Jobs that lack a node", lambda r: len(r.state.repairs.lacking) + len(r.state.repairs.broken_gangs)
    ),
    Metric("eviction_errors_total", "Failed tries to evict a victim", _live(lambda live: live.evictor.errors)),
    Metric("holds", "Jobs of any replica for which room is reserved", lambda r: len(r.state.reservations.by_job)),
    Metric("reservations", "Jobs that have a backfill reservation", lambda r: len(r.state.reservations.backfill)),
    Metric("aborted_claims_total", "Decided binds that were given up", _live(lambda live: live.workers.aborts)),
    Metric(
        "gang_rollbacks_total", "Gangs evicted for being bound in part", _live(lambda live: live.rollback.rollbacks)
    ),
    Metric("dry_run_binds_total", "Binds that a dry run would have made", _dry_run_binds),
    Metric("outbox_size", "Statuses and events waiting to be written", _live(lambda live: len(live.outbox))),
    Metric("outbox_errors_total", "Failed writes of statuses and events", _live(lambda live: live.outbox.errors)),
    Metric("dropped_events_total", "Events given up", _live(lambda live: live.outbox.dropped)),
    Metric("ledger_up", "1 while Redis answers, or if there is none", lambda r: r.ledger_up),
    Metric("ledger_fallback", "1 while it has fallen back from Redis to one leader", lambda r: r.members.fallen_back),
    Metric("ledger_appends_total", "Entries appended", lambda r: r.sync.appends),
    Metric("ledger_conflicts_total", "Appends refused because a peer came first", lambda r: r.sync.conflicts),
    Metric("ledger_errors_total", "Requests to the ledger that got no answer", lambda r: r.sync.errors),
    Metric("ledger_epochs_total", "Epochs entered, the first included", lambda r: r.sync.epochs),
    Metric("ledger_gaps_total", "Times that it fell behind the trimmed ledger", lambda r: r.sync.gaps),
    Metric("watch_events_total", "Watch events", _by_kind(lambda informer: informer.events), by_kind=True),
    Metric("watch_lists_total", "Complete lists", _by_kind(lambda informer: informer.lists), by_kind=True),
    Metric("watch_errors_total", "Failed lists and watches", _by_kind(lambda informer: informer.errors), by_kind=True),
    Metric(
        "watch_malformed_total",
        "Objects that could not be read",
        _by_kind(lambda informer: informer.malformed),
        by_kind=True,
    ),
    Metric("watch_synced", "1 while all of a kind's watches are in step", _watches_in_step, by_kind=True),
    Metric("cached_pods", "Pods in the cluster state", lambda r: len(r.state.pods)),
    Metric("cached_workloads", "Workloads in the cluster state", lambda r: len(r.state.workloads.by_uid)),
    Metric("cached_gangs", "Gangs in the cluster state", lambda r: len(r.state.gangs.by_key)),
    Metric(
        "cached_nodes",
        "Nodes in the cluster state",
        lambda r: sum(map(bool, map(r.state.nodes.get, r.state.nodes.rows))),
    ),
    Metric("cached_verdicts", "Classes of jobs that are alike", lambda r: len(r.engine.backlog.classes())),
    Metric("cached_timelines", "Jobs whose moments are in memory", lambda r: len(r.timelines)),
    Metric("ledger_entry", "The number of the last entry that it has applied", lambda r: r.sync.head.number),
)

API_SERVER_UP = Family("api_server_up", "1 while the API server answers")
SPANS_SENT = Family("exported_spans_total", "Spans that the collector has taken")
SPANS_DROPPED = Family("dropped_spans_total", "Spans given up, since the collector was away or too slow")
EXPORT_ERRORS = Family("export_errors_total", "Failed OTLP exports of spans or metrics")
CPU_TIME = Family("cpu_seconds_total", "CPU time of the process")
REBUILDS = Family("rebuilds_total", "Times that the cluster state was rebuilt after an internal error")
INTERNAL_ERRORS = Family("internal_errors_total", "Exceptions that were contained; above 0 is a bug", ("stage",))
_OWN = API_SERVER_UP, SPANS_SENT, SPANS_DROPPED, EXPORT_ERRORS, CPU_TIME, REBUILDS
FAMILIES = (
    *(*_OWN, INTERNAL_ERRORS, *(metric.family for metric in METRICS)),
    *(*waits.FAMILIES, statuses.JOBS, *queues.FAMILIES),
)
_TARGET = '# HELP target_info Target metadata\n# TYPE target_info gauge\ntarget_info{service_name="rouse"} 1.0\n'


class Metrics:
    CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

    def __init__(self, client: Client, supervisor: Supervisor) -> None:
        self._client, self._supervisor = client, supervisor
        self.replica: Replica | None = None
        self.on_replica: Callable[[Replica], None] = lambda _: None
        self.export_counts: Callable[[], tuple[int, int, int]] = lambda: (0, 0, 0)
        """Spans sent, spans dropped, and errors."""
        self._waits, self._queues = waits.Waits(), queues.QueueMetrics()
        self._statuses, self._turn = statuses.StatusCounts(), asyncio.Lock()

    def follow(self, replica: Replica) -> None:
        self.replica = replica
        replica.timelines.listeners.append(self._waits.observe)
        replica.state.on_finished.append(partial(self._waits.note_end, replica.members.owns))
        self.on_replica(replica)

    async def read(self) -> Readings:
        own = self._client.answering, *self.export_counts(), time.process_time(), self._supervisor.rebuilds
        readings: Readings = {family: {(): value} for family, value in zip(_OWN, own, strict=True)}
        readings[INTERNAL_ERRORS] = {(stage,): self._supervisor.errors[stage] for stage in get_args(Stage)}
        for metric in METRICS:
            reading = metric.read(self.replica) if self.replica else metric.at_start
            if isinstance(reading, dict):
                readings[metric.family] = {(kind,): value for kind, value in reading.items()}
            elif reading is not None:
                readings[metric.family] = {(): reading}
        if replica := self.replica:
            readings |= self._waits.read()
            async with self._turn:
                await paced(self._queues.take(replica.state, replica.engine.backlog, readings))
                readings |= await self._statuses.read(replica)
            if replica.settings.upstream_metrics:
                readings |= upstream_readings(readings, replica.members.owns)
        return readings

    async def render(self) -> bytes:
        return await paced(_page(await self.read()))


def _page(readings: Readings) -> Steps[bytes]:
    parts = [_TARGET.encode()]
    for part in page_parts(readings):
        parts.append(part)
        yield
    return b"".join(parts)
