"""Room that another scheduler has nominated a pod for, or is binding a pod into."""

import pytest

from cache.model.reservation import assume
from tests.support.bench import Bench
from tests.support.bench_objects import node, pod


def nominee(**spec):
    return pod("theirs", 4, schedulerName="default-scheduler", **spec) | {"status": {"nominatedNodeName": "n"}}


@pytest.mark.parametrize(("priority", "started"), [(4, {}), (5, {}), (6, {"p": "n"})])
def test_only_a_higher_priority_takes_the_room_of_a_nominated_pod(priority, started):
    assert Bench(node("n"), pod(priority=priority), nominee(priority=5)).run() == started


@pytest.mark.parametrize(
    "end",
    [
        lambda bench: bench.delete("theirs"),
        lambda bench: bench.terminate("theirs"),
        lambda bench: bench.patch("theirs", status={"nominatedNodeName": ""}),
        lambda bench: bench.patch("theirs", spec={"nodeName": "elsewhere"}),
    ],
)
def test_the_room_is_free_again_when_the_nomination_ends(end):
    bench = Bench(node("n"), nominee(), pod())
    assert bench.run() == {}
    assert end(bench).run() == {"p": "n"}
    assert not bench.state.reservations.by_job


def test_a_preemptor_keeps_the_room_that_it_cleared_from_a_lower_nomination():
    bench = Bench(node("n"), pod("victim", 4, on="n"), pod("urgent", 4, priority=9))
    bench.decide()
    assert bench.hold("urgent").victims
    bench.apply(nominee(priority=5)).decide()
    assert bench.delete("victim").run() == {"urgent": "n"}


def test_a_claim_for_another_schedulers_bind_outlasts_changes_to_its_pod_and_yields_to_a_later_one():
    bench = Bench(node("n"), node("m"), pod("theirs", 4, schedulerName="default-scheduler"))
    [theirs] = bench.state.pods.values()
    claim = assume(theirs.uid, "ns", "theirs", theirs.version, "n", theirs.shape.requests, "peer", expires=10)
    bench.state.reservations.put(claim)
    bench.state.reservations.put(claim._replace(nodes=(claim.nodes[0]._replace(node="m"),), expires=11))
    bench.state.reservations.put(claim)
    bench.patch("theirs", metadata={"labels": {"edited": "yes"}})
    assert not bench.state.reservations.outdated
    assert bench.apply(pod("a", 4), pod("b", 4)).run() == {"a": "n"}
