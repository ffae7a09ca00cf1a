"""Autoscalers buy nodes for a pod that is Unschedulable, so each case is checked against what a new node does."""

import pytest

from controlplane.scheduler.reporter import condition_reason
from tests.controlplane.planning.test_units import policy, pool, unit, web
from tests.support.bench import Bench
from tests.support.bench_objects import claim, gang, node, pod, storage_class, taint

DEVICE = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "missing"}]}


@pytest.mark.parametrize(
    ("objects", "name", "reason"),
    [
        ([pod()], "p", "Unschedulable"),
        ([node("small", 1), pod(cpu=2)], "p", "Unschedulable"),
        ([node("tainted", taints=[taint()]), pod()], "p", "Unschedulable"),
        ([storage_class(), claim(), pod(claims=["data"])], "p", "Unschedulable"),
        ([node("small", 1), gang("g", 2)], "g-0", "Unschedulable"),
        ([policy(unit("a", max=2)), web()], "w0", "Unschedulable"),
        ([pod(claims=["data"])], "p", "WaitingForClaim"),
        ([node("tainted", taints=[taint()]), pod(claims=["data"])], "p", "WaitingForClaim"),
        ([node("n"), claim(of="gone"), pod(claims=["data"])], "p", "WaitingForClaim"),
        ([pod(**DEVICE)], "p", "WaitingForClaim"),
        ([pool("a"), policy(unit("a", max=1)), web(2)], "w1", "WaitingForQuota"),
        ([gang("g", 3, 2)], "g-0", "WaitingForGang"),
    ],
)
def test_a_pod_is_unschedulable_only_if_a_new_node_starts_it(objects, name, reason):
    bench = Bench(*objects)
    bench.run()
    assert condition_reason(bench.why(name)) == reason
    new = node("new", 64, labels=pool("a")["metadata"]["labels"])
    assert (name in bench.apply(new).run()) == (reason == "Unschedulable")
