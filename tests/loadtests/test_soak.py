from random import Random

import pytest

from loadtests.chaos.faults import Kind, draw_episodes
from loadtests.soak import sparing, trend


def test_the_trend_shows_a_leak_and_leaves_out_the_warm_up():
    points = [(second, 10 * second) for second in range(60)]
    points += [(second, 600 + (second - 60) / 30) for second in range(60, 301)]
    assert trend("rouse", points, since=60) == pytest.approx(
        {"rouse_slope_mb_per_min": 2, "rouse_earlier_peak_mb": 604, "rouse_later_peak_mb": 608}, abs=0.05
    )


def test_no_fault_resets_the_memory_that_is_followed():
    faults = [fault for episode in draw_episodes(200, list(Kind), Random(0)) for fault in episode]
    early, late = sparing(faults, spare_redis=False), sparing(faults, spare_redis=True)
    assert [fault.kind for fault in early] == [fault.kind for fault in faults]
    assert {fault.kind for fault in early if fault.target == "replica 0"} == {Kind.SHORT_FREEZE, Kind.LONG_FREEZE}
    assert {fault.target for fault in late} == {"api", "replica 0", "replica 1", "replica 2"}
