"""The process around a replica: connections, the web server and signals."""

import asyncio
import logging
import os
import re
import signal
import socket
import traceback
from contextlib import AsyncExitStack, suppress
from functools import partial
from random import Random
from typing import Any

from cache.ledger.entry import FORMAT
from cache.ledger.stream import RedisLedger
from cache.mirrors.history import HistoryStore
from cache.mirrors.reasons import ReasonMirror
from cache.redis.client import describe, open_redis
from controlplane.replica import Replica
from controlplane.runtime.settings import Address, Settings
from controlplane.runtime.settings.values import is_loopback
from controlplane.scheduler.replication.leases import LeaseMembers
from controlplane.server.metrics.export import exporting
from controlplane.server.metrics.table import Metrics
from controlplane.server.supervisor import Supervisor
from controlplane.server.web.server import Web
from watchers.api.client import connect
from watchers.api.kinds import NAMESPACES
from watchers.api.protocol import Api, ApiError
from watchers.api.readonly import ReadOnly
from watchers.backoff import Backoff

log = logging.getLogger(__name__)

_LAST_RECORDS = 3.0  # seconds


async def serve(settings: Settings) -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(_on_loop_error)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(settings.kubeconfig, settings.context))
        supervisor = Supervisor()
        metrics = Metrics(client, supervisor)
        await stack.enter_async_context(exporting(metrics, traces=not settings.dry_run))
        web = _web(settings, metrics, client)
        address = _reachable(await stack.enter_async_context(web.listening(settings.listen)))
        log.info(
            "starting", extra={"server": client.server, "listen": str(settings.listen), "dry_run": settings.dry_run}
        )
        async with asyncio.TaskGroup() as tasks:
            api = ReadOnly(client) if settings.dry_run else client
            running = tasks.create_task(supervisor.run(partial(_run, settings, api, web, address, supervisor)))
            renewing = tasks.create_task(web.certificate.run()) if web.certificate else None
            archiving = tasks.create_task(web.archive.run()) if web.archive else None
            await stopping.wait()
            log.info("stopping")
            if web.replica:
                await web.replica.stop()
            running.cancel()
            if web.archive:
                with suppress(TimeoutError):
                    await asyncio.wait_for(web.archive.flush(), _LAST_RECORDS)
            for task in filter(None, (renewing, archiving)):
                task.cancel()
    log.info("stopped")


def _web(settings: Settings, metrics: Metrics, client: Api) -> Web:
    """Make the web server. The client may write even in a dry run, since reviews change nothing."""
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ  # There a mesh's sidecar makes every caller one on loopback.
    web = Web(metrics, client, trusts_loopback=not (settings.require_token or in_pod))
    if not is_loopback(settings.listen.host):
        from controlplane.kube.authority.serving import ServingCertificate  # Slow to import.

        web.certificate = ServingCertificate(client, settings)
    if settings.history_database and not settings.dry_run:
        from controlplane.accounting.archive import Archive  # Slow to import.

        web.archive = Archive(settings.history_database)
    return web


def _on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Report the error, unless it ends a TLS handshake whose request was cancelled, which uvloop takes for fatal."""
    error = context.get("exception")
    closed = isinstance(error, RuntimeError) and "the handler is closed" in str(error) and "SSL" in context["message"]
    frames = traceback.extract_tb(error.__traceback__) if isinstance(error, ConnectionError) else []
    if not (closed or (frames and "sslproto" in frames[-1].filename)):
        loop.default_exception_handler(context)


async def _run(settings: Settings, api: Api, web: Web, address: Address, supervisor: Supervisor) -> None:
    rng = Random()
    host = re.sub("[^a-z0-9]+", "-", socket.gethostname().lower())[:50].strip("-")
    identity = f"{host or 'replica'}-{rng.getrandbits(32):08x}"
    if not settings.redis_url or settings.dry_run:
        replica = Replica(settings, api, None, identity, rng)
        supervisor.follow(replica)
        _serve(web, replica, None, address)
        await replica.run()
        return
    prefix = f"rouse:v{FORMAT}:{await _cluster_id(api, web)}:{settings.instance}"
    log.info("using Redis", extra={"redis": describe(settings.redis_url), "prefix": prefix, "replica": identity})
    async with open_redis(settings.redis_url, settings.redis_password_file) as redis, asyncio.TaskGroup() as tasks:
        replica = Replica(settings, api, RedisLedger(redis, prefix), identity, rng, HistoryStore(redis, prefix))
        mirror = ReasonMirror(redis, prefix, identity, replica.reasons)
        replica.on_reasons = mirror.changed
        supervisor.follow(replica)
        _serve(web, replica, mirror, address)
        tasks.create_task(mirror.run(), name="mirror the reasons")
        await replica.run()


def _serve(web: Web, replica: Replica, mirror: ReasonMirror | None, address: Address) -> None:
    web.serve(replica, mirror)
    if isinstance(replica.members, LeaseMembers):
        replica.members.address = str(address)


def _reachable(address: Address) -> Address:
    if address.host not in ("", "0.0.0.0", "::"):
        return address
    return address._replace(host=os.environ.get("POD_IP") or socket.gethostname())


async def _cluster_id(api: Api, web: Web) -> str:
    """Return the uid of kube-system, which keeps apart the keys of clusters that share a Redis."""
    backoff, complained = Backoff(), False
    while True:
        try:
            return str((await api.call("GET", NAMESPACES.path(name="kube-system")))["metadata"]["uid"])
        except ApiError as error:
            web.starting = f"cannot read namespace kube-system: {error}"
            if not complained:
                complained = True
                log.warning("waiting for the API server", extra={"cause": web.starting})
            await asyncio.sleep(backoff.next())
