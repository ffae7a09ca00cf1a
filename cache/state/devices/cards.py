"""GPUs card by card."""

from cache.model.allocation import Allocation
from cache.model.cards import (
    ACK_CORE,
    ACK_COUNT,
    ACK_MEMORY,
    ACK_WHOLE,
    KIND,
    MOST_CARDS,
    NOTHING,
    WHOLE,
    Agent,
    CardAsk,
    CardInventory,
    CardRequest,
    CardShare,
    NodeCards,
)
from cache.model.hints import Topic
from cache.model.node import Node
from cache.model.vgpu import BY_ID
from cache.model.wiring import NO_WIRING, Partition, Wiring
from cache.state.counts import drop_from
from cache.state.devices.fragmentation import Fragmentation
from cache.state.devices.node_allocations import NodeAllocations
from cache.state.footprint import Footprint
from cache.state.journal import Journal
from cache.state.nodes.table import NodeTable

PARTITION_POLICY = "node.koordinator.sh/gpu-partition-policy"
NVSWITCH_SPEED = 200

_ORDER, _COUNT, _MODEL = "ack.node.gpu.placement", "aliyun.accelerator/nvidia_count", "node.koordinator.sh/gpu-model"
_LARGEST_CARD = 1 << 40  # so that no sum over cards can overflow
_HOPPERS = {"H100", "H800", "H20"}
_HOPPER_PARTITIONS = tuple(
    Partition(tuple(range(first, first + size)), NVSWITCH_SPEED) for size in (1, 2, 4, 8) for first in range(0, 8, size)
)


class Cards:
    def __init__(self, journal: Journal, nodes: NodeTable) -> None:
        self._nodes = nodes
        self.book = NodeAllocations[NodeCards, CardRequest](journal, nodes, Topic.CARDS, self._survey)
        self.fragments = Fragmentation(nodes, self.book)
        self.decks: dict[int, NodeCards] = {}
        """By row, the cards as they are when idle."""
        self.choosing: set[int] = set()
        """The rows of the nodes on which the cards of plain GPUs are chosen too."""
        self._inventories: dict[str, dict[str, CardInventory]] = {}
        """By node and source."""
        self._node_of: dict[str, str] = {}
        nodes.followers += (self._follow,)

    def charge(self, footprint: Footprint, sign: int) -> None:
        if given := next((each for each in footprint.allocations if each.kind in (KIND, BY_ID)), None):
            self.book.give(footprint.row, given, sign)
        elif footprint.shape and (ask := footprint.shape.ask(CardAsk)):
            self.book.owe(footprint.row, ask.want, sign)

    def publish(self, source: str, inventory: CardInventory | None) -> None:
        if self._inventories.get(self._node_of.get(source, ""), {}).get(source) == inventory:
            return
        old = self._node_of.pop(source, "")
        drop_from(self._inventories, old, source)
        if inventory:
            self._node_of[source] = inventory.node
            self._inventories.setdefault(inventory.node, {})[source] = inventory
        for node in (old, inventory.node if inventory else ""):
            if node in self._nodes.rows:
                self._follow(self._nodes.rows[node])

    def inventories(self, node: str) -> list[CardInventory]:
        return [each for _, each in sorted(self._inventories.get(node, {}).items())]

    def ids(self, node: str) -> tuple[str, ...]:
        """Return the ids by which Volcano's or HAMi's device plugin knows the node's cards."""
        return next((each.ids for each in self._inventories.get(node, {}).values() if each.ids), ())

    def _follow(self, row: int) -> None:
        node, old = self._nodes.traits.nodes[row], self.decks.pop(row, None)
        deck = _deck(node, self.inventories(node.name)) if node else None
        self.choosing.discard(row)
        if deck:
            self.decks[row] = deck
            if deck.agent in (Agent.KOORDLET, Agent.HAMI):
                self.choosing.add(row)
        if deck != old or node is None:
            self.book.review(row)

    def _survey(self, row: int) -> NodeCards:
        deck = self.decks.get(row, NodeCards())
        indexes = {each: index for index, each in enumerate(self.ids(self._nodes.names[row]))}
        for given, pods in self.book.given.get(row, {}).items():
            parts = (
                given.parts if given.kind == KIND else ((indexes.get(i, MOST_CARDS), *rest) for i, *rest in given.parts)
            )
            deck = deck.less(Allocation(KIND, tuple((card, m * pods, c * pods) for card, m, c in parts)))
        return deck


def _deck(node: Node, inventories: list[CardInventory]) -> NodeCards | None:
    offered = dict(node.allocatable)
    offered |= {name: max(amount, offered.get(name, 0)) for name, amount in node.installed}
    wiring = next((each.wiring for each in inventories if each.wiring != NO_WIRING), NO_WIRING)
    listed = [card for each in inventories for card in each.cards]
    wiring = wiring._replace(mandatory=False) if ACK_WHOLE in offered and not wiring.partitions else wiring
    usable, size = set(range(MOST_CARDS)), WHOLE
    if shared := next((each for each in inventories if each.agent), None):
        agent, count, size = shared.agent, len(shared.ids), CardShare(shared.memory, 100)
    elif ACK_MEMORY in offered and ACK_WHOLE not in dict(node.allocatable):
        label = node.labels.get(_COUNT, "")
        agent, count = Agent.ACK_SHARING, offered.get(ACK_COUNT) or (int(label) if label.isdecimal() else 0)
        size = CardShare(
            *(min(offered.get(name, 0) // max(count, 1), _LARGEST_CARD) for name in (ACK_MEMORY, ACK_CORE))
        )
    elif ACK_WHOLE in offered:
        agent, count = Agent.ACK_TOPOLOGY, offered[ACK_WHOLE]
    elif listed or any(each.unreadable and each.by_koordlet for each in inventories):
        agent, count = Agent.KOORDLET, max(listed, default=0) + 1
        usable, wiring = set(listed), _partitioned(node, wiring)
    else:
        return None
    for each in inventories:
        usable = set() if each.unreadable else usable.difference(each.failed)
    free = tuple(size if card in usable else NOTHING for card in range(min(count, MOST_CARDS)))
    order = node.labels.get(_ORDER, "")
    return NodeCards(agent, size, free, order if order in ("binpack", "spread") else "", wiring)


def _partitioned(node: Node, wiring: Wiring) -> Wiring:
    is_hopper = not _HOPPERS.isdisjoint(node.labels.get(_MODEL, "").split("-"))
    partitions = wiring.partitions or (_HOPPER_PARTITIONS if is_hopper else ())
    mandatory = wiring.mandatory or node.labels.get(PARTITION_POLICY) == "Honor"
    return Wiring(wiring.speeds, partitions, mandatory and bool(partitions))
