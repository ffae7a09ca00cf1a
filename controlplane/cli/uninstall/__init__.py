"""`rouse uninstall`: leave nothing in a cluster that waits for Rouse unawares."""

import argparse
import asyncio

from controlplane.runtime.errors import UserError
from controlplane.runtime.settings import Settings, values
from controlplane.runtime.settings.sources import add_flags, load, parse_flag
from controlplane.telemetry.logs import printable
from watchers.api.protocol import Api, ApiError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--deployment", metavar="NAME", help="first scale this Deployment of Rouse's namespace to 0")
    parser.add_argument("--lift-gates", action="store_true", help="let pods that wait for admission start anyway")
    parser.add_argument("--timeout", default="45s", metavar="DURATION", help="for the replicas to stop (default: 45s)")
    add_flags(parser, only=("kubeconfig", "context", "scheduler_names", "instance", "namespace"))
    parser.epilog = "It deletes no queue, job or CRD, and can be run again."


def run(options: argparse.Namespace) -> int:
    settings = load(options)
    patience = parse_flag("--timeout", options.timeout, values.parse_duration)
    deployment = parse_flag("--deployment", options.deployment, values.parse_instance) if options.deployment else ""
    asyncio.run(_connected(settings, deployment, patience, options.lift_gates))
    return 0


async def _connected(settings: Settings, deployment: str, patience: float, lift_gates: bool) -> None:
    from watchers.api.client import connect  # Slow to import, and a wrong flag should be reported at once.

    async with connect(settings.kubeconfig, settings.context) as api:
        try:
            await _uninstall(api, settings, deployment, patience, lift_gates)
        except ApiError as error:
            raise UserError(f"cannot uninstall: {error}") from None


async def _uninstall(api: Api, settings: Settings, deployment: str, patience: float, lift_gates: bool) -> None:
    from controlplane.cli.uninstall import replicas
    from controlplane.cli.uninstall.leftovers import Leftovers
    from controlplane.cli.uninstall.queue_lease import release_queues
    from controlplane.controllers.context import Rivals
    from controlplane.controllers.queues.rivals import look_once

    if deployment:
        _say(await replicas.scale_down(api, settings.namespace, deployment, patience))
    _say(await replicas.clear_leases(api, settings, patience))
    _say([f"no replica of the instance {settings.instance} runs in the namespace {settings.namespace}"])
    _say(await replicas.delete_own_objects(api, settings))
    rivals = await look_once(api, settings.namespace)
    if holder := await release_queues(api, settings):
        _say([f"the instance {holder} has the queues, so finalizers, gates and queued jobs are left to it"])
        rivals = Rivals(kueue=True, volcano_scheduler=True, volcano_controller=True, instance=holder)
    leftovers = Leftovers(api, settings, rivals, lift_gates=lift_gates)
    _say(await leftovers.sweep())
    if failures := leftovers.failures:
        _say([f"failed: {failure}" for failure in failures])
        raise UserError(f"{len(failures)} of the steps failed, so run this again; the first: {failures[0]}")


def _say(lines: list[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)
