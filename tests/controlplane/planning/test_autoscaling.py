"""Admission where nodes may be yet to come."""

import pytest

from cache.model.decision import Reason
from tests.support.bench import Bench
from tests.support.bench_objects import node, pod
from tests.support.bench_queues import KUEUE, assigned, custom, flavor, kueue, workload

REMEDY = "annotate it rouse.scheduler/autoscaled=true"
POOL = {"pool": "x"}


def waiting(*objects, notes=None, quota=8, **spec):
    pool = flavor("pool", notes, nodeLabels=POOL, **spec)
    bench = Bench(objects, pool, kueue("q", {"pool": quota}), workload("w", 4, ours=True))
    assert "w" not in bench.run()
    return bench


@pytest.mark.parametrize("nodes", [[], [node("other")], [node("small", 2, labels=POOL)]])
def test_a_pool_without_the_nodes_names_the_remedy_and_admits_once_an_autoscaler_runs(nodes):
    bench = waiting(nodes)
    assert REMEDY in bench.why("w").message and bench.why("w").reason is not Reason.NO_FLAVOR
    bench.state.queues.put_autoscaler(True)
    assert list(bench.run()) == ["w"]
    bench.state.queues.put_autoscaler(False)
    assert bench.apply(workload("later", 4, ours=True)).run() == {}


def test_the_remedy_is_not_named_where_it_would_not_help_or_is_not_needed():
    assert REMEDY not in waiting(quota=2).why("w").message
    busy = waiting(node("a", 4, labels=POOL), workload("first", 4, priority=1, ours=True))
    assert REMEDY not in busy.why("w").message


def test_a_fixed_pool_and_a_topology_flavor_need_their_nodes_beside_an_autoscaler():
    racks = custom(KUEUE, "Topology", "racks", levels=[{"nodeLabel": "rack"}])
    fixed = waiting(notes={"rouse.scheduler/autoscaled": "false"})
    for bench in (fixed, waiting(racks, topologyName="racks")):
        bench.state.queues.put_autoscaler(True)
        assert bench.run() == {}
    assert REMEDY not in fixed.why("w").message


class TestNodesThatWereAssignedOutsideTheLedger:
    """As a provisioning check writes them, on a node that was given away at the same moment."""

    def twice_assigned(self):
        bench = Bench(node("a", 4), kueue("q", 99), workload("w", 4, ours=True))
        assert list(bench.run()) == ["w"]
        return bench.apply(workload("v", 4, ours=True) | {"status": bench.get("w", "Workload")["status"]})

    def test_a_pod_that_got_there_first_only_delays_the_job(self):
        bench = Bench(node("a", 4), kueue("q", 99), workload("w", 4, ours=True))
        bench.run()
        assert bench.apply(pod("quick", 4, nodeName="a"), assigned("w-0", "w", 4)).run() == {}
        assert bench.finish("quick").run() == {"w-0": "a"}

    def test_of_two_jobs_on_one_node_one_starts_and_the_other_takes_any_room(self):
        bench = self.twice_assigned().apply(assigned("w-0", "w", 4), assigned("v-0", "v", 4))
        assert list((bench.run() | bench.wait(301).run()).values()) == ["a"]
        assert list(bench.apply(node("b", 4)).run().values()) == ["b"]
