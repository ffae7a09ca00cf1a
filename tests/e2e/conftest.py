import pytest

from controlplane.sandbox.cluster import Sandbox
from tests.e2e.cluster import PATIENCE, Cluster, Tenant, eventually
from tests.e2e.webhook import holds, side, webhook_tenant


@pytest.fixture(scope="package")
async def cluster(binaries):
    """Not the run's shared sandbox, where a scheduler would bind other tests' pods."""
    async with Sandbox() as sandbox:
        cluster = Cluster(sandbox)
        await cluster.admission()
        await cluster.install_crds()
        yield cluster


@pytest.fixture(scope="module")
async def rouse(cluster):
    """Stopped after each file, since it would also admit the queued work of replicas that a later test starts."""
    rouse = cluster.rouse("--scheduler-name=rouse", "--scheduler-name=volcano")
    await rouse.wait_ready(PATIENCE)
    yield rouse
    assert await rouse.stop(PATIENCE) == 0


@pytest.fixture
async def tenant(cluster, rouse):
    """Served by the shared Rouse, which must have been refused nothing and met no surprise."""
    logged = len(rouse.log)
    async with Tenant(cluster, "rouse") as tenant:
        yield tenant
    assert "forbidden: User" not in rouse.log[logged:]
    assert "Traceback" not in rouse.log[logged:]


@pytest.fixture
async def operator(cluster):
    """A tenant that starts replicas of its own."""
    async with Tenant(cluster) as tenant:
        yield tenant


@pytest.fixture
async def bare(cluster):
    async with webhook_tenant(cluster) as tenant:
        yield tenant


@pytest.fixture
async def served(bare):
    async with side(bare) as bare.side:
        await eventually(lambda: holds(bare), "the webhook is called")
        yield bare
