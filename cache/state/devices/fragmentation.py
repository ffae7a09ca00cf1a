"""How much of a node's GPUs the cluster's usual pods could use, and how much less after one more pod.

The usual pods are learnt from those that exist, running or waiting. A node is worth a blend of two figures, each
averaged over them: the free GPU on cards that one such pod could use, as in Weng et al.'s fragmentation gradient
descent, and the GPU that such pods would fill if only they came. The second sees CPU and memory running out early.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache.model.cards import NOTHING, UNLIMITED, Agent, CardRequest, CardShare, NodeCards, card_request_of
from cache.model.pod import Pod
from cache.model.resources import CPU, MEMORY
from cache.model.shape import NodeRule, Shape
from cache.state.devices.node_allocations import NodeAllocations
from cache.state.nodes.table import Amounts, NodeTable

Worths = NDArray[np.float64]

LEAST_PODS = 32
"""Fewer pods say too little about the next one."""
_MOST_SIZES = 48  # Each has a bit in an int64.
_WEIGHT_OF_FILLING = 0.1
_MOST_PLACEMENTS_PER_COUNT = 2048
_CACHED_SIZES = 256


class _Size(NamedTuple):
    cpu: int
    memory: int
    want: CardRequest | None


class _States(NamedTuple):
    """Nodes as they are or might be. The first axis of each array runs over them."""

    host: Amounts
    """Free cpu and memory."""
    cards: Amounts
    """Free memory and compute of each card."""
    card_size: Amounts
    admitted: Amounts
    """A bit for each usual size that may use the node."""

    def taken(self, indexes: NDArray[np.intp]) -> "_States":
        return _States(*(each[indexes] for each in self))


class _Mix:
    """The usual sizes, as arrays. The weights of those that one agent serves add up to 1."""

    def __init__(self, counts: Counter[tuple[int, int, CardRequest, NodeRule]]) -> None:
        usual = counts.most_common(_MOST_SIZES)
        totals = {agent: sum(pods for (_, _, want, _), pods in usual if want.agent is agent) for agent in Agent}
        self.places = tuple((want.agent, rule) for (_, _, want, rule), _ in usual)
        self._weights = np.array([pods / totals[want.agent] for (_, _, want, _), pods in usual])
        figures = [(cpu, memory, min(want.cards, UNLIMITED), *want.share) for (cpu, memory, want, _), _ in usual]
        table = np.array(figures, np.float64)
        self._host, self._cards, self._filled = _inverse(table[:, :2].T), table[:, 2], table[:, 2] * table[:, 3]
        shares, self._share_of = np.unique(table[:, 3:], axis=0, return_inverse=True)
        self._shares = _inverse(shares.T)

    def worth(self, states: _States) -> Worths:
        """Return the worth of each state, in cards."""
        on_card = _times(states.cards, self._shares)
        fits = on_card > 0
        on_cards = np.floor(on_card.sum(axis=1)[:, self._share_of] / self._cards)
        pods = np.minimum(on_cards, _times(states.host, self._host))
        pods *= fits.sum(axis=1)[:, self._share_of] >= self._cards
        pods *= (states.admitted[:, None] >> np.arange(len(self.places))) & 1
        usable = np.einsum("nc,ncs->ns", states.cards[:, :, 0].astype(np.float64), fits)[:, self._share_of] * (pods > 0)
        blend = (1 - _WEIGHT_OF_FILLING) * usable + _WEIGHT_OF_FILLING * pods * self._filled
        worth: Worths = (blend * self._weights).sum(axis=1) / states.card_size
        return worth


class _Losses:
    """For one size: the loss on each row, and the stamp and the free cpu and memory for which it holds."""

    def __init__(self, rows: int) -> None:
        self.losses, self.basis = np.zeros(rows), np.zeros((rows, 3), np.int64)


class Fragmentation:
    def __init__(self, nodes: NodeTable, allocations: NodeAllocations[NodeCards, CardRequest]) -> None:
        self._nodes, self._allocations = nodes, allocations
        self.least_pods: float = LEAST_PODS
        self._mix: _Mix | None = None
        self._until_recount = 0
        self._admitted = np.zeros(0, np.int64)
        self._admitted_as_of: object = None
        self._losses = lru_cache(_CACHED_SIZES)(lambda _: _Losses(nodes.size))

    def learn(self, pods: Collection[Pod]) -> bool:
        """Learn the usual sizes from these pods, and return whether enough is known.

        Call it for each placement. The pods are counted anew so seldom that each placement pays for a few."""
        self._until_recount -= 1
        if self._until_recount < 0:
            self._until_recount = min(len(pods) // 4, _MOST_PLACEMENTS_PER_COUNT)
            counts = Counter[tuple[int, int, CardRequest, NodeRule]]()
            for shape, count in Counter(pod.shape for pod in pods if not pod.finished).items():
                cpu, memory, want = _size_of(shape)
                if want and not want.in_percent:
                    counts[cpu, memory, want, shape.rule] += count
            self._mix = _Mix(counts) if counts.total() >= self.least_pods else None
        return self._mix is not None

    def losses(self, shape: Shape, rows: NDArray[np.intp]) -> Worths:
        """Return the worth that each of these nodes loses if the pod, which fits them all, takes its best card."""
        self._follow_nodes()
        size = _size_of(shape)
        known = self._losses(size)
        basis = np.column_stack([self._allocations.stamps[rows], self._host(rows)])
        changed = (basis != known.basis[rows]).any(axis=1)
        if changed.any():
            stale = rows[changed]
            known.basis[stale], known.losses[stale] = basis[changed], self._least_losses(size, stale)
        losses: Worths = known.losses[rows]
        return losses

    def best(self, shape: Shape, row: int, outcomes: Sequence[NodeCards]) -> int:
        """Return which of the ways to put the pod on this node leaves it worth most, the first among equals."""
        if self._mix is None:
            return 0
        self._follow_nodes()
        states = self._states(np.full(len(outcomes), row), outcomes)
        return int(self._mix.worth(states._replace(host=states.host - _size_of(shape)[:2])).round(9).argmax())

    def _least_losses(self, size: _Size, rows: NDArray[np.intp]) -> Worths:
        assert self._mix
        # Most nodes of a large cluster are like others, being idle or full.
        vacancies = [self._allocations.vacancy(row) for row in rows.tolist()]
        keys = zip(vacancies, *self._host(rows).T.tolist(), self._admitted[rows].tolist(), strict=True)
        first: dict[object, int] = {}
        distinct, like = np.unique([first.setdefault(key, at) for at, key in enumerate(keys)], return_inverse=True)
        decks = [vacancies[at].space for at in distinct.tolist()]
        before = self._states(rows[distinct], decks)
        origins, after = _outcomes(before, decks, size)
        best = np.zeros(len(decks))
        np.maximum.at(best, origins, self._mix.worth(after))
        losses: Worths = (self._mix.worth(before) - best).round(9)[like]
        return losses

    def _states(self, rows: NDArray[np.intp], decks: Sequence[NodeCards]) -> _States:
        width = max(1, *(len(deck.free) for deck in decks))
        padded = [each for deck in decks for card in deck.free + (NOTHING,) * (width - len(deck.free)) for each in card]
        sizes = np.array([max(1, deck.size.memory) for deck in decks])
        assert self._mix
        served = {
            agent: sum(1 << bit for bit, (its, _) in enumerate(self._mix.places) if its is agent)
            for agent in {deck.agent for deck in decks}
        }
        admitted = self._admitted[rows] & np.array([served[deck.agent] for deck in decks])
        return _States(self._host(rows), np.array(padded, np.int64).reshape(-1, width, 2), sizes, admitted)

    def _host(self, rows: NDArray[np.intp]) -> Amounts:
        free = self._nodes.free
        return np.column_stack([free[name][rows] if name in free else np.zeros_like(rows) for name in (CPU, MEMORY)])

    def _follow_nodes(self) -> None:
        assert self._mix
        traits = self._nodes.traits
        if self._admitted_as_of != (self._mix, traits.version):
            self._admitted_as_of = self._mix, traits.version
            bits = [traits.usable(rule).astype(np.int64) << bit for bit, (_, rule) in enumerate(self._mix.places)]
            self._admitted = np.sum(bits, axis=0)
            self._losses.cache_clear()


def _size_of(shape: Shape) -> _Size:
    requests = dict(shape.requests)
    return _Size(requests.get(CPU, 0), requests.get(MEMORY, 0), card_request_of(shape))


def _outcomes(before: _States, decks: Sequence[NodeCards], size: _Size) -> tuple[NDArray[np.intp], _States]:
    """Return each way to put the pod on each node, with the index of that node."""
    want, nodes = size.want, np.arange(len(decks))
    share = np.array(want.share if want else CardShare(0, 0))
    spreads = np.array([deck.order == "spread" for deck in decks])
    # Cards in the order in which the node fills them.
    order = np.argsort(before.cards[:, :, 0] * np.where(spreads, -1, 1)[:, None], axis=1, kind="stable")
    cards = before.cards[nodes[:, None], order]
    fits = (cards >= share).all(axis=2)
    chosen = fits & (fits.cumsum(axis=1) <= (want.cards if want else 0))
    origins = nodes
    if want and want.cards == 1:
        others = fits & ~chosen & np.array([not deck.order for deck in decks])[:, None]
        others[:, 1:] &= (cards[:, 1:] != cards[:, :-1]).any(axis=2)
        more, card = others.nonzero()
        origins = np.concatenate([nodes, more])
        chosen = np.concatenate([chosen, np.eye(cards.shape[1], dtype=np.bool_)[card]])
    after = before.taken(origins)
    return origins, after._replace(host=after.host - size[:2], cards=cards[origins] - chosen[:, :, None] * share)


def _inverse(amounts: Worths) -> Worths:
    """Return a hair more than 1 / amount, so that an exact fit is not rounded away.

    It is 0 for what is not asked for."""
    inverse: Worths = np.divide(1 + 1e-12, amounts, out=np.zeros_like(amounts), where=amounts > 0)
    return inverse


def _times(free: Amounts, inverses: Worths) -> Worths:
    """Return how often each size fits in each pair of free amounts. The sizes make the last axis."""
    first, second = (free[..., at, None] * inverses[at] + UNLIMITED * (inverses[at] == 0) for at in (0, 1))
    times: Worths = np.floor(np.minimum(first, second))
    return times
