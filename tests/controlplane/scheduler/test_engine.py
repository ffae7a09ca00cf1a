import pytest

from cache.model.reservation import NodeAssignment, Reservation, ReservationKind, Victim
from cache.model.workload import Subject
from controlplane.scheduler import long_searches
from controlplane.scheduler.engine import PEER_RESERVATION_SECONDS, REVIEWS_AT_ONCE
from tests.support.bench import Bench
from tests.support.bench_objects import gang, node, pod


def lose_wake_ups(bench):
    bench.state.journal.take()


def test_jobs_start_by_priority_and_then_by_age():
    bench = Bench(node("n", 3), pod("old"), pod("low", priority=-1), pod("new"), pod("high", priority=1), pod("newest"))
    assert list(bench.run()) == ["high", "old", "new"]


def test_a_job_that_cannot_run_blocks_nobody():
    assert Bench(node("n", 2), pod("big", 3, priority=9), gang("g", 3), pod()).run() == {"p": "n"}


def test_a_released_claim_is_planned_again_and_its_room_goes_to_the_best_job():
    bench = Bench(node("n", 1), pod("first"))
    claims = bench.decide()
    assert bench.apply(pod("better", priority=1)).run() == {}
    assert bench.release(*claims).run() == {"better": "n"}
    assert bench.delete("better").run() == {"first": "n"}


def test_the_watchdog_retries_and_counts_only_a_job_that_nothing_else_woke():
    bench = Bench(node("n", 1), pod("holder", on="n"), pod(), watchdog=100)
    bench.run()
    assert 80 <= bench.engine.next_timer() <= 100
    assert (bench.wait(100).run(), bench.evaluations, bench.engine.tallies.started_by_watchdog) == ({}, 2, 0)
    lose_wake_ups(bench.delete("holder"))
    assert bench.wait(79).run() == {}
    assert (bench.wait(21).run(), bench.engine.tallies.started_by_watchdog) == ({"p": "n"}, 1)
    assert bench.engine.next_timer() is None


@pytest.mark.parametrize("already_picked", [False, True])
def test_the_watchdog_gets_no_credit_for_room_freed_as_it_fires(already_picked):
    bench = Bench(node("n", 1), pod("holder", on="n"), pod(), watchdog=100)
    bench.run()
    if already_picked:
        bench.engine.absorb(bench.wait(100).now)
        assert bench.engine.backlog.next()
    assert (bench.wait(100).delete("holder").run(), bench.engine.tallies.started_by_watchdog) == ({"p": "n"}, 0)


def test_an_error_backs_off_that_job_alone_and_is_never_parked(monkeypatch, internal_errors):
    plan = long_searches.plan
    monkeypatch.setattr(long_searches, "plan", lambda state, job, *_, **__: 1 / 0 if job.priority else plan(state, job))
    bench = Bench(node("n"), pod(priority=1), pod("alike"))
    assert bench.run(errors=1) == {"alike": "n"}
    for longest in (1, 2, 4, 8, 16, 32, 60, 60):
        assert bench.why() is None
        assert bench.wait(0.74 * longest).run() == {}
        assert bench.wait(0.26 * longest).run(errors=1) == {}
    monkeypatch.undo()
    assert bench.wait(60).run() == {"p": "n"}
    assert bench.wait(600).run() == {}
    assert bench.engine.next_timer() is None
    assert [type(error) for error in internal_errors] == [ZeroDivisionError] * 9
    internal_errors.clear()


def test_a_peers_job_is_not_planned_unless_it_outranks_one_of_ours():
    bench = Bench(node("n", 1), pod("peer/p"), peers=["peer"])
    assert bench.run() == {}
    assert bench.apply(pod(priority=1)).run() == {"p": "n"}
    assert bench.engine.tallies.peer_evaluations == 0


def test_a_peers_better_job_costs_no_wait_when_there_is_room_for_both_or_it_cannot_run():
    bench = Bench(node("n", 2), pod("peer/big", 3, priority=2), pod("peer/p", priority=1), pod(), peers=["peer"])
    assert bench.run() == {"p": "n"}


