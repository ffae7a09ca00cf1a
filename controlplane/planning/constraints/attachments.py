"""Limits on how many volumes a node can attach."""

from collections.abc import Iterator

from cache.model.decision import Cause, Reason
from cache.model.hints import Signal, Topic
from cache.model.job import PodSet
from cache.state.cluster import ClusterState
from controlplane.planning.constraints.filter import Filter
from controlplane.planning.constraints.volumes import backing


def filters(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    refs, storage = pod_set.shape.volumes, state.storage
    if not refs:
        return
    disks = {disk for ref in refs if (disk := storage.disk(ref.key))}
    for driver in sorted({driver for driver, _ in disks}):
        wanted = {disk for disk in disks if disk[0] == driver}
        full = [
            node
            for node, headroom in storage.short_of(driver, len(wanted))
            if len(wanted - storage.disks_on(node)) > headroom
        ]
        # A node that gains a user of the same volume can take this pod without attaching anything.
        hints = (Signal(Topic.DETACHED), *(Signal(Topic.VOLUME_CLAIM, ref.key) for ref in refs))
        hints += tuple(signal for ref in refs for signal in backing(storage.claims.get(ref.key)))
        cause = Cause(Reason.ATTACH_LIMIT, f"no more volumes of {driver} can be attached")
        yield Filter(~state.nodes.mask_of(full), cause, hints)
