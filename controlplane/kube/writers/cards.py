"""Tells the device plugin which cards a pod was given, and binds pods in the order that it relies on."""

import asyncio
import time
from weakref import WeakKeyDictionary

import orjson

from cache.model.cards import (
    ACK_ALLOCATION,
    ACK_CORE_ALLOCATION,
    ACK_GROUP,
    ACK_INDEX,
    ACK_MEMORY,
    KIND,
    KOORDINATOR_ALLOCATION,
    KOORDINATOR_CORE,
    KOORDINATOR_MEMORY,
    KOORDINATOR_RATIO,
    Agent,
    CardAsk,
    NodeCards,
)
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from controlplane.kube.writers import vgpu
from controlplane.runtime.pulse import now
from watchers.api.protocol import Api

PATIENCE = 5.0
"""Seconds for which one bind may delay the others of its node."""
_LONGEST_TURN, _POLL = 0.5, 0.005
_FIRST_SINCE: WeakKeyDictionary[ClusterState, dict[Reservation, float]] = WeakKeyDictionary()

_Parts = tuple[tuple[int, int, int], ...]


def annotations(state: ClusterState, assumed: Reservation) -> dict[str, str]:
    if not (parts := _parts(assumed)) or vgpu.agent_of(state, assumed):
        return {}
    ask, cards = state.pods[assumed.uid].shape.ask(CardAsk), [str(card) for card, _, _ in parts]
    if ask is None or ask.want.agent is Agent.KOORDLET:
        return {KOORDINATOR_ALLOCATION: _json({"gpu": _for_koordlet(state, assumed.node, parts)})}
    if ask.want.agent is Agent.ACK_TOPOLOGY:
        return dict.fromkeys((ACK_GROUP, "topology.kubernetes.io/gpu-visible"), ",".join(cards))
    notes = {ACK_ALLOCATION: _by_container(ask, cards, 0)}
    if ask.want.share.compute:
        notes[ACK_CORE_ALLOCATION] = _by_container(ask, cards, 1)
    if len(cards) == 1:
        deck = state.cards.decks.get(state.nodes.row(assumed.node), NodeCards())
        notes |= {
            ACK_INDEX: cards[0],
            "ALIYUN_COM_GPU_MEM_POD": str(ask.want.share.memory),
            "ALIYUN_COM_GPU_MEM_DEV": str(deck.size.memory),
            "ALIYUN_COM_GPU_MEM_ASSIGNED": "false",
            "ALIYUN_COM_GPU_MEM_ASSUME_TIME": str(time.time_ns()),
        }
    return notes


async def prepare(api: Api, state: ClusterState, assumed: Reservation) -> bool:
    """Return whether it is this pod's turn with its node's device plugin.

    The plugin tells pods of one size apart only by their order, so each waits until those before it are bound."""
    rivals = _rivals(state, assumed)
    if not rivals:
        return True
    since, until = _FIRST_SINCE.setdefault(state, {}), now() + _LONGEST_TURN
    for settled in [each for each in since if state.reservations.assumed.get(each.uid) != each]:
        del since[settled]
    for rival in rivals:
        while _is_pending(state, rival) and now() < since.setdefault(rival, now()) + PATIENCE:
            if now() > until:
                return False
            await asyncio.sleep(_POLL)
    return True


def _rivals(state: ClusterState, assumed: Reservation) -> list[Reservation]:
    """Return the reservations before this one in the ledger that its node's plugin could mistake it for.

    Under ACK those are for as much memory on other cards. Under Volcano they are all that have cards."""
    memory, cards, rivals = dict(assumed.requests).get(ACK_MEMORY), _cards(assumed), []
    in_order = vgpu.agent_of(state, assumed) is Agent.VOLCANO
    for other in state.reservations.assumed.values() if memory or in_order else ():
        if other.uid == assumed.uid:
            break
        is_alike = _cards(other) if in_order else (ACK_MEMORY, memory) in other.requests and _cards(other) != cards
        if other.node == assumed.node and is_alike:
            rivals.append(other)
    return rivals


def _is_pending(state: ClusterState, assumed: Reservation) -> bool:
    return state.reservations.assumed.get(assumed.uid) == assumed and assumed.uid not in state.reservations.outdated


def _parts(assumed: Reservation) -> _Parts:
    return next((each.parts for each in assumed.allocations if each.kind == KIND), ())


def _cards(assumed: Reservation) -> list[int]:
    return [card for card, _, _ in _parts(assumed)]


def _by_container(ask: CardAsk, cards: list[str], part: int) -> str:
    return _json({str(at): dict.fromkeys(cards, share[part]) for at, share in ask.containers if share[part]})


def _for_koordlet(state: ClusterState, node: str, parts: _Parts) -> list[object]:
    size = max((each.memory for each in state.cards.inventories(node)), default=0)
    listed: list[object] = []
    for card, memory, compute in parts:
        amounts = {KOORDINATOR_CORE: compute, KOORDINATOR_RATIO: memory, KOORDINATOR_MEMORY: size * memory // 100}
        listed.append({"minor": card, "resources": {name: str(each) for name, each in amounts.items() if each}})
    return listed


def _json(value: object) -> str:
    return orjson.dumps(value).decode()
