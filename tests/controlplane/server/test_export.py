"""The OTEL_* variables, and collectors that misbehave."""

import os
import subprocess
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from controlplane.runtime.errors import UserError
from controlplane.sandbox.network import LOOPBACK, reserved_port
from controlplane.server.metrics.export import exporting
from controlplane.server.metrics.table import Metrics
from controlplane.server.supervisor import Supervisor
from controlplane.telemetry.destinations import destination
from controlplane.telemetry.tracer import MOST_MOMENTS
from tests.support.bench_objects import group, members, node, pod
from tests.support.collector import Collector, spans_in
from tests.support.waiting import eventually
from tests.support.witnessed import Witnessed

OTLP, URL = "OTEL_EXPORTER_OTLP_", f"http://{LOOPBACK}:1"
ON = {OTLP + "ENDPOINT": URL}


def traceparent(flags):
    return {"traceparent": f"00-{'1' * 31}{flags}-{'2' * 16}-0{flags}"}


@pytest.fixture
async def collector():
    async with Collector() as collector:
        yield collector


@pytest.fixture
def traced(monkeypatch):
    @asynccontextmanager
    async def traced(env, **options):
        for name in [name for name in os.environ if name.startswith("OTEL_")]:
            monkeypatch.delenv(name)
        for name, value in (env | {"OTEL_METRICS_EXPORTER": "none"}).items():
            monkeypatch.setenv(name, value)
        metrics, bench = Metrics(SimpleNamespace(answering=True), Supervisor()), Witnessed(**options)
        bench.counts = lambda: metrics.export_counts()
        bench.members = SimpleNamespace(owns=lambda _: True)
        async with exporting(metrics):
            metrics.follow(bench)
            yield bench

    return traced


@pytest.mark.parametrize(
    ("env", "traces", "metrics"),
    [
        ({}, None, None),
        ({"OTEL_TRACES_EXPORTER": "otlp", OTLP + "ENDPOINT": " "}, None, None),
        (ON, "http/protobuf", "http/protobuf"),
        (ON | {"OTEL_SDK_DISABLED": "TRUE"}, None, None),
        (ON | {"OTEL_SDK_DISABLED": "false", "OTEL_METRICS_EXPORTER": "prometheus"}, "http/protobuf", None),
        (ON | {"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "prometheus, otlp"}, None, "http/protobuf"),
        ({OTLP + "TRACES_ENDPOINT": URL}, "http/protobuf", None),
        (ON | {OTLP + "PROTOCOL": "grpc", OTLP + "METRICS_PROTOCOL": "http/protobuf"}, "grpc", "http/protobuf"),
        (ON | {OTLP + "TIMEOUT": "soon"}, "http/protobuf", "http/protobuf"),
    ],
)
def test_the_variables_choose_what_is_exported_and_how(env, traces, metrics):
    chosen = [destination(signal, env) for signal in ("TRACES", "METRICS")]
    assert [each and each.protocol for each in chosen] == [traces, metrics]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PROTOCOL", "http/json"),
        ("ENDPOINT", "collector:4318"),
        ("TRACES_ENDPOINT", "http://c:port"),
        ("ENDPOINT", "http://["),
    ],
)
def test_a_wrong_variable_is_named(name, value):
    with pytest.raises(UserError, match=f"^{OTLP}{name}: "):
        destination("TRACES", ON | {OTLP + name: value})


def test_grpc_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc.trace_exporter", None)
    with pytest.raises(UserError, match=r"rouse-scheduler\[grpc\]"):
        destination("TRACES", ON | {OTLP + "PROTOCOL": "grpc"}).exporter()


