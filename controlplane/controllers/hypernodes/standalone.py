"""Runs the discoverer as a process of its own, with no scheduler, no Lease and no Redis."""

import asyncio
import logging
import signal
from typing import Any

from controlplane.controllers.hypernodes.controller import Discoverer
from controlplane.runtime.settings import Settings
from watchers.api.client import connect
from watchers.api.protocol import Kind
from watchers.informers.discovery import Discovery
from watchers.informers.informer import Informer, Sink

log = logging.getLogger(__name__)


async def serve(settings: Settings) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with connect(settings.kubeconfig, settings.context) as api, asyncio.TaskGroup() as tasks:
        log.info("starting", extra={"server": api.server, "levels": list(settings.topology_levels)})
        discovery = Discovery(api)

        def follow(kind: Kind, sink: Sink, *, optional: bool = True, **scope: Any) -> Informer:
            if optional:
                return discovery.follow(kind, sink, **scope)
            discovery.informers.append(informer := Informer(api, kind, sink, **scope))
            return informer

        discoverer = Discoverer(api, settings, follow, lambda: True)
        running = tasks.create_task(discovery.run()), tasks.create_task(discoverer.run())
        await stopping.wait()
        for task in running:
            task.cancel()
    log.info("stopped")
