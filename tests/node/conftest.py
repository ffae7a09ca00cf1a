"""One real node for the whole run. See docs/install.md for what it needs."""

import os

import pytest

from tests.node.cluster import open_cluster

_CLUSTER = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--trials", type=int, default=3, help="of two schedulers that want the same GPUs (default: 3)")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when != "teardown" and (cluster := item.config.stash.get(_CLUSTER, None)):
        report.sections.append(("the cluster", cluster.report()))
    return report


@pytest.fixture(scope="session")
def node(pytestconfig):
    if os.geteuid() != 0:
        pytest.exit("A real node needs root, to give its namespaces a range of users", 1)
    with open_cluster() as cluster:
        pytestconfig.stash[_CLUSTER] = cluster
        yield cluster


@pytest.fixture(scope="session")
def installed(node):
    node.deploy()


@pytest.fixture
def cluster(node, installed):
    """The node with the chart installed, and no work on it."""
    yield node
    node.clear()
