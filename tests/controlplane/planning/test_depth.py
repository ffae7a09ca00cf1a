"""Objects that would take more calls than Python allows, if each of their parts took one."""

from tests.support.bench import Bench
from tests.support.bench_queues import cohort, flavor, kueue, pod_set, workload


def test_a_workload_with_a_thousand_choices_of_flavor_is_admitted():
    names = [f"example.com/r{number}" for number in range(60)]
    groups = [
        {"coveredResources": [name], "flavors": [{"name": f"f{i}", "resources": [{"name": name, "nominalQuota": 18}]}]}
        for i, name in enumerate(names)
    ]
    sets = [pod_set(0, name=f"set{number}") for number in range(18)]
    for each in sets:
        each["template"]["spec"]["containers"][0]["resources"] = {"requests": dict.fromkeys(names, 1)}
    bench = Bench([[flavor(f"f{i}") for i in range(60)], kueue("q", 1, resourceGroups=groups)])
    assert list(bench.apply(workload("w", 0, sets=sets)).run()) == ["w"]


def test_a_chain_of_cohorts_that_is_too_long_stops_only_its_own_queues():
    chain = [cohort(f"c{number}", parent=f"c{number + 1}") for number in range(1200)]
    bench = Bench([chain, kueue("deep", 1, cohort="c0"), kueue("q", 1)])
    assert list(bench.apply(workload("stuck", 1, "deep"), workload("w", 1)).run()) == ["w"]
