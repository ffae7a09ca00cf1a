"""The metrics. Parts count in plain integers, which OpenTelemetry's observable instruments read on each scrape."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry, generate_latest

from controlplane.replica import Replica
from controlplane.scheduling.conduct import Live, Shadow
from watchers.api.client import Client
from watchers.informer import Informer

Reading = float | dict[str, float]
"""A value, or values by the label `kind`."""


class Metric(NamedTuple):
    name: str
    """A counter if it ends in `_total`, else a gauge."""
    description: str
    read: Callable[[Replica], Reading]
    at_start: float | None = None
    """What it reads while the start waits for the API server. With None it is left out."""


def _live(read: Callable[[Live], float]) -> Callable[[Replica], float]:
    return lambda replica: read(replica.conduct) if isinstance(replica.conduct, Live) else 0


def _by_kind(read: Callable[[Informer], float]) -> Callable[[Replica], Reading]:
    def summed(replica: Replica) -> Reading:
        """A kind may be followed under several selectors."""
        totals: dict[str, float] = {}
        for informer in replica.feed.informers:
            totals[str(informer.kind)] = totals.get(str(informer.kind), 0) + read(informer)
        return totals

    return summed


def _shadow_binds(replica: Replica) -> float:
    return replica.conduct.binds if isinstance(replica.conduct, Shadow) else 0


METRICS = (
    Metric("ready", "1 while /readyz answers 200", lambda r: not r.problem, at_start=0),
    Metric("replicas", "Replicas that own shards, as this one sees it", lambda r: len(r.members.owners)),
    Metric("standing_by", "1 while another replica holds the only Lease", lambda r: r.members.standing_by),
    Metric("evaluations_total", "Attempts to place a job of its own shards", lambda r: r.engine.tallies.evaluations),
    Metric("peer_evaluations_total", "Checks of a peer's better job", lambda r: r.engine.tallies.peer_evaluations),
    Metric("parked_jobs", "Parked jobs in its own shards", lambda r: r.engine.backlog.count(parked=True)),
    Metric(
        "awake_jobs", "Jobs of its own shards that await an attempt", lambda r: r.engine.backlog.count(parked=False)
    ),
    Metric("wakes_total", "Verdicts whose wake condition came to hold", lambda r: r.engine.backlog.wakes),
    Metric(
        "started_by_watchdog_total",
        "Jobs that started only thanks to the watchdog; above 0 is a bug",
        lambda r: r.engine.tallies.started_by_watchdog,
    ),
    Metric("backoffs_total", "Jobs set aside for a while after an error", lambda r: r.engine.tallies.errors),
    Metric("open_claims", "Claims of any replica whose pods are not yet seen bound", lambda r: len(r.view.claims)),
    Metric("binds_total", "Pods bound", _live(lambda live: live.workers.binds)),
    Metric(
        "bind_errors_total", "Failed tries to bind a pod or its volumes", _live(lambda live: live.workers.bind_errors)
    ),
    Metric("admissions_total", "Workloads admitted and groups queued", _live(lambda live: live.granter.admissions)),
    Metric("admission_errors_total", "Failed tries to write an admission", _live(lambda live: live.granter.errors)),
    Metric("preemptions_total", "Decisions to evict for a job", lambda r: r.engine.tallies.preemptions),
    Metric("evictions_total", "Pods and workloads evicted for a job", _live(lambda live: live.evictor.evictions)),
    Metric("eviction_errors_total", "Failed tries to evict a victim", _live(lambda live: live.evictor.errors)),
    Metric("holds", "Jobs of any replica for which room is held", lambda r: len(r.view.holds.by_job)),
    Metric("reservations", "Those of them that wait for work to end", lambda r: len(r.view.holds.reservations)),
    Metric("aborted_claims_total", "Claims given up", _live(lambda live: live.workers.aborts)),
    Metric(
        "gang_rollbacks_total", "Gangs evicted for being bound in part", _live(lambda live: live.rollback.rollbacks)
    ),
    Metric("dry_run_binds_total", "Binds that a dry run would have made", _shadow_binds),
    Metric("outbox_size", "Statuses and events waiting to be written", _live(lambda live: len(live.outbox))),
    Metric("outbox_errors_total", "Failed writes of statuses and events", _live(lambda live: live.outbox.errors)),
    Metric("dropped_events_total", "Events given up", _live(lambda live: live.outbox.dropped)),
    Metric("ledger_up", "1 while the ledger answers", lambda r: not r.sync.unreachable),
    Metric("ledger_appends_total", "Entries appended", lambda r: r.sync.appends),
    Metric("ledger_conflicts_total", "Appends refused because a peer came first", lambda r: r.sync.conflicts),
    Metric("ledger_errors_total", "Requests to the ledger that got no answer", lambda r: r.sync.errors),
    Metric("ledger_epochs_total", "Epochs entered, the first included", lambda r: r.sync.epochs),
    Metric("ledger_gaps_total", "Times that it fell behind the trimmed ledger", lambda r: r.sync.gaps),
    Metric("watch_events_total", "Watch events", _by_kind(lambda informer: informer.events)),
    Metric("watch_lists_total", "Complete lists", _by_kind(lambda informer: informer.lists)),
    Metric("watch_errors_total", "Failed lists and watches", _by_kind(lambda informer: informer.errors)),
    Metric("watch_malformed_total", "Objects that could not be read", _by_kind(lambda informer: informer.malformed)),
)


class Metrics:
    CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

    def __init__(self, client: Client) -> None:
        self.replica: Replica | None = None
        self._registry = CollectorRegistry()
        reader = PrometheusMetricReader(registry=self._registry, scope_info_enabled=False)
        self._provider = MeterProvider([reader], Resource({"service.name": "rouse"}), shutdown_on_exit=False)
        meter = self._provider.get_meter("rouse")
        meter.create_observable_gauge(
            "rouse_api_server_up",
            [lambda _: [Observation(int(client.answering))]],
            description="1 while the API server answers",
        )
        for metric in METRICS:
            name, callbacks = "rouse_" + metric.name.removesuffix("_total"), [partial(self._observe, metric)]
            if metric.name.endswith("_total"):
                meter.create_observable_counter(name, callbacks, description=metric.description)
            else:
                meter.create_observable_gauge(name, callbacks, description=metric.description)

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def _observe(self, metric: Metric, _: CallbackOptions) -> Iterable[Observation]:
        reading = metric.read(self.replica) if self.replica else metric.at_start
        if reading is None:
            return []
        if isinstance(reading, dict):
            return [Observation(value, {"kind": kind}) for kind, value in reading.items()]
        return [Observation(float(reading))]
