"""Evaluates selectors, and first searches nodes, in short time slices, so that other work goes on between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from cache.model.devices import DeviceRequestOption
from cache.state.cluster import ClusterState
from controlplane.planning.devices.matching import Matching
from controlplane.planning.devices.selector import Selector, SelectorTimeoutError, TimeAllowance

_MICROSECONDS_IN_A_SLICE = 50_000
_SECONDS_BETWEEN_SLICES = 0.1


class DeviceMatcher:
    """The selectors and matchings that all claims share, kept for as long as one of them is used."""

    def __init__(self) -> None:
        self._selectors = WeakValueDictionary[str, Selector]()
        self._matchings = WeakValueDictionary[object, Matching]()
        self.last_slice = 0.0
        """When the last time slice that has been promised begins."""

    def selector(self, text: str) -> Selector:
        return self._selectors.setdefault(text, Selector(text))

    def matching(self, option: DeviceRequestOption, of_class: tuple[str, ...]) -> Matching:
        if (known := self._matchings.get((option, of_class))) is None:
            owners = (f"DeviceClass {option.device_class}", of_class), (f"request {option.name}", option.selectors)
            titled = [
                (f"selector {number} of {owner}", self.selector(text))
                for owner, texts in owners
                for number, text in enumerate(texts, 1)
            ]
            known = self._matchings[option, of_class] = Matching(option, titled)
        return known


class TimeSlices:
    """The time slices of one set of claims."""

    def __init__(self, state: ClusterState, matcher: DeviceMatcher) -> None:
        self._state, self._matcher = state, matcher
        self._used: dict[DeviceRequestOption, Matching] = {}
        self._began, self._resumes, self._allowance = -1.0, -1.0, TimeAllowance(0)

    def matching(self, option: DeviceRequestOption) -> Matching:
        devices = self._state.devices
        matching = self._matcher.matching(option, devices.classes[option.device_class].selectors)
        self._used[option] = matching
        with self.time_slice() as allowance:
            matching.refresh(devices.pools, allowance)
        return matching

    @contextmanager
    def time_slice(self) -> Iterator[TimeAllowance]:
        matcher, now = self._matcher, self._state.now
        if now != self._began and not self._began <= now < self._resumes:
            self._began, self._resumes, self._allowance = now, -1.0, TimeAllowance(_MICROSECONDS_IN_A_SLICE)
        try:
            yield self._allowance
        except SelectorTimeoutError as error:
            if self._resumes <= now:
                self._resumes = matcher.last_slice = max(now, matcher.last_slice) + _SECONDS_BETWEEN_SLICES
            error.resumes = self._resumes
            raise
