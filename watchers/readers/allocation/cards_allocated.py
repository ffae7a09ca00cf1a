"""The cards that a bound pod was given, by Rouse or by another scheduler."""

from collections import Counter

from cache.model.allocation import Allocation, Allocations
from cache.model.cards import (
    ACK_ALLOCATION,
    ACK_CORE_ALLOCATION,
    ACK_GROUP,
    ACK_INDEX,
    KIND,
    KOORDINATOR_ALLOCATION,
    KOORDINATOR_CORE,
    KOORDINATOR_RATIO,
    MOST_CARDS,
    WHOLE,
    Agent,
    CardRequest,
    CardShare,
)
from cache.model.quantity import round_up
from watchers.readers.embedded import embedded, index, numbers
from watchers.readers.fields import Fields, Raw


def read_allocated(raw_annotations: Raw, want: CardRequest | None) -> Allocations:
    """Read a bound pod's cards.

    Anyone may have edited the annotations, so they count for nothing unless they add up to the request."""
    annotations = Fields(raw_annotations)
    if want is None or want.agent is Agent.KOORDLET:
        shares = _koordinator(annotations)
    elif want.agent is Agent.ACK_SHARING and annotations.has(ACK_ALLOCATION):
        shares = _by_container(annotations, want)
    else:
        key = ACK_INDEX if want.agent is Agent.ACK_SHARING else ACK_GROUP
        shares = dict.fromkeys(numbers(annotations, key, MOST_CARDS), want.share)
    adds_up = not (want and want.share.memory) or sum(m for m, _ in shares.values()) == want.cards * want.share.memory
    if annotations.problem or not shares or not adds_up:
        return ()
    return (Allocation(KIND, tuple((card, *share) for card, share in sorted(shares.items()))),)


def _by_container(annotations: Fields, want: CardRequest) -> dict[int, CardShare]:
    memory, compute = _per_card(annotations, ACK_ALLOCATION), _per_card(annotations, ACK_CORE_ALLOCATION)
    if compute.total() != want.cards * want.share.compute:
        compute = Counter(dict.fromkeys(memory, want.share.compute))
    return {card: CardShare(memory[card], compute[card]) for card in memory.keys() | compute.keys()}


def _per_card(annotations: Fields, key: str) -> Counter[int]:
    total, containers = Counter[int](), embedded(annotations, key).child(key)
    for cards in map(containers.child, containers.raw):
        for card in cards.raw:
            total[index(cards, card, MOST_CARDS)] += cards.integer(card, least=0)
    return total


def _koordinator(annotations: Fields) -> dict[int, CardShare]:
    shares = {}
    for card in embedded(annotations, KOORDINATOR_ALLOCATION).child(KOORDINATOR_ALLOCATION).children("gpu"):
        amounts = card.child("resources")
        percents = (min(round_up(amounts.nanos(name), name), 100) for name in (KOORDINATOR_RATIO, KOORDINATOR_CORE))
        shares[card.integer("minor", least=0)] = CardShare(*percents) if amounts.raw else WHOLE
    return shares
