"""Finds the devices that match one option of a request, whether they are free or not."""

from typing import NamedTuple

from cache.model.devices import Device, DeviceRequestOption, Place, PoolId, qualified
from cache.state.devices.pools import Pools, ResourcePool
from cache.state.nodes.traits import untolerated
from controlplane.planning.devices.selector import Selector, SelectorError, TimeAllowance

TAINTED = "have a taint that it does not tolerate"
CONDITIONAL = "have binding conditions, which Rouse does not support"


class DeviceCandidate(NamedTuple):
    device: Device
    share: dict[str, int] | None
    """What the request would take of each capacity of a shareable device."""
    barred: str
    """Why the device cannot be allocated although it matches."""


class Matching:
    def __init__(self, option: DeviceRequestOption, selectors: list[tuple[str, Selector]]) -> None:
        """Each selector comes with its title. As in Kubernetes, one sees only the devices that earlier ones accept."""
        self._option, self._selectors = option, selectors
        self._version = -1
        self._by_pool: dict[PoolId, tuple[ResourcePool, list[DeviceCandidate]]] = {}
        self.by_place: dict[Place, list[DeviceCandidate]] = {}
        self.bars: set[str] = set()
        """The `barred` of every candidate, which includes the empty text if any can be allocated."""

    def refresh(self, pools: Pools, allowance: TimeAllowance) -> None:
        if self._version == pools.version:
            return
        for title, selector in self._selectors:
            try:
                selector.check(allowance)
            except SelectorError as error:
                raise SelectorError(f"{title} {error}") from None
        current = pools.current()
        for key, pool in current.items():
            if key not in self._by_pool or self._by_pool[key][0] is not pool:
                found = (self._candidate(device, allowance) for device in pool.devices.values() if pool.usable)
                self._by_pool[key] = pool, [each for each in found if each]
                allowance.spend(len(pool.devices) * (2 + 2 * len(self._selectors)))
        allowance.spend(4 * len(current))
        self._by_pool = {key: self._by_pool[key] for key in sorted(current)}
        self.by_place, self.bars = {}, set()
        for _, candidates in self._by_pool.values():
            for candidate in candidates:
                self.bars.add(candidate.barred)
                if not candidate.barred or self._option.number is None:
                    self.by_place.setdefault(candidate.device.place, []).append(candidate)
        self._version = pools.version

    def _candidate(self, device: Device, allowance: TimeAllowance) -> DeviceCandidate | None:
        for title, selector in self._selectors:
            try:
                if not selector.accepts(device, allowance):
                    return None
            except SelectorError as error:
                raise SelectorError(f"{title} {error} (device {device.name} of pool {device.pool[1]})") from None
        asked = {qualified(name, device.pool[0]): amount for name, amount in self._option.capacity}
        if any(name not in device.capacities or device.capacities[name].value < asked[name] for name in asked):
            return None
        share = None
        if device.shareable:
            share = {}
            for name, capacity in device.capacities.items():
                if (amount := capacity.share(asked.get(name))) is None or amount > capacity.value:
                    return None
                share[name] = amount
        tainted = device.taints and untolerated(device.taints, self._option.tolerations)
        return DeviceCandidate(
            device, share, TAINTED if tainted else CONDITIONAL if device.has_binding_conditions else ""
        )
