"""Kueue as a peer in `admit`, for those who have its manager and its CRDs."""

import argparse
import json
import shutil
from functools import partial
from pathlib import Path

from controlplane.runtime.errors import UserError
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.network import LOOPBACK
from controlplane.sandbox.process import Process
from loadtests.subjects import Start

_METRICS_CERTIFICATE = Path("/etc/kueue/metrics/certs")
_NAMESPACE = "kueue-system"
_RECONCILERS = 10


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kueue", nargs=2, type=Path, metavar=("MANAGER", "CRDS"), help="also measure Kueue: its program and its CRDs"
    )


def check(manager: Path, definitions: Path) -> None:
    """Before anything is measured, since that takes minutes."""
    if not shutil.which(manager.absolute()):
        raise UserError(f"--kueue: {manager} is not a program")
    if not any(definitions.glob("*.yaml")):
        raise UserError(f"--kueue: {definitions} is not a folder of YAML files")
    if not all((_METRICS_CERTIFICATE / name).is_file() for name in ("tls.crt", "tls.key")):
        raise UserError(
            f"--kueue: it does not start without a tls.crt and tls.key in {_METRICS_CERTIFICATE}; any will do"
        )


async def prepare(manager: Path, definitions: Path, sandbox: Sandbox) -> Start:
    for words in (("create", "--filename", definitions), ("wait", "--for=condition=Established", "crd", "--all")):
        kubectl = sandbox.spawn("kubectl", sandbox.binaries.kubectl, "--kubeconfig", sandbox.kubeconfig, *words)
        if await kubectl.wait(120):
            raise kubectl.failure("could not install Kueue's CRDs")
    await manifests.create(sandbox.api, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _NAMESPACE}})
    return partial(_start, manager, sandbox)


def _start(manager: Path, sandbox: Sandbox) -> Process:
    for file, name in zip(sandbox.authority.server(), ("tls.crt", "tls.key"), strict=True):
        shutil.copy(file, sandbox.folder / name)
    configuration = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": _NAMESPACE,
        "integrations": {"frameworks": ["batch/job"]},
        "leaderElection": {"leaderElect": False},
        # Its defaults would hold it back, not the cores.
        "clientConnection": {"qps": 10_000, "burst": 10_000},
        "controller": {"groupKindConcurrency": dict.fromkeys(("Job.batch", "Workload.kueue.x-k8s.io"), _RECONCILERS)},
        # By default, each of these four listens on every address.
        "webhook": {"host": LOOPBACK, "port": sandbox.reserve_port(), "certDir": str(sandbox.folder)},
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "featureGates": {"VisibilityOnDemand": False},
        "internalCertManagement": {"enable": False},
    }
    file = sandbox.folder / "kueue.json"
    file.write_text(json.dumps(configuration))
    flags = "--config", file, "--kubeconfig", sandbox.kubeconfig, "--zap-log-level=error"
    return sandbox.spawn("kueue", manager.absolute(), *flags, env={})
