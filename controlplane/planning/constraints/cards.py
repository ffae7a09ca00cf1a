"""Chooses single GPU cards, whole or shared."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cache.model.allocation import Allocations
from cache.model.cards import KIND, WHOLE, Agent, CardAsk, CardRequest, NodeCards, card_request_of
from cache.model.decision import Cause, Reason
from cache.model.job import PodSet
from cache.model.wiring import NO_WIRING
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts
from controlplane.planning.constraints.filter import Filter
from controlplane.planning.constraints.reserved import reserved_allocations

_UNITS = {Agent.ACK_SHARING: " gpu-mem", Agent.VOLCANO: " MiB", Agent.HAMI: " MiB"}


def concerns(state: ClusterState, pod_set: PodSet) -> bool:
    shape = pod_set.shape
    if (ask := shape.ask(CardAsk)) and not ask.want.anywhere:
        return True
    return bool(state.cards.choosing and card_request_of(shape))


def filters(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    if want := card_request_of(pod_set.shape):
        slots = state.cards.book.slots(want, state.search_budget)
        yield Filter(slots > 0, Cause(Reason.CARDS, _shortage(want)), (state.cards.book.hint(want),), slots=slots)


def allocate(state: ClusterState, pod_set: PodSet, row: int) -> Allocations:
    want, vacancy = card_request_of(pod_set.shape), state.cards.book.vacancy(row)
    assert want
    if reserved := reserved_allocations(state, pod_set, row, KIND):
        vacancy = vacancy.sparing(want, reserved)
    deck, choices = vacancy.space, vacancy.choices(want)
    chosen = next(choices)
    if want.cards == 1 and deck.resolved(want).share != deck.size and not deck.order and (others := list(choices)):
        candidates = [chosen, *others]
        state.cards.fragments.learn(state.pods.values())
        chosen = candidates[state.cards.fragments.best(pod_set.shape, row, [deck.less(each) for each in candidates])]
    return (chosen,) if chosen.parts else ()


def preference(state: ClusterState, pod_set: PodSet) -> Iterator[Amounts]:
    """Prefer the nodes whose best free set of cards has the faster links."""
    if state.cards.decks and (want := card_request_of(pod_set.shape)) and want.cards > 1:
        yield state.cards.book.measure(_link_class, want)


def fragmentation(state: ClusterState, pod_set: PodSet, rows: NDArray[np.intp]) -> NDArray[np.float64] | None:
    """Return by how many cards the pod would make each of these nodes less useful to the cluster's usual pods."""
    fragments = state.cards.fragments
    return fragments.losses(pod_set.shape, rows) if state.cards.decks and fragments.learn(state.pods.values()) else None


def _link_class(deck: NodeCards, want: CardRequest) -> int:
    """Return the best free set's speed as a power of two, since links of one kind measure a little differently."""
    best = None if deck.wiring == NO_WIRING else next(deck.choices(want), None)
    return deck.wiring.strength(tuple(card for card, *_ in best.parts)).bit_length() if best else 0


def _shortage(want: CardRequest) -> str:
    memory, compute = want.share
    if want.share == WHOLE and (want.in_percent or want.agent not in _UNITS):
        return "no healthy GPU is idle" if want.cards == 1 else f"no allowed set of {want.cards} healthy GPUs is idle"
    unit = "% of its memory" if want.in_percent else _UNITS.get(want.agent, "% of its memory")
    parts = [f"{memory}{unit}"] * bool(memory)
    share = " and ".join(parts + [f"{compute}% of its compute"] * bool(compute))
    return f"no single GPU has {share} free" if want.cards == 1 else f"fewer than {want.cards} GPUs have {share} free"
