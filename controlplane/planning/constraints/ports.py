"""Host ports."""

from collections.abc import Iterator

import numpy as np

from cache.model.decision import Cause, Reason
from cache.model.hints import Signal, Topic
from cache.model.job import PodSet
from cache.model.shape import ANY_ADDRESS
from cache.state.cluster import ClusterState
from controlplane.planning.constraints.filter import Filter


def filters(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    for port, protocol, address in pod_set.shape.ports:
        users = state.ports.get((port, protocol), ())
        allowed = np.ones(state.nodes.size, np.bool_)
        allowed[[row for row, taken in users if taken == address or ANY_ADDRESS in (taken, address)]] = False
        yield Filter(
            allowed,
            Cause(Reason.HOST_PORT, f"host port {port}/{protocol} is in use"),
            (Signal(Topic.PORT, (port, protocol)),),
            one_per=np.arange(1, state.nodes.size + 1),
        )
