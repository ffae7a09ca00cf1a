import asyncio
import itertools
import logging
import random
import subprocess
import sys

import pytest

from tests.watchers.api.fakes import FakeApi, Recorder, in_virtual_time, running
from watchers.api.kinds import PODS
from watchers.api.protocol import ApiError
from watchers.backoff import Backoff
from watchers.informers.informer import Informer, RestoredError

REFUSED = ApiError(0, "connection refused")


def setting(*names, seed=1, **options):
    api, sink = FakeApi(), Recorder()
    api[PODS].add(*names)
    return api[PODS], sink, Informer(api, PODS, sink, rng=random.Random(seed), **options)


def error_event(code, message="", **fields):
    return {"type": "ERROR", "object": {"code": code, "message": message, **fields}}


def test_backoff_doubles_to_its_cap_with_jitter_and_resets():
    backoff = Backoff(0.1, 3, random.Random(1))
    waits = [backoff.next() for _ in range(2000)]
    assert all(top / 2 <= wait <= top for wait, top in zip(waits, (0.1, 0.2, 0.4, 0.8, 1.6, 3), strict=False))
    assert 1.5 <= min(waits[5:]) < max(waits) <= 3
    backoff.reset()
    assert backoff.next() <= 0.1


@in_virtual_time
async def test_lists_in_pages_then_resumes_from_the_latest_event_or_bookmark():
    pods, sink, informer = setting("a", "b", "c", query={"fieldSelector": "x=y"})
    pods.list_faults.append({"metadata": {"resourceVersion": "3", "continue": "0"}, "items": None})
    async with running(informer):
        await informer.wait_synced()
        await asyncio.sleep(1)
        pods.delete("a")
        pods.send({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}})
        await asyncio.sleep(1000)
    assert sink.history == ["+a", "+b", "+c", 3, "-a", 4, 9]
    queries = [query for _, query in pods.requests]
    assert [query.get("resourceVersion") for query in queries[:5]] == [None, None, None, "3", "9"]
    assert all(query["fieldSelector"] == "x=y" for query in queries)
    assert queries[-1]["allowWatchBookmarks"] == "true"
    assert len({query["timeoutSeconds"] for query in queries[3:]}) > 1
    assert (informer.synced, informer.lists, informer.events, informer.errors) == (True, 1, 2, 0)


@pytest.mark.parametrize(
    ("fault", "lists", "problem"),
    [
        (ApiError(410, "gone"), 2, False),
        (error_event(410), 2, False),
        (ApiError(504, "Timeout: Too large resource version: 9, current: 2"), 2, False),
        (error_event(500), 2, True),
        ({"type": "ERROR"}, 2, True),
        (error_event(429), 1, True),
        (ApiError(429, "busy"), 1, True),
        (ApiError(503, "away"), 1, True),
        (ApiError(0, "silent"), 1, True),
    ],
)
@in_virtual_time
async def test_a_broken_watch_resumes_or_lists_again_and_misses_no_delete(fault, lists, problem):
    pods, sink, informer = setting("a", "b")
    async with running(informer):
        await asyncio.sleep(5)
        pods.end_watches(fault) if isinstance(fault, ApiError) else pods.send(fault)
        pods.delete("a")
        await asyncio.sleep(0.001)
        assert bool(informer.problem) == problem
        await asyncio.sleep(0.2)
    assert sink.history[-2:] == ["-a", 3]
    assert (informer.lists, informer.errors, informer.problem) == (lists, 1, "")


@pytest.mark.parametrize("fault", [ApiError(410, "the continue token expired"), REFUSED, {"kind": "Status"}])
@in_virtual_time
async def test_what_a_broken_list_put_is_removed_by_the_next(fault):
    pods, sink, informer = setting("a", "b", "c")
    pods.list_faults += [None, fault]
    async with running(informer):
        await asyncio.sleep(0.03)
        assert (informer.synced, sink.history) == (False, ["+a", "+b"])
        pods.delete("a")
        await informer.wait_synced()
    assert sink.history[2:] == ["+b", "+c", "-a", 4]


@pytest.mark.parametrize("fault", [ApiError(429, "busy", 7), error_event(429, details={"retryAfterSeconds": 7})])
@in_virtual_time
async def test_retry_after_is_honoured(fault):
    pods, _, informer = setting()
    async with running(informer):
        await asyncio.sleep(1)
        pods.end_watches(fault) if isinstance(fault, ApiError) else pods.send(fault)
        await asyncio.sleep(10)
    assert 8 <= pods.requests[2][0] <= 8.2


@in_virtual_time
async def test_an_outage_is_retried_gently_logged_at_its_ends_and_left_quickly(caplog):
    caplog.set_level(logging.INFO)
    pods, _, informer = setting("a")
    async with running(informer):
        await asyncio.sleep(5)
        pods.refusal = ApiError(403, "forbidden")
        pods.end_watches()
        await asyncio.sleep(60)
        assert informer.problem == "not allowed to watch v1/pods: 403: forbidden"
        pods.refusal = None
        await asyncio.sleep(3.1)
        assert informer.problem == ""
        await asyncio.sleep(2)
    gaps = [after[0] - before[0] for before, after in itertools.pairwise(pods.requests[2:])]
    assert gaps[0] < 0.25
    assert 1.5 <= min(gaps[5:]) <= max(gaps) <= 3.1
    assert caplog.messages == ["cannot follow a kind", "following a kind again"]


