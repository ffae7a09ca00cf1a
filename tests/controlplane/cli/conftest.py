import asyncio
import json
import os
from types import SimpleNamespace

import pytest

from controlplane.cli.main import main
from tests.controlplane.cli.fakes import FakeCluster, FakeRouse, serving


@pytest.fixture
async def rouse():
    async with serving(FakeRouse()) as fake:
        yield fake


@pytest.fixture
async def cluster(rouse):
    async with serving(FakeCluster(rouse)) as fake:
        yield fake


@pytest.fixture
def kubeconfig(cluster, tmp_path, monkeypatch):
    """Writes the only kubeconfig in reach. It has a token, and the namespace team."""
    for name in [name for name in os.environ if name.startswith("ROUSE_") or name == "NO_COLOR"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

    def write(**user):
        contexts = {"main": "team", "side": "other"}
        config = {
            "current-context": "main",
            "contexts": [
                {"name": name, "context": {"cluster": "c", "user": "u", "namespace": namespace}}
                for name, namespace in contexts.items()
            ],
            "clusters": [{"name": "c", "cluster": {"server": cluster.url}}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))

    write(token="secret")
    return write


@pytest.fixture
def cli(kubeconfig, capsys):
    async def run(*arguments):
        status = await asyncio.to_thread(main, [*map(str, arguments)])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, words=" ".join(out.split()))

    return run


@pytest.fixture
def ask(cli, rouse, monkeypatch):
    """The command line, with the fake's address known."""
    monkeypatch.setenv("ROUSE_URL", rouse.url)
    return cli
