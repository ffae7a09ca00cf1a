"""Users, learned run times and QueuePolicies, through a whole replica on the virtual clock."""

import pytest

from controlplane.accounting.usage import days_since, usage
from controlplane.insight.sight import EVERYTHING, Sight
from tests.support.bench_objects import GPU, node, pod
from tests.support.bench_queues import kueue, queue_policy, queued, volcano
from tests.support.simulated import at, courses, job, priority, reasons, simulated

ROUSE = "rouse.scheduler/"


def of(user, made, run_for=None):
    for holder in (made, *filter(None, [made["spec"].get("template")])):
        holder["metadata"]["annotations"][ROUSE + "user"] = user
    if run_for:
        holder["metadata"]["annotations"]["sandbox.rouse.scheduler/run-for"] = str(run_for)
    return made


def starts(outcome):
    return {name: started for name, (started, _) in courses(outcome).items()}


@pytest.mark.parametrize(("strategy", "start"), [("BestEffortFIFO", 100), ("StrictFIFO", 3000)])
def test_a_teammate_does_not_wait_behind_one_users_sweep_unless_the_queue_is_strict(strategy, start):
    sweep = [of("ann", job(f"sweep{number}", 4, queue="q"), 100) for number in range(30)]
    outcome = simulated(
        node("n"),
        kueue("q", 4, queueingStrategy=strategy),
        at(0, sweep),
        at(10, of("bob", job("mine", 4, queue="q"), 100)),
    )
    assert starts(outcome)["mine"] == start


def test_learned_run_times_let_short_work_use_reserved_room():
    earlier = [of("ann", job(f"train-{number}", 3), 7000) for number in range(1)] + [of("bob", job("test-0", 1), 60)]
    later = at(8000, of("ann", job("train-1", 3), 7000)), at(8010, of("cat", job("big", 4), 100))
    small = at(9000, of("bob", job("test-1", 1), 60), of("dan", job("unknown", 1), 60))
    found = starts(simulated(node("n"), at(0, earlier), later, small))
    assert (found["test-1"], found["big"], found["unknown"]) == (9000, 15000, 15100)


def test_a_prediction_never_ends_a_job():
    first, second = at(0, of("ann", job("run-0", 1), 60)), at(100, of("ann", job("run-1", 1), 9000))
    outcome = simulated(node("n"), first, second, at(110, job("big", 4, lasts=10)))
    assert (courses(outcome)["run-1"], outcome["evictions"]) == ((100, 9100), [])


def test_of_two_long_jobs_the_larger_is_put_off_less():
    earlier = at(0, of("ann", job("run-0", 1, queue="q"), 7000))
    waiting = [of("ann", job(f"run-{cpu}", cpu, queue="q"), 7000) for cpu in (2, 3)]
    later = at(8000, of("bob", job("full", 4, queue="q"), 100)), at(8010, waiting[0]), at(8020, waiting[1])
    found = starts(simulated(node("n"), kueue("q", 4), earlier, later))
    assert (found["run-3"], found["run-2"]) == (8100, 15100)


def large_jobs_and_a_smaller_one(*, strategy="BestEffortFIFO", run_for=3600, count=2, **smaller):
    """Ann's jobs each take the whole queue. Bob's comes first, is as long, and takes half."""
    taught = [of(user, job(f"{user}-0", cpu, queue="q"), run_for) for user, cpu in (("ann", 4), ("bob", 2))]
    large = [of("ann", job(f"ann-{number + 1}", 4, queue="q"), run_for) for number in range(count)]
    later = at(500_000, large[0]), at(500_010, of("bob", job("bob-1", 2, queue="q", **smaller), run_for))
    queue = kueue("q", 4, queueingStrategy=strategy)
    found = starts(simulated(node("n"), queue, priority("high", 9), at(0, taught), later, at(500_020, large[1:])))
    return {name: (start - 500_000) / run_for for name, start in found.items()}


def test_a_large_job_that_fits_starts_before_a_smaller_one_breaks_up_the_room():
    found = large_jobs_and_a_smaller_one()
    assert (found["ann-2"], found["bob-1"]) == (1, 2)


def test_large_jobs_go_first_only_until_they_have_had_their_share_lately():
    assert large_jobs_and_a_smaller_one(run_for=5400, count=12)["bob-1"] == 3


@pytest.mark.parametrize("terms", [{"strategy": "StrictFIFO"}, {"priorityClassName": "high"}])
def test_a_large_job_passes_neither_a_strict_order_nor_a_priority(terms):
    assert large_jobs_and_a_smaller_one(**terms)["bob-1"] == 1


def test_run_times_are_enforced_on_workloads_and_on_pods():
    work = at(
        0,
        of("a", job("long", 1, queue="q"), 9000),
        of("a", queued("lone", 1, "v"), 9000),
        job("greedy", 1, queue="q", lasts="5h"),
    )
    limits = {"runTime": {"default": "1h", "max": "2h"}}
    outcome = simulated(
        node("n"), kueue("q", 4), volcano("v"), queue_policy(**limits), queue_policy("Queue/v", "pv", **limits), work
    )
    assert sorted((each["time"], each["job"]) for each in outcome["evictions"]) == [
        (3601, "ns/lone"),
        (3601, "ns/long"),
    ]
    assert "its run time is above runTime.max, 2 h" in outcome["waiting"]["ns/greedy"]["message"]


