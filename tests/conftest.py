"""Real servers for tests. A test that uses one, directly or through another fixture, is marked slow."""

import asyncio
from contextlib import suppress

import pytest

from cache import faults
from controlplane.runtime.errors import UserError
from controlplane.sandbox.binaries import fetch_binaries
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.redis_server import RedisServer
from controlplane.sandbox.replica import RouseProcess

collect_ignore = ["node"]
"""Those tests need root, and `make test-node` runs them."""


def needs_binaries(item):
    return "binaries" in getattr(item, "fixturenames", ())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(needs_binaries, items):
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish(session):
    """Fetches here, where progress is visible and no test's time limit runs. The fixture reports a failure."""
    if any(map(needs_binaries, session.items)) and not session.config.option.collectonly:
        with suppress(UserError):
            asyncio.run(fetch_binaries())


@pytest.fixture(scope="session")
async def binaries():
    return await fetch_binaries()


@pytest.fixture(scope="session")
async def sandbox(binaries):
    """Shared by the whole run, with controllers and kubelets but no nodes. Delete the nodes and pods you make."""
    async with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
async def redis_server(binaries):
    async with RedisServer() as server:
        yield server


@pytest.fixture(autouse=True)
def internal_errors(monkeypatch):
    """Fails a test in which Rouse contains an internal error, in this process or in a replica that the test starts.

    A test that provokes one takes it out of this list."""
    found, started, start = [], [], RouseProcess.__init__

    def note(record):
        found.append(record.exc_info[1])
        return True

    def start_and_note(replica, *arguments, **options):
        start(replica, *arguments, **options)
        started.append(replica)

    monkeypatch.setattr(RouseProcess, "__init__", start_and_note)
    faults.log.addFilter(note)
    yield found
    faults.log.removeFilter(note)
    if found:
        raise AssertionError("Rouse contained an internal error") from found[0]
    for replica in started:
        with suppress(FileNotFoundError):  # The test's own sandbox has gone, and its logs with it.
            assert faults.MESSAGE not in replica.log, replica.log
