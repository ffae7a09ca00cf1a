"""Stops the replicas, and deletes the objects that they made for themselves."""

import asyncio
from contextlib import suppress

from controlplane.cli.uninstall.objects import listed
from controlplane.controllers.webhook.registration import CONFIGURATIONS
from controlplane.kube.authority.published import bundle_name
from controlplane.kube.authority.secret import SECRETS
from controlplane.kube.labels import INSTANCE_LABEL
from controlplane.kube.requests import unless_missing
from controlplane.runtime.errors import UserError
from controlplane.runtime.pulse import now
from controlplane.runtime.settings import Settings
from watchers.api.kinds import CONFIG_MAPS, LEASES, PODS
from watchers.api.protocol import MERGE_PATCH, Api
from watchers.workloads.kinds import DEPLOYMENT

_POLL_INTERVAL = 0.25


async def scale_down(api: Api, namespace: str, name: str, patience: float) -> list[str]:
    """Stop the replicas, and wait until they have gone.

    A standby holds no Lease, so its pod is waited for. A pod on a lost node never goes, and is left to its Lease."""
    path = f"{DEPLOYMENT.api.path(namespace, name)}/scale"
    scale = await unless_missing(api.call("PATCH", path, {"spec": {"replicas": 0}}, content_type=MERGE_PATCH))
    if not scale:
        return [f"there is no Deployment {namespace}/{name}"]
    running = {"labelSelector": scale["status"]["selector"], "fieldSelector": "status.phase=Running"}
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            while [pod async for pod in listed(api, PODS, namespace, running)]:
                await asyncio.sleep(_POLL_INTERVAL)
    return [f"scaled Deployment {namespace}/{name} to 0"]


async def clear_leases(api: Api, settings: Settings, patience: float) -> list[str]:
    """Wait until no Lease is live, and delete those that have lapsed. A replica that runs would put things back."""
    deadline, own = now() + patience, {"labelSelector": f"{INSTANCE_LABEL}={settings.instance}"}
    ends: dict[str, float] = {}
    while True:
        leases = [lease async for lease in listed(api, LEASES, settings.namespace, own)]
        live = []
        for lease in leases:
            duration = lease["spec"].get("leaseDurationSeconds") or settings.lease_duration
            if ends.setdefault(lease["metadata"]["resourceVersion"], now() + duration) > now():
                live.append(lease["spec"].get("holderIdentity", lease["metadata"]["name"]))
        if not live:
            break
        if now() > deadline:
            raise UserError(f"replica {live[0]} still holds a Lease after {patience:g}s: stop it, and run this again")
        await asyncio.sleep(_POLL_INTERVAL)
    for lease in leases:
        await unless_missing(api.call("DELETE", LEASES.path(settings.namespace, lease["metadata"]["name"])))
    return [f"deleted Lease {settings.namespace}/{lease['metadata']['name']}" for lease in leases]


async def delete_own_objects(api: Api, settings: Settings) -> list[str]:
    instance, done = settings.instance, []
    for kind, path in (
        ("MutatingWebhookConfiguration", CONFIGURATIONS.path(name=instance)),
        ("Secret", SECRETS.path(settings.namespace, f"{instance}-webhook")),
        ("ConfigMap", CONFIG_MAPS.path(settings.namespace, bundle_name(instance))),
    ):
        metadata = (await unless_missing(api.call("GET", path))).get("metadata", {})
        if metadata.get("labels", {}).get(INSTANCE_LABEL) == instance:
            await unless_missing(api.call("DELETE", path, {"preconditions": {"uid": metadata["uid"]}}))
            done.append(f"deleted {kind} {metadata['name']}")
        elif metadata:
            done.append(f"kept {kind} {metadata['name']}, which lacks the label {INSTANCE_LABEL}={instance}")
    return done
