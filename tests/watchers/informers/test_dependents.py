"""Which work waits while an optional kind cannot be listed."""

import asyncio
from random import Random

import pytest

from cache.model.decision import Reason
from cache.state.cache import ClusterCache
from tests.support.bench import Bench
from tests.support.bench_devices import DeviceBench, claim_template, device, device_class, made_from, published, request
from tests.support.bench_objects import COSCHEDULING, group, members, node, pod
from tests.support.bench_queues import kueue, queued, volcano, workload
from tests.support.served import owned
from tests.support.why_cases import why
from tests.watchers.api.fakes import FakeApi, Recorder, in_virtual_time, running
from watchers.api.protocol import ApiError, Kind
from watchers.feed import Feed
from watchers.informers.dependents import describe
from watchers.queues import queue_kinds
from watchers.workloads.kinds import WORKLOADS

FORBIDDEN = ApiError(403, "forbidden")
IN_VOLCANO = {"in-volcano", "v-w-0"}


def break_kind(bench, kind):
    bench.state.unreadable.put({str(kind): describe(bench.state, kind, FORBIDDEN)})


@pytest.mark.parametrize(
    ("kind", "waiting"),
    [
        (queue_kinds.LOCAL_QUEUE.api, {"in-kueue"}),
        (queue_kinds.COHORT.api, {"in-kueue"}),
        (WORKLOADS, {"in-kueue"}),
        (queue_kinds.VOLCANO_QUEUE.api, IN_VOLCANO),
        (Kind("scheduling.volcano.sh/v1beta1", "podgroups"), IN_VOLCANO),
        (Kind(COSCHEDULING, "podgroups"), {"c-w-0"}),
        (queue_kinds.ELASTIC_QUOTA.api, {"plain", "c-w-0", "claiming"}),
        (Kind("resource.k8s.io/v1", "resourceclaims"), {"claiming"}),
        (Kind("jobset.x-k8s.io/v1alpha2", "jobsets"), set()),
        (Kind("karpenter.sh/v1", "nodepools"), set()),
    ],
    ids=lambda each: "+".join(sorted(each)) if isinstance(each, set) else str(each),
)
def test_only_dependent_work_waits_and_it_starts_once_the_kind_is_mended(kind, waiting):
    devices = device_class(), published("n", device("a")), claim_template("t", request())
    bench = DeviceBench(node("n", 64), kueue("q", 8), volcano("v"), devices)
    break_kind(bench, kind)
    gangs = (
        group("v", 1, queue="v"),
        members("v", "w", 1),
        group("c", 1, COSCHEDULING),
        members("c", "w", 1, COSCHEDULING),
    )
    bench.apply(pod("plain"), pod("claiming", **made_from("t")), queued("in-volcano", 1, "v"), gangs)
    bench.apply(workload("in-kueue", 1))
    assert set(bench.run()) == {"plain", "claiming", "in-kueue", "c-w-0", *IN_VOLCANO} - waiting
    for name in waiting:
        answer = why(bench, name)
        assert answer["reason"] == Reason.UNREADABLE
        assert "allow Rouse's service account to list and watch them" in answer["message"]
    bench.state.unreadable.put({})
    assert set(bench.run()) == waiting


def test_a_workload_waits_while_its_job_cannot_be_read():
    bench = Bench(kueue("q", 8))
    break_kind(bench, Kind("jobset.x-k8s.io/v1alpha2", "jobsets"))
    assert set(bench.apply(owned(workload("set", 1), "JobSet", "set"), workload("other", 1)).run()) == {"other"}


@pytest.mark.parametrize(("kind", "evicted"), [(WORKLOADS, []), (queue_kinds.LOCAL_QUEUE.api, ["low"])], ids=str)
def test_nothing_is_preempted_while_queued_pods_look_like_plain_ones(kind, evicted):
    bench = Bench(node("n", 1), pod("low", on="n"))
    break_kind(bench, kind)
    bench.apply(pod("high", priority=10)).run()
    assert bench.evicted == evicted


@in_virtual_time
async def test_a_kind_is_unreadable_only_while_it_fails_and_the_server_works():
    api, state = FakeApi(), ClusterCache()
    feed, broken = Feed(api, state, (), lambda: None, Random(1)), api[WORKLOADS]
    informer = feed.follow(WORKLOADS, Recorder())
    kinds = [api._kinds[each.kind.path(each.namespace)] for each in feed.informers]
    for each in kinds:
        each.refusal = ApiError(0, "connection refused")
    async with running(feed):
        await asyncio.sleep(60)
        assert (feed.synced, state.unreadable.kinds) == (False, {})
        for each in kinds:
            each.refusal = None
        broken.refusal = ApiError(500, "any cause")
        await asyncio.wait_for(informer.resync(), 15)
        assert (feed.synced, feed.problem, list(state.unreadable.kinds)) == (True, "", [str(WORKLOADS)])
        broken.refusal = None
        await asyncio.sleep(5)
        assert (informer.synced, state.unreadable.kinds) == (True, {})
