"""What a policy or a way of bursting must not let a pod get past."""

import pytest

from cache.model.decision import Reason
from tests.controlplane.planning.test_units import BURST, ECI, policy, pool, unit, virtual, web
from tests.support.bench import Bench
from tests.support.bench_objects import ACK, expression, node, pod, taint

PROVIDER = "virtual-kubelet.io/provider"


@pytest.mark.parametrize(("rules", "notes"), [([policy({}, ECI)], None), ([], {BURST: "eci"})])
class TestTheWaiver:
    def test_it_opens_no_node_that_is_not_virtual(self, rules, notes):
        bench = Bench(node("a", taints=[taint(PROVIDER)]), rules, web(notes=notes))
        assert (bench.run(), bench.why("w0").reason) == ({}, Reason.TAINT)
        assert bench.apply(node("a")).run() == {"w0": "a"}

    def test_it_takes_no_victim_there(self, rules, notes):
        tainted = node("a", taints=[taint(PROVIDER)])
        bench = Bench(tainted, pod("low", 4, on="a"), rules, web(notes=notes, priority=9))
        assert (bench.run(), bench.evicted) == ({}, [])
        assert bench.apply(virtual()).run() == {"w0": "eci"}

    def test_the_pods_own_toleration_still_does(self, rules, notes):
        pods = web(notes=notes, tolerations=[{"key": PROVIDER, "operator": "Exists"}])
        assert Bench(node("a", taints=[taint(PROVIDER)]), virtual(), rules, pods).run() == {"w0": "a"}


@pytest.mark.parametrize("bad", [expression("tier", "Equals", "x"), expression("tier", "In"), {"operator": "Exists"}])
def test_a_condition_that_cannot_be_read_lets_no_pod_off(bad):
    rules = policy(unit("a"), selector=None, matchExpressions=[expression("app", "In", "web"), bad])
    bench = Bench(pool("b"), rules, web(), pod("db"))
    assert (bench.run(), bench.why("w0").reason) == ({"db": "b"}, Reason.INVALID)
    assert "ResourcePolicy ns/web: spec.matchExpressions[1]." in bench.why("w0").message


@pytest.mark.parametrize(
    ("first", "excluded"),
    [
        (unit("a", podLabels={"paid": "spot"}), expression("paid", "NotIn", "spot")),
        ({"resource": "acs"}, expression("alibabacloud.com/compute-class", "DoesNotExist")),
    ],
)
def test_no_unit_labels_its_pods_out_of_the_policy(first, excluded):
    bench = Bench(pool("a"), virtual(), policy(first, matchExpressions=[excluded]), web())
    assert (bench.run(), bench.why("w0").reason) == ({}, Reason.INVALID)
    assert "would change a label by which the policy selects" in bench.why("w0").message


def test_a_units_labels_hand_no_pod_to_another_policy():
    other = policy(unit("b"), name="other", selector={"app": "web", "paid": "spot"})
    bench = Bench(pool("a"), policy(unit("a", max=1, podLabels={"paid": "spot"})), other, web(2))
    assert bench.run() == {"w0": "a"}
    assert bench.patch("w0", metadata={"labels": {"paid": "spot"}}).run() == {}
    bench.restart()
    assert bench.run() == {}
    assert bench.delete("w0").run() == {"w1": "a"}


@pytest.mark.parametrize(
    ("field", "key"),
    [
        ("podLabels", f"{ACK}/name"),
        ("podLabels", "quota.scheduling.koordinator.sh/name"),
        ("podAnnotations", "scheduling.volcano.sh/queue-name"),
        ("podAnnotations", "scheduling.koordinator.sh/device-allocated"),
        ("podAnnotations", "container.apparmor.security.beta.kubernetes.io/main"),
        ("podAnnotations", "kubernetes.io/config.mirror"),
    ],
)
def test_a_unit_writes_nothing_that_had_to_be_checked_before_the_bind(field, key):
    bench = Bench(pool("a"), policy({field: {key: "x"}}), web())
    assert (bench.run(), bench.why("w0").reason) == ({}, Reason.INVALID)
    assert f"spec.units[0].{field}: '{key}' " in bench.why("w0").message
