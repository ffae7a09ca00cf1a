"""Starts that broke off after some binds."""

from itertools import permutations

import pytest

from tests.support.bench import GANG_DEADLINE, Bench
from tests.support.bench_objects import gang, group, members, node, pod

BOTH = ["ns/g", "other/h"]
GANGS = {
    **{policy: gang("g", 3, policy=policy) for policy in (None, "only-waiting", "once-satisfied")},
    "group object": [group("g", 3), *members("g", "worker", 3)],
    "gang group": gang("g", 1, together=BOTH) + gang("other/h", 2, together=BOTH),
}
each_gang = pytest.mark.parametrize("objects", GANGS.values(), ids=map(str, GANGS))


def broken_off(objects, bound=1):
    bench = Bench(node("n", 3), objects)
    claims = bench.decide()
    return bench.bind(*claims[:bound]).release(*claims[bound:])


def overdue(bench):
    bench.engine.absorb(bench.now)
    return bool(bench.engine.stranded.overdue(bench.wait(GANG_DEADLINE).now))


def test_members_form_one_ring():
    claims = Bench(node("n"), gang("g", 2, 4)).decide()
    assert [claim.next_member for claim in claims] == [claim.uid for claim in (*claims[1:], claims[0])]


@each_gang
@pytest.mark.parametrize("bound", [1, 2])
def test_the_rest_goes_ahead_of_better_jobs(objects, bound):
    bench = broken_off(objects, bound).apply(pod("urgent", priority=100, preemptionPolicy="Never"))
    started = bench.run()
    assert (len(started), "urgent" in started, overdue(bench)) == (3 - bound, False, False)


@each_gang
def test_the_rest_starts_whole_or_runs_out_of_time(objects):
    bench = broken_off(objects).apply(pod("thief", on="n"))
    assert (bench.run(), overdue(bench)) == ({}, True)
    assert (len(bench.delete("thief").run()), overdue(bench)) == (2, False)


@each_gang
def test_a_restart_finds_it_in_whatever_order_objects_are_listed(objects):
    bench = broken_off(objects).apply(pod("thief", on="n"))
    for order in permutations(range(len(objects))):
        bench.restart(lambda listed, order=order: [[*listed][i] for i in (0, -1, *(at + 1 for at in order))])
        assert (bench.run(), overdue(bench)) == ({}, True), order


@each_gang
@pytest.mark.parametrize("restart", [False, True])
def test_a_gang_that_started_whole_and_lost_a_member_is_left_alone(objects, restart):
    bench = Bench(node("n", 3), objects)
    bench.delete(list(bench.run())[1])
    if restart:
        bench.restart()
    assert (bench.run(), overdue(bench)) == ({}, False)


def test_a_member_deleted_before_its_bind_strands_the_gang_until_it_is_replaced():
    bench = broken_off(gang("g", 3), 2).delete("g-2")
    assert (bench.run(), overdue(bench)) == ({}, True)
    assert (bench.apply(gang("g", 3, 1, first=3)).run(), overdue(bench)) == ({"g-3": "n"}, False)


def test_a_failed_bind_beyond_the_minimum_is_forgotten():
    bench = broken_off(gang("g", 2, 3), 2).apply(pod("thief", on="n"))
    assert (bench.run(), overdue(bench)) == ({}, False)
    assert (bench.delete("g-0").apply(pod("second-thief", on="n")).run(), overdue(bench)) == ({}, False)
