"""Builds deploy/Dockerfile without Docker or a registry, on stand-ins for the base images."""

import ast
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from controlplane.sandbox.binaries import PACKAGES
from tests.node.tools import CACHE, LIBRARIES, cache_lock, conda, environment, link, run, unpack

PYTHON, REDIS, BUSYBOX, PAUSE = "python:3.11-slim", "redis:8.8-alpine", "busybox:latest", "pause:1"
_SYSTEM = ("base-files", "coreutils", "dash", "findutils", "libstdc++6", "netbase", "sed", "zlib1g")
_PIP_SETTINGS = ("cert", "default-timeout", "index-url", "proxy", "timeout", "trusted-host")


class Builder:
    """Runs buildah outside the node, since pip needs the network. Its mounts stay in a private namespace."""

    def __init__(self, tools):
        self._tools = tools
        self._policy = f"--signature-policy={tools.parent}/policy.json"

    def stand_ins(self, folder):
        """Writes an archive of each image that is not Rouse's into `folder`."""
        with cache_lock():
            (CACHE / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
            known = self._buildah("images", "--format={{.Name}}:{{.Tag}}").split()
            for name, fill, *config in (
                (BUSYBOX, self._busybox, "--cmd=sh"),
                (PAUSE, self._busybox, '--entrypoint=["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]'),
                (REDIS, _redis, "--cmd=redis-server"),
                (PYTHON, _python, "--env=LANG=C.UTF-8"),
                ("python:3.11", partial(_python, more=["binutils"]), "--env=LANG=C.UTF-8"),
            ):
                if f"localhost/{name}" not in known:
                    self._from_folder(name, fill, *config)
            return [self._export(name, folder) for name in (BUSYBOX, PAUSE, REDIS)]

    def rouse(self, checkout, name, folder):
        """Builds a checkout as it is, and returns the image's archive."""
        with cache_lock():
            dockerfile = checkout / "deploy/Dockerfile"
            build = "build", self._policy, "--pull-never", "--layers", *_pip_mounts(), f"--file={dockerfile}"
            build += (f"--ignorefile={dockerfile}.dockerignore",)
            # A tag keeps the slow stage, which edits of the source do not change, from being pruned below.
            if " AS libraries" in dockerfile.read_text():
                self._buildah(*build, "--target=libraries", "--tag=rouse-libraries", checkout)
            self._buildah(*build, f"--tag={name}", checkout)
            archive = self._export(name, folder)
            self._buildah("rmi", "--prune")
            return archive

    def _buildah(self, *arguments):
        store = f"--root={CACHE}/store", f"--runroot={CACHE}/run", "--storage-driver=overlay"
        variables = os.environ | environment(self._tools) | {"BUILDAH_ISOLATION": "chroot", "BUILDAH_FORMAT": "docker"}
        # It runs itself again without LD_LIBRARY_PATH, so its libraries are laid over the machine's.
        script = 'mount -t overlay -o "lowerdir=$1$2:$2" overlay "$2" && shift 2 && exec buildah "$@"'
        private = (
            "unshare",
            "--mount",
            "--propagation=private",
            "sh",
            "-c",
            script,
            "-",
            self._tools,
            f"/usr/{LIBRARIES}",
        )
        return run(*private, *store, *arguments, env=variables).strip()

    def _export(self, name, folder):
        archive = folder / f"{name.replace(':', '-')}.tar"
        self._buildah("push", self._policy, name, f"docker-archive:{archive}:{name}")
        archive.chmod(0o644)
        return archive

    def _from_folder(self, name, fill, *config):
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            fill(root := Path(scratch, "root"))
            container = self._buildah("from", self._policy, "scratch")
            self._buildah("add", container, root, "/")
        self._buildah("config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", *config, container)
        self._buildah("commit", self._policy, "--rm", container, name)

    def _busybox(self, root):
        (root / "bin").mkdir(parents=True)
        link(next(self._tools.glob("**/bin/busybox")), root / "bin/busybox")
        run("chroot", root, "/bin/busybox", "--install", "-s", "/bin")


def _system_with(program, root, more=()):
    """A few of Debian's packages, and in /usr/local a program from conda-forge with its libraries."""
    system = unpack("-".join(("system", *more)), (*_SYSTEM, *more), f"-oDir::State::status={os.devnull}")
    shutil.copytree(system, root, True, copy_function=link)
    (root / "usr/local/bin").mkdir(parents=True)
    (root / "usr/local/lib").mkdir()
    shutil.copy(program, root / "usr/local/bin")
    run("cp", "--archive", *program.parents[1].glob("lib/*.so*"), root / "usr/local/lib")


def _redis(root):
    _system_with(*conda(PACKAGES, "redis-server"), root)


def _python(root, more=()):
    """As the official image: Python in /usr/local with pip, no compiler, and an uncompiled standard library."""
    [python] = conda(("python=3.11",), "python3.11")
    _system_with(python, root, more)
    left_out = shutil.ignore_patterns("__pycache__", "site-packages", "test", "*.a")
    shutil.copytree(python.parents[1] / "lib/python3.11", root / "usr/local/lib/python3.11", ignore=left_out)
    (root / "usr/local/bin/python").symlink_to(python.name)
    run("chroot", root, "/usr/local/bin/python", "-B", "-m", "ensurepip", "--default-pip")
    run("chroot", root, "/usr/bin/find", "/usr/local", "-name", "*.pyc", "-delete")


def _pip_mounts():
    """Gives pip in the build this machine's way to its index. What is mounted does not enter the image."""
    settings = {}
    listed = run(sys.executable, "-m", "pip", "config", "list").splitlines()
    for line in sorted(listed, key=lambda line: line.startswith(":env:")):
        key, _, value = line.partition("=")
        if (name := key.rpartition(".")[2]) in _PIP_SETTINGS:
            settings[name] = ast.literal_eval(value)
    file = CACHE / "pip.conf"
    file.touch(0o600)
    file.write_text("[global]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items()))
    certificates = [f"--volume={settings['cert']}:{settings['cert']}:ro"] if "cert" in settings else []
    return f"--volume={file}:/etc/pip.conf:ro", *certificates
