"""Outcomes that follow by hand from Kueue's rules, with one resource."""

import math

import pytest

from cache.model.decision import Reason
from cache.model.reservation import PreemptionReason
from tests.support.bench import Bench
from tests.support.bench_queues import cohort, flavor, kueue, workload

CPU = ("any", "cpu")


def running(queues, *workloads):
    """Admits them one by one."""
    bench = Bench(queues)
    for each in workloads:
        assert bench.apply(each).run()
    return bench


def account(bench, name):
    return bench.state.queues.accounts[f"ClusterQueue/{name}"]


@pytest.mark.parametrize(("cpu", "reason"), [(6, None), (7, Reason.QUOTA), (15, Reason.OVER_LIMIT)])
def test_a_borrowing_limit(cpu, reason):
    queues = [kueue("a", 10, cohort="c", borrow=4), kueue("b", 10, cohort="c")]
    bench = running(queues, workload("a1", 8, "a"), workload("b1", 3, "b"))
    assert (account(bench, "a").available(CPU), account(bench, "a").potential(CPU)) == (6000, 14000)
    assert bool(bench.apply(workload("w", cpu, "a")).run()) == (reason is None)
    assert (bench.why("w") and bench.why("w").reason) == reason


@pytest.mark.parametrize(("cpu", "victims"), [(7, []), (9, ["newer"])])
def test_a_lending_limit(cpu, victims):
    queues = [kueue("a", 10, cohort="c", lend=3, reclaim="Any"), kueue("b", 5, cohort="c")]
    bench = running(queues, workload("older", 4, "b"), workload("newer", 4, "b"))
    assert account(bench, "b").available(CPU) == 0
    assert (list(bench.apply(workload("w", cpu, "a")).run()), bench.evicted) == (["w"], victims)


def test_nested_cohorts():
    cohorts = [cohort("root", 4), cohort("x", 0, parent="root", borrow=2)]
    queues = [kueue("c", 10, cohort="root"), kueue("a", 6, cohort="x"), kueue("b", 6, cohort="x")]
    bench = running([cohorts, queues], workload("b1", 5, "b"))
    assert [account(bench, name).available(CPU) for name in "ca"] == [21000, 9000]
    assert [account(bench, "a").borrow_height(CPU, cpu) for cpu in (6000, 7000, 9000)] == [0, 1, 2]
    assert list(bench.apply(workload("ten", 10, "a"), workload("nine", 9, "a")).run()) == ["nine"]


@pytest.mark.parametrize(("cpu", "victims"), [(3, {"b"}), (5, {"a", "b"}), (8, {"b", "c"})])
def test_victims_are_put_back_where_they_fit(cpu, victims):
    work = workload("a", 2, priority=1), workload("b", 3, priority=2), workload("c", 5, priority=3)
    bench = running(kueue("q", 10, within="LowerPriority"), *work)
    assert "w" in bench.apply(workload("w", cpu, priority=9)).run()
    assert set(bench.evicted) == victims


@pytest.mark.parametrize(
    ("cpu", "policy", "victims"), [(8, "Any", {"b2", "b3"}), (9, "Any", set()), (8, "LowerPriority", set())]
)
def test_reclaim(cpu, policy, victims):
    queues = [kueue("a", 10, cohort="c", reclaim=policy), kueue("b", 10, cohort="c")]
    bench = running(queues, workload("a1", 2, "a"), *(workload(f"b{n}", 6, "b", 100) for n in (1, 2, 3)))
    assert ("w" in bench.apply(workload("w", cpu, "a")).run(), set(bench.evicted)) == (bool(victims), victims)


@pytest.mark.parametrize(("cpu", "victims"), [(6, {"u": PreemptionReason.BORROWING}), (7, {})])
def test_borrowing_within_a_cohort(cpu, victims):
    policy = {"borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 20}}
    queues = [kueue("a", 4, cohort="c", reclaim="Any", preemption=policy), *(kueue(q, 4, cohort="c") for q in "bc")]
    bench = running(queues, workload("u", 6, "b", 10), workload("v", 6, "b", 50))
    assert ("w" in bench.apply(workload("w", cpu, "a", 100)).run()) == bool(victims)
    assert {name: ground for name, (ground, _) in bench.told.items()} == victims


@pytest.mark.parametrize(("further", "evicted"), [(4, 2), (2, 3)])
def test_fair_sharing(further, evicted):
    fair = {"cohort": "c", "fairSharing": {"weight": 1}}
    queues = [cohort("c", 12), kueue("a", 0, reclaim="Any", **fair), kueue("b", 0, **fair)]
    bench = running(queues, *(workload(f"b{n}", 2, "b") for n in range(6)), workload("first", 4, "a"))
    assert [ground for ground, _ in bench.told.values()] == [PreemptionReason.FAIR_SHARE] * 2
    assert [math.ceil(1000 * account(bench, name).share()) for name in "ab"] == [334, 667]
    assert bool(bench.apply(workload("w", further, "a")).run()) == (evicted == 3)
    assert len(bench.evicted) == evicted


@pytest.mark.parametrize(("policy", "chosen"), [("MayStopSearch", "f1"), ("TryNextFlavor", "f2")])
def test_borrowing_or_the_next_flavor(policy, chosen):
    own = kueue("a", {"f1": 4, "f2": 4}, cohort="c", flavorFungibility={"whenCanBorrow": policy})
    queues = [flavor("f1"), flavor("f2"), own, kueue("b", {"f1": 4}, cohort="c")]
    bench = running(queues, workload("full", 4, "a"), workload("w", 4, "a"))
    assert bench.admission("w").sets[0].each == (((chosen, "cpu"), 4000),)


@pytest.mark.parametrize(("strategy", "admitted"), [("StrictFIFO", []), ("BestEffortFIFO", ["w2"])])
def test_queueing_strategies(strategy, admitted):
    bench = running(kueue("q", 10, queueingStrategy=strategy), workload("x", 6))
    assert list(bench.apply(workload("w1", 6), workload("w2", 3)).run()) == admitted


def test_partial_admission():
    bench = running(kueue("q", 10), workload("x", 6))
    assert list(bench.apply(workload("w1", 1, pods=6, least=2), workload("w2", 3)).run()) == ["w1"]
    assert bench.admission("w1").sets[0].size == 4


@pytest.mark.parametrize(("reclaimable", "held"), [(0, 8), (1, 6), (3, 2)])
def test_reclaimable_pods(reclaimable, held):
    bench = running(kueue("q", 10), workload("w", 2, pods=4))
    bench.patch("w", "Workload", status={"reclaimablePods": [{"name": "main", "count": reclaimable}]})
    assert account(bench, "q").used()[CPU] == 1000 * held
