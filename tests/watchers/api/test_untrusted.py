"""A kubeconfig from a Secret."""

import json

import pytest

from watchers.api.access import Keyring
from watchers.api.credentials import CredentialsError
from watchers.api.untrusted import UntrustedKubeconfig


def config(user=None, cluster=None):
    return {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "east", "user": "u"}}],
        "clusters": [{"name": "east", "cluster": {"server": "https://east.invalid", **(cluster or {})}}],
        "users": [{"name": "u", "user": user or {"token": "hush"}}, {"name": "unused", "user": {"tokenFile": "x"}}],
    }


async def access(content):
    text = content if isinstance(content, bytes) else json.dumps(content).encode()
    return (await Keyring.open(UntrustedKubeconfig("Secret 's'", text))).access


@pytest.mark.parametrize("field", ["tokenFile", "client-certificate", "client-key", "certificate-authority"])
async def test_it_reads_no_file(field, tmp_path):
    (file := tmp_path / "private").write_text("hush")
    part = "cluster" if field == "certificate-authority" else "user"
    with pytest.raises(CredentialsError, match=f"Secret 's': {part} '.*': {field} is not allowed"):
        await access(config(**{part: {field: str(file)}}))


@pytest.mark.parametrize("field", ["exec", "auth-provider"])
async def test_it_runs_no_command(field, tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(tmp_path / "ran")]}
    with pytest.raises(CredentialsError, match=f"user 'u': {field} is not allowed"):
        await access(config({field: plugin}))
    assert not (tmp_path / "ran").exists()


async def test_only_its_own_proxy_counts(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://ambient.invalid")
    assert (await access(config())).proxy is None
    assert (await access(config(cluster={"proxy-url": "http://own.invalid"}))).proxy.host == "own.invalid"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_encodings(encoding):
    text = json.dumps(config(), indent=1).replace("\n", "\r\n").encode(encoding)
    assert (await access(text)).credentials.authorization == "Bearer hush"


@pytest.mark.parametrize(
    "text",
    [
        b"\xff\x00hush",
        b"[" * 5000,
        b"users: [{name: [hush]}]",
        b"current-context: [hush]",
        b"users: [{name: u, user: {token: hush",
        b"a: !!timestamp hush",
        b"a: !!bool hush",
        b"a: !!python/name:os.hush",
        b"{}",
    ],
    ids=lambda text: repr(text[:24]),
)
async def test_what_is_no_kubeconfig_is_refused_and_not_quoted(text):
    with pytest.raises(CredentialsError, match="Secret 's': ") as caught:
        await access(text)
    assert "hush" not in str(caught.value)


async def test_merge_keys_cannot_multiply_it():
    text = "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
    with pytest.raises(CredentialsError, match="over 200,000 values, with aliases expanded"):
        await access(text.encode())
