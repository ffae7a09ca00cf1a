import asyncio
import random
from contextlib import aclosing

import orjson
import pytest
from aiohttp import web

from controlplane.sandbox.network import reserved_port
from watchers.api import wire
from watchers.api.client import connect
from watchers.api.protocol import MERGE_PATCH, ApiError
from watchers.api.readonly import ReadOnly
from watchers.readers.devices.claims import read_claim
from watchers.readers.fields import UnreadableError
from watchers.workloads.mirror import pack


@pytest.fixture
async def api(server):
    async with connect(server.kubeconfig()) as api:
        yield api


def status(code, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response({"kind": "Status", "message": "because"}, status=code, headers=headers)


async def hang(request):
    await asyncio.Event().wait()


async def drop(request):
    request.transport.abort()
    await hang(request)


def chunks(*parts, then=None):
    async def handle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for part in parts:
            await response.write(part)
        if then:
            await then(request)
        return response

    return handle


async def failure(awaitable):
    with pytest.raises(ApiError) as caught:
        await awaitable
    return caught.value


async def collect(api, events, idle_timeout=10):
    async for batch in api.stream("/api", {}, idle_timeout=idle_timeout):
        events += batch


async def test_names_and_queries_stay_text(server, api):
    await api.call("PATCH", "/pods/a b?c#%2Fé", {"x": 1}, query={"s": "a=b&c+d"}, content_type=MERGE_PATCH)
    [request] = server.requests
    assert request.target == "/pods/a%20b%3Fc%23%252F%C3%A9?s=a%3Db%26c%2Bd"
    assert (request.body, request.headers["Content-Type"]) == (b'{"x":1}', MERGE_PATCH)
    assert request.headers["Authorization"] == "Bearer secret"


@pytest.mark.parametrize(
    ("path", "body"), [("/a/../b", None), ("/a//b", None), ("/a/", None), ("a", None), ("/\ud800", None), ("/a", {1})]
)
async def test_a_request_that_cannot_be_sent_as_meant_is_refused(server, api, path, body):
    assert (await failure(api.call("DELETE", path, body))).status == 400
    assert not server.requests


@pytest.mark.parametrize(
    ("method", "answer", "code", "text"),
    [
        ("POST", lambda: status(409), 409, "because"),
        ("POST", lambda: status(429), 429, "because"),
        ("POST", lambda: status(429, 60), 429, "because"),
        ("POST", lambda: status(429, "soon"), 429, "because"),
        ("POST", lambda: status(504, 0), 504, "because"),
        ("GET", lambda: web.Response(status=502, text="<p>Bad\ngateway"), 502, "<p>Bad gateway"),
        ("GET", lambda: web.Response(status=302, headers={"Location": "/other"}), 302, "no reason"),
        ("GET", lambda: web.Response(text="[1]"), 0, "unreadable"),
        ("GET", lambda: chunks(b"{", then=drop), 0, "no answer"),
        *((method, lambda: drop, 0, "no answer") for method in ("POST", "PATCH", "PUT", "DELETE")),
    ],
)
async def test_a_failure_is_an_api_error_and_is_not_sent_again(server, api, method, answer, code, text):
    await api.call("GET", "/warm")
    server.script.append(answer())
    error = await failure(api.call(method, "/a"))
    assert (error.status, len(server.requests)) == (code, 2)
    assert text in error.message
    assert await api.call("GET", "/a") == {}


@pytest.mark.parametrize(("method", "code"), [("POST", 429), ("GET", 503)])
async def test_retry_after_is_followed(server, api, method, code):
    server.script += [status(code, 0), status(code, 0), web.json_response({"done": True})]
    assert await api.call(method, "/a") == {"done": True}
    assert api.requests == 3


async def test_a_timeout_has_status_0_and_shows_that_the_server_does_not_answer(server, api):
    server.script.append(hang)
    error = await failure(api.call("GET", "/a", timeout=0.1))
    assert (error.status, error.message) == (0, f"no answer from {server.url}: waited 0.1 s")
    assert not api.answering
    await api.call("GET", "/a")
    assert api.answering


async def test_a_refused_connection_has_status_0(server):
    with reserved_port() as port:
        async with connect(server.kubeconfig(cluster={"server": f"http://127.0.0.1:{port}"})) as api:
            assert (await failure(api.call("GET", "/a"))).status == 0
            assert (await failure(collect(api, []))).status == 0


@pytest.mark.parametrize(
    ("tail", "then", "text"), [(b"", hang, "waited 0.3 s"), (b"", drop, "no answer"), (b'{"ty', None, "middle")]
)
async def test_a_stream_that_breaks_gives_its_events_and_then_an_error(server, api, tail, then, text):
    seen = asyncio.Event()

    async def afterwards(request):
        await seen.wait()
        if then:
            await then(request)

    server.script.append(chunks(b'{"type":"ERROR"}\n' + tail, then=afterwards))
    stream = api.stream("/api", {}, idle_timeout=0.3)
    assert [await anext(stream), await anext(stream)] == [[], [{"type": "ERROR"}]]
    seen.set()
    error = await failure(anext(stream))
    assert error.status == 0
    assert text in error.message


async def test_a_refused_stream_carries_retry_after(server, api):
    server.script.append(status(429, 3))
    error = await failure(collect(api, []))
    assert (error.status, error.retry_after) == (429, 3)


async def test_an_event_may_have_any_size(server, api):
    sent, events = [{"a": 1}, {"text": "x" * 20_000_000}, {"b": 2}], []
    server.script.append(chunks(*(orjson.dumps(event) + b"\n" for event in sent)))
    await collect(api, events)
    assert events == sent


async def test_watches_do_not_hold_up_calls_and_hang_up_when_closed(server):
    hung_up = asyncio.Event()

    async def until_hung_up(request):
        try:
            await hang(request)
        finally:
            hung_up.set()

    server.script.append(chunks(then=until_hung_up))
    async with connect(server.kubeconfig()) as api:
        async with aclosing(api.stream("/api", {}, idle_timeout=10)) as stream:
            await anext(stream)
            assert await api.call("GET", "/a", timeout=5) == {}
        await asyncio.wait_for(hung_up.wait(), 5)


async def test_read_only_sends_nothing_but_get(server, api):
    guarded = ReadOnly(api)
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        assert "read-only" in (await failure(guarded.call(method, "/a", {}))).message
    assert not server.requests
    assert await guarded.call("GET", "/a") == {}
    server.script.append(chunks())
    await collect(guarded, [])
    assert len(server.requests) == 2


def test_events_are_found_wherever_the_chunks_are_cut():
    rng = random.Random(1)
    sent = [{"text": "é\n" * rng.randrange(20)} for _ in range(200)]
    data, splitter, events = b"".join(orjson.dumps(event) + b"\n" for event in sent), wire.EventSplitter(), []
    while data:
        size = rng.randint(1, 150)
        events += splitter.feed(data[:size])
        data = data[size:]
    assert (events, splitter.inside_event) == (sent, False)


def test_an_unreadable_line_becomes_an_error_event():
    events = wire.EventSplitter().feed(b'{"type":"ADDED"}\n\r\n{"type":\n')
    assert [event["type"] for event in events] == ["ADDED", "ERROR"]


@pytest.mark.parametrize("odd", [b"[" * 9000 + b"]" * 9000, b'"\\ud800"', b'"\xff"'], ids=["deep", "surrogate", "byte"])
def test_a_value_that_orjson_refuses_does_not_spoil_its_neighbours(odd):
    found = wire.decode(b'{"before":"[\\"{","odd":%s,"after":[1]}' % odd)
    assert (found["before"], found["after"]) == ('["{', [1])


def test_a_value_that_is_too_deep_is_refused_wherever_it_is_needed_and_its_neighbours_stay_whole():
    deep, shallow = (b'{"a":' * depth + b"1" + b"}" * depth for depth in (2000, 240))
    claim = b'{"metadata":{"name":"c"},"spec":{"devices":{"config":[{"opaque":{"parameters":%s}}]}}}'
    refused, neighbour = wire.decode(b'{"items":[%s,%s]}' % (claim % deep, claim % shallow))["items"]
    assert "spec.devices.config: is nested too deeply" in read_claim(refused).spec.problem
    with pytest.raises(UnreadableError, match="'c': is nested too deeply"):
        pack(refused)
    with pytest.raises(ApiError, match="cannot be written"):
        wire.encode_body(refused)
    assert wire.encode_body(neighbour) == claim % shallow
