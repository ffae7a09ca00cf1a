from random import Random

import pytest

from controlplane.planning.calibration import Calibration
from controlplane.planning.forecast import Estimate

HOUR = 3600


def test_without_history_the_range_is_the_forecasts_and_the_expected_start_lies_in_it():
    fitted = Calibration().fit({"a": Estimate(1, HOUR, 4 * HOUR), "b": Estimate(2, HOUR)}, 0)
    assert fitted["a"][:3] == (1, HOUR, 4 * HOUR)
    assert HOUR < fitted["a"].expected < 2.5 * HOUR
    assert fitted["b"] == Estimate(2, HOUR)


def test_the_expected_start_is_the_one_with_overtaking():
    estimate = Estimate(1, HOUR, 9 * HOUR, with_overtaking=[2 * HOUR, 2 * HOUR])
    assert Calibration().fit({"a": estimate}, 0)["a"].expected == pytest.approx(2 * HOUR)


@pytest.mark.parametrize(("bias", "spread"), [(0, 0.1), (0.5, 0.5), (0, 1.5)])
def test_the_range_comes_to_hold_most_starts_however_far_off_the_forecast_is(bias, spread):
    rng, calibration, held = Random(0), Calibration(), []
    for number in range(1000):
        now, wait = number * HOUR, rng.uniform(1, 20) * HOUR
        fitted = calibration.fit({"job": Estimate(1, now + wait, now + wait)}, now)["job"]
        calibration.note_start("job", start := now + wait * rng.lognormvariate(bias, spread))
        held.append(fitted.earliest <= start <= fitted.latest)
    assert 0.8 <= sum(held[100:]) / 900 <= 0.9


def test_a_job_that_went_away_teaches_nothing():
    calibration, estimates = Calibration(), {str(number): Estimate(1, HOUR, HOUR) for number in range(100)}
    calibration.fit(estimates, 0)
    calibration.keep_only(())
    for key in estimates:
        calibration.note_start(key, 100 * HOUR)
    assert calibration.fit(estimates, 0)["0"][1:3] == (HOUR, HOUR)
