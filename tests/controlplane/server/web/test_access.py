"""Who may ask, what they see, and how much. tests/e2e/test_api.py has the real reviews."""

import json

import pytest
from aiohttp.test_utils import make_mocked_request

from controlplane.server.web.access import Authorizer
from controlplane.server.web.limits import RefusedError
from controlplane.server.web.whatif import LARGEST_BODY, MOST_OBJECTS, WhatIf
from tests.support.bench import Bench
from tests.support.bench_objects import gang, namespace, node, pod
from tests.support.bench_queues import custom, kueue, workload
from tests.support.served import Reviews, served

ROUTES = "summary", "queues", "jobs", "nodes", "racks", "shards", "namespaces/ns/pods/p/why"
ONE_POD = {"objects": [pod()]}


def tenants():
    """All that belongs to the other tenant has `secret` in its name."""
    return Bench(
        [namespace("ns"), namespace("secret"), node("n")],
        [pod("secret/secret-run", 3, on="n"), pod("mine", on="n"), pod(cpu=4)],
        custom("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "secret/q", namespaced=True, max={"cpu": "9"}),
        kueue("q", 2, spaces=("ns", "secret"), queueingStrategy="StrictFIFO"),
        [workload("secret/secret-a", 1), workload("secret/secret-b", 2), workload("w", 1)],
        pod("secret/secret-wait", 8, notes={"rouse.scheduler/user": "secret"}),
        gang("g", 1, together=["ns/g", "secret/secret-gang"]),
    )


def reviews():
    return Reviews(ann={"ns"}, root={""}, nobody=set())


@pytest.mark.parametrize(
    ("remote", "headers", "let_in"),
    [
        ("127.0.0.1", {"Host": "127.0.0.1:8080"}, True),
        ("::1", {"Host": "[::1]:8080"}, True),
        ("::ffff:127.0.0.1", {"Host": "LOCALHOST"}, True),
        ("127.0.0.1", {"Host": "localhost:1", "Origin": "http://localhost:1", "Sec-Fetch-Site": "same-origin"}, True),
        ("192.0.2.1", {"Host": "localhost"}, False),
        ("0.0.0.0", {"Host": "localhost"}, False),
        ("", {}, False),
        ("127.0.0.1", {"Host": "rebound.example:8080"}, False),
        ("127.0.0.1", {"Host": "localhost.example"}, False),
        ("127.0.0.1", {"Host": "localhost:1", "Origin": "http://localhost:2"}, False),
        ("127.0.0.1", {"Host": "localhost", "Origin": "null"}, False),
        ("127.0.0.1", {"Host": "localhost", "Sec-Fetch-Site": "cross-site"}, False),
        ("127.0.0.1", {"Host": "localhost", "X-Forwarded-For": "192.0.2.1"}, False),
    ],
)
async def test_only_a_direct_caller_on_loopback_needs_no_token(remote, headers, let_in):
    asking = Authorizer(None, trusts_loopback=True).caller(
        make_mocked_request("GET", "/", headers).clone(remote=remote)
    )
    if let_in:
        assert (await asking).name == "loopback"
    else:
        with pytest.raises(RefusedError, match="send a Kubernetes token"):
            await asking


async def test_every_route_needs_a_token_and_the_probes_and_pages_none():
    async with served(tenants(), reviews(), trusts_loopback=False) as server:
        for token in (None, "unknown", "has space"):
            assert {(await server.ask(route, token))[0] for route in ROUTES} == {401}
            assert (await server.ask("what-if", token, method="POST", json=ONE_POD))[0] == 401
        assert server.headers["WWW-Authenticate"] == "Bearer"
        assert (await server.ask("summary", "unknown", headers={"X-Rouse-Token": "ann"}))[0] == 200
        for path in ("/healthz", "/readyz", "/"):
            async with server.session.get(path) as response:
                assert response.status == 200


async def test_no_route_names_anything_of_another_tenant():
    routes = (*ROUTES, "namespaces/ns/workload/w/why", "namespaces/ns/gang/g/why")
    async with served(tenants(), reviews()) as server:
        for route in routes:
            assert "secret" not in json.dumps(await server.get(route, "ann")), route
            assert route in ("summary", "racks") or "secret" in json.dumps(await server.get(route, "root")), route


async def test_other_tenants_are_totals():
    async with served(tenants(), reviews()) as server:
        why, summary = await server.why("pod/p", "ann"), await server.get("summary", "ann")
        jobs, [node] = await server.get("jobs?state=waiting", "ann"), (await server.get("nodes", "ann"))["items"]
        assert (await server.get("jobs?search=secret", "ann"))["hidden"] == 0
        assert (await server.get("jobs?user=secret", "ann"))["hidden"] == 0
        assert (await server.get("jobs?user=secret", "root"))["total"] == 1
        assert (await server.get("jobs", "nobody"))["items"] == []
    assert ([each["name"] for each in why["holders"]], why["otherHolders"]) == (
        ["mine"],
        {"jobs": 1, "holds": {"cpu": 3}},
    )
    assert (summary["allNamespaces"], summary["hiddenJobs"], jobs["total"], jobs["hidden"]) == (False, 4, 3, 2)
    assert (node["otherJobs"], node["used"]["cpu"]) == (1, 4)


@pytest.mark.parametrize(
    "route", ["jobs?namespace=secret", "namespaces/secret/pods/secret-run/why", "namespaces/secret/pods/absent/why"]
)
async def test_another_namespace_is_refused_whether_or_not_the_name_exists(route):
    async with served(tenants(), reviews()) as server:
        assert await server.ask(route, "ann") == (403, {"error": "ann may not list pods in namespace secret"})


@pytest.mark.parametrize(
    ("status", "cause"), [(0, "the API server does not answer"), (403, "Rouse may not create tokenreviews")]
)
async def test_without_the_api_server_nobody_new_is_let_in(status, cause):
    async with served(tenants(), api := reviews()) as server:
        await server.get("jobs", "ann")
        calls, api.failure = api.calls, status
        await server.get("jobs", "ann")
        assert api.calls == calls
        assert (await server.ask("jobs?namespace=new", "ann"))[0] == 503
        assert await server.ask("jobs", "root") == (503, {"error": f"cannot check who is asking: {cause}"})
        api.failure = None
        await server.get("jobs", "root")


@pytest.fixture
def still(monkeypatch):
    """No time passes for the rates, and a what-if only tells what it was given."""
    monkeypatch.setattr("controlplane.server.web.limits.now", lambda: 0)
    monkeypatch.setattr(
        WhatIf, "_try", lambda _, objects, space, sight, removed, user: {"given": [space, sight.sees("secret"), user]}
    )


async def what_if(server, token=None, query="namespace=ns", **options):
    return await server.ask(f"what-if?{query}", token, method="POST", **options or {"json": ONE_POD})


async def test_what_if_is_only_for_namespaces_that_the_caller_sees(still):
    async with served(tenants(), reviews()) as server:
        assert await what_if(server, "ann") == (200, {"given": ["ns", False, "ann"]})
        assert (await what_if(server, "ann", json=ONE_POD | {"user": "bob"}))[1]["given"][2] == "bob"
        assert await what_if(server, "ann", json=ONE_POD | {"user": 1}) == (400, {"error": "user: must be a name"})
        assert (await what_if(server, "ann", "namespace=secret"))[0] == 403
        assert (await what_if(server, "ann", json={"objects": [pod("secret/p")]}))[0] == 403


JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("options", "status", "text"),
    [
        ({"data": json.dumps(ONE_POD)}, 400, "Content-Type"),
        ({"json": ONE_POD, "headers": {"Origin": "https://site.example"}}, 401, "token"),
        ({"data": "{", "headers": JSON}, 400, "not JSON"),
        ({"data": "[" * 5000, "headers": JSON}, 400, "not JSON"),
        ({"json": []}, 400, "objects:"),
        ({"json": {"objects": [pod(), 7]}}, 400, "objects[1]"),
        ({"json": {"objects": [{"metadata": {"namespace": ["x"]}}]}}, 400, "namespace:"),
        ({"json": {"objects": [{"metadata": {}}] * (MOST_OBJECTS + 1)}}, 413, "objects:"),
        ({"data": " " * (LARGEST_BODY + 1), "headers": JSON}, 413, "1 MiB"),
        ({"json": {"objects": [{"metadata": {}, "spec": [{}] * 50_000}]}}, 413, "100,000 values"),
    ],
)
async def test_what_if_refuses(still, options, status, text):
    async with served(tenants()) as server:
        answered, body = await what_if(server, **options)
    assert (answered, text in body["error"]) == (status, True), body


async def test_what_if_is_limited_for_each_caller_and_for_all(still):
    async with served(tenants(), Reviews(**{name: {""} for name in "abcd"})) as server:
        for name in "abc":
            assert [(await what_if(server, name))[0] for _ in range(11)] == [200] * 10 + [429]
        assert server.headers["Retry-After"] == "2"
        assert "from all callers" in (await what_if(server, "d"))[1]["error"]


async def test_guessing_tokens_is_slowed_and_known_callers_go_on(still):
    async with served(tenants(), api := reviews()) as server:
        await server.get("racks", "ann")
        assert [(await server.ask("racks", f"guess{i}"))[0] for i in range(105)][-1] == 429
        assert api.calls <= 101
        await server.get("racks", "ann")


async def test_a_local_dry_run_answers_only_the_bearer_of_its_secret():
    async with served(tenants(), trusts_loopback=False, secret="s3") as server:
        assert [(await server.ask("jobs", token))[0] for token in (None, "s", "s3")] == [401, 401, 200]
