"""The sandbox's programs, fetched once from conda-forge into the user's cache."""

import asyncio
import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from controlplane.runtime.errors import UserError
from controlplane.sandbox.folders import locked

PACKAGES = ("etcd==3.4.16", "kubernetes-client==1.34.3", "kubernetes-server==1.34.3", "redis-server==8.8.0")


class Binaries(NamedTuple):
    etcd: Path
    kube_apiserver: Path
    kube_controller_manager: Path
    kube_scheduler: Path
    kubectl: Path
    redis_server: Path


def cache_folder(packages: Sequence[str] = PACKAGES) -> Path:
    """Return the programs' folder. It is named after the pins, so a new version never disturbs a running sandbox."""
    home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    pins = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    return (home if home.is_absolute() else Path.home() / ".cache") / "rouse" / f"sandbox-{platform.machine()}-{pins}"


async def fetch_binaries() -> Binaries:
    return Binaries(*await fetch_programs(PACKAGES, (name.replace("_", "-") for name in Binaries._fields)))


async def fetch_programs(packages: Sequence[str], names: Iterable[str]) -> list[Path]:
    """Return the paths of the named programs, installing the packages first if the cache lacks them."""
    if platform.system() != "Linux":
        raise UserError(
            f"the sandbox runs on Linux only, and this is {platform.system()}: "
            "use a Linux container or virtual machine, or point `rouse run` at a cluster of your own"
        )
    folder = cache_folder(packages)
    binaries = [folder / "programs/bin" / name for name in names]
    complete = folder / "complete"

    def cached() -> bool:
        return complete.exists() and all(program.exists() for program in binaries)

    if not cached():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with await _take_turn(folder):
                if not cached():
                    complete.unlink(missing_ok=True)
                    await _install(packages, folder / "programs", folder / "downloads")
                    complete.touch()
        except OSError as error:
            raise UserError(f"cannot keep the sandbox's programs in {folder}: {error}; set XDG_CACHE_HOME") from error
    return binaries


async def _take_turn(folder: Path) -> ExitStack:
    turn, told = ExitStack(), False
    while True:
        try:
            turn.enter_context(locked(folder))
            return turn
        except BlockingIOError:
            if not told:
                _say("Waiting for another process that is fetching the sandbox's programs")
                told = True
            await asyncio.sleep(0.1)


async def _install(packages: Sequence[str], programs: Path, downloads: Path) -> None:
    import rattler  # Installed on Linux only, and needed by the first run alone.
    from rattler.exceptions import SolverError

    for interrupted in (programs, downloads):
        shutil.rmtree(interrupted, ignore_errors=True)
    _say(f"Fetching {', '.join(packages)} from conda-forge, once, into {programs}")
    mirror = os.environ.get("CONDA_CHANNEL_ALIAS")
    client = rattler.Client([rattler.networking.RetryMiddleware(3)])
    try:
        records = await rattler.solve(
            [f"{mirror.rstrip('/')}/conda-forge" if mirror else "conda-forge"],
            packages,
            gateway=rattler.Gateway(downloads / "index", client=client, show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        _say(f"Downloading {len(records)} packages, {sum(record.size or 0 for record in records) / 1e6:.0f} MB")
        await rattler.install(records, programs, cache_dir=downloads / "packages", client=client)
    except SolverError as error:
        raise UserError(
            f"conda-forge has no build of the sandbox's programs for this {platform.machine()} machine "
            f"(x86_64 with glibc has one): {_one_line(error)}"
        ) from error
    except Exception as error:  # The errors of rattler share no narrower base.
        raise UserError(
            "cannot fetch the sandbox's programs from conda-forge; the first run needs the network, "
            f"or a mirror in CONDA_CHANNEL_ALIAS: {_one_line(error)}"
        ) from error
    shutil.rmtree(downloads, ignore_errors=True)
    _say("Fetched")


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


def _say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
