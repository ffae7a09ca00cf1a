"""`rouse sandbox`: a local control plane with simulated nodes, until it is interrupted."""

import argparse
import shlex

from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.interrupts import run_until_interrupted


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpu-nodes", type=_count, default=8, metavar="N", help="nodes with 8 GPUs each (default 8)")
    parser.add_argument("--cpu-nodes", type=_count, default=2, metavar="N", help="nodes without GPUs (default 2)")


def run(options: argparse.Namespace) -> int:
    run_until_interrupted(_serve(options.gpu_nodes, options.cpu_nodes))
    return 0


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


async def _serve(gpu_nodes: int, cpu_nodes: int) -> None:
    async with Sandbox() as sandbox:
        await manifests.create_all(sandbox.api, manifests.fleet(gpu_nodes, cpu_nodes))
        kubeconfig, kubectl = shlex.quote(str(sandbox.kubeconfig)), shlex.quote(str(sandbox.binaries.kubectl))
        lines = (
            f"The sandbox is up, with {gpu_nodes} GPU and {cpu_nodes} CPU nodes. Ctrl-C ends it and removes its data.",
            "",
            f"  kubeconfig  {sandbox.kubeconfig}",
            f"  redis       {sandbox.redis_url}",
            f"  kubectl     {sandbox.binaries.kubectl}",
            f"  logs        {sandbox.folder}",
            "",
            "It has no scheduler yet. In another terminal:",
            "",
            f"  rouse run --kubeconfig {kubeconfig} --redis-url {sandbox.redis_url}",
            f"  {kubectl} --kubeconfig {kubeconfig} get nodes",
        )
        print("\n".join(lines), flush=True)
        await sandbox.supervise()
