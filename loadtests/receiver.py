"""The least that can stand in for an OpenTelemetry collector."""

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Receiver:
    """Counts the spans that come over OTLP/HTTP."""

    def __init__(self) -> None:
        self.spans = self.bytes = 0

    async def handle(self, request: web.Request) -> web.Response:
        body = await request.read()
        sent = ExportTraceServiceRequest.FromString(body)
        self.spans += sum(len(scope.spans) for source in sent.resource_spans for scope in source.scope_spans)
        self.bytes += len(body)
        return web.Response(content_type="application/x-protobuf")
