import argparse
from random import Random

import pytest

from controlplane.runtime.errors import UserError
from loadtests import packing
from loadtests.packing import Size

PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n" + "a,1000,10,1,600\nb,1000,10,1,400\nc,1000,10,0,0\n" * 20


async def run(folder, pods=PODS):
    (folder / packing.NODES_FILE).write_text("sn,cpu_milli,memory_mib,gpu\n" + "n,64000,1000,4\n" * 6)
    (folder / packing.PODS_FILE).write_text(pods)
    parser = argparse.ArgumentParser()
    packing.configure(parser)
    return await packing.run(parser.parse_args([str(folder), "--seeds", "2"]))


async def test_each_policy_fills_a_small_cluster(tmp_path):
    report = await run(tmp_path)
    assert (report.violations, list(report.figures)) == ([], ["paper-best-fit", "best-fit", "fragmentation"])
    assert all(80 <= column["allocated_percent"] <= 100 for column in report.figures.values())


async def test_a_bad_cell_is_named(tmp_path):
    with pytest.raises(UserError, match="line 62: column gpu_milli holds 'half'"):
        await run(tmp_path, PODS + "d,1,1,1,half\n")


def test_arrivals_are_the_trace_and_then_duplicates_up_to_130_percent():
    pods = [Size(n, 0, 1, 500) for n in range(10)]
    order = packing.arrivals(pods, 10_000, Random(0))
    assert (sorted(order[:10]), len(order)) == (pods, 26)


def test_the_audit_sees_an_overdrawn_card():
    nodes = [Size(9000, 99, 2)]
    claims = packing.pack(nodes, [Size(1000, 1, 1, 600)], learns=False)
    assert packing.overdrawn(nodes, claims * 2) == ["card 0 of node 0 is overdrawn by 200"]
