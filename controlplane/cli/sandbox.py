"""`rouse sandbox`: a local control plane with simulated nodes, until it is interrupted."""

import argparse
import shlex
import sysconfig
from functools import partial
from pathlib import Path

from controlplane.kube.crds.install import install_all
from controlplane.sandbox import manifests, teams
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.interrupts import run_until_interrupted
from controlplane.sandbox.network import LOOPBACK
from controlplane.sandbox.replica import RouseProcess
from watchers.api.kinds import JOBS
from watchers.api.protocol import Api, ApiError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpu-nodes", type=_count, default=8, metavar="N", help="nodes with 8 GPUs each (default 8)")
    parser.add_argument("--cpu-nodes", type=_count, default=2, metavar="N", help="nodes without GPUs (default 2)")
    parser.add_argument(
        "--with-rouse", action="store_true", help="also run Rouse, with its CRDs, its webhook and a history of jobs"
    )


def run(options: argparse.Namespace) -> int:
    run_until_interrupted(_serve(options.gpu_nodes, options.cpu_nodes, options.with_rouse))
    return 0


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


async def _serve(gpu_nodes: int, cpu_nodes: int, with_rouse: bool) -> None:
    async with Sandbox() as sandbox:
        await manifests.create_all(sandbox.api, manifests.fleet(gpu_nodes, cpu_nodes))
        lines = (
            f"The sandbox is up, with {gpu_nodes} GPU and {cpu_nodes} CPU nodes. Ctrl-C ends it and removes its data.",
            "",
            f"  kubeconfig  {sandbox.kubeconfig}",
            f"  redis       {sandbox.redis_url}",
            f"  kubectl     {sandbox.binaries.kubectl}",
            f"  logs        {sandbox.folder}",
            "",
            *(await _start_rouse(sandbox) if with_rouse else _how_to_start_rouse(sandbox)),
        )
        print("\n".join(lines), flush=True)
        await sandbox.supervise()


def _how_to_start_rouse(sandbox: Sandbox) -> tuple[str, ...]:
    kubeconfig, kubectl = shlex.quote(str(sandbox.kubeconfig)), shlex.quote(str(sandbox.binaries.kubectl))
    return (
        "It has no scheduler yet. In another terminal:",
        "",
        f"  rouse run --kubeconfig {kubeconfig} --redis-url {sandbox.redis_url}",
        f"  {kubectl} --kubeconfig {kubeconfig} get nodes",
    )


async def _start_rouse(sandbox: Sandbox) -> tuple[str, ...]:
    await install_all(sandbox.api)
    rouse = RouseProcess(
        sandbox,
        *("--scheduler-name=rouse", "--scheduler-name=volcano", "--log-format=text"),
        f"--webhook-listen={LOOPBACK}:{sandbox.reserve_port()}",
        f"--history-database={sandbox.folder / 'history.db'}",
    )
    await rouse.wait_ready()
    await rouse.process.wait_until(partial(_suspends_queued_jobs, sandbox.api), 60)
    programs = sandbox.folder / "bin"
    programs.mkdir()
    for program in (sandbox.binaries.kubectl, Path(sysconfig.get_path("scripts"), "rouse")):
        (programs / program.name).symlink_to(program)
    return (
        f"Rouse runs on it, with the dashboard at {rouse.url}/. In another terminal:",
        "",
        f'  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))} PATH={shlex.quote(str(programs))}:"$PATH"',
    )


async def _suspends_queued_jobs(api: Api) -> bool:
    """Return whether the API server calls the webhook yet, which is registered only once the replica is ready."""
    job = teams.job("default", "probe", 1, 1)
    job["spec"]["suspend"] = False
    try:
        made = await api.call("POST", JOBS.path("default"), job, query={"dryRun": "All"})
    except ApiError as error:
        if "failed calling webhook" not in str(error):  # It is registered a moment before it answers.
            raise
        return False
    return bool(made["spec"]["suspend"])
