"""The schedulers that are compared. Each gets a fresh control plane and the same work."""

import argparse
import json
from collections.abc import Awaitable, Callable
from functools import partial

from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.manifests import node
from controlplane.sandbox.process import Process
from controlplane.sandbox.replica import RouseProcess
from loadtests.options import add_scale
from loadtests.report import Figures, Report, say
from watchers.api.protocol import Object

POOLS = 4
Start = Callable[[], Process]
Race = Callable[[Sandbox, Start], Awaitable[tuple[Figures, list[str]]]]
"""Gives its figures and the violations that it found."""


def _rouse(sandbox: Sandbox) -> Process:
    return RouseProcess(sandbox).process


def _kube_scheduler(sandbox: Sandbox) -> Process:
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": "rouse"}],
        "leaderElection": {"leaderElect": False},
        # Its default of 50 requests a second would be all that is measured.
        "clientConnection": {"kubeconfig": str(sandbox.kubeconfig), "qps": 10_000, "burst": 10_000},
    }
    file = sandbox.folder / "kube-scheduler.json"
    file.write_text(json.dumps(configuration))
    return sandbox.spawn("kube-scheduler", sandbox.binaries.kube_scheduler, "--config", file, "--secure-port=0", env={})


SUBJECTS = {"rouse": _rouse, "kube-scheduler": _kube_scheduler}


def add_race_options(parser: argparse.ArgumentParser) -> None:
    add_scale(parser)
    parser.add_argument("--subject", choices=[*SUBJECTS, "both"], default="both", help="the scheduler to measure")


async def compare(report: Report, race: Race, chosen: str) -> Report:
    for subject in SUBJECTS if chosen == "both" else [chosen]:
        say(f"Measuring {subject}")
        async with Sandbox(controllers=False, kubelets=False) as sandbox:
            report.figures[subject], violations = await race(sandbox, partial(SUBJECTS[subject], sandbox))
        report.violations += [f"{subject}: {violation}" for violation in violations]
    return report


def pooled_nodes(count: int) -> list[Object]:
    return [
        node(f"node-{index}", gpus=8, labels={"pool": f"pool-{index % POOLS}", "rack": f"rack-{index // 16}"})
        for index in range(count)
    ]