def test_without_an_endpoint_no_exporter_is_imported_and_no_thread_runs():
    program = """
import asyncio, sys, threading
from controlplane.server.service import Metrics, Supervisor, exporting
async def main():
    async with exporting(Metrics(None, Supervisor())):
        print(threading.active_count(), [name for name in sys.modules if name.startswith("opentelemetry.exporter")])
asyncio.run(main())
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True) == "1 []\n"


async def test_spans_go_over_grpc(traced):
    spans, server = [], grpc.aio.server()

    async def export(request, _):
        spans.extend(spans_in(request))
        return trace_service_pb2.ExportTraceServiceResponse()

    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(SimpleNamespace(Export=export), server)
    env = {OTLP + "ENDPOINT": f"http://{LOOPBACK}:{server.add_insecure_port(f'{LOOPBACK}:0')}"}
    await server.start()
    try:
        async with traced(env | {OTLP + "PROTOCOL": "grpc"}) as bench:
            bench.apply(node("a"), pod("p")).run()
        await eventually(lambda: [span.name for span in spans] == ["job", "bound"], "both spans come")
        assert spans[0].trace == bench.trace_id("p")
    finally:
        await server.stop(0)


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        ("parentbased_always_on", {"plain", "yes"}),
        ("parentbased_always_off", {"yes"}),
        ("always_on", {"plain", "yes", "no"}),
    ],
)
async def test_the_sampler_and_the_sampled_flag_decide(traced, collector, sampler, expected):
    async with traced(collector.env | {"OTEL_TRACES_SAMPLER": sampler}) as bench:
        bench.apply(node("a"), pod("no", notes=traceparent(0)), pod("plain"), pod("yes", notes=traceparent(1))).run()
    await eventually(lambda: collector.story("yes"), "the last is sent")
    assert {span.attributes["rouse.job.name"] for span in collector.spans} == expected


async def test_a_ratio_keeps_whole_traces(traced, collector):
    env = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.25"}
    async with traced(collector.env | env) as bench:
        bench.apply(
            node("a", 100), [pod(f"p{number}") for number in range(100)], pod("z", 0, notes=traceparent(1))
        ).run()
    await eventually(lambda: collector.story("z"), "the last is sent")
    traces = {span.trace for span in collector.spans}
    assert (10 < len(traces) < 40, len(collector.spans)) == (True, 2 * len(traces))


async def test_the_sdks_limits_apply_and_an_error_is_marked(traced, collector):
    async with traced(collector.env | {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "8"}) as bench:
        bench.apply(pod("p")).run()
        bench.engine.back_off(bench.job_key("p"), bench.now, "the bind failed")
        await eventually(lambda: collector.story("p") == "rejected deferred", "both are sent")
    assert [span.failed for span in collector.spans] == [False, False, True]
    assert collector.spans[-1].attributes["rouse.detail"] == "the bind"


async def test_jobs_that_share_a_rejection_each_get_it_later(traced, collector):
    async with traced(collector.env) as bench:
        bench.apply([pod(f"p{number}") for number in range(120)]).run()
        assert len(bench.heard) == 1
        await eventually(lambda: len(collector.spans) == 240, "each has a root and a rejection")
    assert collector.story("p119") == "rejected"


async def test_a_gang_whose_group_comes_late_has_its_whole_story_in_one_trace(traced, collector):
    async with traced(collector.env) as bench:
        bench.apply(node("a"), members("g", "w", 2)).run()
        bench.apply(group("g", 2)).run()
        await eventually(lambda: "bound" in collector.story("g"), "it is bound")
    names = [span.name for span in collector.spans if span.trace == bench.trace_id("g-w-0")]
    assert names == ["job", "rejected", "woken", "bound"]


async def test_a_job_that_is_tried_for_ever_has_a_bounded_trace(traced, collector):
    async with traced(collector.env, watchdog=10) as bench:
        bench.apply(pod("p"))
        for _ in range(MOST_MOMENTS):
            bench.wait(11).run()
        bench.apply(node("a")).run()
        await eventually(lambda: "bound" in collector.story("p"), "it is bound")
    assert len(collector.spans) == MOST_MOMENTS + 3


async def test_an_outage_is_logged_once_and_export_resumes_after_it(traced, collector, caplog):
    collector.status = 500
    async with traced(collector.env | {"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2"}) as bench:
        bench.apply(node("a", 20), [pod(f"p{number}") for number in range(10)]).run()
        await eventually(lambda: bench.counts()[:2] == (0, 20), "all are dropped")
        collector.status = 200
        bench.apply(pod("later")).run()
        await eventually(lambda: collector.story("later") == "bound", "it resumes")
    [warning] = [record for record in caplog.records if record.name.endswith("sender")]
    assert "500" in warning.cause


async def test_a_dead_collector_is_named_and_a_bad_header_is_not_shown(traced, caplog):
    with reserved_port() as port:
        env = {OTLP + "ENDPOINT": f"http://{LOOPBACK}:{port}", OTLP + "TIMEOUT": "100", OTLP + "HEADERS": "hunter2"}
        async with traced(env | {"OTEL_BSP_SCHEDULE_DELAY": "1"}) as bench:
            bench.apply(node("a"), pod("p")).run()
            await eventually(lambda: bench.counts()[1] == 2, "both are dropped")
    assert ("cannot export spans" in caplog.text, "hunter2" in caplog.text) == (True, False)
