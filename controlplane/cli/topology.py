"""`rouse topology`: the discovery of HyperNodes alone, for other schedulers to use."""

import argparse
import asyncio

from controlplane.runtime.errors import UserError
from controlplane.runtime.settings.sources import add_flags, load
from controlplane.telemetry.logs import configure_logging


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, only=("kubeconfig", "context", "instance", "topology_levels", "log_level", "log_format"))


def run(options: argparse.Namespace) -> int:
    settings = load(options)
    from controlplane.controllers.hypernodes.domains import networks
    from controlplane.controllers.hypernodes.standalone import serve  # Slow to import.

    if not networks(settings.topology_levels):
        raise UserError("give --topology-level for each node label above the host, the widest first")
    configure_logging(settings.log_level, settings.log_format, tuple)
    asyncio.run(serve(settings))
    return 0
