import sys

import pytest

from controlplane.runtime.errors import UserError
from loadtests import admit, faults, history, planner, replay
from loadtests.__main__ import parse
from loadtests.chaos import command as chaos
from loadtests.cliffs import command as cliffs
from loadtests.cliffs.cases import CASES


async def test_planner_places_every_pod_and_refills_each_freed_node():
    report = await planner.run(parse(["planner", "--scale", "0.01"]))
    assert report.violations == []
    assert "freed_node_p50_ms" in report.table()


async def test_history_finds_only_what_matches():
    report = await history.run(parse(["history", "--records", "1000"]))
    found = {name: each["found"] for name, each in report.figures.items()}
    assert (found["latest"], found["of_a_tenant"], found["by_name"], found["a_name_with_no_match"]) == (100, 10, 1, 0)


async def test_the_hard_cases_end_as_they_are_meant_to():
    report = await cliffs.run(parse(["cliffs", "--scale", "0.03", *(f"--case={name}" for name in CASES)]))
    outcomes = {name: (each["jobs_waiting"] > 0, each["evictions"] > 0) for name, each in report.figures.items()}
    assert (report.violations, outcomes["subgroups"], outcomes["many_shapes"]) == ([], (False, False), (False, False))
    assert (outcomes["preempting_gang"], outcomes["one_node_short"]) == ((False, True), (True, False))


@pytest.mark.slow
async def test_a_mix_of_every_feature_is_planned_without_an_error():
    report = await cliffs.run(parse(["cliffs", "--case", "mixed"]))
    figures = report.figures["mixed"]
    assert (report.violations, figures["jobs_waiting"] < figures["jobs"] / 4, figures["evictions"] > 0) == (
        [],
        True,
        True,
    )


async def test_in_a_replay_only_reservations_get_a_gang_past_a_stream(tmp_path):
    rows = [f"{20 * number},1500,1" for number in range(600)] + ["2000,600,64"]
    (tmp_path / "team.csv").write_text("\n".join(["submission_time,duration,num_gpu", *rows]))
    report = await replay.run(parse(["replay", str(tmp_path), "--nodes", "8"]))
    waits = {name: figures["multi_node_wait_p100_h"] for name, figures in report.figures.items()}
    assert (report.violations, waits["strict_fifo"] <= waits["backfill"] < waits["best_effort"] / 2) == ([], True)


async def test_repair_restarts_only_the_lost_pods_and_idles_least(tmp_path):
    rows = [
        f"{3600 * (1 + node) + 3000 * ends},{node},{'end' if ends else 'start'}"
        for node in range(25)
        for ends in (0, 1)
    ]
    (tmp_path / "events.csv").write_text("\n".join(["time,node,event", *rows]))
    report = await faults.run(parse(["faults", str(tmp_path / "events.csv"), "--nodes", "25"]))
    repair, requeue, wait = report.figures.values()
    assert report.violations == []
    assert 0 < repair["gang_pods_restarted"] <= 25 < requeue["gang_pods_restarted"]
    assert repair["survivors_idle_gpu_hours"] < wait["survivors_idle_gpu_hours"] / 3


@pytest.mark.parametrize(("manager", "cause"), [("nothing", "not a program"), (sys.executable, "not a folder of YAML")])
async def test_admit_names_what_kueue_lacks_before_it_measures(tmp_path, manager, cause):
    with pytest.raises(UserError, match=cause):
        await admit.run(parse(["admit", "--kueue", manager, str(tmp_path)]))


@pytest.mark.slow
async def test_chaos_finds_no_violation(binaries):
    kinds = ["kill", "redis-flush", "redis-failover", "api-restart"]
    report = await chaos.run(parse(["chaos", "--faults", "4", "--nodes", "4", "--kinds", *kinds]))
    figures = report.figures["total"]
    assert report.violations == [], report.table()
    assert (figures["faults"], figures["auditor_relists"]) == (4, 0)
    assert figures["pods_bound"] > figures["gangs_started"] > 0
