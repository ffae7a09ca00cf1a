"""How much of each device is taken. It knows devices only by name, so claims and slices may come in any order."""

from collections.abc import Mapping

from cache.model.devices import Device, Pick, Picks, PoolId, qualified
from cache.state.counts import bump, bump_in
from cache.state.devices.pools import ResourcePool

DeviceId = tuple[PoolId, str]
_NOTHING: Mapping[str, int] = {}


class Usage:
    def __init__(self) -> None:
        self.holders: dict[PoolId, dict[str, int]] = {}
        """How many picks each device has, whole or shares."""
        self.whole: dict[DeviceId, int] = {}
        self.shares: dict[DeviceId, dict[str, int]] = {}

    def charge(self, pick: Pick, sign: int) -> None:
        if pick.admin:
            return
        pool = pick.driver, pick.pool
        bump_in(self.holders, pool, pick.device, sign)
        if pick.share is None:
            bump(self.whole, (pool, pick.device), sign)
        for name, amount in pick.share or ():
            bump_in(self.shares, (pool, pick.device), qualified(name, pick.driver), sign * int(amount))

    def picks_of(self, pool: PoolId, name: str) -> int:
        return self.holders.get(pool, _NOTHING).get(name, 0)

    def is_taken(self, device: Device) -> bool:
        """Return whether not even a share of it is to be had."""
        if device.shareable:
            return (device.pool, device.name) in self.whole
        return device.name in self.holders.get(device.pool, _NOTHING)

    def spare(self, device: Device) -> dict[str, int]:
        used = self.shares.get((device.pool, device.name), _NOTHING)
        return {name: capacity.value - used.get(name, 0) for name, capacity in device.capacities.items()}

    def spare_counters(self, key: PoolId, pool: ResourcePool) -> dict[tuple[str, str], int]:
        spare = dict(pool.counters)
        for name in self.holders.get(key, ()):
            for counter, amount in pool.devices[name].counters if name in pool.devices else ():
                spare[counter] = spare.get(counter, 0) - amount
        return spare

    def overdraws(self, picks: Picks, pools: Mapping[PoolId, ResourcePool]) -> bool:
        """Return whether these picks, which are charged, include something that is given twice."""
        for pick in picks:
            key = pick.driver, pick.pool
            if pick.admin:
                continue
            if (key, pick.device) in self.whole and self.picks_of(key, pick.device) > 1:
                return True
            if (pool := pools.get(key)) and (device := pool.devices.get(pick.device)):
                counters = self.spare_counters(key, pool) if device.counters else {}
                spare = [*self.spare(device).values(), *(counters.get(name, 0) for name, _ in device.counters)]
                if min(spare, default=0) < 0:
                    return True
        return False
