"""The order in which pods that share GPUs are bound."""

import pytest

from controlplane.kube.writers import cards
from tests.support.bench import Bench
from tests.support.hardware import share, sharing


@pytest.fixture(autouse=True)
def _one_look(monkeypatch):
    monkeypatch.setattr(cards, "_LONGEST_TURN", -1)


async def ready(bench):
    return [
        assumed.name
        for assumed in bench.state.reservations.assumed.values()
        if await cards.prepare(None, bench.state, assumed)
    ]


def decided():
    """p and q share card 0, and r has card 1."""
    bench = Bench(sharing(), [share(name, 8) for name in "pqr"], share("smaller", 7))
    return bench, bench.decide()


async def test_a_pod_waits_for_those_of_its_size_on_other_cards():
    bench, (p, q, *_) = decided()
    assert await ready(bench) == ["p", "q", "smaller"]
    assert await ready(bench.bind(p)) == ["q", "smaller"]
    assert await ready(bench.bind(q)) == ["r", "smaller"]


async def test_not_for_a_reservation_that_can_no_longer_bind():
    bench, _ = decided()
    assert "r" in await ready(bench.delete("p").patch("q", metadata={"labels": {"changed": "yes"}}))


async def test_a_bind_that_is_stuck_delays_nobody_for_long(monkeypatch):
    bench, (_, q, *_) = decided()
    monkeypatch.setattr(cards, "now", lambda: 0)
    assert "r" not in await ready(bench.bind(q))
    monkeypatch.setattr(cards, "now", lambda: cards.PATIENCE)
    assert "r" in await ready(bench)
