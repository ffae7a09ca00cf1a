"""Cards and CPUs that were cleared for one job, when the pods of an admitted workload come."""

from tests.support.bench import Bench
from tests.support.bench_objects import node
from tests.support.bench_queues import assigned, kueue, pod_set, workload
from tests.support.hardware import MEM, PIN, container, pinned, share, sharing, zones


class TestAnAdmittedWorkloadsPodSpares:
    def test_a_card_that_is_being_cleared(self):
        bench = Bench(sharing(), share("x", 9, card=0), share("fixed", 8, card=1, priority=9))
        bench.apply(kueue("q", {"any": {"cpu": 99, MEM: 99}}), workload("w", 1, ours=True, more={MEM: 6})).run()
        bench.lingering = {"x"}
        assert (bench.apply(share("p", 16, priority=5)).run(), bench.evicted) == ({}, ["x"])
        assert bench.apply(assigned("w-0", "w", 1, more={MEM: 6})).run() == {"w-0": "a"}
        assert bench.delete("x").run() == {"p": "a"}

    def test_a_zone_that_is_being_cleared(self):
        template = pod_set(0, ours=True, containers=[container(cpu=2)])
        member = assigned("w-0", "w", 0, containers=[container(cpu=2)])
        template["template"]["metadata"]["annotations"] = PIN
        member["metadata"]["annotations"] |= PIN
        bench = Bench(node("a", 99), zones("a", 8, 8), pinned("fixed", 4, priority=9), pinned("x", 6), kueue("q", 99))
        bench.run()
        bench.apply(workload("w", 0, sets=[template])).run()
        bench.lingering = {"x"}
        assert (bench.apply(pinned("p", 8, priority=5)).run(), bench.evicted) == ({}, ["x"])
        assert bench.apply(member).run() == {"w-0": "a"}
        assert bench.delete("x").run() == {"p": "a"}
