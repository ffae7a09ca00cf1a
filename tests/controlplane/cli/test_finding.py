"""How Rouse is found, and who gets to see the token."""

from datetime import timedelta

import aiohttp
import pytest
from aiohttp import web

from controlplane.cli.client import search, transports
from controlplane.cli.client.caller import ClientOptions
from controlplane.cli.client.finding import find_rouse
from controlplane.cli.client.relay import relay
from controlplane.kube.authority.signer import Signer
from tests.controlplane.cli.fakes import job

NAMES = ("jobs", "-o", "name")
FOUND = (0, "job/train\n", "")


def outcome(ran):
    return ran.status, ran.out, ran.err


async def test_a_lease_leads_to_loopback_with_no_token(cli, cluster, rouse):
    cluster.add_lease(f"v1:127.0.0.1:{rouse.port}")
    cluster.install()
    assert outcome(await cli(*NAMES)) == FOUND
    assert not rouse.tokens


async def test_a_lease_never_gets_the_token_even_by_asking(cli, cluster, rouse):
    cluster.add_lease(f"v1:127.0.0.1:{rouse.port}")
    rouse.token = "secret"
    assert (await cli(*NAMES, "--via=lease")).status == 5
    assert rouse.requests
    assert not rouse.tokens


@pytest.mark.parametrize(
    ("address", "lease", "cause"),
    [
        ("v1:127.0.0.1:{}", {"silent_for": 601}, "no live Lease"),
        ("v1:127.0.0.1:{}", {"namespace": "team"}, "no live Lease"),
        ("v1:127.0.0.1:{}", {"holder": "two"}, "is not the replica two"),
        ("v2:127.0.0.1:{}", {}, "no Lease gives an address"),
        ("v1:127.0.0.1:99999", {}, "no Lease gives an address"),
    ],
)
async def test_a_lease_that_is_not_trusted(cli, cluster, rouse, address, lease, cause):
    cluster.add_lease(address.format(rouse.port), **lease)
    ran = await cli(*NAMES, "--via=lease")
    assert (ran.status, ran.out) == (5, "")
    assert cause in ran.err


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("v1:[::1]:80", "http://[::1]"),
        ("v1:0.0.0.0:81", "http://127.0.0.1:81"),
        ("v1:pod.invalid:81", ""),
        ("v1:127.0.0.1.invalid:81", ""),
        ("v1:127.0.0.1:81@pod.invalid", ""),
    ],
)
def test_only_loopback_is_taken_from_a_lease(address, url):
    assert search._loopback_url({"metadata": {"annotations": {search.ADDRESS_ANNOTATION: address}}}) == url


async def test_one_of_several_instances(cli, cluster, rouse):
    cluster.add_lease(f"v1:127.0.0.1:{rouse.port}", instance="alpha")
    cluster.add_lease(f"v1:127.0.0.1:{rouse.port}", instance="beta", holder="two")
    assert "--instance chooses another: beta" in (await cli(*NAMES)).err
    rouse.answers["summary"] = {"replica": "two"}
    assert outcome(await cli(*NAMES, "--instance", "beta")) == FOUND


@pytest.mark.parametrize("forbidden", [[], ["/leases", "/services"]])
async def test_the_service_proxy_carries_the_token(cli, cluster, rouse, forbidden):
    cluster.install()
    cluster.forbidden += forbidden
    rouse.token = "secret"
    assert outcome(await cli(*NAMES)) == FOUND
    assert rouse.tokens == {"secret"}


async def test_a_tenants_service_is_used_only_when_named(cli, cluster, rouse):
    cluster.install("team")
    assert (await cli(*NAMES)).status == 5
    assert not rouse.requests
    assert outcome(await cli(*NAMES, "--rouse-namespace", "team")) == FOUND


@pytest.fixture(params=["service", "port-forward", "url"])
def way(request, rouse):
    return f"--url=https://127.0.0.1:{rouse.tls_port}" if request.param == "url" else f"--via={request.param}"


async def test_only_a_replica_under_the_published_authority_gets_the_token(cli, cluster, rouse, way):
    cluster.install()
    rouse.token = "secret"
    cluster.publish(Signer.create("another", timedelta(days=1)))
    ran = await cli(*NAMES, way)
    assert (ran.status, rouse.requests) == (5, [])
    assert "its certificate is not from Rouse's authority" in ran.err
    del cluster.objects["rouse", "configmaps", "rouse-authority"]
    assert "ConfigMap rouse/rouse-authority" in (await cli(*NAMES, way)).err
    assert not rouse.requests
    cluster.publish(rouse.signer)
    assert outcome(await cli(*NAMES, way)) == FOUND


async def test_plain_http_to_a_tls_port_is_told_to_use_https(cli, rouse):
    assert "only https" in (await cli(*NAMES, f"--url=http://127.0.0.1:{rouse.tls_port}")).err


