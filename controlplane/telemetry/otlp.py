"""Sends spans and metrics through OpenTelemetry's exporters. Imported only if something is exported."""

import logging
import random
import socket
import threading
import time
from importlib.metadata import version
from typing import Any, NamedTuple

from opentelemetry.context import Context
from opentelemetry.sdk.metrics import export as points
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, StatusCode, TraceFlags, set_span_in_context

from cache.backlog.job_events import JobEvent
from controlplane.telemetry.destinations import Destination
from controlplane.telemetry.identity import Identity
from controlplane.telemetry.sender import ExportError
from controlplane.telemetry.series import Family, Histogram, Labels, Readings
from controlplane.telemetry.tracer import SpanRecord

_SCOPE = InstrumentationScope("rouse")
_SAMPLED, _UNSAMPLED = TraceFlags(TraceFlags.SAMPLED), TraceFlags(TraceFlags.DEFAULT)
_CUMULATIVE = points.AggregationTemporality.CUMULATIVE
_POINTS_AT_ONCE = 5000


class _Resource(Resource):
    def __hash__(self) -> int:
        """Return a constant. The encoder asks for each span, and the SDK's answer is a JSON dump."""
        return 0


class _Complaints(logging.Handler):
    """The exporters log each retry. Only the first complaint about a batch is kept, for the sender to report."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.by_thread: dict[int | None, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.by_thread.setdefault(record.thread, record.getMessage()[:500])


def _hide_headers(record: logging.LogRecord) -> bool:
    record.msg, record.args = "a header in OTEL_EXPORTER_OTLP_HEADERS is not name=value, and is left out", ()
    return True


_complaints = _Complaints()
for _name in ("opentelemetry.exporter", "urllib3"):
    logging.getLogger(_name).addHandler(_complaints)
    logging.getLogger(_name).propagate = False
logging.getLogger("opentelemetry.util.re").addFilter(_hide_headers)


def resource() -> Resource:
    own = {"service.name": "rouse", "service.version": version("rouse-scheduler")}
    own["service.instance.id"] = f"{socket.gethostname()}-{random.getrandbits(32):08x}"
    return _Resource(Resource.create(own).merge(OTELResourceDetector().detect()).attributes)


def _export(exporter: Any, records: object) -> None:
    result = exporter.export(records)
    complaint = _complaints.by_thread.pop(threading.get_ident(), "")
    if result.name != "SUCCESS":
        raise ExportError(complaint or "the collector did not take them")


class _Root(NamedTuple):
    trace_id: int
    span_id: int
    above: Context
    below: Context


class _Ids(IdGenerator):
    """Hands the SDK the ids that are set for its next span."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Spans:
    """Sends spans, sampled and limited as the variables say. Sampling is by trace id, so replicas agree."""

    def __init__(self, destination: Destination, source: Resource) -> None:
        self._exporter, self._ids = destination.exporter(), _Ids()
        provider = TracerProvider(resource=source, id_generator=self._ids, shutdown_on_exit=False)
        self._tracer, self._sampler = provider.get_tracer(_SCOPE.name), provider.sampler

    def send(self, records: list[SpanRecord]) -> int:
        roots = {identity: self._root(identity) for identity in {record.identity for record in records}}
        spans = [self._span(record, root) for record in records if (root := roots[record.identity])]
        if spans:
            _export(self._exporter, spans)
        return len(spans)

    def _root(self, identity: Identity) -> _Root | None:
        """Return the root span, or None if the trace is not sampled. It may have been sent long ago, or by a peer."""
        (trace_id, span_id), parent = identity.ids(), identity.parent
        above = _under(trace_id, parent.span_id, remote=True, sampled=parent.sampled) if parent else Context()
        if self._sampler.should_sample(above, trace_id, "job").decision is not Decision.RECORD_AND_SAMPLE:
            return None
        return _Root(trace_id, span_id, above, _under(trace_id, span_id))

    def _span(self, record: SpanRecord, root: _Root) -> Span:
        identity, moment = record.identity, record.moment
        attributes: dict[str, str | float] = {"k8s.namespace.name": identity.namespace, "rouse.job.name": identity.name}
        others = {"rouse.queue": record.queue, "rouse.detail": moment.detail, "rouse.reason": str(moment.reason)}
        attributes |= {key: value for key, value in others.items() if value}
        if record.waited:
            attributes["rouse.wait.seconds"] = record.waited
        if moment.event is JobEvent.CREATED:
            name, context, self._ids.trace_id, self._ids.span_id = "job", root.above, root.trace_id, root.span_id
            attributes["rouse.job.kind"] = identity.kind
        else:
            name, context, self._ids.span_id = moment.event.value, root.below, random.getrandbits(64) or 1
        span = self._tracer.start_span(name, context, attributes=attributes, start_time=max(int(record.began * 1e9), 0))
        if moment.event is JobEvent.DEFERRED:
            span.set_status(StatusCode.ERROR)
        span.end(max(int(moment.time * 1e9), 0))
        return span


def _under(trace_id: int, span_id: int, *, remote: bool = False, sampled: bool = True) -> Context:
    parent = SpanContext(trace_id, span_id, remote, _SAMPLED if sampled else _UNSAMPLED)
    return set_span_in_context(NonRecordingSpan(parent), Context())


class Points:
    def __init__(self, destination: Destination, source: Resource) -> None:
        self._exporter, self._resource, self._began = destination.exporter(), source, time.time_ns()

    def send(self, batch: list[tuple[int, Readings]]) -> int:
        """Send the latest readings in parts, since a collector limits the size of a request."""
        now, readings = batch[-1]
        metrics, size = [], 0
        for family, series in readings.items():
            metrics += [self._metric(family, series, now)] if series else []
            size += len(series)
            if metrics and (size >= _POINTS_AT_ONCE or family is next(reversed(readings))):
                scoped = [points.ScopeMetrics(_SCOPE, metrics, "")]
                _export(self._exporter, points.MetricsData([points.ResourceMetrics(self._resource, scoped, "")]))
                metrics, size = [], 0
        return 1

    def _metric(self, family: Family, series: dict[Labels, float | Histogram], now: int) -> points.Metric:
        numbers, histograms = [], []
        for values, reading in series.items():
            labels = dict(zip(family.labels, values, strict=True))
            if isinstance(reading, Histogram):
                shape = sum(reading.counts), reading.total, reading.counts, reading.bounds
                histograms.append(points.HistogramDataPoint(labels, self._began, now, *shape, None, None))
            else:
                numbers.append(points.NumberDataPoint(labels, self._began, now, float(reading)))
        name = f"{family.prefix}{family.name.removesuffix('_total')}"
        if histograms:
            return points.Metric(name, family.description, "", points.Histogram(histograms, _CUMULATIVE))
        data = points.Sum(numbers, _CUMULATIVE, True) if family.kind == "counter" else points.Gauge(numbers)
        return points.Metric(name, family.description, "", data)
