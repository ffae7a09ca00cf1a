import asyncio
import base64
import json
import logging
import os
import traceback
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from aiohttp import web

from tests.support.waiting import eventually
from watchers.api.access import Keyring
from watchers.api.client import connect
from watchers.api.credentials import CredentialsError, find_source, parse_kubeconfig
from watchers.api.protocol import ApiError, Kind

ACCOUNTS = Kind("v1", "serviceaccounts")
EXEC_VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
def frequent_checks(monkeypatch):
    monkeypatch.setattr("watchers.api.access.CHECK_INTERVAL", 0.01)


def plugin(folder, **status):
    """A user whose plugin, named by a relative path, prints `status` and counts its runs."""
    (folder / "issued").write_text(json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}))
    (folder / "plugin").write_text('#!/bin/sh\necho >> "$1/runs"\ncat "$ISSUED"\n')
    (folder / "plugin").chmod(0o700)
    env = [{"name": "ISSUED", "value": str(folder / "issued")}]
    return {"exec": {"apiVersion": EXEC_VERSION, "command": "./plugin", "args": [str(folder)], "env": env}}


def soon():
    return (datetime.now(UTC) + timedelta(seconds=2)).strftime("%Y-%m-%dT%H:%M:%SZ")


async def sent_token(server, api):
    await api.call("GET", "/a")
    return server.requests[-1].headers["Authorization"].removeprefix("Bearer ")


async def load(kubeconfig=None, context=None):
    return (await Keyring.open(find_source(kubeconfig, context))).access


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (None, "no such file"),
        ("", "it is empty"),
        ("users:\n- user: {token: secret\n", "not valid YAML at line 3"),
        ("users:\n\t- secret\n", "indent with spaces"),
        ("```yaml\nusers: [secret]\n```\n", "remove the Markdown fence"),
        ("users:\xa0secret\nkind: Config\n", "no-break spaces"),
        ("secret", "expected a YAML mapping"),
        ("users: [{user: {token: secret}}, {user: {}}]", "expected a YAML mapping"),
        ("users: []", "no current-context"),
        ("{current-context: x, contexts: [{name: y}]}", "no context 'x' (it has 'y')"),
        ({"user": {"token": ["secret"]}}, "user 'u': token must be a string"),
        ({"user": {"token": "secret\nmore"}}, "cannot be sent in a header"),
        ({"user": {"tokenFile": "absent"}}, "absent"),
        ({"user": {"client-key-data": "secret"}}, "client-key-data is not base64"),
        ({"user": {"client-key-data": "secret=="}}, "must be given together"),
        ({"user": {"client-key-data": "secret==", "client-certificate-data": "secret=="}}, "not a matching"),
        ({"user": {"token": "secret", "as": "other"}}, "as is not supported"),
        ({"user": {"auth-provider": {"config": {"id-token": "secret"}}}}, "use an exec plugin"),
        ({"user": {"exec": {"env": [{"value": "secret"}]}}}, "exec.command is missing"),
        ({"user": {"exec": {"command": "./absent", "env": [{"value": "secret"}]}}}, "apiVersion"),
        ({"user": {"exec": {"apiVersion": "v", "command": "./absent"}}}, "No such file"),
        ({"user": {"exec": {"apiVersion": "v", "command": "false"}}}, "plugin 'false' failed"),
        ({"user": {"exec": {"apiVersion": "v", "command": "echo", "args": ["secret"]}}}, "failed to decode"),
        ({"cluster": {"server": "127.0.0.1:1"}}, "server must be an http"),
        ({"cluster": {"server": "https://u:secret@127.0.0.1"}}, "must not hold a user name or password"),
        ({"cluster": {"proxy-url": "socks5://u:secret@127.0.0.1"}}, "proxy-url must be an http"),
        ({"cluster": {"certificate-authority-data": "AAAA"}}, "not a PEM certificate"),
    ],
)
async def test_a_bad_kubeconfig_is_named_with_its_cause_and_no_secret(server, tmp_path_factory, config, cause):
    file = tmp_path_factory.mktemp("bad") / "config"
    if isinstance(config, dict):
        server.kubeconfig(**config, file=file)
    elif config is not None:
        file.write_text(config)
    with pytest.raises(CredentialsError) as caught:
        await load(file)
    assert str(caught.value).startswith(f"kubeconfig {file}: ")
    assert cause in str(caught.value)
    assert "secret" not in "".join(traceback.format_exception(caught.value, limit=0))


