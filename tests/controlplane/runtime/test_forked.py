import asyncio
import os
import signal
import socket
import threading
import time

import psutil
import pytest
import uvloop

from controlplane.runtime.errors import UserError
from controlplane.runtime.forked import MOST_CHILDREN, ChildError, run_in_child
from controlplane.runtime.pulse import wall
from tests.support.waiting import eventually

PATIENCE = 60


async def gone(pid):
    async def reaped():
        return not psutil.pid_exists(pid)

    await eventually(reaped, "the child is reaped", PATIENCE)


def hang(note):
    note.with_suffix(".new").write_text(str(os.getpid()))
    note.with_suffix(".new").rename(note)
    time.sleep(PATIENCE)


async def hanging(note, seconds=PATIENCE):
    async def started():
        return note.exists()

    task = asyncio.create_task(run_in_child(lambda: hang(note), seconds))
    await eventually(started, "the child runs", PATIENCE)
    return task, int(note.read_text())


async def test_the_child_changes_only_its_own_copy_and_is_reaped():
    state = [1]
    pid, seen = await run_in_child(lambda: state.append(2) or (os.getpid(), state), PATIENCE)
    assert (seen, state) == ([1, 2], [1])
    await gone(pid)


def test_it_works_under_uvloop_with_threads_and_has_the_clock():
    async def ask():
        await asyncio.to_thread(threading.get_ident)
        return await run_in_child(lambda: (wall() > 0, "x" * 3_000_000), PATIENCE)

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        assert runner.run(ask()) == [True, "x" * 3_000_000]


async def test_a_refusal_is_passed_on_and_a_fault_is_only_logged(caplog):
    def refuse():
        raise UserError("spec.x: is wrong")

    with pytest.raises(UserError, match=r"spec\.x: is wrong"):
        await run_in_child(refuse, PATIENCE)
    with pytest.raises(ChildError, match="the replica's log") as raised:
        await run_in_child(lambda: {}["secret"], PATIENCE)
    assert "secret" not in str(raised.value)
    assert "secret" in caplog.records[-1].cause


async def test_the_limit_ends_it():
    with pytest.raises(ChildError, match=r"within 0\.2 s"):
        await run_in_child(lambda: time.sleep(PATIENCE), 0.2)


async def test_a_caller_that_gives_up_leaves_no_child(tmp_path):
    task, pid = await hanging(tmp_path / "pid")
    task.cancel()
    await gone(pid)


async def test_a_signal_to_the_child_ends_it_and_never_reaches_the_parent(tmp_path):
    loop, heard = asyncio.get_running_loop(), []
    loop.add_signal_handler(signal.SIGUSR1, heard.append, "signal")
    try:
        task, pid = await hanging(tmp_path / "pid")
        os.kill(pid, signal.SIGUSR1)
        with pytest.raises(ChildError, match="was killed"):
            await task
    finally:
        loop.remove_signal_handler(signal.SIGUSR1)
    assert heard == []


async def test_the_child_keeps_no_connection_open(tmp_path):
    ours, theirs = socket.socketpair()
    task, _ = await hanging(tmp_path / "pid")
    ours.close()
    with theirs:
        assert theirs.recv(1, socket.MSG_DONTWAIT) == b""
    task.cancel()


async def test_others_wait_while_the_most_children_run(tmp_path):
    running = [await hanging(tmp_path / str(number)) for number in range(MOST_CHILDREN)]
    with pytest.raises(ChildError, match="within"):
        await run_in_child((tmp_path / "ran").touch, 0.3)
    assert not (tmp_path / "ran").exists()
    for task, _ in running:
        task.cancel()
    assert await asyncio.gather(*(run_in_child(int, PATIENCE) for _ in range(3))) == [0, 0, 0]


async def test_without_fork_only_what_is_harmless_runs(monkeypatch):
    monkeypatch.delattr(os, "fork")
    assert await run_in_child(lambda: (os.getpid(),), 1, harmless=True) == [os.getpid()]
    with pytest.raises(ChildError, match="fork"):
        await run_in_child(int, 1)


async def test_a_fork_that_fails_is_an_error_and_costs_no_turn(monkeypatch):
    def fail():
        raise OSError(12, "Cannot allocate memory")

    with monkeypatch.context() as patched:
        patched.setattr(os, "fork", fail)
        for _ in range(MOST_CHILDREN + 1):
            with pytest.raises(ChildError, match="Cannot allocate memory"):
                await run_in_child(int, PATIENCE)
    assert await run_in_child(int, PATIENCE) == 0


@pytest.fixture(params=["v2", "v2 on a host", "v1"])
def container(request, tmp_path, monkeypatch):
    """Takes megabytes."""
    line, folder, names = {
        "v2": ("0::/", "", ("memory.max", "memory.current", "inactive_file")),
        "v2 on a host": ("0::/slice/rouse", "slice", ("memory.max", "memory.current", "inactive_file")),
        "v1": ("4:memory:/unseen", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file")),
    }[request.param]
    (group := tmp_path / "cgroup" / folder).mkdir(parents=True)
    (tmp_path / "self").mkdir()
    (tmp_path / "self/cgroup").write_text(f"3:cpu:/\n{line}\n")
    (tmp_path / "meminfo").write_text("MemAvailable: 9000000 kB\n")

    def use(limit, used, cached=0):
        (group / names[0]).write_text(f"{limit << 20 if limit else 'max'}\n")
        (group / "memory.stat").write_text(f"{names[2]} {cached << 20}\n")
        (group / names[1]).write_text(f"{used << 20}\n")

    monkeypatch.setattr("controlplane.runtime.headroom._PROC", tmp_path)
    monkeypatch.setattr("controlplane.runtime.headroom._CGROUP", tmp_path / "cgroup")
    return use


@pytest.mark.parametrize("memory", [(None, 999), (1000, 800), (1000, 999, 500)])
async def test_a_child_runs_where_memory_is_free_or_only_cached(container, memory):
    container(*memory)
    assert await run_in_child(lambda: len(bytearray(20 << 20)), PATIENCE) == 20 << 20


async def test_one_large_allocation_is_refused_before_it_is_made(container):
    container(1000, 800)
    with pytest.raises(ChildError, match="too close to its memory limit"):
        await run_in_child(lambda: len(bytearray(150 << 20)), PATIENCE)


async def test_a_child_that_is_stuck_in_one_call_is_killed_and_no_other_starts(container, tmp_path):
    container(1000, 500)
    task, pid = await hanging(tmp_path / "note")
    container(1000, 950)
    for asked in (task, *(run_in_child(int, PATIENCE) for _ in range(MOST_CHILDREN))):
        with pytest.raises(ChildError, match="too close to its memory limit"):
            await asked
    await gone(pid)
    container(1000, 500)
    assert await run_in_child(int, PATIENCE) == 0


async def test_a_child_gives_up_by_itself_while_its_parent_is_busy(container, tmp_path):
    def spin():
        (tmp_path / str(os.getpid())).mkdir()
        while True:
            pass

    container(1000, 500)
    task = asyncio.create_task(run_in_child(spin, PATIENCE))
    [note] = await eventually(lambda: list(tmp_path.glob("[0-9]*")), "the child runs", PATIENCE)
    container(1000, 950)
    os.waitid(os.P_PID, int(note.name), os.WEXITED | os.WNOWAIT)  # noqa: ASYNC222
    container(1000, 500)
    with pytest.raises(ChildError, match="too close to its memory limit"):
        await task