def test_a_minimum_run_time_shields_from_preemption():
    teams = kueue("q", 0, cohort="c"), kueue("own", 4, cohort="c", reclaim="Any"), queue_policy(runTime={"min": "10m"})
    work = at(0, of("a", job("guest", 4, queue="q"), 9000)), at(60, job("owner", 4, queue="own", lasts=60))
    assert [each["time"] for each in simulated(node("n"), teams, work, until=1000)["evictions"]] == [600]


def test_each_user_has_a_ceiling_and_a_number_of_waiting_jobs():
    work = [of(user, job(f"{user}{number}", 1, queue="q"), 100) for user in ("ann", "bob") for number in range(5)]
    objects = node("n", 16), kueue("q", 16), queue_policy(perUser={"max": {"cpu": 2}, "maxWaiting": 2}), at(0, work)
    assert sorted(starts(simulated(*objects)).values()) == [0] * 4 + [100] * 4 + [200] * 2
    assert sorted(reasons(simulated(*objects, until=50)).values()) == ["QueueOrder"] * 2 + ["Quota"] * 4


def test_a_job_that_its_queue_can_never_start_takes_no_place_among_its_users_waiting_jobs():
    limits = queue_policy(perUser={"max": {"cpu": 2}, "maxWaiting": 1})
    huge = [of("ann", job(f"huge{cpu}", cpu, queue="q")) for cpu in (3, 4)]
    small = [at(10 * n, of("ann", job(f"small{n}", 2, queue="q"), 100)) for n in (1, 2, 3)]
    outcome = simulated(node("n", 16), kueue("q", 16), limits, at(0, huge), small, until=50)
    assert reasons(outcome) == {"huge3": "OverLimit", "huge4": "OverLimit", "small2": "Quota", "small3": "QueueOrder"}


@pytest.mark.parametrize(("hours", "starts_at"), [(0.25, 86400), (0.75, 2000)])
def test_a_budget_may_be_a_part_of_an_hour(hours, starts_at):
    setup = node("n", 4, 8), kueue("q", {"any": {"cpu": 4, GPU: 8}})
    limits = queue_policy(budget={"period": "day", "hours": {GPU: str(hours)}})
    work = at(0, job("first", gpu=1, queue="q", lasts="30m")), at(2000, job("second", gpu=1, queue="q", lasts=60))
    assert starts(simulated(setup, limits, work))["second"] == starts_at


def test_a_spent_budget_starts_nothing_evicts_nothing_and_renews():
    setup = (
        node("n", 4, 8),
        kueue("q", {"any": {"cpu": 4, GPU: 8}}),
        queue_policy(budget={"period": "day", "hours": {GPU: 8}}),
    )
    work = (
        at(0, job("first", gpu=4, queue="q", lasts="5h")),
        at(7300, job("second", gpu=1, queue="q", lasts=60), job("cpu", queue="q", lasts=60)),
    )
    assert courses(simulated(setup, work)) == {"first": (0, 18000), "second": (86400, 86460), "cpu": (7300, 7360)}
    assert (
        "which renews on 2030-01-02 at 00:00 UTC"
        in simulated(setup, work, until=8000)["waiting"]["ns/second"]["message"]
    )


def test_only_the_listed_priority_classes_are_allowed():
    work = [job(name, queue="q", priorityClassName=name, lasts=10) for name in ("low", "high")]
    outcome = simulated(
        node("n"), kueue("q", 4), priority("low", 1), priority("high", 9), queue_policy(priorityClasses=["low"]), work
    )
    assert reasons(outcome) == {"high": "NotAllowed"}


def test_a_job_on_hold_waits_and_holds_up_nobody():
    held, bare = job("held", queue="q"), job("bare")
    for each in (held, bare):
        each["metadata"]["annotations"][ROUSE + "hold"] = "true"
    outcome = simulated(
        node("n"),
        kueue("q", 4, queueingStrategy="StrictFIFO"),
        held,
        bare,
        job("next", queue="q"),
        pod(notes={ROUSE + "hold": "true"}),
    )
    assert reasons(outcome) == {"held": "Held", "bare": "Held", "p": "Held"}


def test_use_is_added_up_by_day_and_a_tenant_sees_only_its_own():
    def look(simulation):
        state = simulation.world.state
        days = days_since(state, 0, state.clock())

        def report(by, sight):
            steps = usage(days, by, sight)
            try:
                while True:
                    next(steps)
            except StopIteration as end:
                return [(*(row[each] for each in by), row["hours"]["cpu"]) for row in end.value]

        return report(["day", "user"], EVERYTHING), report(["queue"], Sight(frozenset(["other"])))

    work = at(0, of("ann", job("a", 2, queue="q"), 30 * 3600), of("bob", job("other/b", 1, queue="q"), 3600))
    everything, own = simulated(node("n"), kueue("q", 4, spaces=("ns", "other")), work, look=look)
    assert everything == [("2030-01-01", "ann", 48), ("2030-01-01", "bob", 1), ("2030-01-02", "ann", 12)]
    assert own == [("ClusterQueue/q", 1)]


def test_many_reclaims_at_once_evict_no_more_than_they_need():
    nodes = [node(f"n{number}", 8) for number in range(60)]
    queues = [kueue(f"q{number}", 96, cohort="c", reclaim="Any") for number in range(5)]
    borrowers = at(0, [job(f"b{number}", 4, queue="q0") for number in range(120)])
    owners = at(100, [job(f"o{team}-{k}", 8, queue=f"q{team}") for team in range(1, 5) for k in range(10)])
    outcome = simulated(nodes, queues, borrowers, owners, until=900)
    starts = [start for name, (start, _) in courses(outcome).items() if name.startswith("o")]
    assert (len(outcome["evictions"]), len(starts)) == (80, 40)
    assert max(starts) <= 135
