"""Sets the stage and plays the scenes."""

import os
import shlex
from collections.abc import Sequence

from controlplane.cli.demo.collector import TraceCollector
from controlplane.cli.demo.questions import QUESTIONS, REPORT, WAITING
from controlplane.cli.demo.scenes import CPU_NODES, GANGS, GPU_NODES, NAMESPACES, SCHEDULER_NAMES
from controlplane.cli.demo.stage import PROGRAM, Scene, SceneError, Stage
from controlplane.kube.crds.install import install_all
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.replica import RouseProcess
from watchers.api.protocol import ApiError

SCENES = *GANGS, *QUESTIONS

_REPLICAS = 2


async def show(*, stay: bool) -> None:
    print("Starting a real Kubernetes API server and Redis on this machine, with simulated nodes...", flush=True)
    # The user's own would send the demo's spans, or their collector's credentials, to the wrong place.
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    async with Sandbox() as sandbox, (collector := TraceCollector(sandbox.reserve_port())).listening():
        stage = await _set_stage(sandbox, collector)
        print(f"{_REPLICAS} replicas of Rouse share {GPU_NODES} nodes of 8 GPUs each, and {CPU_NODES} without.")
        await play(stage, SCENES)
        if stay:
            print(_directions(stage), flush=True)
            await sandbox.supervise()
    print("\nDone, and everything is removed. To open the dashboard and the report, run: rouse demo --stay")


async def play(stage: Stage, scenes: Sequence[Scene]) -> None:
    for number, scene in enumerate(scenes, 1):
        print(f"\n{number}. {scene.title}", flush=True)
        try:
            await scene.play(stage)
        except (SceneError, ApiError) as error:
            for replica in stage.replicas:  # Their logs go with the sandbox.
                state = "still runs" if (code := replica.process.exit_code) is None else f"exited with code {code}"
                print(replica.process.failure(state), flush=True)
            raise SceneError(f"scene {number} of the demo did not happen: {error}") from None


async def _set_stage(sandbox: Sandbox, collector: TraceCollector) -> Stage:
    # With the watchdog off, nothing but a queueing hint can start a parked job.
    flags = ["--watchdog=off", "--log-format=text", *(f"--scheduler-name={name}" for name in SCHEDULER_NAMES)]
    flags.append(f"--history-database={sandbox.folder / 'history.db'}")
    await install_all(sandbox.api)
    stage = Stage(
        sandbox, [RouseProcess(sandbox, *flags, env=collector.environment) for _ in range(_REPLICAS)], collector
    )
    nodes = manifests.fleet(GPU_NODES, CPU_NODES)
    await manifests.create_all(sandbox.api, [*nodes, *map(manifests.namespace, NAMESPACES)])
    for replica in stage.replicas:
        await replica.wait_ready(120)

    async def acquainted() -> bool:
        return await stage.total("rouse_replicas") == _REPLICAS**2

    await stage.until(acquainted, "the replicas to find each other")
    return stage


def _directions(stage: Stage) -> str:
    sandbox = stage.sandbox
    lines = (
        "",
        "The cluster stays up until Ctrl-C. In a browser:",
        "",
        f"  {stage.replicas[0].url}/",
        f"  {(stage.folder / REPORT).as_uri()}",
        "",
        "In another terminal:",
        "",
        f"  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}",
        f"  alias kubectl={shlex.quote(shlex.quote(str(sandbox.binaries.kubectl)))}",
        f"  alias rouse={shlex.quote(shlex.join(PROGRAM))}",
        "  rouse jobs -A",
        "  kubectl describe workloads --namespace vision",
        f"  curl {stage.why_url(WAITING)}",
        f"  curl {stage.replicas[0].url}/metrics",
        "",
        "To start segment: kubectl delete job --namespace vision caption",
        f"Pods with schedulerName {' or '.join(SCHEDULER_NAMES)} are Rouse's. The logs are in {sandbox.folder}",
    )
    return "\n".join(lines)
