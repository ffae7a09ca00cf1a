"""Parked classes by their requests, laid out so that one comparison per resource tests them all."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np

from cache.model.hints import Mask
from cache.model.resources import Resources
from cache.state.nodes.table import Amounts, NodeTable

S = TypeVar("S", bound=Hashable)


class Sizes:
    """Numbers the distinct requests. It forgets none."""

    def __init__(self) -> None:
        self.listed: list[Resources] = []
        self._numbers: dict[Resources, int] = {}
        self._entries: dict[str, list[tuple[int, int]]] = {}
        self._arrays: dict[str, Amounts] = {}

    def number(self, size: Resources) -> int:
        if (number := self._numbers.get(size)) is None:
            number = self._numbers[size] = len(self.listed)
            self.listed.append(size)
            for name, amount in size:
                self._entries.setdefault(name, []).append((number, amount))
                self._arrays.pop(name, None)
        return number

    def within(self, nodes: NodeTable, rows: list[int]) -> Mask:
        """Return a mask of the sizes that may fit one of the rows. Each resource is tested on its roomiest row."""
        fits = np.ones(len(self.listed), np.bool_)
        for name, entries in self._entries.items():
            if name not in self._arrays:
                self._arrays[name] = np.array(entries, np.int64).T.copy()
            numbers, amounts = self._arrays[name]
            most = nodes.free[name][rows].max() if name in nodes.free else 0
            fits[numbers[amounts > most]] = False
        return fits


class BySize(Generic[S]):
    def __init__(self, sizes: Sizes, earlier: "BySize[S] | None" = None) -> None:
        """`earlier` has the parked classes to begin with."""
        self._sizes = sizes
        self._parked: dict[Resources, dict[S, None]] = {}
        self._present = bytearray()
        """By the number of a size."""
        for size, all_parked in earlier._parked.items() if earlier else ():
            self.add(size, all_parked)

    def __len__(self) -> int:
        """Return the number of different sizes."""
        return len(self._parked)

    def has(self, size: Resources, parked: S) -> bool:
        return parked in self._parked.get(size, ())

    def add(self, size: Resources, all_parked: Iterable[S]) -> None:
        if size not in self._parked:
            number = self._sizes.number(size)
            self._present.extend(bytes(max(0, number + 1 - len(self._present))))
            self._present[number], self._parked[size] = True, {}
        self._parked[size].update(dict.fromkeys(all_parked))

    def discard(self, size: Resources, parked: S) -> None:
        if parked in (all_parked := self._parked.get(size, {})):
            del all_parked[parked]
            if not all_parked:
                self.pop(size)

    def pop(self, size: Resources) -> Iterable[S]:
        self._present[self._sizes.number(size)] = False
        return self._parked.pop(size)

    def sizes_among(self, chosen: Mask) -> list[Resources]:
        return [self._sizes.listed[number] for number in np.flatnonzero(self._among(chosen)).tolist()]

    def any_among(self, chosen: Mask) -> bool:
        return bool(self._among(chosen).any())

    def _among(self, chosen: Mask) -> Mask:
        return chosen[: len(self._present)] & np.frombuffer(self._present, np.bool_)
