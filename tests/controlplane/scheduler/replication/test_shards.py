from collections import Counter

from controlplane.scheduler.replication.shards import owner

SHARDS = [f"team-{number}" for number in range(900)]


def test_a_join_or_a_leave_moves_only_that_replicas_share():
    for shard in SHARDS:
        assert owner(shard, ("a", "b", "c")) in ("b", owner(shard, ("c", "a")))


def test_shares_are_about_even():
    assert min(Counter(owner(shard, ("a", "b", "c")) for shard in SHARDS).values()) > 250


def test_without_replicas_there_is_no_owner():
    assert owner("team", ()) is None
