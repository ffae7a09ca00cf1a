"""Finds the claims whose selectors, however they are written, accept the same devices. Those can share one table."""

from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache

from cache.model.devices import ClaimSpec, Device, DeviceRequestOption
from cache.state.devices.dra import Devices
from controlplane.planning.devices.selector import (
    Reads,
    SelectorError,
    SelectorTimeoutError,
    TimeAllowance,
    values_read,
)
from controlplane.planning.devices.time_slices import DeviceMatcher

_MOST_KINDS_OF_DEVICE, _MOST_SPECS = 64, 4096
_MICROSECONDS = 10_000


class EquivalentSpecs:
    def __init__(self, devices: Devices, matcher: DeviceMatcher) -> None:
        self._devices, self._selector = devices, lru_cache(_MOST_SPECS)(matcher.selector)
        self._versions: object = None
        self._standing_for: dict[ClaimSpec, ClaimSpec] = {}
        self._by_meaning: dict[Hashable, ClaimSpec] = {}
        self._samples: dict[Reads, list[Device] | None] = {}

    def of(self, spec: ClaimSpec) -> ClaimSpec:
        """Return the first spec seen that means the same. One that is hard to compare stands for itself."""
        versions = self._devices.pools.version, self._devices.definitions
        if versions != self._versions or len(self._standing_for) > _MOST_SPECS:
            self._versions, self._standing_for, self._by_meaning, self._samples = versions, {}, {}, {}
        if spec not in self._standing_for:
            self._standing_for[spec], allowance = spec, TimeAllowance(_MICROSECONDS)
            with suppress(SelectorError, SelectorTimeoutError):
                requests = tuple(tuple(self._meaning(each, allowance) for each in options) for options in spec.requests)
                self._standing_for[spec] = self._by_meaning.setdefault((requests, spec.constraints), spec)
        return self._standing_for[spec]

    def _meaning(self, option: DeviceRequestOption, allowance: TimeAllowance) -> Hashable:
        if not option.selectors:
            return option
        selectors = list(
            map(self._selector, (*self._devices.classes[option.device_class].selectors, *option.selectors))
        )
        for selector in selectors:
            selector.check(allowance)
        reads = tuple(sorted({read for each in selectors for read in each.reads or ()}))
        if any(each.reads is None for each in selectors) or (samples := self._samples_for(reads)) is None:
            return option
        accepted = tuple(all(each.accepts(device, allowance) for each in selectors) for device in samples)
        return option._replace(selectors=()), reads, accepted

    def _samples_for(self, reads: Reads) -> list[Device] | None:
        """Return one device for each combination of these values, unless there are many."""
        if reads not in self._samples:
            found: dict[Hashable, Device] = {}
            for pool in (each for each in self._devices.pools.current().values() if each.usable):
                found |= {values_read(reads, device): device for device in pool.devices.values()}
                if len(found) > _MOST_KINDS_OF_DEVICE:
                    break
            self._samples[reads] = list(found.values()) if len(found) <= _MOST_KINDS_OF_DEVICE else None
        return self._samples[reads]
