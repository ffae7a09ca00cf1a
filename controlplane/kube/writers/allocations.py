"""Tells the node's agents what a pod was given."""

from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from controlplane.kube.writers import cards, cpus, devices, units, vgpu
from watchers.api.protocol import Api

_ANNOTATIONS = (units.annotations, devices.annotations, cards.annotations, vgpu.annotations, cpus.annotations)
"""The later win, so that a policy's own annotations override no card and no CPU."""
_PREPARATIONS = (devices.prepare, cards.prepare, vgpu.prepare)


def annotations(state: ClusterState, assumed: Reservation) -> dict[str, str]:
    """Return the annotations that the bind itself writes."""
    return {key: value for each in _ANNOTATIONS for key, value in each(state, assumed).items()}


async def prepare(api: Api, state: ClusterState, assumed: Reservation) -> bool:
    """Return whether the pod may be bound now. It is asked again until it may, and never changes the pod.

    An ApiError counts as a failed try, and after several the bind is aborted."""
    for step in _PREPARATIONS:
        if not await step(api, state, assumed):
            return False
    return True