async def test_the_order_is_argument_variable_service_account_home(server, tmp_path, monkeypatch):
    async def token(*arguments):
        return (await load(*arguments)).credentials.authorization.removeprefix("Bearer ")

    files = {name: server.kubeconfig({"token": name}, file=tmp_path / name) for name in ("given", "first", "second")}
    server.kubeconfig({"token": "home"}, file=tmp_path / ".kube/config")
    assert await token() == "home"
    monkeypatch.setattr("watchers.api.credentials.SERVICE_ACCOUNT", tmp_path / "account")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    with pytest.raises(CredentialsError, match=r"^service account .*account/token"):
        await token()
    assert await token(None, "c") == "home"
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, (tmp_path / "absent", files["first"], files["second"]))))
    assert await token() == "first"
    assert await token(files["given"]) == "given"


@pytest.mark.parametrize(
    ("host", "exempt", "proxied"),
    [
        ("api.test", "", True),
        ("api.test", "other.test, .test", False),
        ("192.0.2.1", "198.51.100.0/24,::1", True),
        ("192.0.2.1", "a.test,192.0.2.0/24", False),
        ("127.0.0.1", "", False),
    ],
)
async def test_the_proxy_is_chosen_from_the_environment(server, monkeypatch, host, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    access = await load(server.kubeconfig(cluster={"server": f"https://{host}"}))
    assert str(access.proxy) == ("http://127.0.0.1:3128" if proxied else "None")


async def test_requests_go_through_the_proxy_whose_password_stays_out_of_errors(server):
    server.script.append(web.Response(status=407))
    cluster = {"server": server.url.replace("http", "https"), "proxy-url": server.url.replace("//", "//u:secret@")}
    async with connect(server.kubeconfig(cluster=cluster)) as api:
        with pytest.raises(ApiError, match="407") as caught:
            await api.call("GET", "/a")
    assert "secret" not in str(caught.value)
    assert server.requests[0].headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"u:secret").decode()


async def test_a_burst_of_401s_runs_the_plugin_once_and_every_request_succeeds(server, tmp_path):
    async def only_new(request):
        return web.json_response({}, status=200 if request.headers["Authorization"] == "Bearer new" else 401)

    server.script += [only_new] * 40
    async with connect(server.kubeconfig(plugin(tmp_path, token="old"))) as api:
        plugin(tmp_path, token="new")
        assert await asyncio.gather(*(api.call("POST", "/a") for _ in range(20))) == [{}] * 20
    assert (tmp_path / "runs").read_text() == "\n" * 2


async def test_lasting_401s_are_errors_and_do_not_run_the_plugin_each_time(server, tmp_path, monkeypatch):
    monkeypatch.setattr("watchers.api.access.CHECK_INTERVAL", 10)
    server.script += [web.Response(status=401) for _ in range(10)]
    async with connect(server.kubeconfig(plugin(tmp_path, token="old"))) as api:
        plugin(tmp_path)
        for _ in range(10):
            with pytest.raises(ApiError, match=r"401.*neither a token nor a certificate"):
                await api.call("GET", "/a")
    assert (tmp_path / "runs").read_text() == "\n" * 2


async def test_an_expired_token_is_never_sent(server, tmp_path):
    user = plugin(tmp_path, token="old", expirationTimestamp="2001-01-01T00:00:00Z")
    async with connect(server.kubeconfig(user)) as api:
        plugin(tmp_path, token="new")
        assert await sent_token(server, api) == "new"


@pytest.mark.parametrize("damage", ["cut short", "another server"])
async def test_a_damaged_kubeconfig_leaves_the_old_credentials_in_use(server, frequent_checks, caplog, damage):
    caplog.set_level(logging.DEBUG)
    file = server.kubeconfig({"token": "secret-1"})
    async with connect(file) as api:
        if damage == "cut short":
            file.write_text(file.read_text()[:-5])
        else:
            server.kubeconfig({"token": "secret-2"}, {"server": server.url + "/other"})

        async def warned():
            return await sent_token(server, api) == "secret-1" and "cannot renew credentials" in caplog.messages

        await eventually(warned, "a warning")
        assert await sent_token(server, api) == "secret-1"
        written = server.kubeconfig({"token": "secret-3"}).read_text()

        async def renewed():
            return await sent_token(server, api) == "secret-3"

        await eventually(renewed, "the new token")
    assert file.read_text() == written
    assert not any("secret-" in str(vars(record)) for record in caplog.records)


