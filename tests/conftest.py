"""Real servers for tests. A test that uses one, directly or through another fixture, is marked slow."""

import pytest

from controlplane.sandbox.binaries import fetch_binaries
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.redis_server import RedisServer


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "binaries" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)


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
