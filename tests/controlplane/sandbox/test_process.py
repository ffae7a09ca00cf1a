import signal
import sys

import pytest

from controlplane.sandbox.process import Process, ProcessError
from tests.support.waiting import eventually


def python(code, folder):
    return Process("child", [sys.executable, "-u", "-c", code], folder)


async def never():
    return False


async def test_an_early_exit_is_reported_with_the_log(tmp_path):
    child = python("print('no room'); raise SystemExit(3)", tmp_path)
    with pytest.raises(ProcessError, match=r"(?s)child exited with code 3 before it was ready.*no room"):
        await child.wait_until(never, 60)
    assert child.ended_unasked


async def test_stop_reaches_a_frozen_child(tmp_path):
    child = python("import signal; signal.pause()", tmp_path)
    child.signal(signal.SIGSTOP)
    with pytest.raises(ProcessError, match="was not ready within"):
        await child.wait_until(never, 0.05)
    assert await child.stop() == -signal.SIGTERM
    assert not child.ended_unasked


async def test_a_child_that_ignores_sigterm_is_killed(tmp_path):
    child = python("from signal import *; signal(SIGTERM, SIG_IGN); print('deaf'); pause()", tmp_path)
    await eventually(lambda: "deaf" in child.log, "the child ignores SIGTERM")
    with pytest.raises(ProcessError, match="did not end within"):
        await child.stop(0.05)
    assert child.exit_code == -signal.SIGKILL


def test_a_missing_program(tmp_path):
    with pytest.raises(ProcessError, match=r"cannot start etcd from .*absent: No such file"):
        Process("etcd", [tmp_path / "absent"], tmp_path)
