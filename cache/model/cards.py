"""GPUs card by card: what a pod wants of them, and what a node's cards have left."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations, islice
from typing import NamedTuple

from cache.model.allocation import Allocation
from cache.model.shape import Shape
from cache.model.wiring import NO_WIRING, CardSet, Wiring, best_sets

KIND = "cards"
"""Of an allocation whose parts are (card, memory, compute), in the order of the cards."""

ACK_MEMORY, ACK_CORE = "aliyun.com/gpu-mem", "aliyun.com/gpu-core.percentage"
ACK_COUNT, ACK_WHOLE = "aliyun.com/gpu-count", "aliyun.com/gpu"
NEVER_REQUESTED = (ACK_COUNT,)
"""Resources that only describe a node's cards."""
KOORDINATOR_GPU, KOORDINATOR_CORE = "koordinator.sh/gpu", "koordinator.sh/gpu-core"
KOORDINATOR_RATIO, KOORDINATOR_MEMORY = "koordinator.sh/gpu-memory-ratio", "koordinator.sh/gpu-memory"
NVIDIA = "nvidia.com/gpu"

ACK_ALLOCATION = "scheduler.framework.gpushare.allocation"
ACK_CORE_ALLOCATION = "gpushare.alibabacloud.com/core-percentage"
ACK_INDEX, ACK_GROUP = "ALIYUN_COM_GPU_MEM_IDX", "topology.kubernetes.io/gpu-group"
KOORDINATOR_ALLOCATION = "scheduling.koordinator.sh/device-allocated"

MOST_CARDS = 64
UNLIMITED = 1 << 20
_MOST_CHOICES = 64


class Agent(StrEnum):
    """What hands out a node's cards."""

    NONE = ""
    ACK_SHARING = "ack-sharing"
    ACK_TOPOLOGY = "ack-topology"
    KOORDLET = "koordlet"
    VOLCANO = "volcano-vgpu"
    HAMI = "hami"


class CardShare(NamedTuple):
    """Of one card.

    Compute is in percent, and so is memory, except that ACK's sharing, Volcano and HAMi count it in amounts."""

    memory: int
    compute: int

    def times_in(self, room: "CardShare") -> int:
        return min(
            room.memory // self.memory if self.memory else UNLIMITED,
            room.compute // self.compute if self.compute else UNLIMITED,
        )


WHOLE, NOTHING = CardShare(100, 100), CardShare(0, 0)


class CardRequest(NamedTuple):
    agent: Agent
    cards: int
    share: CardShare
    anywhere: bool = False
    """Whether it may also run on a node whose cards are only counted."""
    in_percent: bool = False
    """Whether the share's memory is a percentage, under an agent that counts it in amounts."""


@dataclass(frozen=True, slots=True)
class CardAsk:
    want: CardRequest
    containers: tuple[tuple[int, CardShare], ...] = ()
    """Under ACK's sharing: by a container's index, its part of the share."""


def card_request_of(shape: Shape) -> CardRequest | None:
    """Return the cards that a pod of this shape needs.

    A pod's plain GPUs are no ask, so that they cost nothing in a cluster that publishes no cards."""
    if ask := shape.ask(CardAsk):
        return ask.want
    return next(
        (CardRequest(Agent.KOORDLET, n, WHOLE, anywhere=True) for name, n in shape.requests if name == NVIDIA), None
    )


class CardInventory(NamedTuple):
    """What one object publishes about the cards of a node."""

    node: str
    cards: CardSet = ()
    """Those that koordlet hands out."""
    failed: CardSet = ()
    wiring: Wiring = NO_WIRING
    memory: int = 0
    """Of one card, in bytes."""
    unreadable: bool = False
    by_koordlet: bool = False
    agent: Agent = Agent.NONE
    """Volcano or HAMi, which know cards by their `ids`, and count their `memory` in MiB."""
    ids: tuple[str, ...] = ()


class NodeCards(NamedTuple):
    """The cards of one node. One that has failed has nothing free."""

    agent: Agent = Agent.NONE
    size: CardShare = WHOLE
    free: tuple[CardShare, ...] = ()
    order: str = ""
    """`binpack` or `spread`, if the node says which."""
    wiring: Wiring = NO_WIRING

    def resolved(self, want: CardRequest) -> CardRequest:
        """Return the request in this node's units. Under HAMi a plain GPU is a whole card."""
        is_plain = want.anywhere and self.agent is Agent.HAMI
        if not (is_plain or (want.in_percent and want.agent is self.agent)):
            return want
        return CardRequest(
            self.agent, want.cards, want.share._replace(memory=self.size.memory * want.share.memory // 100)
        )

    def most(self, want: CardRequest) -> int:
        want = self.resolved(want)
        if want.agent is not self.agent:
            return UNLIMITED * want.anywhere
        times = [want.share.times_in(room) for room in self.free]
        pods = sum(times) // want.cards
        # A pod takes each card only once, so what a card could give beyond the number of pods is of no use.
        while pods > (fewer := sum(min(each, pods) for each in times) // want.cards):
            pods = fewer
        if pods and self.wiring.mandatory and want.share == WHOLE:
            return min(pods, len(self._sets(want)))
        return pods

    def choices(self, want: CardRequest) -> Iterator[Allocation]:
        want = self.resolved(want)
        if want.agent is self.agent:
            return (Allocation(KIND, tuple((card, *want.share) for card in cards)) for cards in self._sets(want))
        return iter([Allocation(KIND, ())] * want.anywhere)

    def less(self, given: Allocation) -> "NodeCards":
        free = list(self.free)
        for card, memory, compute in given.parts:
            if card < len(free):
                free[card] = CardShare(max(0, free[card].memory - memory), max(0, free[card].compute - compute))
        return self._replace(free=tuple(free))

    def plain(self) -> "NodeCards":
        return self if self.wiring.mandatory else NodeCards(self.agent, self.size, tuple(sorted(self.free)))

    def _sets(self, want: CardRequest) -> tuple[CardSet, ...]:
        fitting = [card for card, room in enumerate(self.free) if want.share.times_in(room)]
        if len(fitting) < want.cards:
            return ()
        whole = want.share == self.size
        if self.wiring != NO_WIRING and (whole or want.cards > 1):
            return best_sets(
                self.wiring if whole else self.wiring._replace(mandatory=False), tuple(fitting), want.cards
            )
        fitting.sort(key=self.free.__getitem__, reverse=self.order == "spread")
        distinct: dict[tuple[CardShare, ...], CardSet] = {}
        for cards in islice(combinations(fitting, want.cards), 1 if whole else _MOST_CHOICES):
            distinct.setdefault(tuple(self.free[card] for card in cards), tuple(sorted(cards)))
        return tuple(distinct.values())
