"""Sets the stage and plays the scenes."""

import asyncio
import shlex
from collections.abc import Sequence

from controlplane.crds.install import install
from controlplane.crds.table import DEFINITIONS
from controlplane.demo.scenes import CPU_NODES, GPU_NODES, NAMESPACES, SCENES, SCHEDULER_NAMES, Scene, leave_one_waiting
from controlplane.demo.stage import SceneError, Stage
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.replica import RouseProcess
from watchers.api.protocol import ApiError

_REPLICAS = 2


async def show(*, stay: bool) -> None:
    print("Starting a real Kubernetes API server and Redis on this machine, with simulated nodes...", flush=True)
    async with Sandbox() as sandbox:
        stage = await _set_stage(sandbox)
        print(f"{_REPLICAS} replicas of Rouse share {GPU_NODES} nodes of 8 GPUs each, and {CPU_NODES} without.")
        await play(stage, SCENES)
        if stay:
            await leave_one_waiting(stage)
            print(_directions(stage), flush=True)
            await sandbox.supervise()
    print("\nDone, and everything is removed. To look around, run: rouse demo --stay")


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


async def _set_stage(sandbox: Sandbox) -> Stage:
    # With the watchdog off, nothing but a wake condition can start a parked job.
    flags = ["--watchdog=off", "--log-format=text", *(f"--scheduler-name={name}" for name in SCHEDULER_NAMES)]
    await asyncio.gather(*(install(sandbox.api, definition) for definition in DEFINITIONS))
    stage = Stage(sandbox, [RouseProcess(sandbox, *flags) for _ in range(_REPLICAS)])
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
    kubectl = shlex.join([str(sandbox.binaries.kubectl), "--kubeconfig", str(sandbox.kubeconfig)])
    lines = (
        "",
        "The cluster stays up until Ctrl-C, with the gang `next` parked. In another terminal:",
        "",
        f"  alias kubectl={shlex.quote(kubectl)}",
        "  kubectl get pods --all-namespaces --output wide",
        "  kubectl describe pod --namespace vision next-0",
        f"  curl {stage.why_url('next')}",
        f"  curl {stage.replicas[0].url}/metrics",
        "",
        "To wake it: kubectl delete pods --namespace speech --all",
        f"Pods with schedulerName {' or '.join(SCHEDULER_NAMES)} are Rouse's. The logs are in {sandbox.folder}",
    )
    return "\n".join(lines)
