import pytest

from cache.model.resources import MAX_AMOUNT
from tests.watchers.readers.objects import asks, container, pod, sidecar

EXAMPLE = {"containers": [container(2)], "overhead": {"cpu": "250m"}}
INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]


def report(actual, allocated, name="main"):
    return {"name": name, "resources": asks(actual), "allocatedResources": {"cpu": str(allocated)}}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"containers": [{"name": "bare"}, container(0)]}, {}),
        (EXAMPLE | {"initContainers": [sidecar(1), container(4), sidecar(2)]}, {"cpu": 5250}),
        (EXAMPLE | {"initContainers": [sidecar(1), sidecar(2), container(4)]}, {"cpu": 7250}),
        ({"initContainers": [container(3), container(2, {"a.io/fpga": "1"})]}, {"cpu": 3000, "a.io/fpga": 1}),
        ({"containers": [container("500u", {"memory": "500m"})] * 3}, {"cpu": 2, "memory": 2}),
        (
            {
                "containers": [container(1, {"memory": "5", "a.io/gpu": "1"})],
                "resources": asks(4, {"hugepages-2Mi": "8", "a.io/gpu": "9"}),
                "overhead": {"cpu": "1"},
            },
            {"cpu": 5000, "memory": 5, "hugepages-2Mi": 8, "a.io/gpu": 1},
        ),
    ],
)
def test_effective_request(spec, expected):
    read = pod(**spec)
    assert (dict(read.shape.requests), read.problem) == (expected | {"pods": 1}, "")


@pytest.mark.parametrize(
    ("spec", "status", "cpus"),
    [
        ({}, {"containerStatuses": [report(1, 1)]}, 2),
        ({}, {"containerStatuses": [report(5, 1)]}, 5),
        ({}, {"containerStatuses": [report(1, 4)]}, 4),
        ({}, {"containerStatuses": [report(1, 1)], "conditions": INFEASIBLE}, 1),
        ({}, {"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "9"}}]}, 2),
        ({"nodeName": ""}, {"containerStatuses": [report(5, 5)]}, 2),
        ({"initContainers": [sidecar(1, name="i")]}, {"initContainerStatuses": [report(3, 3, "i")]}, 5),
        ({"initContainers": [container(1, name="i")]}, {"initContainerStatuses": [report(3, 3, "i")]}, 2),
        ({"resources": asks(3)}, report(6, 4), 6),
        ({"resources": asks(8)}, report(3, 4) | {"conditions": INFEASIBLE}, 4),
        ({"resources": asks(None, {"memory": "1"})}, report(6, 6), 2),
    ],
)
def test_a_bound_pod_that_is_being_resized(spec, status, cpus):
    read = pod(status=status, **{"nodeName": "a", "containers": [container(2)]} | spec)
    assert dict(read.shape.requests)["cpu"] == cpus * 1000


@pytest.mark.parametrize("amounts", [["9Ei"], ["5Ei", "5Ei"], ["1e999999999"]])
def test_an_amount_that_cannot_be_counted_is_clamped(amounts):
    read = pod(containers=[container(None, {"memory": amount}) for amount in amounts])
    assert dict(read.shape.requests)["memory"] == MAX_AMOUNT
    assert read.problem.startswith("resources.requests.memory: the amount is too large")


def test_a_bound_pod_is_charged_for_all_that_can_be_read():
    read = pod(nodeName="a", containers=[container("lots", {"memory": "5"}), container(2)])
    assert dict(read.shape.requests) == {"cpu": 2000, "memory": 5, "pods": 1}
    assert read.problem == "spec.containers[0].resources.requests.cpu: 'lots' is not a quantity"
