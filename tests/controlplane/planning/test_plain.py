"""The short way for plain pods gives what a trial gives."""

from random import Random

import pytest

from controlplane.planning import place, plan
from tests.support.bench import Bench
from tests.support.bench_objects import gang, node, pod
from tests.support.bench_queues import queued, volcano


def placements(seed):
    rng = Random(seed)

    def some_node(number):
        return node(f"n{number}", rng.choice([4, 8, 16]), rng.choice([0, 0, 4, 8]), labels={"pool": rng.choice("ab")})

    def some_job(name):
        parts = {"cpu": rng.choice([1, 3]), "gpu": rng.choice([0, 1])}
        parts |= rng.choice([{}, {"nodeSelector": {"pool": "a"}}])
        size = rng.choice([2, 5, 40])
        return rng.choice([pod(name, **parts), queued(name, queue="q", **parts), gang(name, size // 2, size, **parts)])

    placement = rng.choice(["binpack", "spread"])
    bench, found = Bench(list(map(some_node, range(40))), volcano("q", capability=9), placement=placement), []
    for number in range(40):
        if rng.random() < 0.1:
            bench.apply(some_node(rng.randrange(70)))
        running = sorted(bench.running)
        bench.delete(*rng.sample(running, min(len(running), rng.choice([0, 1, 3, 30]))))
        found.append(bench.apply(some_job(f"j{number}")).run())
    return found


@pytest.mark.parametrize("seed", range(6))
def test_pods_go_to_the_same_nodes_as_without_it(seed, monkeypatch):
    short = placements(seed)
    for module in (place, plan):
        monkeypatch.setattr(module, "place_plain", lambda *_: None)
    assert sum(map(len, short)) > 50 and short == placements(seed)
