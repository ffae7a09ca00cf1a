"""However many objects users make, and however deep they chain them, the stack does not grow with them."""

import sys

from tests.support.bench import Bench
from tests.support.bench_objects import group, node
from tests.support.bench_queues import queued, volcano

MANY = sys.getrecursionlimit() + 100


def test_a_new_queue_while_many_groups_wait_for_quota():
    groups = [group(f"g{i}", 1, queue="q", minResources={"cpu": "2"}) for i in range(MANY)]
    bench = Bench(node("n"), volcano("q", capability=1), groups)
    assert bench.run() == {}
    assert bench.apply(volcano("other"), queued("p", 1, "other")).run() == {"p": "n"}
