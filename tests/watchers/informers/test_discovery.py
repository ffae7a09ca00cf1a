import asyncio
import random

import pytest

from tests.support.waiting import eventually
from tests.watchers.api.fakes import FakeApi, Recorder, in_virtual_time, running
from watchers.api.kinds import DEFINITIONS
from watchers.api.protocol import MERGE_PATCH, ApiError, Kind
from watchers.informers.discovery import LOOK_AGAIN, Discovery

WIDGETS = Kind("discovery.test/v1", "widgets")
NAME = "widgets.discovery.test"
NOT_FOUND = ApiError(404, "not found")
FORBIDDEN = ApiError(403, "forbidden")


def setting(refusal):
    api, sink = FakeApi(), Recorder()
    api[DEFINITIONS].add("other.discovery.test")
    api[WIDGETS].add("a")
    api[WIDGETS].refusal = refusal
    discovery = Discovery(api, random.Random(1))
    return api, sink, discovery, discovery.follow(WIDGETS, sink)


@pytest.mark.parametrize("refusal", [NOT_FOUND, FORBIDDEN])
@in_virtual_time
async def test_a_kind_that_is_not_served_is_synced_empty_and_not_polled(refusal):
    api, sink, discovery, widgets = setting(refusal)
    async with running(discovery):
        await asyncio.sleep(1)
        api[DEFINITIONS].add("another.discovery.test")
        await asyncio.sleep(1000)
        assert len(api[WIDGETS].requests) == 1
        await widgets.resync()
    assert [(informer.synced, informer.problem) for informer in discovery.informers] == [(True, "")] * 2
    assert (widgets.served, widgets.errors, sink.objects) == (False, 0, {})


@in_virtual_time
async def test_a_device_api_that_is_switched_on_later_is_picked_up():
    rules, api, sink = Kind("resource.k8s.io/v1alpha3", "devicetaintrules"), FakeApi(), Recorder()
    api[rules].add("a")
    api[rules].refusal = NOT_FOUND
    discovery = Discovery(api, random.Random(1))
    discovery.follow(rules, sink)
    async with running(discovery):
        await asyncio.sleep(1000)
        assert not sink.objects
        api[rules].refusal = None
        await asyncio.sleep(LOOK_AGAIN + 1)
    assert list(sink.objects) == ["a"]


@in_virtual_time
async def test_a_served_kind_that_is_forbidden_is_a_problem():
    api, _, discovery, widgets = setting(FORBIDDEN)
    api.roots[WIDGETS.root] = ["widgets"]
    async with running(discovery):
        await asyncio.sleep(10)
    assert (widgets.synced, widgets.problem) == (False, f"not allowed to list {WIDGETS}: 403: forbidden")


@pytest.mark.parametrize("delay", [0, 0.3, 5])
@in_virtual_time
async def test_a_kind_is_picked_up_within_a_second_of_being_served(delay):
    api, sink, discovery, _ = setting(NOT_FOUND)
    async with running(discovery):
        await asyncio.sleep(100)
        api[DEFINITIONS].add(NAME)
        await asyncio.sleep(delay)
        api[WIDGETS].refusal = None
        await asyncio.sleep(1)
    assert list(sink.objects) == ["a"]


@in_virtual_time
async def test_a_crd_without_the_version_is_left_alone_until_it_changes():
    api, sink, discovery, _ = setting(NOT_FOUND)
    api[DEFINITIONS].add(NAME)
    async with running(discovery):
        await asyncio.sleep(1000)
        assert api[WIDGETS].requests[-1][0] < 10
        api[WIDGETS].refusal = None
        api[DEFINITIONS].add(NAME)
        await asyncio.sleep(1)
    assert list(sink.objects) == ["a"]


@pytest.mark.parametrize("first_sign", ["the CRD is deleted", "the watch ends"])
@in_virtual_time
async def test_the_objects_of_a_deleted_crd_are_removed(first_sign):
    api, sink, discovery, widgets = setting(None)
    api[DEFINITIONS].add(NAME)
    async with running(discovery):
        await asyncio.sleep(10)
        await discovery.definitions.resync()
        assert (list(sink.objects), widgets.lists) == (["a"], 1)
        api[WIDGETS].refusal = NOT_FOUND
        api[DEFINITIONS].delete(NAME) if first_sign == "the CRD is deleted" else api[WIDGETS].end_watches()
        await asyncio.sleep(1)
        assert (sink.objects, widgets.problem, widgets.errors) == ({}, "", 0)
        await asyncio.sleep(1000)
    assert api[WIDGETS].requests[-1][0] < 20


def definition(*served):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [
        {"name": name, "served": name in served, "storage": name == "v2", "schema": schema} for name in ("v1", "v2")
    ]
    names = {"plural": "widgets", "kind": "Widget"}
    spec = {"group": "discovery.test", "scope": "Cluster", "names": names, "versions": versions}
    return {"metadata": {"name": NAME}, "spec": spec}


async def test_a_real_crd_appears_gains_the_version_and_goes(sandbox):
    api, sink, discovery = sandbox.api, Recorder(), Discovery(sandbox.api)
    widgets = discovery.follow(WIDGETS, sink)
    async with running(discovery):
        await asyncio.gather(*(informer.wait_synced() for informer in discovery.informers))
        for first in (("v1", "v2"), ("v2",)):
            lists = widgets.lists
            await api.call("POST", DEFINITIONS.path(), definition(*first))
            await eventually(lambda lists=lists: widgets.lists > lists, "the kind is tried")
            if "v1" not in first:
                assert not widgets.served
                await api.call("PATCH", DEFINITIONS.path(name=NAME), definition("v1", "v2"), content_type=MERGE_PATCH)
            await eventually(lambda: widgets.served, "the kind is picked up")
            widget = {"apiVersion": WIDGETS.api_version, "kind": "Widget", "metadata": {"name": "a"}}
            await api.call("POST", WIDGETS.path(), widget)
            await eventually(lambda: "a" in sink.objects, "the object arrives")
            listed = await api.call("GET", DEFINITIONS.path(), metadata_only=True)
            assert all("spec" not in item for item in listed["items"])
            await api.call("DELETE", DEFINITIONS.path(name=NAME))
            await eventually(lambda: not widgets.served, "the kind is dropped")
            assert (sink.objects, widgets.problem, discovery.definitions.problem) == ({}, "", "")
