"""Measures what a request for devices counts as in quota, where that depends on the devices that are published."""

from functools import lru_cache

from cache.model.devices import Device, DeviceRequestOption, qualified
from cache.model.quota_rules import DeviceSource
from cache.state.devices.dra import Devices
from controlplane.planning.devices.matching import Matching
from controlplane.planning.devices.selector import Selector, SelectorError, TimeAllowance

_selector = lru_cache(maxsize=256)(Selector)


def measure(devices: Devices, option: DeviceRequestOption, source: DeviceSource | None) -> int:
    """See `Demands.measure`. As in Kueue, the largest matching device counts, since any of them may be allocated."""
    device_class = devices.classes.get(option.device_class)
    texts = (*(device_class.selectors if device_class else ()), *option.selectors)
    return _measure(devices, devices.pools.version, option, texts, source)


@lru_cache(maxsize=1024)
def _measure(
    devices: Devices, _version: int, option: DeviceRequestOption, texts: tuple[str, ...], source: DeviceSource | None
) -> int:
    texts += (source.selector,) if source and source.selector else ()
    matching = Matching(option, [("", _selector(text)) for text in texts])
    try:
        matching.refresh(devices.pools, TimeAllowance(2**62))
    except SelectorError:  # Placing the pod reports it.
        return 1
    if source is None:
        return max(map(len, matching.by_place.values()), default=1)
    found = (each.device for candidates in matching.by_place.values() for each in candidates)
    return max((_taken(device, option, source) for device in found if device.pool[0] == source.driver), default=1)


def _taken(device: Device, option: DeviceRequestOption, source: DeviceSource) -> int:
    if source.is_counter:
        return sum(amount for (_, name), amount in device.counters if name == source.name)
    name = qualified(source.name, source.driver)
    if (capacity := device.capacities.get(name)) is None:
        return 0
    asked = {qualified(key, source.driver): amount for key, amount in option.capacity}.get(name)
    return (capacity.share(asked) if device.shareable else None) or capacity.value
