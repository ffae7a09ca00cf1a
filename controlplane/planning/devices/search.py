"""Finds devices for some claims on one node, depth first. The search is exact unless it meets too many dead ends."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cache.model.devices import MOST_DEVICES, Attribute, ClaimSpec, Device, DeviceRequestOption, PoolId
from cache.state.devices.pools import ResourcePool
from cache.state.devices.usage import DeviceId, Usage
from controlplane.planning.devices.matching import DeviceCandidate

Offers = Mapping[DeviceRequestOption, Sequence[DeviceCandidate]]
"""The matching devices that the node can reach."""


class Choice(NamedTuple):
    claim: int
    option: DeviceRequestOption
    candidate: DeviceCandidate


class _ExhaustedError(Exception):
    pass


class DeviceSearch:
    def __init__(self, usage: Usage, pools: Mapping[PoolId, ResourcePool], offers: Offers, dead_ends: int) -> None:
        self._usage, self._pools, self._offers = usage, pools, offers
        self.dead_ends = dead_ends
        """How many more dead ends are allowed. Below 0 the search has given up."""
        self._chosen: list[Choice] = []
        self._on_device: dict[DeviceId, list[Choice]] = {}
        self._counters: dict[PoolId, dict[tuple[str, str], int]] = {}
        self._specs: list[ClaimSpec] = []
        self._values: dict[tuple[int, int], list[Attribute]] = {}
        """The attribute values of the chosen devices, by claim and constraint."""
        self._requests: list[tuple[int, tuple[DeviceRequestOption, ...]]] = []
        self._sizes: dict[int, int] = {}
        self._suits: dict[DeviceId, list[DeviceRequestOption]] = {}

    def add(self, specs: Sequence[ClaimSpec]) -> list[Choice] | None:
        """Allocate these claims together, from what earlier calls have left. The choices number them from 0."""
        first, start = len(self._specs), len(self._chosen)
        self._specs += specs
        self._requests = [(first + index, options) for index, spec in enumerate(specs) for options in spec.requests]
        try:
            if self._plausible() and self._solve():
                return [each._replace(claim=each.claim - first) for each in self._chosen[start:]]
        except _ExhaustedError:
            while len(self._chosen) > start:
                self._drop()
        return None

    def reset(self) -> None:
        """Undo all choices. The dead ends stay spent."""
        while self._chosen:
            self._drop()
        self._specs, self._values, self._sizes = [], {}, {}

    def open(
        self, claim: int, option: DeviceRequestOption, among: Sequence[DeviceCandidate] | None = None
    ) -> list[DeviceCandidate]:
        """Return the candidates that could be chosen next."""
        return [each for each in (self._offers[option] if among is None else among) if self._fits(claim, option, each)]

    def _plausible(self) -> bool:
        """Return False if there are more requests than devices, which a search would be slow to find out."""
        if len(self._requests) < 2:
            return True
        needs: dict[frozenset[DeviceId], int] = {}
        for claim, options in self._requests:
            ways = [(each, self.open(claim, each)) for each in options]
            ways = [(option, found) for option, found in ways if len(found) >= (option.number or 1)]
            if not ways:
                return False
            if not any(option.admin or each.share is not None for option, found in ways for each in found):
                devices = frozenset(_id(each.device) for _, found in ways for each in found)
                needs[devices] = needs.get(devices, 0) + min(option.number or len(found) for option, found in ways)
        groups = [*needs, frozenset().union(*needs)]
        return all(sum(need for some, need in needs.items() if some <= group) <= len(group) for group in groups)

    def _solve(self) -> bool:
        """Backtrack with an explicit stack, since a pod can have more requests than Python allows nested calls."""
        stack: list[Iterator[None]] = []
        while len(stack) < len(self._requests):
            stack.append(self._meet(*self._requests[len(stack)]))
            while next(stack[-1], stack) is stack:
                stack.pop()
                if not stack:
                    return False
        return True

    def _meet(self, claim: int, options: tuple[DeviceRequestOption, ...]) -> Iterator[None]:
        """Yield with each way to meet a request applied, and leave nothing behind at the end."""
        for option in options:
            offered = self._offers[option]
            count = option.number or len(offered)
            if 0 < count <= MOST_DEVICES - self._sizes.get(claim, 0):
                yield from self._pick(claim, option, offered, count)

    def _pick(
        self, claim: int, option: DeviceRequestOption, among: Sequence[DeviceCandidate], count: int
    ) -> Iterator[None]:
        if not count:
            yield None
            return
        among, failed = self.open(claim, option, among), set[Hashable]()
        for index in range(len(among) - count + 1):
            if failed and self._kind(among[index]) in failed:
                continue
            self._take(Choice(claim, option, among[index]))
            yield from self._pick(claim, option, among[index + 1 :], count - 1)
            self._drop()
            failed.add(self._kind(among[index]))
            self.dead_ends -= 1
            if self.dead_ends < 0:
                raise _ExhaustedError

    def _kind(self, candidate: DeviceCandidate) -> Hashable:
        """Return a key that interchangeable devices share: where one of them has failed, the rest would."""
        device = candidate.device
        if device.shareable or device.counters or self._on_device.get(_id(device)):
            return _id(device)
        if not self._suits:
            for option, offered in self._offers.items():
                for each in offered:
                    self._suits.setdefault(_id(each.device), []).append(option)
        values = [device.attributes.get(each.attribute) for spec in self._specs for each in spec.constraints]
        return self._usage.is_taken(device), *values, *map(id, self._suits[_id(device)])

    def _fits(self, claim: int, option: DeviceRequestOption, candidate: DeviceCandidate) -> bool:
        device, share, barred = candidate
        if barred or (not option.admin and self._usage.is_taken(device)):
            return False
        earlier = self._on_device.get((device.pool, device.name), ())
        if earlier and share is None and any(each.claim == claim for each in earlier):
            return False
        if not (option.admin or self._has_room(candidate, [each for each in earlier if not each.option.admin])):
            return False
        for index, constraint in enumerate(self._specs[claim].constraints if claim >= 0 else ()):
            if constraint.covers(option.name):
                value, values = device.attributes.get(constraint.attribute), self._values.get((claim, index))
                if value is None or (values and (value in values) == constraint.distinct):
                    return False
        return True

    def _has_room(self, candidate: DeviceCandidate, earlier: list[Choice]) -> bool:
        device, share, _ = candidate
        if share is None and earlier:
            return False
        if share:
            spare, taken = self._usage.spare(device), [each.candidate.share or {} for each in earlier]
            if any(amount + sum(each[name] for each in taken) > spare[name] for name, amount in share.items()):
                return False
        if not device.counters:
            return True
        counters, drawn = self._spare_counters(device.pool), earlier or self._usage.picks_of(device.pool, device.name)
        return all((0 if drawn else amount) <= counters[name] for name, amount in device.counters)

    def _spare_counters(self, pool: PoolId) -> dict[tuple[str, str], int]:
        if pool not in self._counters:
            self._counters[pool] = self._usage.spare_counters(pool, self._pools[pool])
        return self._counters[pool]

    def _take(self, choice: Choice) -> None:
        self._count(choice, 1)
        self._chosen.append(choice)
        self._on_device.setdefault(_id(choice.candidate.device), []).append(choice)

    def _drop(self) -> None:
        choice = self._chosen.pop()
        self._on_device[_id(choice.candidate.device)].pop()
        self._count(choice, -1)

    def _count(self, choice: Choice, sign: int) -> None:
        """Add or subtract a choice's counts. Call this while the choice is not among the chosen."""
        claim, option, (device, _, _) = choice
        self._sizes[claim] = self._sizes.get(claim, 0) + sign
        for index, constraint in enumerate(self._specs[claim].constraints):
            if constraint.covers(option.name):
                values = self._values.setdefault((claim, index), [])
                values.append(device.attributes[constraint.attribute]) if sign > 0 else values.pop()
        if not device.counters or option.admin or self._usage.picks_of(device.pool, device.name):
            return
        if all(each.option.admin for each in self._on_device.get(_id(device), ())):
            for name, amount in device.counters:
                self._spare_counters(device.pool)[name] -= sign * amount


def _id(device: Device) -> DeviceId:
    return device.pool, device.name
