"""GPUs that only DRA offers, counted by the card."""

from collections import Counter

from cache.model.device_asks import given_in, uses_in
from cache.model.devices import Device, Pick
from cache.model.pod import Pod
from cache.state.cluster import ClusterState
from controlplane.runtime.steps import Steps, chunks


def by_node(state: ClusterState) -> Steps[tuple[Counter[str], Counter[str]]]:
    """Return how many each node has, and how many of those are allocated in whole or in shares."""
    total, used = Counter[str](), Counter[str]()
    for pools in chunks(list(state.devices.pools.current().values()), 64):
        for device in (device for pool in pools for device in pool.devices.values()):
            if isinstance(device.place, str) and _is_card(device):
                total[device.place] += 1
                used[device.place] += bool(state.devices.usage.picks_of(device.pool, device.name))
        yield
    return total, used


def of_pod(state: ClusterState, pod: Pod) -> set[Pick]:
    """Return the GPUs that the pod claims. It is a set, since pods may share a claim."""
    states = (state.devices.claims.get(use.want.key) for use in uses_in(pod.allocations))
    picks = {pick for status in states if status for each in status.charged for pick in each}
    picks.update(pick for given in given_in(pod.allocations) for pick in given.allocation.picks)
    pools = state.devices.pools.current()

    def counts(pick: Pick) -> bool:
        pool = pools.get((pick.driver, pick.pool))
        device = pool.devices.get(pick.device) if pool else None
        return device is not None and _is_card(device) and not pick.admin

    return {pick._replace(request="", share=None) for pick in picks if counts(pick)}


def _is_card(device: Device) -> bool:
    """NVIDIA's driver also lists partitions, under another type."""
    driver = device.pool[0]
    return driver.startswith("gpu.") and device.attributes.get(f"{driver}/type", ("", ""))[1] != "mig"
