"""Helm on a node that has no CPU, memory or pod to spare, while work of both schedulers waits for any room."""

import pytest

from cache.model.quantity import parse_nanos
from tests.node import boot
from tests.node.cluster import gang, pod, until
from watchers.readers.quantity import clamp

SMALL = {"cpu": "1m", "memory": "1Mi"}


def free(cluster):
    """The node's unrequested millicores, bytes and pods."""
    allocatable = cluster.get("node", boot.NAME)["status"]["allocatable"]
    pods = cluster.get("pods", "--all-namespaces", "--field-selector=status.phase=Running")["items"]
    requests = [each["spec"]["containers"][0]["resources"].get("requests", {}) for each in pods]
    cpu, memory = (
        clamp(parse_nanos(allocatable[name]), name)
        - sum(clamp(parse_nanos(each.get(name, "0")), name) for each in requests)
        for name in ("cpu", "memory")
    )
    return cpu, memory, boot.MAX_PODS - len(pods)


def settled(cluster, replicas):
    def done():
        pods = cluster.pods("rouse").values()
        return len(pods) == replicas + 1 and not any("deletionTimestamp" in each["metadata"] for each in pods)

    until(done, "only the replicas and Redis are left")


def fill(cluster, waiters=True):
    """Fills the node with a gang, adds waiting pods, and returns what identifies the gang's containers."""
    cpu, memory, pods = free(cluster)
    share = {"cpu": f"{cpu // pods}m", "memory": str(memory // pods)}
    cluster.create(gang("train", pods, share))
    cluster.running("train", pods)
    if waiters:
        cluster.create(pod("waits-rouse", SMALL), pod("waits-stock", SMALL, "default-scheduler"))
    return containers(cluster)


def containers(cluster):
    return {
        name: (status["containerID"], list(status["state"]), each["metadata"].get("deletionTimestamp"))
        for name, each in cluster.pods().items()
        for status in each["status"].get("containerStatuses", ())
        if name.startswith("train")
    }


def own_pods(cluster):
    return {name for name, each in cluster.pods("rouse").items() if "deletionTimestamp" not in each["metadata"]}


@pytest.mark.parametrize("replicas", [1, 2])
def test_an_upgrade_and_a_rollback_evict_nothing(cluster, replicas):
    cluster.deploy(f"--set=replicas={replicas}")
    settled(cluster, replicas)
    before = fill(cluster)
    for change in (
        lambda: cluster.deploy(
            f"--set=replicas={replicas},settings.placement=spread,redis.resources.limits.memory=1Gi"
        ),
        lambda: cluster.helm("rollback", "rouse"),
    ):
        old = own_pods(cluster)
        change()
        settled(cluster, replicas)
        assert not old & own_pods(cluster)
        assert containers(cluster) == before
        assert cluster.phases("waits") == {"waits-rouse": "Pending", "waits-stock": "Pending"}
    cluster.kubectl("delete", "job", "train")
    cluster.running("waits", 2)


def test_a_missing_crd_is_created_with_no_cpu_or_memory_to_spare(cluster):
    cpu, memory, _ = free(cluster)
    cluster.create(gang("train", 1, {"cpu": f"{cpu}m", "memory": str(memory)}))
    cluster.running("train")
    before = containers(cluster)
    cluster.kubectl("delete", "crd", "commands.bus.volcano.sh")
    cluster.deploy("--reuse-values")
    assert cluster.get("crd", "commands.bus.volcano.sh")
    assert containers(cluster) == before


def test_an_uninstall_evicts_nothing(cluster):
    """Only the next test may follow it, since it leaves the node without Rouse."""
    before = fill(cluster)
    cluster.helm("uninstall", "rouse")
    assert containers(cluster) == before
    until(lambda: not cluster.get("all,leases", "--namespace=rouse")["items"], "nothing of Rouse's is left")
    assert not cluster.get("mutatingwebhookconfigurations")["items"]


def test_an_upgrade_from_the_last_release_evicts_nothing(cluster, released):
    """Its replicas keep no room for their successors, so no work waits here."""
    cluster.deploy("--set=image.tag=released", checkout=released)
    before, old = fill(cluster, waiters=False), own_pods(cluster)
    cluster.deploy("--reset-values")
    settled(cluster, 2)
    assert not old & own_pods(cluster)
    assert containers(cluster) == before
    cluster.create(pod("next", SMALL))
    cluster.kubectl("delete", "job", "train")
    cluster.running("next")
    assert "next" in cluster.rouse("jobs")
