"""The gap that a job needs, by its learned run times."""

from random import Random
from statistics import fmean

import pytest

from cache.model.run_time import RunTime


@pytest.mark.parametrize(("run_time", "gap"), [(RunTime(), None), (RunTime(60), 60), (RunTime(None, [60, 60]), 60)])
def test_without_a_spread_the_gap_is_the_run_time(run_time, gap):
    assert run_time.least_gap == gap


@pytest.mark.parametrize(
    ("stated", "samples", "gap"), [(None, [], None), (90, [], 90), (None, [5, 60], 120), (90, [60], 90)]
)
def test_a_safe_gap_is_twice_the_longest_sample_or_the_stated_run_time(stated, samples, gap):
    assert RunTime(stated, samples).safe_gap == gap


def test_a_job_that_is_often_short_needs_less_of_its_longest_run():
    assert RunTime(None, [10, 10, 36_000]).least_gap < 3600 < RunTime(None, [3600, 3600, 36_000]).least_gap / 3


def test_with_a_stated_run_time_the_gap_is_wider_but_within_the_samples():
    assert RunTime(None, [60, 6000]).least_gap < RunTime(36_000, [60, 6000]).least_gap < 6000


def test_the_gap_is_the_shortest_that_outweighs_the_overrun():
    rng = Random(0)
    for _ in range(200):
        samples = sorted(int(10 ** rng.uniform(0, 5)) for _ in range(rng.randint(1, 6)))
        gap, weight = RunTime(None, samples).least_gap, (RunTime(None, samples).typical / 1200) ** 0.5
        cost = weight * fmean(max(0, each - gap) for each in samples)
        assert gap == pytest.approx(max(samples[0], cost))
        assert gap <= samples[-1]
