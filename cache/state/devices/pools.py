"""Slices, gathered into pools."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from cache.model.devices import Device, Place, PoolId, ResourceSlice, TaintRule
from cache.state.counts import drop_from


class Recent:
    """Tells each reader what has changed since it last looked."""

    _MOST = 1 << 16

    def __init__(self) -> None:
        self.tick = self._forgotten = 0
        self._ticks: dict[Hashable, int] = {}

    def note(self, key: Hashable) -> None:
        if len(self._ticks) >= self._MOST:
            self._ticks, self._forgotten = {}, self.tick
        self.tick += 1
        self._ticks.pop(key, None)
        self._ticks[key] = self.tick

    def reaches(self, tick: int) -> bool:
        return tick >= self._forgotten

    def since(self, tick: int) -> Iterator[Hashable]:
        for key, noted in reversed(self._ticks.items()):
            if noted <= tick:
                return
            yield key


class ResourcePool(NamedTuple):
    """A pool at its highest generation. It is replaced whole, so identity tells whether it has changed."""

    devices: dict[str, Device]
    counters: dict[tuple[str, str], int]
    places: tuple[Place, ...]
    usable: bool
    """False while it is incomplete or invalid."""


class Pools:
    def __init__(self, recent: Recent) -> None:
        self._recent = recent
        self.version = 0
        self._pool_of: dict[str, PoolId] = {}
        self._slices: dict[PoolId, dict[str, ResourceSlice]] = {}
        self._rules: dict[str, TaintRule] = {}
        self._pools: dict[PoolId, ResourcePool] = {}
        self._stale: dict[PoolId, None] = {}

    def put_slice(self, name: str, new: ResourceSlice | None) -> bool:
        """Store a slice, or with None remove it. Return whether that is a change."""
        before = self._pool_of.get(name)
        if (self._slices[before][name] if before else None) == new:
            return False
        if before:
            del self._pool_of[name]
            drop_from(self._slices, before, name)
            self._outdate(before)
        if new:
            self._pool_of[name] = new.pool
            self._slices.setdefault(new.pool, {})[name] = new
            self._outdate(new.pool)
        return True

    def put_rule(self, name: str, new: TaintRule | None) -> bool:
        old = self._rules.pop(name, None)
        if new:
            self._rules[name] = new
        for pool in self._slices if old != new else ():
            if any(rule and _covers(rule, pool) for rule in (old, new)):
                self._outdate(pool)
        return old != new

    def current(self) -> dict[PoolId, ResourcePool]:
        for pool in self._stale:
            if pool in self._slices:
                self._pools[pool] = self._gather(pool)
            else:
                self._pools.pop(pool, None)
        self._stale.clear()
        return self._pools

    def _outdate(self, pool: PoolId) -> None:
        self.version += 1
        self._recent.note(pool)
        self._stale[pool] = None
        if pool not in self._slices and pool not in self._pools:
            del self._stale[pool]

    def _gather(self, pool: PoolId) -> ResourcePool:
        generation = max(each.generation for each in self._slices[pool].values())
        slices = [each for _, each in sorted(self._slices[pool].items()) if each.generation == generation]
        rules = [rule for rule in self._rules.values() if _covers(rule, pool)]
        listed = [_tainted(device, rules) for each in slices for device in each.devices]
        sets = [counter_set for each in slices for counter_set in each.counter_sets]
        devices = {device.name: device for device in listed}
        counters = {(name, counter): amount for name, amounts in sets for counter, amount in amounts}
        usable = (
            all(each.siblings == len(slices) and not each.unreadable for each in slices)
            and (len(devices), len(dict(sets))) == (len(listed), len(sets))
            and all(counter in counters for device in listed for counter, _ in device.counters)
        )
        return ResourcePool(
            devices, counters, tuple(dict.fromkeys(place for each in slices for place in each.places)), usable
        )


def _covers(rule: TaintRule, pool: PoolId) -> bool:
    return rule.driver in ("", pool[0]) and rule.pool in ("", pool[1])


def _tainted(device: Device, rules: list[TaintRule]) -> Device:
    added = tuple(rule.taint for rule in rules if rule.device in ("", device.name))
    return device._replace(taints=device.taints + added) if added else device
