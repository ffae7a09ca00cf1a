"""Export over OTLP, for as long as the process serves."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from controlplane.replica import Replica
from controlplane.server.metrics.table import Metrics
from controlplane.telemetry.destinations import destination, number
from controlplane.telemetry.sender import Sender
from controlplane.telemetry.series import Readings
from controlplane.telemetry.tracer import SpanRecord, Tracer

log = logging.getLogger(__name__)

_LAST_CHANCE = 1.0  # seconds


@asynccontextmanager
async def exporting(metrics: Metrics, *, traces: bool = True) -> AsyncIterator[None]:
    """Export spans and metrics where the environment asks for it. Enter this before the metrics follow a replica."""
    env = os.environ
    for_spans, for_points = destination("TRACES", env) if traces else None, destination("METRICS", env)
    if not (for_spans or for_points):
        yield
        return
    from controlplane.telemetry import otlp

    resource = otlp.resource()
    senders: list[Sender[Any]] = []
    tasks: list[asyncio.Task[None]] = []
    spans: Sender[SpanRecord] | None = None

    def start(work: Coroutine[None, None, None], name: str = "export") -> None:
        tasks.append(asyncio.create_task(work, name=name))
        tasks[-1].add_done_callback(_report)

    if for_spans:
        spans = steps = Sender(
            "spans",
            otlp.Spans(for_spans, resource).send,
            most=number(env, "OTEL_BSP_MAX_QUEUE_SIZE", 16_384),
            batch=number(env, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512),
            delay=number(env, "OTEL_BSP_SCHEDULE_DELAY", 5000) / 1000,
        )
        senders.append(steps)

        def trace(replica: Replica) -> None:
            for task in [each for each in tasks if each.get_name() == "trace"]:  # It would keep the old state alive.
                task.cancel()
                tasks.remove(task)
            start(Tracer(replica.state, replica.timelines, steps).run(), "trace")

        metrics.on_replica = trace
    if for_points:
        senders.append(Sender("metrics", otlp.Points(for_points, resource).send, most=1, batch=1, delay=0))
        start(_push(metrics, senders[-1], number(env, "OTEL_METRIC_EXPORT_INTERVAL", 60_000) / 1000))
    metrics.export_counts = lambda: (
        spans.sent if spans else 0,
        spans.dropped if spans else 0,
        sum(sender.errors for sender in senders),
    )
    log.info("exporting over OTLP", extra={"traces": bool(for_spans), "metrics": bool(for_points)})
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        if for_points:
            senders[-1].put((time.time_ns(), await metrics.read()))
        await _finish(senders)


async def _push(metrics: Metrics, sender: Sender[tuple[int, Readings]], interval: float) -> None:
    while True:
        await asyncio.sleep(interval)
        sender.put((time.time_ns(), await metrics.read()))


def _report(task: asyncio.Task[None]) -> None:
    if not task.cancelled():
        log.error("a part of the export has stopped; scheduling goes on", exc_info=task.exception())


async def _finish(senders: list[Sender[Any]]) -> None:
    for sender in senders:
        sender.close()
    deadline = time.monotonic() + _LAST_CHANCE
    while time.monotonic() < deadline and not all(sender.finished or sender.failing for sender in senders):
        await asyncio.sleep(0.01)
