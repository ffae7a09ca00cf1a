"""Caches the devices that each node would give some claims. A node is searched again only when its pools change."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cache.model.devices import ClaimSpec, DeviceRequestOption, Place, PoolId
from cache.model.search import Search
from cache.state.cluster import ClusterState
from controlplane.planning.devices.admitted import allocate_beside_admitted
from controlplane.planning.devices.demand import UnmetError, resolve
from controlplane.planning.devices.equivalence import EquivalentSpecs
from controlplane.planning.devices.matching import DeviceCandidate, Matching
from controlplane.planning.devices.search import Choice, DeviceSearch
from controlplane.planning.devices.selector import SelectorError, SelectorTimeoutError
from controlplane.planning.devices.time_slices import DeviceMatcher, TimeSlices

_FEWEST_TABLES, _MOST_TABLES, _MOST_ROWS = 16, 256, 64_000
"""A table takes about 2.5 kB for each node."""
_SECONDS_UNTIL_ABANDONED = 60
_DEAD_ENDS_ON_A_NODE, _FEWEST_DEAD_ENDS = 2000, 8
_MICROSECONDS_FOR_A_GROUP, _MICROSECONDS_FOR_A_STEP = 20, 6


@dataclass(slots=True, eq=False)
class _NodeGroup:
    """Nodes that reach the same devices: one node with devices of its own, or any number without."""

    node: str
    places: tuple[Place, ...]
    rows: list[int] = field(default_factory=list)
    pools: set[PoolId] = field(default_factory=set)
    extra: set[PoolId] = field(default_factory=set)
    """The pools that the admitted pods assigned to the node could use."""
    choices: list[Choice] | None = None
    points: int = 0
    slots: int = 0


def table_of(state: ClusterState, specs: tuple[ClaimSpec, ...], keys: tuple[str, ...]) -> "DeviceTable":
    """Return the up-to-date table for these claims, or raise what a selector raises.

    `keys` name the claims that admitted workloads may be waiting for too."""
    devices = state.devices
    shared = tuple(key for key in keys if any(want.key == key for ask in devices.assigned_asks for want in ask.wants))
    devices.memo = devices.memo or (first := DeviceMatcher(), EquivalentSpecs(devices, first), {}, {})
    matcher, equivalents, tables, unfinished = devices.memo
    specs = tuple(map(equivalents.of, specs))
    key, (resumed, _) = (specs, shared), unfinished.pop((specs, shared), (None, 0))
    table: DeviceTable = tables.pop(key, resumed) or DeviceTable(state, matcher, specs, shared)
    tables[key] = table
    while len(tables) > min(_MOST_TABLES, max(_FEWEST_TABLES, _MOST_ROWS // (state.nodes.size or 1))):
        del tables[next(iter(tables))]
    try:
        table.refresh()
    except SelectorTimeoutError as error:
        # Unfinished tables are kept apart, or many would evict each other between time slices and none would finish.
        for abandoned in [each for each, (_, due) in unfinished.items() if due < state.now]:
            del unfinished[abandoned]
        if len(unfinished) < _MOST_TABLES:
            unfinished[key] = tables.pop(key), error.resumes + _SECONDS_UNTIL_ABANDONED
        raise
    return table


class DeviceTable:
    def __init__(
        self, state: ClusterState, matcher: DeviceMatcher, specs: tuple[ClaimSpec, ...], shared: tuple[str, ...]
    ) -> None:
        self._state, self._devices, self.specs, self._shared = state, state.devices, specs, shared
        self.matchings: dict[DeviceRequestOption, Matching] = {}
        self.drivers: set[str] = set()
        self.gave_up: dict[_NodeGroup, int] = {}
        """Where the search reached its limit, with the scale of that limit."""
        self._groups: dict[tuple[Place, ...], _NodeGroup] = {}
        self._group_of: dict[int, _NodeGroup] = {}
        self._dependents: dict[Hashable, dict[_NodeGroup, None]] = {}
        self._broken: set[Place] = set()
        self._versions: tuple[int, ...] = ()
        self._unsearched: dict[_NodeGroup, None] = {}
        self._definitions = self._tick = self._dead_ends = 0
        self._time_slices = TimeSlices(state, matcher)
        self.slots = self.points = np.zeros(0, np.int64)
        """For each node, at most how many such pods it can take, and how early the alternatives are that it meets."""

    def choices(self, row: int) -> list[Choice]:
        return self._group_of[row].choices or []

    def refresh(self) -> None:
        devices, recent = self._devices, self._devices.recent
        self._dead_ends = self._state.search_budget.limits.dead_ends
        versions = devices.pools.version, self._state.nodes.traits.version
        stale: dict[_NodeGroup, None] = {}
        if (versions, devices.definitions) != (self._versions, self._definitions) or not recent.reaches(self._tick):
            matchings = {option: self._time_slices.matching(option) for option in _options(self.specs)}
            if matchings != self.matchings or not recent.reaches(self._tick):
                self.matchings, self._groups, self._versions = matchings, {}, ()
            if versions != self._versions:
                self._group_nodes()
            self._versions, self._definitions = versions, devices.definitions
            stale = {group: None for node in devices.assigned for group in self._dependents.get(node, ())}
        for key in recent.since(self._tick):
            stale |= self._dependents.get(key, {})
        self._tick = recent.tick
        # These are never put off: a trial must get an answer for the nodes that it has changed.
        for group in [group for group in stale if group not in self._unsearched]:
            try:
                self._solve(group)
            except SelectorTimeoutError:  # An admitted pod's selectors are new.
                self._unsearched[group] = None
        if self._unsearched:
            self._search_new_groups()
        if self.gave_up:
            self._search_again()

    def _search_again(self) -> None:
        """Give the nodes on which the search reached its limit another try, if the limits are now larger."""
        budget, names = self._state.search_budget, self._state.nodes.names
        for group, scale in list(self.gave_up.items()):
            if scale < budget.scale and any(budget.concerns(names[row]) for row in group.rows):
                self._solve(group)
        if self.gave_up:
            budget.reached.add(Search.DEVICES)

    def _search_new_groups(self) -> None:
        with self._time_slices.time_slice() as allowance:
            for group in list(self._unsearched):
                allowance.spend(_MICROSECONDS_FOR_A_GROUP)
                allowance.charge(_MICROSECONDS_FOR_A_STEP * self._solve(group))
                del self._unsearched[group]

    def _group_nodes(self) -> None:
        nodes, pools = self._state.nodes, self._devices.pools.current()
        reach: dict[Place, set[PoolId]] = {}
        for matching in self.matchings.values():
            for place, candidates in matching.by_place.items():
                reach.setdefault(place, set()).update(each.device.pool for each in candidates)
        self.drivers = {driver for keys in reach.values() for driver, _ in keys}
        self._broken = set()
        for key, pool in pools.items() if any(option.number is None for option in self.matchings) else ():
            for place in () if pool.usable else pool.places:
                self._broken.add(place)
                reach.setdefault(place, set()).add(key)
        wide: dict[int, list[Place]] = {}
        for place in reach:
            for row in () if isinstance(place, str) else np.flatnonzero(nodes.traits.selected(place)).tolist():
                wide.setdefault(row, []).append(place)
        old, unsearched, self._unsearched = self._groups, self._unsearched, {}
        self._groups, self._group_of, self._dependents = {}, {}, {}
        self.slots, self.points = np.zeros(nodes.size, np.int64), np.zeros(nodes.size, np.int64)
        for row in np.flatnonzero(nodes.traits.present).tolist():
            node = nodes.names[row] if nodes.names[row] in reach else ""
            places = (*([node] if node else ()), *wide.get(row, ()))
            if (group := self._groups.get(places)) is None:
                group = self._groups[places] = old.get(places) or _NodeGroup(node, places)
                reached = {key for place in places for key in reach[place]}
                if places not in old or reached != group.pools or group in unsearched:
                    self._unsearched[group] = None
                group.rows, group.pools = [], reached
                for each in (node, *reached, *group.extra):
                    self._dependents.setdefault(each, {})[group] = None
            group.rows.append(row)
            self._group_of[row], self.slots[row], self.points[row] = group, group.slots, group.points
        self.gave_up = {
            group: scale for group, scale in self.gave_up.items() if self._groups.get(group.places) is group
        }

    def _offers(self, option: DeviceRequestOption, matching: Matching, group: _NodeGroup) -> list[DeviceCandidate]:
        if option.number is None and not self._broken.isdisjoint(group.places):
            return []
        return [each for place in group.places for each in matching.by_place.get(place, ())]

    def _solve(self, group: _NodeGroup) -> int:
        """Search for devices on these nodes, and return how many steps that took."""
        devices = self._devices
        offers = {option: self._offers(option, matching, group) for option, matching in self.matchings.items()}
        admitted = self._admitted_claims(group, offers) if group.node in devices.assigned else ()
        allowed = max(_FEWEST_DEAD_ENDS, min(_DEAD_ENDS_ON_A_NODE * self._state.search_budget.scale, self._dead_ends))
        search = DeviceSearch(devices.usage, devices.pools.current(), offers, allowed)
        group.choices, bound = allocate_beside_admitted(search, admitted, self.specs)
        self._dead_ends -= allowed - search.dead_ends
        self.gave_up.pop(group, None)
        if group.choices is None and search.dead_ends < 0:
            self.gave_up[group] = self._state.search_budget.scale
        group.slots = 0 if group.choices is None else bound
        group.points = -_fallbacks_used(self.specs, group.choices or ())
        rows = group.rows[0] if len(group.rows) == 1 else group.rows
        self.slots[rows], self.points[rows] = group.slots, group.points
        return sum(map(len, offers.values())) + 4 * (allowed - search.dead_ends)

    def _admitted_claims(
        self, group: _NodeGroup, offers: dict[DeviceRequestOption, list[DeviceCandidate]]
    ) -> list[list[ClaimSpec]]:
        """Return the claims of the admitted pods assigned to the node, which are served first. Add to `offers`."""
        found, served = [], set(self._shared)
        for ask, pods in sorted(self._devices.assigned[group.node].items(), key=lambda each: each[0].wants):
            try:
                claims = [each for want in ask.wants if not (each := resolve(self._devices, want)).allocation]
                for option in _options([each.spec for each in claims]):
                    offers[option] = self._offers(option, self._time_slices.matching(option), group)
            except (UnmetError, SelectorError):
                continue
            for _ in range(pods):
                found.append([each.spec for each in claims if each.want.key not in served])
                served.update(each.want.key for each in claims if each.want.key)
        group.extra = {each.device.pool for offered in offers.values() for each in offered}
        for key in group.extra:
            self._dependents.setdefault(key, {})[group] = None
        return found


def _options(specs: Sequence[ClaimSpec]) -> list[DeviceRequestOption]:
    return [option for spec in specs for options in spec.requests for option in options]


def _fallbacks_used(specs: Sequence[ClaimSpec], choices: Iterable[Choice]) -> int:
    met = {(choice.claim, choice.option.name) for choice in choices}
    return sum(
        position
        for claim, spec in enumerate(specs)
        for options in spec.requests
        for position, option in enumerate(options)
        if (claim, option.name) in met
    )
