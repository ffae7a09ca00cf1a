"""Just enough of an OTLP/HTTP collector to keep the replicas' spans and draw one trace."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from textwrap import shorten

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from controlplane.runtime.listening import listening
from controlplane.runtime.settings import Address
from controlplane.sandbox.network import LOOPBACK

_TRACES_KEPT = 1000
_DETAIL_WIDTH = 84


class TraceCollector:
    def __init__(self, port: int) -> None:
        self._port = port
        self._traces: dict[str, dict[bytes, Span]] = {}

    @property
    def environment(self) -> dict[str, str]:
        """What makes a replica export here, and soon."""
        return {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://{LOOPBACK}:{self._port}/v1/traces",
            "OTEL_BSP_SCHEDULE_DELAY": "500",
            "no_proxy": LOOPBACK,
        }

    def listening(self) -> AbstractAsyncContextManager[Address]:
        app = web.Application()
        app.router.add_post("/v1/traces", self._receive)
        return listening(app, Address(LOOPBACK, self._port), "the demo's collector")

    def spans(self, trace_id: str) -> list[Span]:
        spans = self._traces.get(trace_id, {}).values()
        return sorted(spans, key=lambda span: (span.start_time_unix_nano, span.end_time_unix_nano))

    async def _receive(self, request: web.Request) -> web.Response:
        export = ExportTraceServiceRequest.FromString(await request.read())
        for resource in export.resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                self._traces.setdefault(span.trace_id.hex(), {})[span.span_id] = span
        while len(self._traces) > _TRACES_KEPT:
            del self._traces[next(iter(self._traces))]
        return web.Response(content_type="application/x-protobuf")


def tree(spans: list[Span]) -> Iterator[str]:
    """Yield a line for each span: when it began, how long it lasted, and what it says."""
    began, known = spans[0].start_time_unix_nano, {span.span_id for span in spans}

    def draw(span: Span, twig: str, stem: str) -> Iterator[str]:
        start, length = span.start_time_unix_nano - began, span.end_time_unix_nano - span.start_time_unix_nano
        detail = next((each.value.string_value for each in span.attributes if each.key == "rouse.detail"), "")
        yield f"{start / 1e9:6.2f} s {length / 1e6:6.0f} ms  {twig}{span.name}  {shorten(detail, _DETAIL_WIDTH)}"
        children = [each for each in spans if each.parent_span_id == span.span_id]
        for child in children:
            last = child is children[-1]
            yield from draw(child, stem + ("`- " if last else "|- "), stem + ("   " if last else "|  "))

    for span in spans:
        if span.parent_span_id not in known:
            yield from draw(span, "", "")
