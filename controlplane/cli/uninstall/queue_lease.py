"""Gives up the queues, so that another instance can take them at once."""

from controlplane.kube.requests import unless_missing
from controlplane.runtime.pulse import wall
from controlplane.runtime.settings import Settings
from controlplane.scheduler.replication.queue_lease import NAME, NAMESPACE, holder_name
from watchers.api.kinds import LEASES
from watchers.api.protocol import Api
from watchers.readers.fields import Fields


async def release_queues(api: Api, settings: Settings) -> str:
    """Delete the queues' Lease if this instance holds it. Return any other instance that still renews it."""
    path = LEASES.path(NAMESPACE, NAME)
    lease = await unless_missing(api.call("GET", path))
    spec = Fields(lease).child("spec")
    holder = spec.text("holderIdentity")
    if holder == holder_name(settings.namespace, settings.instance):
        guard = {"preconditions": {"resourceVersion": lease["metadata"]["resourceVersion"]}}
        await unless_missing(api.call("DELETE", path, guard))
        return ""
    return holder if wall() < spec.seconds("renewTime") + spec.integer("leaseDurationSeconds", 0) else ""