@pytest.mark.parametrize("theirs", [[pod("peer/p")], [pod(f"peer/p{i}") for i in range(3)], gang("peer/g", 2)])
def test_room_is_kept_for_a_peers_better_job_and_given_up_in_time(theirs):
    bench = Bench(node("n", 2), theirs, pod(cpu=2), peers=["peer"])
    assert bench.run() == {}
    assert bench.engine.next_timer() == PEER_RESERVATION_SECONDS
    assert bench.wait(PEER_RESERVATION_SECONDS / 2).run() == {}
    assert bench.wait(PEER_RESERVATION_SECONDS / 2).run() == {"p": "n"}


def test_room_is_kept_again_after_a_pause():
    bench = Bench(node("n", 1), pod("peer/p"), pod(), pod("next"), peers=["peer"])
    assert (bench.run(), bench.wait(PEER_RESERVATION_SECONDS).run()) == ({}, {"p": "n"})
    assert bench.wait(PEER_RESERVATION_SECONDS).delete("p").run() == {}


@pytest.mark.parametrize(("theirs_goes_to", "started"), [("a", {}), ("b", {"p": "a"})])
def test_kept_room_follows_what_the_peer_claims(theirs_goes_to, started):
    bench = Bench(node("a", 1, zone="a"), node("b", 2), pod("peer/p"), peers=["peer"])
    assert bench.apply(pod(nodeSelector={"kubernetes.io/hostname": "a"})).run() == {}
    (expected,) = bench.state.reservations.peer.values()
    bench.state.reservations.put(
        expected._replace(
            kind=ReservationKind.ASSUMED, nodes=(expected.nodes[0]._replace(node=theirs_goes_to),), author="peer"
        )
    )
    assert (bench.run(), bench.wait(PEER_RESERVATION_SECONDS).run()) == (started, {})


@pytest.mark.parametrize("nominated_first", [False, True])
def test_a_peers_preemptor_is_counted_once_so_that_ours_evicts_nothing_for_it(nominated_first):
    bench = Bench(node("n", 3), pod("low", priority=-1, on="n"), pod("peer/p", priority=1), peers=["peer"])
    theirs = next(each for each in bench.state.pods.values() if each.name == "p")
    room, gone = NodeAssignment("n", theirs.shape.requests), Victim(Subject.POD, "gone", 0, None, "")
    nomination = Reservation(
        ReservationKind.NOMINATED, theirs.uid, (room,), shard="peer", rank=(-1, 1, 1), victims=(gone,)
    )
    if not nominated_first:
        assert bench.apply(pod("first", 0)).run() == {"first": "n"} and bench.state.reservations.peer
    bench.state.reservations.put(nomination)
    assert (bench.apply(pod("ours")).run(), bench.evicted) == ({"ours": "n"}, [])


def test_jobs_follow_their_shards():
    bench = Bench(node("n", 1), pod("peer/p"), pod(), peers=["peer"])
    assert bench.run() == {}
    bench.peers = {"ns"}
    bench.engine.reassign()
    assert bench.run() == {"peer/p": "n"}
    assert bench.why() is None


def test_a_flood_of_changes_is_filed_in_turns_and_nothing_starts_before_the_best_is_known():
    bench = Bench(node("a", 1), [pod(f"p{index}") for index in range(2 * REVIEWS_AT_ONCE)], pod("last", priority=9))
    assert [(bench.engine.step(0), bench.engine.lags) for _ in range(2)] == [([], True)] * 2
    assert [claim.name for claim in bench.engine.step(0)] == ["last"]


def test_the_watchdog_tries_lines_in_batches_and_spares_gangs_that_lack_members():
    shapes = [pod(f"p{cpu}", cpu) for cpu in range(1, 301)]
    bench = Bench(shapes, [gang(f"g{number}", 2, 1) for number in range(50)], watchdog=300)
    bench.run()
    before, clock, wake_ups = bench.evaluations, 0, 0
    while (due := bench.engine.next_timer()) <= 300:
        bench.wait(due - clock).run()
        clock, wake_ups = due, wake_ups + 1
    assert bench.evaluations - before == len(shapes)
    assert wake_ups <= 60
