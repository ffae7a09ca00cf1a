from math import log
from random import Random

import pytest
from pytest import approx

from cache.model.reservation import assume
from cache.model.workload import Admission, PodSetAssignment, Subject
from cache.state.cache import ClusterCache
from cache.state.quota.history import UsageHistory

HOUR = 3600
QUEUE = "ClusterQueue/research"


def gpus(count, flavor="a100"):
    return (((flavor, "gpu"), count),)


def past(history, now, tenant="team", lookahead=0):
    return history.consumed(QUEUE, tenant, now, lookahead).get("gpu", 0)


def test_use_accrues_and_then_halves_with_each_half_life():
    history = UsageHistory(HOUR)
    history.charge(QUEUE, "team", gpus(3), 1, 0)
    history.charge(QUEUE, "team", gpus(5, "h100"), 1, 0)
    used = 8 * HOUR / log(2) / 2
    assert past(history, HOUR) == approx(used)
    assert past(history, HOUR, lookahead=10) == approx(used + 80)
    history.charge(QUEUE, "team", gpus(3) + gpus(5, "h100"), -1, HOUR)
    assert past(history, 3 * HOUR, lookahead=10) == approx(used / 4)
    assert past(history, HOUR, "team/other") == 0
    assert not history.accruing


def test_without_a_half_life_nothing_is_kept():
    history = UsageHistory(0)
    history.charge(QUEUE, "team", gpus(1), 1, 0)
    history.merge(QUEUE, "team", {"gpu": 5}, 0, 1)
    assert (history.consumed(QUEUE, "team", 9, 9), len(history)) == ({}, 0)


def test_a_charge_that_is_undone_at_once_leaves_no_trace():
    history = UsageHistory(HOUR)
    for sign in (1, -1):
        history.charge(QUEUE, "team", gpus(1), sign, 7)
    assert (len(history), history.changes, history.accruing) == (0, 0, False)


def test_a_clock_that_steps_back_takes_nothing_away():
    history = UsageHistory(HOUR)
    history.charge(QUEUE, "team", gpus(1), 1, 100)
    history.charge(QUEUE, "team", gpus(1), 1, 200)
    before = past(history, 200)
    history.charge(QUEUE, "team", gpus(2), -1, 50)
    assert past(history, 50) == before


def test_tenants_that_have_faded_are_forgotten():
    history = UsageHistory(1)
    history.charge(QUEUE, "steady", gpus(1), 1, 0)
    for second in range(5000):
        history.charge(QUEUE, f"t{second}", gpus(1), 1, second)
        history.charge(QUEUE, f"t{second}", gpus(1), -1, second + 1)
    assert len(history) <= 1024
    assert [tenant for _, tenant, _ in history.everything(6000)] == ["steady"]
    assert len(history) == 1


@pytest.mark.parametrize("seed", range(30))
def test_a_late_replica_never_counts_more_than_the_truth_and_catches_up(seed):
    rng = Random(seed)
    old, late, use, steps = UsageHistory(50), UsageHistory(50), 0, 0.0
    snapshots = []
    for second in range(200):
        if second == 80:
            late.charge(QUEUE, "team", gpus(use), 1, second)
        if rng.random() < 0.1:
            change = rng.randint(-use, 4)
            use += change
            for history in (old, late) if second >= 80 else (old,):
                history.charge(QUEUE, "team", gpus(abs(change)), 1 if change > 0 else -1, second)
        snapshots.append((old.consumed(QUEUE, "team", second), second))
        assert past(old, second) == approx(steps, rel=1e-3, abs=0.02)
        steps = steps * 0.5 ** (1 / 50) + use * 0.5 ** (0.5 / 50)
        if second >= 80:
            late.merge(QUEUE, "team", *rng.choice(snapshots), second)
            assert past(late, second) <= past(old, second) * (1 + 1e-9) + 0.02
    late.merge(QUEUE, "team", *snapshots[-1], 199)
    assert past(late, 300) == approx(past(old, 300), abs=0.02)


def test_use_since_a_start_is_added_to_an_older_snapshot():
    history = UsageHistory(1e12)
    history.charge(QUEUE, "team", gpus(2), 1, 100)
    history.charge(QUEUE, "team", gpus(2), -1, 110)
    for _ in range(2):
        history.merge(QUEUE, "team", {"gpu": 500}, 90, 120)
        assert past(history, 120) == approx(520)


@pytest.mark.parametrize("subject", [Subject.POD, Subject.WORKLOAD])
def test_a_replayed_reservation_of_work_that_is_gone_takes_quota_but_makes_no_history(subject):
    state = ClusterCache(half_life=HOUR)
    admission = Admission(QUEUE, (PodSetAssignment("main", 1, gpus(8)),)) if subject is Subject.WORKLOAD else None
    state.reservations.put(
        assume("uid", "team", "p", 1, "a", (("gpu", 8),), "peer", queue=QUEUE, subject=subject, admission=admission)
    )
    state.advance(60)
    assert state.queues.charges["uid"].queue == QUEUE
    state.reservations.reach(2, subject)
    assert (state.queues.charges, past(state.history, 60)) == ({}, 0)
