"""Gives a pod's volume claims the volumes that were chosen for them, before the pod is bound."""

from cache.model.reservation import Reservation, VolumeChoice
from cache.model.storage import BOUND_BY_CONTROLLER_ANNOTATION, SELECTED_NODE_ANNOTATION, VolumeClaim
from cache.state.cluster import ClusterState
from controlplane.runtime.pulse import now
from watchers.api.kinds import VOLUME_CLAIMS, VOLUMES
from watchers.api.protocol import MERGE_PATCH, Api

_PATIENCE = 600


class VolumeError(Exception):
    """The choice can no longer be carried out."""


def volumes_bound(state: ClusterState, assumed: Reservation) -> bool:
    claims = [state.storage.claims.get(choice.claim) for choice in assumed.volumes]
    return all(each and each.bound and each.volume in state.storage.volumes for each in claims)


class VolumeSetup:
    __slots__ = ("_deadline", "_written")

    def __init__(self) -> None:
        self._deadline = 0.0
        self._written: dict[str, int] = {}
        """For each volume claim, the version that this set-up's write produced."""

    async def advance(self, api: Api, state: ClusterState, assumed: Reservation) -> bool:
        """Make the writes that are missing. Return whether every volume is bound and usable on the node."""
        self._deadline = self._deadline or now() + _PATIENCE
        if volumes_bound(state, assumed):
            for choice in assumed.volumes:
                volume = state.storage.volumes[state.storage.claims[choice.claim].volume]
                if not state.nodes.traits.selected(volume.nodes)[state.nodes.rows[assumed.node]]:
                    raise VolumeError(f"{choice.claim} was bound to a volume that the node cannot use")
            return True
        if now() > self._deadline:
            raise VolumeError(f"its volumes were not bound within {_PATIENCE} s")
        for choice in assumed.volumes:
            wanted = state.storage.claims.get(choice.claim)
            if wanted is None or wanted.unusable:
                raise VolumeError(f"{choice.claim} {wanted.unusable if wanted else 'is gone'}")
            if wanted.bound or wanted.volume:
                continue
            if choice.volume:
                await self._reserve(api, state, wanted, choice)
            else:
                await self._provision(api, wanted, assumed)
        return False

    async def _reserve(self, api: Api, state: ClusterState, wanted: VolumeClaim, choice: VolumeChoice) -> None:
        volume = state.storage.volumes.get(choice.volume)
        if volume is None or volume.claim not in ("", wanted.key):
            raise VolumeError(f"volume {choice.volume} is no longer free")
        if volume.claim_uid or wanted.key in self._written:
            return
        namespace, _, name = wanted.key.partition("/")
        reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name}
        annotations = {} if volume.claim else {BOUND_BY_CONTROLLER_ANNOTATION: "yes"}
        patch = {
            "metadata": {"resourceVersion": str(volume.version), "annotations": annotations},
            "spec": {"claimRef": reference | {"uid": wanted.uid}},
        }
        await self._write(api, wanted, VOLUMES.path(name=volume.name), patch)

    async def _provision(self, api: Api, wanted: VolumeClaim, assumed: Reservation) -> None:
        if wanted.selected_node not in ("", assumed.node):
            raise VolumeError(f"{wanted.key} is being provisioned for another node")
        if wanted.selected_node:
            self._written.setdefault(wanted.key, wanted.version)
        elif wanted.key not in self._written:
            metadata = {"resourceVersion": str(wanted.version), "annotations": {SELECTED_NODE_ANNOTATION: assumed.node}}
            await self._write(api, wanted, VOLUME_CLAIMS.path(*wanted.key.split("/")), {"metadata": metadata})
        elif wanted.version >= self._written[wanted.key]:  # A provisioner gives up by removing the annotation.
            raise VolumeError(f"provisioning {wanted.key} failed")

    async def _write(self, api: Api, wanted: VolumeClaim, path: str, patch: object) -> None:
        written = await api.call("PATCH", path, patch, content_type=MERGE_PATCH)
        self._written[wanted.key] = int(written["metadata"]["resourceVersion"])
