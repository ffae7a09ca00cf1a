"""Planning time is divided among tenants and replicas. Each plan here takes as long as the test says."""

import pytest

from controlplane.scheduler import long_searches
from tests.support.bench import Bench
from tests.support.bench_objects import node, pod


@pytest.fixture
def timed(monkeypatch):
    """Returns a bench whose plans move its clock, and the names of the jobs that it plans."""

    def make(seconds, *objects, **options):
        bench, planned, plan = Bench(objects, **options), [], long_searches.plan

        def slowly(state, job, *rest, **named):
            bench.now += seconds
            planned.append(job.sets[0].sample.name)
            return plan(state, job, *rest, **named)

        monkeypatch.setattr(long_searches, "plan", slowly)
        return bench, planned

    return make


def elsewhere(made):
    return made | {"metadata": made["metadata"] | {"namespace": "other"}}


def hopeless(count):
    return [pod(f"big{number}", 10 + number, priority=5) for number in range(count)]


def test_a_tenant_whose_jobs_fail_slowly_lets_others_pass_and_is_still_served(timed):
    bench, planned = timed(0.1, node("n"), hopeless(60), pod("own", 2), elsewhere(pod("small")))
    assert sorted(bench.run()) == ["other/small", "own"]
    assert 10 <= planned.index("small") <= 15
    assert [name for name in planned if name != "small"] == [*(f"big{number}" for number in range(60)), "own"]


def test_another_tenants_job_is_not_deferred_for_being_alike(timed):
    bench, planned = timed(0.1, node("n"), hopeless(60), pod("own"), elsewhere(pod("small")))
    assert (len(bench.run()), planned.index("small") < 20) == (2, True)


def test_quick_failures_leave_the_order_alone(timed):
    bench, planned = timed(0.004, node("n"), hopeless(400), elsewhere(pod("small")))
    assert (list(bench.run()), planned.index("small")) == (["other/small"], 400)


def test_while_plans_are_slow_a_peer_gets_a_moment_to_start_its_better_job(timed):
    bench, planned = timed(0.02, node("n"), pod("first"), peers={"other"})
    bench.run()
    assert bench.apply(elsewhere(pod("better", priority=1)), pod("own")).run() == {}
    assert (bench.engine.has_work, bench.now < bench.engine.next_timer() < bench.now + 0.1) == (False, True)
    assert list(bench.delete("other/better").run()) == ["own"]
    assert planned == ["first", "own"]


def test_a_peer_that_does_nothing_has_its_job_planned_for_it(timed):
    bench, planned = timed(0.02, node("n"), pod("first"), peers={"other"})
    bench.run()
    bench.apply([elsewhere(pod(f"big{number}", 9 + number, priority=1)) for number in range(50)], pod("own"))
    waits = 0
    while not bench.run():
        bench.now, waits = bench.engine.next_timer(), waits + 1
    assert (len(planned), planned[-1]) == (52, "own")
    assert 1 < waits < 10