async def test_a_change_of_current_context_is_not_followed(server):
    file = server.kubeconfig({"token": "old"})
    async with connect(file) as api:
        config = json.loads(server.kubeconfig({"token": "new"}).read_text())
        file.write_text(json.dumps(config | {"current-context": "elsewhere"}))
        server.script.append(web.Response(status=401))
        assert await sent_token(server, api) == "new"


async def issue(sandbox, name):
    """A token and a certificate, both for the user `system:serviceaccount:default:<name>`."""
    await sandbox.api.call("POST", ACCOUNTS.path("default"), {"metadata": {"name": name}})
    request = await sandbox.api.call("POST", ACCOUNTS.path("default", name) + "/token", {"spec": {}})
    pair = sandbox.authority.client(f"system:serviceaccount:default:{name}")
    return request["status"]["token"], pair.certificate.read_text(), pair.key.read_text()


def as_user(way, folder, token, certificate, key):
    for name, text in (("token", token + "\n"), ("crt", certificate), ("key", key)):
        (folder / name).write_text(text)
    data = [base64.b64encode(text.encode()).decode() for text in (certificate, key)]
    return {
        "token": lambda: {"token": token},
        "token-file": lambda: {"tokenFile": "token"},
        "certificate-files": lambda: {"client-certificate": "crt", "client-key": "key"},
        "certificate-data": lambda: {"client-certificate-data": data[0], "client-key-data": data[1]},
        "exec-token": lambda: plugin(folder, token=token, expirationTimestamp=soon()),
        "exec-certificate": lambda: plugin(
            folder, clientCertificateData=certificate, clientKeyData=key, expirationTimestamp=soon()
        ),
        "in-cluster": dict,
    }[way]()


@pytest.mark.parametrize(
    "way",
    ["token", "token-file", "certificate-files", "certificate-data", "exec-token", "exec-certificate", "in-cluster"],
)
async def test_each_kind_of_credential_works_and_rotates(sandbox, tmp_path, monkeypatch, frequent_checks, way):
    async def is_user(name):
        review = await api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return review["status"]["userInfo"]["username"] == f"system:serviceaccount:default:{name}"

    user = as_user(way, tmp_path, *await issue(sandbox, f"{way}-1"))
    file = sandbox.write_kubeconfig(user, tmp_path / "kubeconfig")
    if way == "in-cluster":
        (tmp_path / "ca.crt").write_bytes(sandbox.authority.certificate.read_bytes())
        monkeypatch.setattr("watchers.api.credentials.SERVICE_ACCOUNT", tmp_path)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", sandbox.server_url.rpartition(":")[2])
    async with connect(None if way == "in-cluster" else file) as api:
        assert await is_user(f"{way}-1")
        if (new_user := as_user(way, tmp_path, *await issue(sandbox, f"{way}-2"))) != user:
            sandbox.write_kubeconfig(new_user, file)
        await eventually(lambda: is_user(f"{way}-2"), "the new identity")


@pytest.mark.parametrize(
    ("change", "trusted"),
    [
        ({"certificate-authority": ""}, False),
        ({"certificate-authority": "", "insecure-skip-tls-verify": True}, True),
        ({"tls-server-name": "localhost"}, True),
        ({"tls-server-name": "other.test"}, False),
    ],
)
async def test_the_server_is_verified(sandbox, tmp_path, change, trusted):
    config = json.loads(sandbox.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= change
    (tmp_path / "config").write_text(json.dumps(config))
    async with connect(tmp_path / "config") as api:
        if trusted:
            assert "gitVersion" in await api.call("GET", "/version")
        else:
            with pytest.raises(ApiError, match="certificate verify failed"):
                await api.call("GET", "/version")


async def test_a_plugin_that_hangs_is_killed(server, tmp_path, monkeypatch):
    monkeypatch.setattr("watchers.api.credentials.PLUGIN_TIMEOUT", 1)
    user = plugin(tmp_path)
    (tmp_path / "plugin").write_text('#!/bin/sh\necho $$ > "$1/pid"\nexec sleep 60\n')
    with pytest.raises(CredentialsError, match="gave no answer in 1 s"):
        await load(server.kubeconfig(user))
    await eventually(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())), "the plugin ends")


def test_a_kubeconfig_in_json_may_be_indented_with_tabs():
    config = {"current-context": "dev", "contexts": [{"name": "dev"}]}
    assert parse_kubeconfig(json.dumps(config, indent="\t").encode(), "config") == config
