"""`rouse sandbox`, run as a user runs it."""

import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest
from redis.asyncio import Redis

from controlplane.sandbox.folders import PREFIX, scratch_folder
from controlplane.sandbox.manifests import GPU, HOSTNAME, RACK, ZONE
from controlplane.sandbox.process import Process
from tests.support.processes import alive, descendants, listening
from tests.support.waiting import eventually
from watchers.api.client import connect
from watchers.api.kinds import NODES

SERVERS = {"etcd", "redis-server", "kube-apiserver", "kube-controller-manager"}


@pytest.fixture
def start(binaries, tmp_path):
    started = []

    def start(*flags):
        command = [sys.executable, "-m", "controlplane.cli", "sandbox", *flags]
        started.append(Process("command", command, tmp_path, {**os.environ, "TMPDIR": str(tmp_path)}))
        return started[-1]

    yield start
    for command in started:
        command.kill()


async def servers_once(command, name):
    await eventually(lambda: name in (child.name() for child in descendants(command.pid)), f"{name} is started", 120)
    servers = descendants(command.pid)
    etcd_flags = next(server for server in servers if server.name() == "etcd").cmdline()
    data = next(flag for flag in etcd_flags if flag.startswith("--data-dir="))
    return servers, Path(data.partition("=")[2]).parent


async def test_it_serves_nodes_on_loopback_until_ctrl_c(start, tmp_path):
    command = start("--gpu-nodes", 5, "--cpu-nodes", 1)
    await eventually(lambda: "get nodes" in command.log or command.ended_unasked, "the sandbox is up", 120)
    printed = dict(re.findall(r"^  (kubeconfig|redis|kubectl) +(\S+)$", command.log, re.MULTILINE))
    assert os.access(printed["kubectl"], os.X_OK)
    async with connect(kubeconfig=Path(printed["kubeconfig"])) as api, Redis.from_url(printed["redis"]) as redis:
        nodes = (await api.call("GET", NODES.path()))["items"]
        assert await redis.ping()
    assert [node["status"]["allocatable"].get(GPU) for node in nodes] == [None, *["8"] * 5]
    assert [len({node["metadata"]["labels"][key] for node in nodes}) for key in (HOSTNAME, RACK, ZONE)] == [6, 3, 2]
    assert not any(node["spec"].get("taints") for node in nodes)

    servers, data = await servers_once(command, "kube-controller-manager")
    assert {server.name() for server in servers} == SERVERS
    addresses = [address for process in (psutil.Process(command.pid), *servers) for address in listening(process)]
    assert {address.ip for address in addresses} == {"127.0.0.1"}

    command.signal(signal.SIGINT)
    assert await command.wait() == 0
    assert not any(map(alive, servers))
    assert not [*tmp_path.glob(f"{PREFIX}*"), *data.glob("*")]
    assert "Traceback" not in command.log


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
async def test_a_signal_during_start_up_leaves_nothing(start, tmp_path, number):
    command = start()
    servers, data = await servers_once(command, "kube-apiserver")
    command.signal(number)
    assert await command.wait() == 0
    assert not any(map(alive, servers))
    assert not [*tmp_path.glob(f"{PREFIX}*"), *data.glob("*")]


async def test_kill_9_leaves_no_process_and_the_next_run_removes_the_folders(start, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    command = start()
    servers, data = await servers_once(command, "kube-apiserver")
    in_use = set(tmp_path.glob(f"{PREFIX}*"))
    with scratch_folder():
        assert in_use < set(tmp_path.glob(f"{PREFIX}*"))

    os.kill(command.pid, signal.SIGKILL)
    await eventually(lambda: not any(map(alive, servers)), "the servers die with their parent")
    with scratch_folder(), scratch_folder(in_memory=True):
        assert not any(folder.exists() for folder in (*in_use, data))


async def test_a_server_that_ends_ends_the_sandbox_with_the_cause(start, tmp_path):
    command = start("--gpu-nodes", 0, "--cpu-nodes", 0)
    servers, _ = await servers_once(command, "kube-controller-manager")
    next(server for server in servers if server.name() == "redis-server").terminate()
    assert await command.wait() == 2
    assert "rouse: redis exited with code 0" in command.log
    assert not any(map(alive, servers))
    assert not list(tmp_path.glob(f"{PREFIX}*"))


@pytest.mark.slow
async def test_rouse_run_imports_none_of_it(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "controlplane.cli", "run", "--print-config"]
    run = Process("run", command, tmp_path, env={})
    assert await run.wait() == 0
    assert "controlplane.runtime.settings" in run.log
    assert not re.search(r"controlplane\.sandbox|rattler", run.log)


async def test_a_wrong_count_is_named(start):
    command = start("--gpu-nodes=-1")
    assert await command.wait() == 2
    assert "--gpu-nodes: '-1' is not a whole number" in command.log
