"""Places in line and estimated starts."""

from controlplane.planning.forecast import forecast
from controlplane.planning.policy import Policy
from tests.properties.snapshot import snapshot
from tests.support.bench import EPOCH, Bench
from tests.support.bench_objects import HOST, gang, node, pod
from tests.support.bench_queues import kueue, queued, volcano, workload


def lasting(name, cpu, seconds, **parts):
    return pod(name, cpu, activeDeadlineSeconds=seconds, **parts)


def outlook(bench, *names, **options):
    """For each, its position and its range in seconds from the beginning."""
    bench.run()
    before = snapshot(bench.state), {key: dict(each.taken) for key, each in bench.state.queues.accounts.items()}
    found = forecast(bench.state, bench.engine.backlog.waiting(), Policy(), **options)
    assert before == (snapshot(bench.state), {key: each.taken for key, each in bench.state.queues.accounts.items()})
    estimates = [found.get(bench.job_key(name)) for name in names]
    return [each and (each.position, *(time and time - EPOCH for time in each[1:3])) for each in estimates]


def test_each_job_starts_when_those_before_it_have_ended():
    bench = Bench(node("a"), lasting("x", 4, 400, on="a"), lasting("p", 4, 800), lasting("q", 4, 100))
    assert outlook(bench, "p", "q") == [(1, 100, 400), (2, 300, 1200)]


def test_behind_work_with_no_stated_end_it_is_unknown():
    bench = Bench(node("a"), lasting("x", 4, 400, on="a"), pod("p", 4), lasting("q", 4, 100))
    assert outlook(bench, "p", "q") == [(1, 100, 400), (2, None, None)]


def test_a_small_job_may_pass_a_gang_or_wait_for_it():
    running = lasting("x", 4, 400, on="a"), lasting("y", 4, 4000, on="b")
    bench = Bench(node("a"), node("b"), running, gang("g", 2, cpu=4, activeDeadlineSeconds=100), lasting("p", 4, 100))
    assert outlook(bench, "g-0", "p") == [(1, 1000, 4000), (2, 100, 4100)]


def test_with_overtaking_the_small_job_does_not_wait_for_the_gang():
    running = lasting("x", 4, 400, on="a"), lasting("y", 4, 4000, on="b")
    bench = Bench(node("a"), node("b"), running, gang("g", 2, cpu=4, activeDeadlineSeconds=100), lasting("p", 4, 100))
    bench.run()
    found = forecast(bench.state, bench.engine.backlog.waiting(), Policy())
    assert found[bench.job_key("p")].with_overtaking == [EPOCH + 100, EPOCH + 400]


def test_a_job_that_is_stuck_on_other_nodes_hides_nothing():
    waiting = pod("p", 4, nodeSelector={HOST: "a"}), pod("q", 4, nodeSelector={HOST: "b"})
    bench = Bench(node("a"), node("b"), pod("x", 4, on="a"), lasting("y", 4, 400, on="b"), waiting)
    assert outlook(bench, "p", "q") == [(1, None, None), (2, 100, 400)]


def test_what_can_never_start_has_no_position():
    bench = Bench(node("a"), pod("x", 4, on="a"), pod("huge", 9), gang("few", 2, 1), pod("p"))
    assert outlook(bench, "huge", "few-0", "p") == [None, None, (1, None, None)]


def test_quota_is_played_forward_too():
    bench = Bench(kueue("q", 4), workload("x", 4, run_time=400), workload("w", 4), workload("urgent", 4, run_time=400))
    bench.run()
    bench.patch("urgent", "Workload", spec={"priority": 1})
    assert outlook(bench, "urgent", "w") == [(1, 100, 400), (2, 200, 800)]


def test_each_queue_counts_its_own_places():
    waiting = [queued(f"{queue}{number}", 4, queue) for queue in "ab" for number in range(2)]
    bench = Bench(node("n"), volcano("a"), volcano("b"), pod("x", 4, on="n"), waiting)
    assert [position for position, *_ in outlook(bench, "a0", "a1", "b0", "b1")] == [1, 2, 1, 2]


def test_the_estimate_follows_what_work_has_really_taken():
    bench = Bench(node("a"))
    for number in range(400):
        bench.apply(lasting(f"done{number}", 4, 100, on="a")).wait(90).finish(f"done{number}")
    [(_, earliest, latest)] = outlook(bench.apply(lasting("x", 4, 100, on="a"), pod("p", 4)), "p")
    assert (round(earliest - bench.now, -1), latest - bench.now) == (90, 90)


def test_beyond_its_budget_it_gives_places_only():
    bench = Bench(node("a"), lasting("x", 4, 400, on="a"), [lasting(f"p{number}", 4, 400) for number in range(30)])
    assert outlook(bench, "p0", "p29", most_attempts=10) == [(1, 100, 400), (30, None, None)]


def test_a_gang_on_a_large_cluster_gets_an_estimate_within_few_attempts():
    running = [lasting(f"x{n}-{k}", 1, 1000 + 100 * k + n, on=f"n{n}") for n in range(100) for k in range(4)]
    [(_, _, latest)] = outlook(
        Bench([node(f"n{n}") for n in range(100)], running, gang("g", 4, cpu=4)), "g-0", most_attempts=60
    )
    assert 1303 <= latest < 1350
