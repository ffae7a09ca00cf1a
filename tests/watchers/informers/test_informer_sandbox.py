"""The informer and the client together, against a real API server."""

import json

import pytest

from controlplane.sandbox.cluster import Sandbox
from tests.support.waiting import eventually
from tests.watchers.api.fakes import Recorder, running
from watchers.api import wire
from watchers.api.client import connect
from watchers.api.kinds import DEFINITIONS
from watchers.api.protocol import Kind
from watchers.informers.discovery import Discovery
from watchers.informers.informer import Informer

MAPS = Kind("v1", "configmaps")
GADGETS = Kind("informer.test/v1", "gadgets")


@pytest.fixture(scope="module")
async def cluster(binaries):
    """Not the shared sandbox, because its API server is restarted."""
    async with Sandbox(controllers=False, kubelets=False) as cluster:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": "informer.test",
            "scope": "Cluster",
            "names": {"plural": "gadgets", "kind": "Gadget"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        await cluster.api.call(
            "POST", DEFINITIONS.path(), {"metadata": {"name": "gadgets.informer.test"}, "spec": spec}
        )
        yield cluster


async def add_map(api, name, group, **data):
    await api.call("POST", MAPS.path("default"), {"metadata": {"name": name, "labels": {"in": group}}, "data": data})


def follow_maps(api, group):
    sink = Recorder()
    return sink, Informer(api, MAPS, sink, namespace="default", query={"labelSelector": f"in in ({group})"})


def gadget(name, **fields):
    return {"apiVersion": GADGETS.api_version, "kind": "Gadget", "metadata": {"name": name}, **fields}


async def test_pages_and_watches_that_time_out_lose_and_repeat_nothing(cluster, monkeypatch):
    monkeypatch.setattr("watchers.informers.informer.PAGE_SIZE", 3)
    monkeypatch.setattr("watchers.informers.informer.WATCH_SECONDS", (1, 1))
    names = [f"paged-{number}" for number in range(9)]
    for name in names[:8]:
        await add_map(cluster.api, name, "paged")
    async with connect(cluster.kubeconfig) as api:
        sink, informer = follow_maps(api, "paged")
        async with running(informer):
            await informer.wait_synced()
            assert api.requests >= 3
            second_watch = api.requests + 2
            await add_map(cluster.api, names[8], "paged")
            await eventually(lambda: api.requests >= second_watch, "the watch is renewed")
            await cluster.api.call("DELETE", MAPS.path("default", names[0]))
            await eventually(lambda: names[0] not in sink.objects, "the delete arrives")
    assert [step for step in sink.history if isinstance(step, str)] == [*(f"+{name}" for name in names), "-paged-0"]
    assert (informer.lists, informer.errors) == (1, 0)


async def test_an_object_of_megabytes_is_watched_and_listed(cluster):
    sink, informer = follow_maps(cluster.api, "large")
    text = "<" * 1_000_000  # The server writes each as six bytes.
    async with running(informer):
        await informer.wait_synced()
        await add_map(cluster.api, "large", "large", text=text)
        await eventually(lambda: sink.objects, "it arrives")
        assert sink.objects.pop("large")["data"]["text"] == text
        await informer.resync()
        assert sink.objects["large"]["data"]["text"] == text


async def test_an_object_too_deep_for_the_parser_stops_nothing(cluster, monkeypatch):
    discovery, sink = Discovery(cluster.api), Recorder()
    gadgets = discovery.follow(GADGETS, sink)
    async with running(discovery):
        await eventually(lambda: gadgets.served, "gadgets are served")
        body = json.dumps(gadget("deep", spec="?")).replace('"?"', "[" * 2000 + "]" * 2000).encode()
        with monkeypatch.context() as patch:
            patch.setattr(wire, "encode_body", lambda _: body)
            await cluster.api.call("POST", GADGETS.path(), {})
        await eventually(lambda: "deep" in sink.objects, "it arrives")
        await gadgets.resync()
    assert ("deep" in sink.objects, gadgets.errors) == (True, 0)


async def test_a_restart_is_reported_and_recovered_from(cluster):
    api, discovery, gadget_sink = cluster.api, Discovery(cluster.api), Recorder()
    gadgets = discovery.follow(GADGETS, gadget_sink)
    sink, informer = follow_maps(api, "restart")
    await add_map(api, "before", "restart")
    async with running(informer), running(discovery):
        await eventually(lambda: gadgets.served and informer.synced, "both are synced")
        await api.call("POST", GADGETS.path(), gadget("stays"))
        await eventually(lambda: "stays" in gadget_sink.objects, "the gadget arrives")
        cluster.kill_api_server()
        await eventually(lambda: "v1/configmaps" in informer.problem and not api.answering, "the outage is seen")
        await cluster.restart_api_server()
        await api.call("DELETE", MAPS.path("default", "before"))
        await add_map(api, "after", "restart")
        await eventually(lambda: list(sink.objects) == ["after"], "the sink catches up", 60)
        await eventually(lambda: not any(each.problem for each in (informer, *discovery.informers)), "all is well", 60)
    assert "-stays" not in gadget_sink.history


async def test_a_user_without_rights_is_told_of_served_kinds_only(cluster):
    pair = cluster.authority.client("nobody")
    async with connect(cluster.write_kubeconfig({"client-certificate": pair[0], "client-key": pair[1]})) as api:
        discovery = Discovery(api)
        maps, absent = (discovery.follow(kind, Recorder()) for kind in (MAPS, Kind("absent.test/v1", "things")))
        async with running(discovery):
            await eventually(lambda: maps.problem and absent.synced, "both are answered")
    assert maps.problem.startswith("not allowed to list v1/configmaps: 403: configmaps is forbidden")
    assert absent.problem == ""
