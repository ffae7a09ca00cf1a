"""User, mount, network, PID, cgroup, UTS and IPC namespaces whose root is an unprivileged user of the host.

The host's root must never be root in them, as after `unshare -r`: a kubelet could then write the host's sysctls.
"""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.node.tools import run

OWNER = 200_000
"""The host's user that is root inside. The 65,535 after it are mapped too, so that the chart's user exists."""

_KINDS = ("--mount", "--net", "--pid", "--cgroup", "--uts", "--ipc")


class Namespaces:
    def __init__(self, first_process, folder, variables):
        self._target, self._folder, self._variables = f"--target={first_process}", folder, variables
        self.daemons = {}

    def run(self, *command, **options):
        return run(*self._inside(command), env=self._variables, **options)

    def run_on_network(self, *command):
        """Runs a program of the host, such as this checkout's `rouse`, on the namespaces' network."""
        return run("nsenter", "--net", self._target, *command, env=self._variables)

    def start(self, name, *command):
        with (self._folder.parent / f"{name}.log").open("w") as log:
            self.daemons[name] = subprocess.Popen(
                self._inside(command), env=self._variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _inside(self, command):
        return ["nsenter", "--user", *_KINDS, self._target, f"--wdns={self._folder}", *map(str, command)]


@contextmanager
def namespaces(folder, variables):
    """Makes the namespaces, with `folder` as their own. Every process, mount and link in them ends with them."""
    folder.mkdir(0o700)
    os.chown(folder, OWNER, OWNER)
    with ExitStack() as stack:

        def hold(*command):
            """The shell lives until its input closes, so it ends with this process even after a kill -9."""
            shell = [*command, "bash", "-c", "echo started; cat; exit"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            holder = stack.enter_context(subprocess.Popen(shell, cwd="/", env=variables, **pipes))
            assert holder.stdout.readline(), f"cannot make namespaces with {' '.join(command)}"
            return holder.pid

        user = hold("setpriv", f"--reuid={OWNER}", f"--regid={OWNER}", "--clear-groups", "unshare", "--user")
        for ids in ("uid_map", "gid_map"):
            Path(f"/proc/{user}/{ids}").write_text(f"0 {OWNER} 65536")
        outer = hold("nsenter", "--user", f"--target={user}", "unshare", *_KINDS, "--kill-child", "--mount-proc")
        inside = Namespaces(int(run("pgrep", f"--parent={outer}")), folder, variables)
        inside.run("test", "!", "-w", "/proc/sys/vm/overcommit_memory")
        yield inside
    for daemon in inside.daemons.values():
        daemon.wait()
