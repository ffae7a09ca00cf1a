import pytest

from loadtests import planner
from loadtests.__main__ import parse
from loadtests.chaos import command as chaos


async def test_planner_places_every_pod_and_refills_each_freed_node():
    report = await planner.run(parse(["planner", "--scale", "0.01"]))
    assert report.violations == []
    assert "freed_node_p50_ms" in report.table()


@pytest.mark.slow
async def test_chaos_finds_no_violation(binaries):
    kinds = ["kill", "redis-flush", "redis-failover", "api-restart"]
    report = await chaos.run(parse(["chaos", "--faults", "4", "--nodes", "4", "--kinds", *kinds]))
    figures = report.figures["total"]
    assert report.violations == [], report.table()
    assert (figures["faults"], figures["auditor_relists"]) == (4, 0)
    assert figures["pods_bound"] > figures["gangs_started"] > 0
