"""A dry run in this process, under the caller's own rights, for when no Rouse answers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from random import Random

from controlplane.cli.client.caller import ClientOptions
from controlplane.cli.client.errors import Refused, Unreachable
from controlplane.replica import Replica
from controlplane.runtime.settings import Address, Settings
from controlplane.server.web.server import Web
from watchers.api.client import Client
from watchers.api.readonly import ReadOnly


@asynccontextmanager
async def stand_in(client: Client, caller: ClientOptions, secret: str) -> AsyncIterator[str]:
    """Yield the dry run's URL once every job is planned. Other users can reach the port, so it asks for the secret."""
    settings = Settings(dry_run=True, watchdog=0, scheduler_names=caller.planned_names, namespace=caller.homes[0])
    replica = Replica(settings, ReadOnly(client), None, "local", Random())
    web = Web(None, trusts_loopback=False, secret=secret)
    web.serve(replica, None)
    running = asyncio.create_task(replica.run(), name="stand in")
    try:
        await _settled(replica, running, caller.timeout)
        async with web.listening(Address("127.0.0.1", 0)) as address:
            yield f"http://{address}"
    finally:
        running.cancel()
        await asyncio.wait([running])


async def _settled(replica: Replica, running: asyncio.Task[None], seconds: float) -> None:
    try:
        async with asyncio.timeout(seconds):
            while replica.problem or not replica.cycle.open or replica.engine.has_work:
                await asyncio.wait([running], timeout=0.02)
                if running.done():
                    running.result()
                if replica.problem.startswith("not allowed"):
                    raise Refused(f"you are {replica.problem.partition(':')[0]} in the whole cluster")
                replica.forecaster.catch_up()
    except TimeoutError:
        doing = replica.problem or "planning"
        raise Unreachable(f"not ready in {seconds:g} s ({doing}); --request-timeout gives it longer") from None
