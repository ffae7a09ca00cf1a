"""How a node's GPUs are linked, and which set of them is best connected."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

CardSet = tuple[int, ...]

_MOST_SETS = 2000
_WORTH_OF_A_PARTITION = {8: 10_000, 4: 100, 2: 1}  # Koordinator's


class Partition(NamedTuple):
    """A set of cards that is meant to be used together."""

    cards: CardSet
    speed: int
    weight: int = 1


class Wiring(NamedTuple):
    speeds: tuple[tuple[int, ...], ...] = ()
    """Between each two cards, in about GB/s."""
    partitions: tuple[Partition, ...] = ()
    mandatory: bool = False
    """Whether whole cards may be given only as one of the partitions."""

    def speed(self, one: int, other: int) -> int:
        return self.speeds[one][other] if max(one, other) < len(self.speeds) else 0

    def links(self, cards: CardSet) -> list[int]:
        return [self.speed(*pair) for pair in combinations(cards, 2)]

    def strength(self, cards: CardSet) -> int:
        """Return the speed of the set's slowest link."""
        as_partition = (each.speed for each in self.partitions if each.cards == cards)
        return max([min(self.links(cards), default=0), *as_partition])

    def intact(self, free: CardSet) -> list[Partition]:
        return [each for each in self.partitions if set(each.cards).issubset(free)]


NO_WIRING = Wiring()


@lru_cache(maxsize=4096)
def best_sets(wiring: Wiring, free: CardSet, size: int) -> tuple[CardSet, ...]:
    """Return the sets of `size` free cards, best first.

    Partitions lead. The others go by their slowest link, by all links, and by what is left for the next pod."""
    partitions = {each.cards for each in wiring.intact(free) if len(each.cards) == size}

    def rank(cards: CardSet) -> tuple[int, ...]:
        rest = tuple(card for card in free if card not in cards)
        spared = sum(_WORTH_OF_A_PARTITION.get(len(each.cards), 0) * each.weight for each in wiring.intact(rest))
        if cards in partitions:
            return 1, spared, wiring.strength(cards), sum(wiring.links(rest))
        return 0, wiring.strength(cards), sum(wiring.links(cards)), spared, sum(wiring.links(rest))

    candidates = partitions if wiring.mandatory else partitions.union(_candidates(wiring, free, size))
    return tuple(sorted(sorted(candidates), key=rank, reverse=True))


def _candidates(wiring: Wiring, free: CardSet, size: int) -> Iterator[CardSet]:
    """Yield every set, or where they are too many, the set that grows from each card along the fastest links."""
    if math.comb(len(free), size) <= _MOST_SETS:
        yield from combinations(free, size)
        return
    for seed in free:
        chosen = [seed]
        while len(chosen) < size:
            links = {card: [wiring.speed(card, each) for each in chosen] for card in free if card not in chosen}
            chosen.append(-max((min(speeds), sum(speeds), -card) for card, speeds in links.items())[2])
        yield tuple(sorted(chosen))
