"""Lists what Rouse reads from a cluster: a header, and then one JSON object on each line."""

import asyncio
from collections.abc import AsyncIterator

import orjson

from controlplane.controllers.checks.autoscalers import LEASE_NAME, NODE_POOLS, AutoscalerLeases
from controlplane.kube.lists import objects_of
from controlplane.runtime.errors import UserError
from controlplane.runtime.pulse import now, wall
from controlplane.runtime.settings import Settings
from controlplane.simulator.header import HISTORY_SUFFIX, Header
from controlplane.simulator.trimming import trimmed
from watchers.api.kinds import CONFIG_MAPS, LEASES, NODES, PODS
from watchers.api.protocol import Api, ApiError, Kind, Object
from watchers.feed import SOURCES
from watchers.manifests.kinds import KNOWN, ManifestKind

_AT_ONCE = 8


async def take_snapshot(api: Api, settings: Settings) -> tuple[Header, list[bytes]]:
    """Return a snapshot's header and the lines that follow it, or raise UserError."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def lines_of(known: ManifestKind) -> list[bytes] | ApiError:
        async with turns:
            try:
                return [orjson.dumps(trimmed(obj)) async for obj in _objects(api, known, settings)]
            except ApiError as error:
                return error

    lines, unread, seen = [], [], set()
    # Pods go first, so that the jobs and Workloads that they name are there as well.
    first = [each for each in KNOWN if each.api == PODS]
    for batch in (first, [each for each in KNOWN if each not in first]):
        for known, found in zip(batch, await asyncio.gather(*map(lines_of, batch)), strict=True):
            group = known.api.api_version.rpartition("/")[0]
            if isinstance(found, ApiError):
                if found.status not in (403, 404) or known.api in (PODS, NODES):
                    raise UserError(f"cannot list {known.api}: {found}")
                unread += [str(known.api)] * (found.status == 403)
            elif (group, known.name) not in seen:  # Another version shows the same objects.
                seen.add((group, known.name))
                lines += found
    autoscaling = settings.autoscaling == "on"
    if settings.autoscaling == "auto":
        autoscaling, forbidden = await _look_for_autoscaler(api, settings.namespace)
        unread += map(str, forbidden)
    return Header(int(wall()), settings.scheduler_names, tuple(unread), autoscaling), lines


async def _look_for_autoscaler(api: Api, own_namespace: str) -> tuple[bool, list[Kind]]:
    """Return whether a node autoscaler runs, by the signs that a live Rouse heeds, and the kinds that could not be
    listed."""
    found, unread = dict[Kind, list[Object]](), []
    for kind, query in ((LEASES, {"fieldSelector": f"metadata.name={LEASE_NAME}"}), (NODE_POOLS, {})):
        try:
            found[kind] = [each async for each in objects_of(api, kind, query=query)]
        except ApiError as error:
            unread += [kind] * (error.status != 404)
    leases = AutoscalerLeases(own_namespace, lambda: None)
    for each in found.get(LEASES, ()):
        leases.put(each)
    return bool(found.get(NODE_POOLS)) or any(end > now() for end in leases.until.values()), unread


async def _objects(api: Api, known: ManifestKind, settings: Settings) -> AsyncIterator[Object]:
    if known.api != CONFIG_MAPS:
        async for obj in objects_of(api, known.api):
            yield obj
        return
    source = next(each for each in SOURCES if each.kind == CONFIG_MAPS)
    async for obj in objects_of(api, CONFIG_MAPS, source.namespace):
        if _describes_cards(obj):
            yield obj
    history = {"fieldSelector": f"metadata.name={settings.instance}{HISTORY_SUFFIX}"}
    async for obj in objects_of(api, CONFIG_MAPS, query=history):
        yield obj


def _describes_cards(config_map: Object) -> bool:
    metadata = config_map["metadata"]
    return bool(metadata["name"].startswith("unhealthy-gpu-") or "ack.node.gpu.schedule" in metadata.get("labels", ()))
