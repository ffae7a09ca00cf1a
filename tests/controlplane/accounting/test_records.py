"""What the history says of a pod's end."""

import pytest

from controlplane.accounting.records import job_record
from tests.support.bench import Bench
from tests.support.bench_objects import node, pod

DISRUPTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}
STEPS = {
    "disrupt": lambda bench: bench.patch("p", status=DISRUPTED),
    "terminate": lambda bench: bench.terminate("p"),
    "fail": lambda bench: bench.finish("p", phase="Failed"),
    "fail-disrupted": lambda bench: bench.patch("p", status=DISRUPTED | {"phase": "Failed"}),
    "succeed": lambda bench: bench.finish("p"),
    "delete": lambda bench: bench.delete("p"),
}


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
    bench, records = Bench(node("n"), pod("p", on="n")), []
    bench.state.on_finished.append(lambda last, final: records.append(job_record(bench.state, last, final)))
    for step in steps.split():
        STEPS[step](bench)
    assert [(each.outcome, each.evictions) for each in records] == [(outcome, outcome == "evicted")]
