from tests.support.bench import Bench
from tests.support.bench_objects import node
from tests.support.bench_queues import kueue, workload


def test_a_job_that_waits_for_its_victim_takes_quota_that_other_work_frees():
    bench = Bench(node("n", 100), kueue("q", 4, within="LowerPriority"), workload("old", 2), workload("new", 2))
    bench.run()
    bench.lingering = {"new"}
    assert (bench.apply(workload("high", 2, priority=9)).run(), bench.evicted) == ({}, ["new"])
    assert bench.wait(1).delete("old", kind="Workload").run() == {"high": "ClusterQueue/q"}
