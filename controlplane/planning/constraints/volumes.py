"""Where a pod's PersistentVolumeClaims can be served, and by which volumes."""

from collections.abc import Iterator

import numpy as np

from cache.model.decision import Cause, Reason
from cache.model.hints import Signal, Topic
from cache.model.job import PodSet
from cache.model.shape import VolumeRef
from cache.model.storage import READ_WRITE_ONCE_POD, EphemeralClaims, VolumeClaim
from cache.state.cluster import ClusterState
from controlplane.planning.constraints.filter import Filter


def filters(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    if not pod_set.shape.volumes:
        return
    storage, traits = state.storage, state.nodes.traits
    supplies = state.volume_supply.of_shape(pod_set.shape)
    # A pod's claims compete for the same volumes, so a change to one may help another.
    own_claims = tuple(Signal(Topic.VOLUME_CLAIM, ref.key) for ref in pod_set.shape.volumes)
    rivals = frozenset(supplies if len(supplies) > 1 else ())
    for ref in pod_set.shape.volumes:
        claim = storage.claims.get(ref.key)
        hints = own_claims + backing(claim)
        if claim and (storage_class := state.volume_supply.waiting_class(claim)):
            hints += (Signal(Topic.STORAGE_DRIVER, storage_class.provisioner),)
        if obstacle := _obstacle(state, ref, claim):
            allowed, text = np.zeros_like(traits.present), obstacle
        elif supply := supplies.get(ref.key):
            allowed, text = supply.allowed, "has no volume to bind or provision there"
        else:
            assert claim
            allowed, text = traits.selected(storage.volumes[claim.volume].nodes), "is bound to a volume elsewhere"
        name = ref.key.partition("/")[2]
        cause = Cause(Reason.VOLUME, f'persistentvolumeclaim "{name}" {text}', on_any_node=bool(obstacle))
        yield Filter(allowed, cause, hints, rival_claims=rivals)


def backing(claim: VolumeClaim | None) -> tuple[Signal, ...]:
    """Return the hints for changes to the volume or storage class that serves the claim."""
    if claim is None:
        return ()
    volume = Signal(Topic.VOLUME, claim.volume)
    return (volume,) if claim.bound else (volume, Signal(Topic.STORAGE_CLASS, claim.storage_class))


def of_template(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    """Yield where the ephemeral volumes of a template's pods could be had. Their claims do not exist yet."""
    wanted, classes = pod_set.shape.ask(EphemeralClaims), state.storage.classes
    for claim in wanted.claims if wanted else ():
        defaults = (each for each in classes.values() if each.default_since)
        default = max(defaults, key=lambda each: each.default_since, default=None)
        storage_class = classes.get(claim.storage_class) if claim.storage_class else default
        if storage_class and storage_class.waits_for_pod:
            cause = Cause(Reason.VOLUME, f'ephemeral volume "{claim.key}" has no volume to bind or provision there')
            hints = (
                Signal(Topic.STORAGE_CLASS, storage_class.name),
                Signal(Topic.STORAGE_DRIVER, storage_class.provisioner),
            )
            yield Filter(state.volume_supply.of_claim(claim, storage_class, []).allowed, cause, hints)


def _obstacle(state: ClusterState, ref: VolumeRef, claim: VolumeClaim | None) -> str:
    if claim is None:
        return "not found"
    if claim.unusable:
        return claim.unusable
    if ref.owner and claim.owner != ref.owner:
        return "was not created for this pod"
    if READ_WRITE_ONCE_POD in claim.access_modes and ref.key in state.storage.users:
        return f"is {READ_WRITE_ONCE_POD} and in use by another pod"
    if claim.bound:
        return "" if claim.volume in state.storage.volumes else "is bound to a volume that does not exist"
    if state.volume_supply.waiting_class(claim):
        return ""
    if claim.storage_class and claim.storage_class not in state.storage.classes:
        return f'is unbound and its storage class "{claim.storage_class}" does not exist'
    return "is unbound and binds immediately, not for a pod"
