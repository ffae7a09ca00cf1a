import asyncio
import platform

import pytest
import rattler
from aiohttp import web

from controlplane.runtime.errors import UserError
from controlplane.sandbox.binaries import Binaries, cache_folder, fetch_binaries
from controlplane.sandbox.network import LOOPBACK, reserved_port


@pytest.fixture
def mirror_port(tmp_path, monkeypatch):
    """An empty cache, and a mirror at which nothing listens yet."""
    with reserved_port() as port:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"http://{LOOPBACK}:{port}")
        monkeypatch.setenv("NO_PROXY", LOOPBACK)
        yield port


class Installer:
    """Stands in for the download: it writes every program, then waits to be let go."""

    def __init__(self):
        self.calls = 0
        self.writing, self.may_finish = asyncio.Event(), asyncio.Event()

    async def solve(self, *_, **__):
        return []

    async def install(self, _, prefix, **__):
        self.calls += 1
        (prefix / "bin").mkdir(parents=True)
        for name in Binaries._fields:
            (prefix / "bin" / name.replace("_", "-")).write_text(f"fetch {self.calls}")
        self.writing.set()
        await self.may_finish.wait()


@pytest.fixture
def installer(mirror_port, monkeypatch):
    installer = Installer()
    monkeypatch.setattr(rattler, "solve", installer.solve)
    monkeypatch.setattr(rattler, "install", installer.install)
    return installer


async def test_two_fetches_at_once_download_once(installer, capsys):
    both = asyncio.gather(fetch_binaries(), fetch_binaries())
    await installer.writing.wait()
    installer.may_finish.set()
    first, second = await both
    assert first == second == await fetch_binaries()
    assert installer.calls == 1
    assert "Waiting for another process" in capsys.readouterr().err


async def test_an_interrupted_or_damaged_fetch_is_done_again(installer):
    fetch = asyncio.create_task(fetch_binaries())
    await installer.writing.wait()
    fetch.cancel()
    installer.may_finish.set()
    binaries = await fetch_binaries()
    assert binaries.etcd.read_text() == "fetch 2"
    binaries.kubectl.unlink()
    assert (await fetch_binaries()).kubectl.read_text() == "fetch 3"


@pytest.mark.slow
async def test_offline(mirror_port):
    with pytest.raises(UserError, match="the first run needs the network"):
        await fetch_binaries()


async def test_a_platform_without_builds(mirror_port):
    async def empty_index(_):
        return web.json_response({"packages": {}, "packages.conda": {}})

    app = web.Application()
    app.router.add_get("/conda-forge/{platform}/repodata.json", empty_index)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, mirror_port).start()
        with pytest.raises(UserError, match=r"no build of the sandbox's programs for this \w+ machine"):
            await fetch_binaries()
    finally:
        await runner.cleanup()


async def test_another_operating_system(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(UserError, match="Linux only, and this is Darwin"):
        await fetch_binaries()


async def test_a_cache_that_cannot_be_written(mirror_port):
    cache_folder().parent.touch()
    with pytest.raises(UserError, match=r"cannot keep the sandbox's programs in .*XDG_CACHE_HOME"):
        await fetch_binaries()