@pytest.mark.parametrize("batch", [None, [error_event(410)], [error_event(500)]])
@in_virtual_time
async def test_watches_that_end_at_once_cause_no_busy_loop(batch, caplog):
    pods, _, informer = setting()

    async def watch(query):
        pods.requests.append(query)
        yield []
        if batch:
            yield batch

    pods.watch = watch
    async with running(informer):
        await asyncio.sleep(60)
    assert 20 < len(pods.requests) < 80
    assert len(caplog.messages) <= 1


@in_virtual_time
async def test_malformed_objects_are_counted_logged_once_and_passed_over(caplog, internal_errors):
    pods, sink, informer = setting()
    pods.add("broken", bad=True)
    pods.objects["no object"] = 7
    pods.add("a")
    async with running(informer):
        await asyncio.sleep(1)
        pods.add("broken", bad=True)
        pods.send({"type": "DELETED", "object": {}}, {"type": "NEW", "object": pods.objects["a"]}, {"type": "ADDED"})
        pods.delete("broken")
        pods.add("b")
        await asyncio.sleep(1)
    assert list(sink.objects) == ["a", "b"]
    assert (informer.malformed, informer.lists, informer.problem) == (6, 1, "")
    assert repr(internal_errors.pop()) == "KeyError('broken')"  # The sink was told to remove what it had refused.
    logged = [(record.kind, record.object, record.cause) for record in caplog.records if hasattr(record, "kind")]
    assert logged.count(("v1/pods", "broken", "UnreadableError: bad")) == 1


@in_virtual_time
async def test_resync_is_served_only_by_a_list_that_began_after_it():
    pods, sink, informer = setting("a", "b", "c")
    early = asyncio.create_task(informer.resync())
    async with running(informer):
        await asyncio.sleep(0.015)
        pods.add("late")
        await asyncio.gather(informer.resync(), informer.resync())
        assert early.done()
        assert ("late" in sink.objects, informer.lists) == (True, 2)
        await asyncio.sleep(1)
        assert informer.lists == 2


@pytest.mark.parametrize("fault", [None, ApiError(429, "busy", 30)], ids=["watch", "back-off"])
@in_virtual_time
async def test_resync_interrupts_and_outlives_a_cancelled_caller(fault):
    pods, _, informer = setting("a")
    async with running(informer):
        await asyncio.sleep(1)
        if fault:
            pods.end_watches(fault)
            await asyncio.sleep(1)
        impatient = asyncio.create_task(informer.resync())
        asyncio.get_running_loop().call_later(0.001, impatient.cancel)
        await asyncio.wait_for(informer.resync(), 0.05)
    assert impatient.cancelled()
    assert informer.lists == 2


@pytest.mark.parametrize("seed", range(20))
@in_virtual_time
async def test_random_faults_end_in_step_and_the_same_seed_gives_the_same_run(seed):
    async def history():
        rng = random.Random(seed)
        pods, sink, informer = setting(seed=seed)
        steps = [
            lambda: pods.add(*rng.sample("abcdefgh", 2)),
            lambda: pods.objects and pods.delete(rng.choice(list(pods.objects))),
            lambda: pods.end_watches(rng.choice([None, REFUSED])),
            lambda: pods.list_faults.append(rng.choice([None, None, REFUSED, ApiError(410, "expired")])),
            pods.compact,
            informer.relist,
        ]
        async with running(informer):
            for _ in range(300):
                rng.choice(steps)()
                await asyncio.sleep(rng.expovariate(20))
            await asyncio.sleep(200)
        assert sink.objects == pods.objects
        assert (sink.history[-1], informer.malformed, informer.problem) == (pods.version, 0, "")
        return sink.history

    assert await history() == await history()


@pytest.mark.slow
def test_only_a_kubeconfig_loads_the_kubernetes_package():
    code = "import sys, watchers.informers.discovery, watchers.api.client; print('kubernetes_asyncio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("bump", [0, 1000], ids=["plain", "with a bumped revision"])
@in_virtual_time
async def test_a_restore_is_noticed_after_the_outage(bump):
    pods, _, informer = setting("a")
    informer.ends_on_restore = True
    run, saved = asyncio.create_task(informer.run()), (dict(pods.objects), pods.version + bump)
    await asyncio.sleep(1)
    pods.add("a")
    await asyncio.sleep(1)
    pods.refusal = REFUSED
    pods.end_watches(REFUSED)
    await asyncio.sleep(5)
    (pods.objects, pods.version), pods.refusal = saved, None
    with pytest.raises(RestoredError, match="went back from version 2 to 1"):
        await asyncio.wait_for(run, 5)
