"""Gangs after their first start: replacements, partners that end, and names that are used again."""

import pytest

from cache.state.jobs.quorum import Quorum
from tests.support.bench import Bench
from tests.support.bench_objects import claim, gang, group, members, node, pod, storage_class, volume

BOTH = ["ns/g", "ns/h"]
POLICIES = [None, "waiting-running-succeed", "once-satisfied"]


def of_job(uid, pods):
    for each in pods:
        each["metadata"]["ownerReferences"] = [{"uid": uid, "controller": True}]
    return pods


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("fate", ["Succeeded", "Failed"])
def test_the_finished_pods_of_another_job_do_not_count(policy, fate):
    bench = Bench(node("n", 2), of_job("first", gang("g", 2, policy=policy)))
    assert len(bench.run()) == 2
    bench.finish("g-0", "g-1", phase=fate).apply(pod("filler", on="n"))
    assert bench.apply(of_job("second", gang("g", 2, first=2, policy=policy))).run() == {}
    assert sorted(bench.delete("filler").run()) == ["g-2", "g-3"]


@pytest.mark.parametrize("policy", POLICIES)
def test_the_last_pod_of_a_job_starts_on_its_own(policy):
    bench = Bench(node("n", 2), of_job("job", gang("g", 2, policy=policy)))
    bench.run()
    bench.finish("g-0").finish("g-1", phase="Failed")
    assert bench.apply(of_job("job", gang("g", 2, 1, first=2, policy=policy))).run() == {"g-2": "n"}


def test_a_pod_that_failed_without_a_node_does_not_satisfy_its_gang():
    bench = Bench(node("n", 1), gang("g", 3, policy="once-satisfied"))
    assert bench.finish("g-0", phase="Failed").run() == {}


@pytest.mark.parametrize("end", [Bench.finish, Bench.delete])
def test_a_replacement_does_not_wait_for_a_partner_that_has_ended(end):
    bench = Bench(node("n"), gang("g", 1, together=BOTH), gang("h", 2, together=BOTH))
    assert len(bench.run()) == 3
    end(bench, "g-0").delete("h-1")
    assert bench.apply(gang("h", 2, 1, first=2, together=BOTH)).run() == {"h-2": "n"}


def test_a_replacement_that_cannot_bind_puts_no_running_member_at_risk():
    bench = Bench(node("n"), gang("g", 4))
    bench.run()
    first, _ = bench.delete("g-2", "g-3").apply(gang("g", 4, 2, first=4)).decide()
    bench.bind(first)
    quorum = Quorum(bench.state.gangs, bench.job_key("g-0"))
    assert quorum.gaps
    assert not quorum.stranded


@pytest.mark.parametrize(
    ("launcher", "workers"), [({}, {}), ({"ports": [{"hostPort": 22}]}, {}), ({}, {"claims": ["data"]})]
)
def test_a_tight_mix_is_found_with_a_port_or_a_shared_volume(launcher, workers):
    nodes = [node(f"n{cpus}-{i}", cpus) for cpus in (7, 6, 4) for i in range(4)]
    data = [volume("pv"), claim("data", to="pv", modes=["ReadWriteMany"])]
    pods = [
        members("g", "big", 12, cpu=3, **workers),
        members("g", "small", 16, cpu=2, **workers),
        members("g", "launcher", 1, cpu=0, **launcher),
    ]
    assert len(Bench(nodes, data, group("g", 29), pods).run()) == 29


def test_a_pod_with_a_bound_volume_is_not_woken_by_the_other_volumes_of_its_class():
    bench = Bench(node("a", 1), node("b", 9), storage_class(), volume("pv", on="a"), claim(to="pv"))
    assert bench.apply(pod(cpu=2, claims=["data"])).run() == {}
    before = bench.evaluations
    assert bench.apply(volume("another")).run() == {}
    assert bench.evaluations == before


def test_a_spare_that_never_bound_does_not_make_a_later_failure_a_broken_start():
    bench = Bench(node("n"), gang("g", 2, 3))
    bench.bind(*bench.decide()[:2])
    bench.finish("g-0", phase="Failed").restart()
    assert not Quorum(bench.state.gangs, bench.job_key("g-1")).stranded
