import pytest

from loadtests.__main__ import parse
from loadtests.blocked import command as blocked


@pytest.mark.slow
async def test_gangs_pass_jobs_that_are_blocked_for_each_reason(binaries):
    sizes = ["--nodes=12", "--backlogs=10", "--shapes=10", "--seconds=0.3", "--at-once=2", "--idle-seconds=0.1"]
    report = await blocked.run(parse(["blocked", "--subject=rouse", *sizes]))
    assert report.violations == []
    figures = report.figures["rouse"]
    assert figures["gangs_per_s_at_10"] > 0
    assert figures["gangs_per_s_over_control_at_10"] > 0
    assert all(figures[f"{part}_cpu_ms_per_gang_at_10"] > 0 for part in ("api_server", "harness"))
