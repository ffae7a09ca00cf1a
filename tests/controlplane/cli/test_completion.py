import asyncio
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.controlplane.cli.fakes import job


@pytest.fixture(autouse=True)
def jobs(rouse):
    rouse.answers["jobs"] = [job("train"), job("tune", kind="RayJob"), job("x", namespace="other"), job("$(id)")]
    rouse.answers["queues"] = [{"id": "Queue/gpu", "kind": "Queue", "name": "gpu"}]


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("wh", "why what-if"),
        ("-n team wh", "why what-if"),
        ("jobs --state", "--state"),
        ("jobs -o y", "yaml"),
        ("jobs --output=j", "json"),
        ("run --log-l", "--log-level"),
        ("completion z", "zsh"),
        ("why ", "job/train rayjob/tune"),
        ("why jobs/t", "jobs/train"),
        ("why rayjob ", "tune"),
        ("-n other why ", "job/x"),
        ("jobs -n t", "team"),
        ("--context s", "side"),
        ("queues ", "gpu"),
        ("why --nonsense -o xml ", ""),
    ],
)
async def test_offers(ask, line, offers):
    ran = await ask("__complete", *line.split(" "))
    assert [each.partition("\t")[0] for each in ran.out.splitlines()] == [*offers.split(), ":4"]
    assert (ran.status, ran.err) == (0, "")


async def test_files_are_left_to_the_shell(ask):
    assert (await ask("__complete", "what-if", "-f", "")).out == ":0\n"


async def test_with_no_rouse_a_tab_is_quiet(cli):
    ran = await cli("__complete", "why", "")
    assert (ran.status, ran.out, ran.err) == (0, ":4\n", "")


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
async def test_in_bash(ask):
    script = (await ask("completion", "bash")).out
    script += 'COMP_LINE="rouse --namespace=other why " COMP_POINT=28 _rouse_complete; echo "${COMPREPLY[@]}"'
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    bash = await asyncio.create_subprocess_exec("bash", "-c", script, stdout=-1, env=os.environ | {"PATH": path})
    assert (await bash.communicate())[0] == b"job/x\n"
