"""Cards and NUMA nodes, as pods, workloads and reports come and go."""

import json

import pytest

from cache.model.decision import Reason
from tests.support.bench import Bench, stamp
from tests.support.bench_objects import GPU, far, gang, node, pod, term
from tests.support.bench_queues import assigned, kueue, workload
from tests.support.hardware import (
    MEM,
    PIN,
    STATUS,
    WHOLE,
    container,
    device,
    guaranteed,
    notes_of,
    share,
    sharing,
    zones,
)

ONE_ZONE = '{"numaTopologyPolicy": "SingleNUMANode"}'
RUNNING = {"phase": "Running"}


def machine(gpu=0):
    return node("a", 99, gpu, more={"memory": 99})


def report(used):
    return zones("a", 8, scope="pod", used=[used])


class TestAGangWakesWhen:
    def test_a_card_can_take_members_of_two_sizes(self):
        members = gang("g", 2, 1, more={MEM: 10}), gang("g", 2, 1, first=1, more={MEM: 6})
        bench = Bench(sharing(), share("crumb", 1, card=0), share("x", 13, card=1), members)
        assert (bench.run(), len(bench.delete("crumb").run())) == ({}, 2)

    def test_a_zone_with_reserved_cpus_has_enough(self):
        members = gang("g", 2, containers=[container(cpu=6)])
        for member in members:
            member["metadata"]["annotations"] |= PIN
        reserved = {"kubelet.koordinator.sh/cpu-manager-policy": {"reservedCPUs": "0-3"}}
        holder = pod("x", 0, on="a", notes={STATUS: '{"cpuset": "4-5"}'}, schedulerName="other")
        bench = Bench(machine(), zones("a", 16, notes=reserved), holder, members)
        assert (bench.run(), len(bench.delete("x").run())) == ({}, 2)


class TestAWorkloadOfPlainGpus:
    def admitted(self, *cluster, gpu, pods):
        bench = Bench(cluster, kueue("q", {"any": {"cpu": 99, GPU: 99}}))
        assert list(bench.apply(workload("w", 1, pods=pods, ours=True, gpu=gpu)).run()) == ["w"]
        bench.restart()
        return bench

    def test_keeps_its_cards(self):
        bench = self.admitted(machine(8), device(failed=[0, 1]), gpu=4, pods=1)
        assert bench.apply(workload("v", 1, ours=True, gpu=4), pod("p", gpu=3)).run() == {}
        assert bench.apply(assigned("w-0", "w", 1, gpu=4)).run() == {"w-0": "a"}

    def test_keeps_its_zones(self):
        bench = self.admitted(machine(8), zones("a", 8, 8, gpus=4, scope="pod"), gpu=3, pods=2)
        assert bench.apply(pod("p", gpu=2)).run() == {}
        assert len(bench.apply([assigned(f"w-{n}", "w", 1, gpu=3) for n in range(2)]).run()) == 2

    def test_is_only_counted_where_nothing_is_published(self):
        bench = self.admitted(machine(8), gpu=3, pods=2)
        claims = bench.apply(pod("p", gpu=2), [assigned(f"w-{n}", "w", 1, gpu=3) for n in range(2)]).decide()
        assert [claim.allocations for claim in claims] == [()] * 3


class TestWhatAReportSaysOfOthers:
    def test_is_not_hidden_by_a_pod_that_starts_later(self):
        bench = Bench(machine(), report(4), guaranteed("x", 4), guaranteed("p", 4))
        assert list(bench.run()) == ["x"]
        assert bench.patch("x", status=RUNNING).run() == {}
        assert bench.apply(report(8)).run() == {}
        assert bench.apply(report(4)).run() == {"p": "a"}

    def test_is_not_hidden_when_a_running_pod_is_charged_anew(self):
        bench = Bench(machine(), report(0), guaranteed("x", 3, app="x"))
        bench.run()
        bench.patch("x", status=RUNNING).apply(report(6), guaranteed("p", 4))
        assert bench.apply(pod("shy", 200, affinity=far(term("x")))).run() == {}

    def test_leaves_out_a_pod_that_is_reported_before_it_is_seen_to_start(self):
        bench = Bench(machine(), report(1), guaranteed("x", 4))
        bench.run()
        assert bench.apply(report(5), guaranteed("big", 4), guaranteed("p", 3)).run() == {}
        assert bench.patch("x", status=RUNNING).run() == {"p": "a"}

    def test_leaves_out_a_pod_that_still_pulls_its_image(self):
        bench = Bench(machine(), report(0), guaranteed("x", 4))
        bench.run()
        bench.patch("x", status={"phase": "Pending", "startTime": stamp(0)}).apply(report(4))
        assert (bench.apply(guaranteed("p", 4, priority=5)).run(), bench.evicted) == ({"p": "a"}, [])


def test_a_confined_pod_may_ask_for_nothing_that_the_zones_list():
    asking = pod("p", 0, more={"memory": 1}, notes={"scheduling.alibabacloud.com/numa-topology-spec": ONE_ZONE})
    assert Bench(machine(), zones("a", 8), asking).run() == {"p": "a"}


def test_koordinators_spelling_of_one_numa_node_is_honoured():
    notes = {"scheduling.koordinator.sh/numa-topology-spec": ONE_ZONE}
    bench = Bench(machine(), zones("a", 4, 8), pod("big", 9, notes=notes), pod("p", 5, notes=notes))
    assert (list(bench.run()), bench.why("big").reason) == (["p"], Reason.NUMA)
    assert json.loads(notes_of(bench, "p")[STATUS])["numaNodeResources"][0]["node"] == 1


def test_a_peer_that_has_not_seen_such_pods_goes_on_and_gives_nothing_twice():
    cluster = sharing("b"), machine(), report(0)
    claims = Bench(cluster, share("x", 10), guaranteed("y", 5)).decide()
    peer = Bench(cluster, share("p", 10), share("q", 10), guaranteed("r", 5))
    for claim in claims:
        peer.state.reservations.put(claim._replace(owner=f"unseen-{claim.name}", version=99))
    assert (len(claims), peer.state.behind_peers) == (2, False)
    assert [claim.name for claim in peer.decide()] == ["p"]


def test_a_policy_without_partitions_closes_no_node():
    honor = {"node.koordinator.sh/gpu-partition-policy": "Honor"}
    bench = Bench(node("a", more={WHOLE: 8}), device(labels=honor), pod("p", more={WHOLE: 2}))
    assert bench.run() == {"p": "a"}


@pytest.mark.parametrize("resource", [GPU, "koordinator.sh/gpu"])
def test_an_unreadable_device_closes_its_node_even_if_no_card_can_be_made_out(resource):
    bench = Bench(node("a", more={resource: 100}), pod("p", more={resource: 1}))
    with pytest.raises(ValueError, match=r"spec\.devices"):
        bench.apply(device() | {"spec": {"devices": "eight"}})
    assert (bench.run(), bench.apply(device()).run()) == ({}, {"p": "a"})
