"""Receives OTLP on loopback, and decodes it."""

import asyncio
from typing import NamedTuple

from aiohttp import web
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from controlplane.sandbox.network import LOOPBACK


class Span(NamedTuple):
    trace: str
    id: str
    parent: str
    name: str
    start: int
    end: int
    attributes: dict
    resource: dict
    failed: bool


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def spans_in(request):
    for batch in request.resource_spans:
        for span in (span for scope in batch.scope_spans for span in scope.spans):
            ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
            times = span.start_time_unix_nano, span.end_time_unix_nano
            failed = span.status.code == span.status.STATUS_CODE_ERROR
            yield Span(*ids, span.name, *times, plain(span.attributes), plain(batch.resource.attributes), failed)


class Collector:
    def __init__(self):
        self.spans, self.metrics, self.headers = [], {}, []
        self.status, self.hangs = 200, False

    async def __aenter__(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_post("/v1/{signal:traces|metrics}", self._receive)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, 0).start()
        self.url = f"http://{LOOPBACK}:{self._runner.addresses[0][1]}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def about(self, name):
        """The spans of every trace in which a job of this name appears, in order of their ends."""
        traces = {span.trace for span in self.spans if span.attributes["rouse.job.name"] == name}
        return sorted((span for span in self.spans if span.trace in traces), key=lambda span: span.end)

    def story(self, name):
        return " ".join(span.name for span in self.about(name) if span.name != "job")

    async def _receive(self, request):
        body = await request.read()
        self.headers.append(request.headers)
        if self.hangs:
            await asyncio.Event().wait()
        if self.status == 200 and request.match_info["signal"] == "traces":
            self.spans += spans_in(ExportTraceServiceRequest.FromString(body))
        elif self.status == 200:
            for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                self.metrics |= {metric.name: metric for scope in batch.scope_metrics for metric in scope.metrics}
        return web.Response(status=self.status)
