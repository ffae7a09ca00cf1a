"""The programs that a real node needs, kept in the user's cache. Nothing is installed, so no service can start."""

import asyncio
import fcntl
import os
import platform
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from controlplane.sandbox.binaries import PACKAGES, cache_folder, fetch_programs
from tests.e2e.chart import helm_program

_DEBIAN = ("buildah", "busybox-static", "containerd", "containernetworking-plugins", "iproute2", "iptables", "runc")
_KUBERNETES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", "kubeadm")
CACHE = cache_folder(("node", *_DEBIAN))
LIBRARIES = f"lib/{platform.machine()}-linux-gnu"


def run(*command, **options):
    """Runs a command to its end and returns its output. A failure shows all that it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{' '.join(done.args)}\n{done.stdout}{done.stderr}"
    return done.stdout


@contextmanager
def cache_lock():
    """Makes runs from several checkouts take turns at changing the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def conda(packages, *names):
    return asyncio.run(fetch_programs(packages, names))


def unpack(name, packages, *options):
    """Unpacks Debian packages, and the dependencies that this machine lacks, into a folder of the cache."""
    folder = CACHE / name
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            (lists := Path(scratch, "lists")).mkdir()
            apt = "apt-get", "-qq", f"-oDir::State::lists={lists}", f"-oDir::Cache::archives={scratch}"
            apt += "-oDebug::NoLocking=true", "-oAcquire::Retries=3", *options
            run(*apt, "update")
            run(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages)
            for package in Path(scratch).glob("*.deb"):
                run("dpkg", "--extract", package, f"{scratch}/root")
            Path(scratch, "root").rename(folder)
    return folder


def fetch_tools():
    """Returns a folder laid out like a root file system, with every program in it."""
    programs = [
        *conda(PACKAGES, "etcd", "kubectl", *_KUBERNETES),
        *conda(("coredns==1.8.4",), "coredns"),
        asyncio.run(helm_program()),
    ]
    with cache_lock():
        tools = unpack("tools", _DEBIAN)
        # Debian's installation would choose this variant of iptables.
        variants = {f"iptables{suffix}": tools / "usr/sbin/xtables-nft-multi" for suffix in ("", "-save", "-restore")}
        for name, program in ({program.name: program for program in programs} | variants).items():
            link(program, tools / "usr/bin" / name)
    return tools


def link(source, target):
    """Makes `target` a hard link to `source`, or a copy where they are on different file systems."""
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def environment(tools):
    """The variables by which the programs in `tools` find each other and their libraries."""
    return {
        "PATH": f"{tools}/usr/bin:{tools}/usr/sbin:{tools}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LD_LIBRARY_PATH": f"{tools}/usr/{LIBRARIES}:{tools}/{LIBRARIES}",
        "XTABLES_LIBDIR": f"{tools}/usr/{LIBRARIES}/xtables",
    }
