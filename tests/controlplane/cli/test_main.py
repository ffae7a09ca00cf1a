import json
import os
import subprocess
import sys

import pytest

from controlplane.cli import crds
from controlplane.cli.main import COMMANDS, main

# Runs the real command line, with the scheduler itself replaced.
WITH_FAILING_SERVICE = """
import asyncio, logging, sys, types
from controlplane.cli.main import main
async def serve(settings):
    logging.getLogger("probe").info("up", extra={"loop": type(asyncio.get_running_loop()).__module__})
    raise RuntimeError("refused " + settings.redis_password_file.read_text())
sys.modules["controlplane.server.service"] = types.SimpleNamespace(serve=serve)
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def without_own_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ROUSE_")]:
        monkeypatch.delenv(name)


def python(*arguments, stdout=subprocess.PIPE):
    return subprocess.run([sys.executable, *map(str, arguments)], stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rnu"], "unknown command 'rnu'; did you mean run?"),
        (["xyzzy"], "unknown command 'xyzzy'; choose from run, crds"),
        (["--verison"], "unknown flag --verison; did you mean --version?"),
        (["run", "--print-config", "--work", "3"], "unknown flag --work; did you mean --workers?"),
        (["run", "--redis-ulr=redis://:pw@localhost"], "unknown flag --redis-ulr; did you mean --redis-url?"),
        (["run", "redis://:pw@localhost"], "unexpected argument 'redis://:***@localhost'"),
        (["run", "--workers"], "argument --workers: expected one argument"),
        (["run", "--a\nb\x1b"], "unknown flag --a\\nb\\x1b"),
        (["crds", "--aply"], "unknown flag --aply; did you mean --apply?"),
    ],
)
def test_a_mistake_is_one_line(arguments, message, capsys):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith(f"rouse: {message}")


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["--version"], "rouse 0."),
        (["--help"], "sandbox"),
        (["run", "--help"], "(default: 5m)"),
        (["run", "--print-config", "--workers", "3"], "workers: 3\n"),
    ],
)
def test_information(arguments, shown, capsys):
    assert main(arguments) == 0
    assert shown in capsys.readouterr().out


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"rouse {command}" in capsys.readouterr().out


def test_no_command_lists_them(capsys):
    assert main([]) == 2
    assert "commands:" in capsys.readouterr().err


def test_unusable_credentials_are_one_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "other"))
    monkeypatch.setenv("ROUSE_KUBECONFIG", str(tmp_path / "absent"))
    assert main(["crds", "--apply"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert str(tmp_path / "absent") in line


def test_ctrl_c_is_quiet(monkeypatch, capsys):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(crds, "run", interrupted)
    assert main(["crds"]) == 130
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("arguments", [["crds"], ["--version"]])
def test_a_closed_pipe_is_quiet(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    ended = python("-m", "controlplane.cli", *arguments, stdout=writer)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, "")


def test_checking_settings_imports_nothing_heavy():
    imports = python("-X", "importtime", "-m", "controlplane.cli", "run", "--print-config").stderr
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "yaml" in loaded
    assert not loaded & {"aiohttp", "numpy", "redis", "kubernetes_asyncio", "opentelemetry"}


@pytest.mark.slow
def test_run_serves_on_uvloop_and_logs_a_crash_without_the_password(tmp_path):
    (tmp_path / "password").write_text("hunter2")
    flags = ("--redis-url", f"unix://{tmp_path}/redis", "--redis-password-file", tmp_path / "password")
    ended = python("-c", WITH_FAILING_SERVICE, "run", *flags)
    up, crash = map(json.loads, ended.stderr.splitlines())
    assert (ended.returncode, up["loop"], crash["level"]) == (1, "uvloop", "critical")
    assert crash["exception"].endswith("RuntimeError: refused ***")
