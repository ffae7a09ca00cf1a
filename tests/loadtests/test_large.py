import subprocess
import sys

import pytest

from loadtests.__main__ import parse
from loadtests.large import command as large
from loadtests.large.probe import read_stalls

STALLING = """
import asyncio, sys, time
from loadtests.large.probe import Probe

async def main():
    await asyncio.sleep(0.1)
    exec(compile("def culprit(): time.sleep(0.3)", "cache/slow.py", "exec"), globals())
    culprit()
    await asyncio.sleep(0.05)

with open(sys.argv[1], "w") as out, Probe(out, frames=5).installed():
    asyncio.run(main())
"""


def test_the_probe_names_what_stalls_the_loop(tmp_path):
    subprocess.run([sys.executable, "-c", STALLING, tmp_path / "stalls"], check=True)
    [stall] = [each for each in read_stalls(tmp_path / "stalls") if "slow.culprit" in dict(each.causes)]
    assert stall.seconds >= 0.3 > stall.cpu_seconds


@pytest.mark.slow
async def test_rouse_works_through_every_phase_of_the_replay(binaries):
    sizes = ["--nodes=4", "--jobs=48", "--queues=4", "--churn-seconds=0.2", "--idle-seconds=0.4", "--stalls=0"]
    report = await large.run(parse(["large", *sizes]))
    assert report.violations == []
    assert list(report.figures) == ["start", "parking", "churn", "relist", "queue_edit", "metrics"]
    assert report.figures["parking"]["other_writes"] > 0
