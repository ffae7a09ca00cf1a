"""For some claims, the devices that each node would give them. A node is searched again only when its pools change."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cache.model.devices import ClaimSpec, DeviceRequestOption, Place, PoolId
from cache.model.search import Search
from cache.state.cluster import ClusterState
from controlplane.planning.devices.admitted import beside_seats
from controlplane.planning.devices.demand import UnmetError, resolve
from controlplane.planning.devices.matching import DeviceCandidate, Matching
from controlplane.planning.devices.search import Choice, DeviceSearch
from controlplane.planning.devices.selector import SelectorError, SelectorTimeoutError
from controlplane.planning.devices.time_slices import DeviceMatcher, TimeSlices

_MOST_TABLES = 256
_SECONDS_TO_COME_FOR_A_TURN = 60
_DEAD_ENDS_ON_A_NODE, _FEWEST_DEAD_ENDS = 2000, 8
_MICROSECONDS_FOR_A_SITE, _MICROSECONDS_FOR_A_STEP = 20, 6


@dataclass(slots=True, eq=False)
class _Site:
    """Nodes that reach the same devices: one node with devices of its own, or any number without."""

    node: str
    places: tuple[Place, ...]
    rows: list[int] = field(default_factory=list)
    pools: set[PoolId] = field(default_factory=set)
    extra: set[PoolId] = field(default_factory=set)
    """The pools that pods with seats on it could use."""
    choices: list[Choice] | None = None
    points: int = 0
    slots: int = 0


def table_of(state: ClusterState, specs: tuple[ClaimSpec, ...], keys: tuple[str, ...]) -> "DeviceTable":
    """`keys` are those of claims that admitted workloads may be waiting for too. Raises what a selector does."""
    devices = state.devices
    shared = tuple(key for key in keys if any(want.key == key for ask in devices.seated for want in ask.wants))
    devices.memo = devices.memo or (DeviceMatcher(), {}, {})
    matcher, tables, unfinished = devices.memo
    key, (resumed, _) = (specs, shared), unfinished.pop((specs, shared), (None, 0))
    table: DeviceTable = tables.pop(key, resumed) or DeviceTable(state, matcher, specs, shared)
    tables[key] = table
    if len(tables) > _MOST_TABLES:
        del tables[next(iter(tables))]
    try:
        table.refresh()
    except SelectorTimeoutError as error:
        # Kept apart, or else many of them would push each other out between their turns and none would end.
        for abandoned in [each for each, (_, due) in unfinished.items() if due < state.now]:
            del unfinished[abandoned]
        if len(unfinished) < _MOST_TABLES:
            unfinished[key] = tables.pop(key), error.resumes + _SECONDS_TO_COME_FOR_A_TURN
        raise
    return table


class DeviceTable:
    def __init__(
        self, state: ClusterState, matcher: DeviceMatcher, specs: tuple[ClaimSpec, ...], shared: tuple[str, ...]
    ) -> None:
        self._state, self._devices, self._specs, self._shared = state, state.devices, specs, shared
        self.matchings: dict[DeviceRequestOption, Matching] = {}
        self.drivers: set[str] = set()
        self.gave_up: dict[_Site, int] = {}
        """Where the search reached its limit, with the scale of that limit."""
        self._sites: dict[tuple[Place, ...], _Site] = {}
        self._site_of: dict[int, _Site] = {}
        self._dependents: dict[Hashable, dict[_Site, None]] = {}
        self._broken: set[Place] = set()
        self._versions: tuple[int, ...] = ()
        self._unsearched: dict[_Site, None] = {}
        self._definitions = self._tick = self._dead_ends = 0
        self._turns = TimeSlices(state, matcher)
        self.slots = self.points = np.zeros(0, np.int64)
        """For each node, at most how many such pods it can take, and how early the alternatives are that it meets."""

    def choices(self, row: int) -> list[Choice]:
        return self._site_of[row].choices or []

    def refresh(self) -> None:
        devices, recent = self._devices, self._devices.recent
        self._dead_ends = self._state.budget.limits.dead_ends
        versions = devices.pools.version, self._state.nodes.traits.version
        stale: dict[_Site, None] = {}
        if (versions, devices.definitions) != (self._versions, self._definitions) or not recent.reaches(self._tick):
            matchings = {option: self._turns.matching(option) for option in _options(self._specs)}
            if matchings != self.matchings or not recent.reaches(self._tick):
                self.matchings, self._sites, self._versions = matchings, {}, ()
            if versions != self._versions:
                self._lay_out()
            self._versions, self._definitions = versions, devices.definitions
            stale = {site: None for node in devices.seats for site in self._dependents.get(node, ())}
        for key in recent.since(self._tick):
            stale |= self._dependents.get(key, {})
        self._tick = recent.tick
        # These are never put off: a trial must get an answer for the nodes that it has changed.
        for site in [site for site in stale if site not in self._unsearched]:
            try:
                self._solve(site)
            except SelectorTimeoutError:  # The selectors of a seat are new.
                self._unsearched[site] = None
        if self._unsearched:
            self._search_new_sites()
        if self.gave_up:
            self._search_again()

    def _search_again(self) -> None:
        """Give the nodes on which the search reached its limit another try, if the limits are now larger."""
        budget, names = self._state.budget, self._state.nodes.names
        for site, scale in list(self.gave_up.items()):
            if scale < budget.scale and any(budget.concerns(names[row]) for row in site.rows):
                self._solve(site)
        if self.gave_up:
            budget.reached.add(Search.DEVICES)

    def _search_new_sites(self) -> None:
        with self._turns.turn() as allowance:
            for site in list(self._unsearched):
                allowance.spend(_MICROSECONDS_FOR_A_SITE)
                allowance.charge(_MICROSECONDS_FOR_A_STEP * self._solve(site))
                del self._unsearched[site]

    def _lay_out(self) -> None:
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
        old, unsearched, self._unsearched = self._sites, self._unsearched, {}
        self._sites, self._site_of, self._dependents = {}, {}, {}
        self.slots, self.points = np.zeros(nodes.size, np.int64), np.zeros(nodes.size, np.int64)
        for row in np.flatnonzero(nodes.traits.present).tolist():
            node = nodes.names[row] if nodes.names[row] in reach else ""
            places = (*([node] if node else ()), *wide.get(row, ()))
            if (site := self._sites.get(places)) is None:
                site = self._sites[places] = old.get(places) or _Site(node, places)
                reached = {key for place in places for key in reach[place]}
                if places not in old or reached != site.pools or site in unsearched:
                    self._unsearched[site] = None
                site.rows, site.pools = [], reached
                for each in (node, *reached, *site.extra):
                    self._dependents.setdefault(each, {})[site] = None
            site.rows.append(row)
            self._site_of[row], self.slots[row], self.points[row] = site, site.slots, site.points
        self.gave_up = {site: scale for site, scale in self.gave_up.items() if self._sites.get(site.places) is site}

    def _offers(self, option: DeviceRequestOption, matching: Matching, site: _Site) -> list[DeviceCandidate]:
        if option.number is None and not self._broken.isdisjoint(site.places):
            return []
        return [each for place in site.places for each in matching.by_place.get(place, ())]

    def _solve(self, site: _Site) -> int:
        """Returns how many steps it took."""
        devices = self._devices
        offers = {option: self._offers(option, matching, site) for option, matching in self.matchings.items()}
        seated = self._seated(site, offers) if site.node in devices.seats else ()
        assignment = max(_FEWEST_DEAD_ENDS, min(_DEAD_ENDS_ON_A_NODE * self._state.budget.scale, self._dead_ends))
        search = DeviceSearch(devices.usage, devices.pools.current(), offers, assignment)
        site.choices, bound = beside_seats(search, seated, self._specs)
        self._dead_ends -= assignment - search.dead_ends
        self.gave_up.pop(site, None)
        if site.choices is None and search.dead_ends < 0:
            self.gave_up[site] = self._state.budget.scale
        site.slots = 0 if site.choices is None else bound
        site.points = -_lateness(self._specs, site.choices or ())
        rows = site.rows[0] if len(site.rows) == 1 else site.rows
        self.slots[rows], self.points[rows] = site.slots, site.points
        return sum(map(len, offers.values())) + 4 * (assignment - search.dead_ends)

    def _seated(self, site: _Site, offers: dict[DeviceRequestOption, list[DeviceCandidate]]) -> list[list[ClaimSpec]]:
        """The claims of the pods that have seats on the node, which are served first. Their offers are added."""
        found, served = [], set(self._shared)
        for ask, pods in sorted(self._devices.seats[site.node].items(), key=lambda each: each[0].wants):
            try:
                wanted = [each for want in ask.wants if not (each := resolve(self._devices, want)).allocation]
                for option in _options([each.spec for each in wanted]):
                    offers[option] = self._offers(option, self._turns.matching(option), site)
            except (UnmetError, SelectorError):
                continue
            for _ in range(pods):
                found.append([each.spec for each in wanted if each.want.key not in served])
                served.update(each.want.key for each in wanted if each.want.key)
        site.extra = {each.device.pool for offered in offers.values() for each in offered}
        for key in site.extra:
            self._dependents.setdefault(key, {})[site] = None
        return found


def _options(specs: Sequence[ClaimSpec]) -> list[DeviceRequestOption]:
    return [option for spec in specs for options in spec.requests for option in options]


def _lateness(specs: Sequence[ClaimSpec], choices: Iterable[Choice]) -> int:
    met = {(choice.claim, choice.option.name) for choice in choices}
    return sum(
        position
        for claim, spec in enumerate(specs)
        for options in spec.requests
        for position, option in enumerate(options)
        if (claim, option.name) in met
    )
