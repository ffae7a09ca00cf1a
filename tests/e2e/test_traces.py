"""The OTLP export of real replicas, as a collector decodes it."""

import json
import re

import pytest

from controlplane.sandbox import manifests
from tests.e2e.cluster import DEPLOY, PATIENCE, eventually, reaches, records
from tests.support.collector import Collector, plain
from tests.support.queued import Team, template

TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
async def collector():
    async with Collector() as collector:
        yield collector


async def tells(collector, name, pattern):
    try:
        await eventually(lambda: re.search(pattern, collector.story(name)), f"the trace of {name} has {pattern!r}")
    except AssertionError as error:
        raise AssertionError(f"{error}; it has {collector.story(name)!r}") from None
    return collector.about(name)


def root_of(spans):
    """All of them are in one trace, and under one root."""
    [(trace, root, parent)] = {(span.trace, span.id, span.parent) for span in spans if span.name == "job"}
    assert {(span.trace, span.parent) for span in spans if span.name != "job"} == {(trace, root)}
    assert all(0 < span.start <= span.end for span in spans)
    return trace, parent


def writers(spans):
    return {span.resource["service.instance.id"] for span in spans}


async def test_a_job_has_one_trace_across_two_replicas_and_a_restart(operator, collector, redis_server):
    options = {"redis_url": redis_server.url, "env": collector.env}
    replicas = await operator.replicas(2, "--lease-duration=4s", **options)
    pods = [operator.pod(name, cpu="2") for name in ("first", "second", "third")]
    gang = manifests.gang(operator.pod("gang"), 3)
    await operator.create(*pods, *gang)
    for name in ("first", "second", "third", "gang"):
        await tells(collector, name, "rejected")
    [owner] = [replica for replica in replicas if await replica.metric("rouse_parked_jobs")]
    [peer] = [replica for replica in replicas if replica is not owner]
    assert len(writers(collector.spans)) == 1
    await operator.told(pods[0], "Unschedulable")
    for replica in replicas:

        async def shows(replica=replica):
            why = await operator.why(replica, pods[0])
            return [moment["event"] for moment in why["timeline"][:2]] == ["created", "rejected"] and why["traceId"]

        assert await eventually(shows, "its timeline is shown") == collector.about("first")[0].trace

    owner.kill()
    await tells(collector, "third", "rejected rejected")
    assert await peer.stop(PATIENCE) == 0
    await operator.replicas(1, **options)
    await tells(collector, "third", "rejected rejected rejected")
    await tells(collector, "gang", "rejected rejected rejected")
    await operator.create(operator.node("a"))

    traces = set()
    for name in ("first", "second", "third", "gang"):
        spans = await tells(collector, name, "rejected woken bound$")
        assert (len(writers(spans)), collector.story(name).count("bound")) == (3, 1)
        assert "a node" in spans[-2].attributes["rouse.detail"]
        assert spans[-3].attributes["rouse.reason"] == "NoNodes"
        traces.add(root_of(spans))
    assert [parent for _, parent in traces] == [""] * 4
    assert collector.about("gang")[-1].attributes["rouse.detail"] == f"3 pods on {operator.name}-a"


async def test_a_queued_job_continues_its_traceparent_through_eviction_and_bind(operator, collector):
    env = collector.env | {
        "OTEL_SERVICE_NAME": "batch",
        "OTEL_RESOURCE_ATTRIBUTES": "k8s.cluster.name=east",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=blue",
    }
    [rouse] = await operator.replicas(1, env=env)
    team = await Team(operator).open(2, preemption={"withinClusterQueue": "LowerPriority"})
    job = team.job(
        "train",
        2,
        template(schedulerName=operator.scheduler, terminationGracePeriodSeconds=0),
        annotations={"traceparent": f"00-{TRACE}-{SPAN}-01"},
    )
    await team.create(job)
    await tells(collector, "train", "rejected")
    await team.create(operator.node("a"))
    await tells(collector, "train", "rejected woken admitted bound bound")
    await team.create(urgent := team.workload("urgent", 2, priority=10))
    await tells(collector, "urgent", "held.* admitted")
    await tells(collector, "train", "preempted evicted released rejected")
    await team.delete(urgent)
    spans = await tells(collector, "train", "rejected woken admitted bound bound$")
    assert root_of(spans) == (TRACE, SPAN)
    assert {(span.resource["service.name"], span.resource["k8s.cluster.name"]) for span in spans} == {("batch", "east")}
    assert {headers["x-tenant"] for headers in collector.headers} == {"blue"}

    queries = re.findall(r'"query": "(\{.*)"', (DEPLOY / "chart/files/dashboards/traces.json").read_text())
    queries = " ".join(json.loads(f'"{query}"') for query in queries)
    assert set(re.findall(r'[ (]name = "(\w+)"', queries)) <= {span.name for span in collector.spans}
    assert set(re.findall(r"span\.([\w.]+)", queries)) <= {key for span in collector.spans for key in span.attributes}

    # What is left is sent on the way out.
    assert (await rouse.stop(PATIENCE), collector.metrics["rouse_binds"].sum.data_points[0].as_double) == (0, 4)
    waits = collector.metrics["rouse_job_wait_seconds"].histogram.data_points
    assert sum(point.count for point in waits if plain(point.attributes)["kind"] == "workload") == 3


async def test_a_hanging_collector_costs_only_spans(operator, collector):
    collector.hangs = True
    env = collector.env | {"OTEL_BSP_MAX_QUEUE_SIZE": "4", "OTEL_EXPORTER_OTLP_TIMEOUT": "3600000"}
    [rouse] = await operator.replicas(1, env=env)
    await operator.create(operator.node("a"), *(operator.pod(f"p{number}") for number in range(20)))
    await reaches(rouse, "rouse_job_wait_seconds_count", 20)
    assert await rouse.metric("rouse_dropped_spans_total") >= 32
    assert await rouse.stop(PATIENCE) == 0
    assert [record for record in records(rouse) if "export" in record["message"] and record["level"] != "info"] == []