async def test_without_a_token_the_viewer_account_is_used(cli, cluster, rouse, kubeconfig, tmp_path, way):
    kubeconfig(username="ann", password="pw")
    cluster.install()
    rouse.token = "viewer"
    assert outcome(await cli(*NAMES, way)) == FOUND
    rouse.answers["what-if"] = {"jobs": [job("new", starts=True)]}
    (tmp_path / "pod.yaml").write_text("{apiVersion: v1, kind: Pod, metadata: {name: new}}")
    assert (await cli("what-if", "-f", tmp_path / "pod.yaml", "-oname", way)).out == "job/new\n"
    assert b'"name":"new"' in rouse.requests[-1].body
    cluster.forbidden.append("/token")
    assert "give --token" in (await cli(*NAMES, way)).err


async def test_a_refused_proxy_falls_to_a_port_forward(cli, cluster):
    cluster.install()
    cluster.forbidden.append("/proxy/")
    assert outcome(await cli(*NAMES)) == FOUND
    cluster.forward_error = b"connection refused in the pod"
    assert "pod rouse/rouse-0: connection refused in the pod" in (await cli(*NAMES, "--via=port-forward")).err


async def test_when_nothing_works_each_way_is_told(cli, cluster):
    cluster.install()
    cluster.forbidden += ["/proxy/", "/portforward"]
    ran = await cli(*NAMES)
    assert (ran.status, ran.out) == (5, "")
    ways = [line.split(":")[0].strip() for line in ran.err.splitlines()[1:5]]
    assert ways == ["lease", "service", "port-forward", "local"]
    assert "you may not forward its ports" in ran.err
    assert "--rouse-namespace" in ran.err
    assert "secret" not in ran.err


async def test_a_url_gets_the_token_only_when_it_asks(ask, rouse):
    assert outcome(await ask(*NAMES)) == FOUND
    assert not rouse.tokens
    rouse.token = "secret"
    assert outcome(await ask(*NAMES)) == FOUND
    assert (await ask(*NAMES, "--token", "wrong")).status == 6


async def test_a_url_needs_no_kubeconfig(ask, rouse, tmp_path):
    flags = ("-A", "--kubeconfig", tmp_path / "absent")
    assert outcome(await ask(*NAMES, *flags)) == FOUND
    rouse.token = "secret"
    ran = await ask(*NAMES, *flags)
    assert ran.status == 6
    assert "give --token" in ran.err


async def test_no_token_in_clear_text_unless_told(ask, rouse, monkeypatch):
    monkeypatch.setattr(transports, "is_loopback", lambda host: False)
    rouse.token = "secret"
    ran = await ask(*NAMES)
    assert (ran.status, rouse.tokens) == (6, set())
    assert "--insecure-send-token" in ran.err
    assert outcome(await ask(*NAMES, "--insecure-send-token")) == FOUND


async def test_a_redirect_is_not_followed(ask, rouse, cluster):
    async def redirect(_):
        return web.Response(status=307, headers={"Location": cluster.url})

    rouse.answers["jobs"] = redirect
    ran = await ask(*NAMES)
    assert (ran.status, cluster.paths) == (5, [])
    assert "is it a Rouse" in ran.err


async def test_a_busy_rouse_is_asked_again(ask, rouse):
    async def busy(_):
        rouse.answers["jobs"] = [job("train")]
        return web.json_response({"error": "busy"}, status=429, headers={"Retry-After": "0"})

    rouse.answers["jobs"] = busy
    assert outcome(await ask(*NAMES)) == FOUND


async def test_the_relay_needs_its_secret_and_stays_with_rouse(kubeconfig, cluster, rouse):
    async def page(_):
        return web.Response(text="<p>", content_type="text/html", headers={"Content-Security-Policy": "none"})

    cluster.install()
    rouse.token, rouse.answers["/"] = "secret", page
    async with find_rouse(ClientOptions(), print) as found, relay(found, 0) as url, aiohttp.ClientSession() as browser:

        async def visit(address, method="GET"):
            async with browser.request(method, transports.URL(address, encoded=True)) as answer:
                return answer.status, await answer.text(), answer.headers

        status, text, headers = await visit(url)
        assert (status, text, headers["Content-Security-Policy"]) == (200, "<p>", "none")
        assert '"train"' in (await visit(f"{url}api/v1/jobs?search=tr"))[1]
        asked = len(cluster.paths)
        assert (await visit(f"{url[:-2]}/api/v1/jobs"))[0] == 404
        assert (await visit(f"{url}api/v1/what-if", "POST"))[0] == 405
        for escape in ("../../secrets", "%2e%2e/secrets", "a%2F..%2F..%2Fsecrets"):
            assert (await visit(url + escape))[0] == 400
        assert len(cluster.paths) == asked
