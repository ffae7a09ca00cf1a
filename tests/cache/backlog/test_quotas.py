from cache.state.quota.account import Account
from tests.support.bench import Bench
from tests.support.bench_objects import node
from tests.support.bench_queues import queued, volcano


def test_freed_quota_is_not_tested_against_queues_that_are_at_their_own_ceiling(monkeypatch):
    teams = [f"team{number}" for number in range(20)]
    full = [[volcano(team, capability=1), queued(f"{team}-a", 1, team), queued(f"{team}-b", 1, team)] for team in teams]
    bench = Bench(node("n", 100), volcano("other"), full, queued("first", 1, "other"), queued("second", 1, "other"))
    bench.run()
    bench.delete("first").run()
    asked, bottleneck = set(), Account.bottleneck
    monkeypatch.setattr(Account, "bottleneck", lambda self, *a, **k: asked.add(self) or bottleneck(self, *a, **k))
    assert (bench.delete("second").run(), asked) == ({}, set())
    assert bench.delete("team3-a").run() == {"team3-b": "n"}


def test_a_wait_follows_its_limit_from_the_queue_to_the_parent():
    tree = (
        volcano("all", capability=3),
        volcano("a", parent="all", capability=2),
        volcano("b", parent="all", deserved=0),
    )
    bench = Bench(node("n", 100), tree, queued("a1", 2, "a"), queued("b1", 1, "b"))
    bench.run()
    assert bench.apply(queued("waits", 2, "a")).run() == {}
    assert bench.delete("b1").run() == {}
    assert bench.delete("a1").apply(queued("b2", 3, "b", on="n")).run() == {}
    assert bench.delete("b2").run() == {"waits": "n"}
