"""What the history says of a pod's end."""

import pytest

from controlplane.accounting.records import job_record, unfinished_ids
from controlplane.runtime.steps import at_once
from tests.support.bench import Bench
from tests.support.bench_objects import gang, node, pod

DISRUPTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}
STEPS = {
    "disrupt": lambda bench: bench.patch("p", status=DISRUPTED),
    "terminate": lambda bench: bench.terminate("p"),
    "fail": lambda bench: bench.finish("p", phase="Failed"),
    "fail-disrupted": lambda bench: bench.patch("p", status=DISRUPTED | {"phase": "Failed"}),
    "succeed": lambda bench: bench.finish("p"),
    "delete": lambda bench: bench.delete("p"),
}


def recording(*pods):
    bench, records = Bench(node("n"), *pods), []
    bench.state.on_finished.append(lambda last, final: records.append(job_record(bench.state, last, final)))
    return bench, records


@pytest.mark.parametrize(
    ("steps", "outcome"),
    [
        ("succeed", "succeeded"),
        ("fail", "failed"),
        ("delete", "deleted"),
        ("terminate fail", "deleted"),
        ("disrupt terminate delete", "evicted"),
        ("disrupt terminate fail", "evicted"),
        ("fail-disrupted", "evicted"),
        ("disrupt succeed", "succeeded"),
    ],
)
def test_the_outcome_tells_who_ended_it(steps, outcome):
    bench, records = recording(pod("p", on="n"))
    for step in steps.split():
        STEPS[step](bench)
    assert [(each.outcome, each.evictions) for each in records] == [(outcome, outcome == "evicted")]


@pytest.mark.parametrize("fails_first", [False, True])
def test_a_gang_that_is_evicted_whole_is_evicted_once(fails_first):
    bench, records = recording(*gang("g", 3, on="n"))
    for name in (names := ("g-0", "g-1", "g-2")):
        bench.patch(name, status=DISRUPTED)
        bench.terminate(name)
    for name in names:
        bench.finish(name, phase="Failed") if fails_first else bench.delete(name)
    assert [(each.outcome, each.evictions) for each in records] == [("evicted", 0), ("evicted", 0), ("evicted", 1)]


def test_a_job_is_finished_once_its_last_pod_is():
    bench, records = recording(*gang("g", 2, on="n"), pod("p", on="n"))
    bench.finish("g-0")
    bench.finish("p")
    assert at_once(unfinished_ids(bench.state)) == {records[0].id}
    bench.finish("g-1")
    assert not at_once(unfinished_ids(bench.state))
