import pytest

from tests.support.bench import Bench
from tests.support.bench_objects import (
    PREFERRED,
    ZONE,
    expression,
    gang,
    near,
    node,
    pod,
    spread,
    taint,
    term,
)

SOFT_TAINT = [taint(effect="PreferNoSchedule")]
WEB = pod("web", 0, app="web", on="worse")
GOOD, WORSE = node("good", 8, zone="good"), node("worse", 2, zone="worse")
"""Packing alone would choose the worse."""


def liking_zones(**weights):
    terms = [{"weight": w, "preference": {"matchExpressions": [expression(ZONE, "In", z)]}} for z, w in weights.items()]
    return {"nodeAffinity": {PREFERRED: terms}}


def preferring(kind, app):
    return {kind: {PREFERRED: [{"weight": 1, "podAffinityTerm": term(app)}]}}


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(
    ("objects", "candidate"),
    [
        ([node("good", 2), node("worse", 8)], pod()),
        ([node("good"), node("worse"), pod("x", on="good")], pod()),
        ([node("good", 64, 8), node("worse", 1, 8), pod("x", 0, 4, on="good")], pod(gpu=1)),
        ([node("good", 64), node("worse", 1, 8)], pod()),
        ([node("good", 64, 8), node("worse", 1, 8), pod("x", 0, 8, on="good")], pod()),
        ([GOOD, node("worse", 2, taints=SOFT_TAINT)], pod()),
        ([node("good", 2, taints=SOFT_TAINT), node("worse", 8)], pod(tolerations=[{"key": "t"}])),
        ([GOOD, node("worse", zone="worse", taints=SOFT_TAINT)], pod(affinity=liking_zones(worse=100))),
        ([GOOD, WORSE], pod(affinity=liking_zones(good=2, worse=1))),
        ([node("good", 8, 8, zone="good"), WORSE], pod(affinity=liking_zones(good=1))),
        ([GOOD, WORSE, pod("db", app="db", on="good")], pod(affinity=preferring("podAffinity", "db"))),
        ([GOOD, WORSE, WEB], pod(affinity=preferring("podAntiAffinity", "web"))),
        ([GOOD, WORSE, pod("x", 0, on="worse", affinity=preferring("podAntiAffinity", "web"))], pod(app="web")),
        ([GOOD, WORSE, pod("x", 0, on="good", affinity=near(term("web")))], pod(app="web")),
        ([GOOD, WORSE, WEB], pod(app="web", **spread("web", whenUnsatisfiable="ScheduleAnyway"))),
        ([GOOD, node("worse", 2)], pod(app="web", **spread("web", whenUnsatisfiable="ScheduleAnyway"))),
    ],
)
def test_the_better_node_is_chosen(objects, candidate, order):
    assert Bench(list(order(objects)), candidate).run() == {"p": "good"}


def test_a_preference_never_keeps_a_pod_waiting():
    assert Bench(node("n", 1, 8, taints=SOFT_TAINT), pod(affinity=liking_zones(far=100))).run() == {"p": "n"}


@pytest.mark.parametrize("pods", [[pod(f"p{i}") for i in range(4)], gang("g", 4)])
@pytest.mark.parametrize(("placement", "expected"), [("binpack", "aaaa"), ("spread", "aabb")])
def test_packing_and_spreading(pods, placement, expected):
    started = Bench(node("a"), node("b"), node("gpus", 64, 8), pods, placement=placement).run()
    assert "".join(sorted(started.values())) == expected
