"""One real node for the whole run. See docs/administration/install.md for what it needs."""

import os

import pytest

from tests.node.cluster import CHECKOUT, RELEASED, open_cluster
from tests.node.tools import run

_CLUSTER = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--trials", type=int, default=3, help="of two schedulers that want the same GPUs (default: 3)")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when != "teardown" and (cluster := item.config.stash.get(_CLUSTER, None)):
        report.sections.append(("the cluster", cluster.report()))
    return report


def pytest_terminal_summary(terminalreporter, config):
    if cluster := config.stash.get(_CLUSTER, None):
        terminalreporter.write_line(f"The image has {cluster.image_size / 1e6:.0f} MB, uncompressed.")


@pytest.fixture(scope="session")
def node(request, pytestconfig):
    if os.geteuid() != 0:
        pytest.exit("A real node needs root, to give its namespaces a range of users", 1)
    with open_cluster(
        any("released" in item.fixturenames for item in request.session.items) and _has_released()
    ) as cluster:
        pytestconfig.stash[_CLUSTER] = cluster
        yield cluster


def _has_released():
    return (CHECKOUT / ".git").exists() and run("git", "rev-list", "-1", "--ignore-missing", RELEASED, cwd=CHECKOUT)


@pytest.fixture
def released(node):
    """The checkout of the last release, whose image is on the node as `rouse:released`."""
    if not node.released:
        pytest.skip("this checkout's history lacks the last release")
    checkout, archive = node.released.result()
    node.load(archive)
    return checkout


@pytest.fixture(scope="session")
def installed(node):
    node.deploy()


@pytest.fixture
def cluster(node, installed):
    """The node with the chart installed, and no work on it."""
    yield node
    node.clear()
