import pytest

from cache.model.node import Node
from cache.model.resources import MAX_AMOUNT
from cache.model.selectors import CORDON, Effect, Taint
from tests.watchers.readers.objects import raw
from watchers.readers.fields import UnreadableError
from watchers.readers.node import read_node

TAINTS = [{"key": "z", "value": "v", "effect": "NoExecute"}, {"key": "a", "effect": "PreferNoSchedule"}]


def test_a_node():
    status = {"allocatable": {"memory": "1e30", "cpu": "3500m", "a.io/gpu": "0"}, "declaredFeatures": ["F"]}
    assert read_node(raw("n", {"a": "b"}, spec={"taints": TAINTS}, status=status)) == Node(
        "n",
        {"a": "b"},
        (("cpu", 3500), ("memory", MAX_AMOUNT)),
        (Taint("a", "", Effect.PREFER_NO_SCHEDULE), Taint("z", "v", Effect.NO_EXECUTE)),
        frozenset({"F"}),
    )


@pytest.mark.parametrize("taints", [[], [{"key": CORDON.key, "effect": "NoSchedule"}]])
def test_a_cordon_is_one_taint(taints):
    assert read_node(raw(spec={"unschedulable": True, "taints": taints})).taints == (CORDON,)


def test_a_heartbeat_changes_nothing():
    taints = [taint | {"timeAdded": "2026-01-01T00:00:00Z"} for taint in reversed(TAINTS)]
    later = raw(meta={"resourceVersion": "8"}, spec={"taints": taints}, status={"conditions": [{"type": "Ready"}]})
    assert read_node(later) == read_node(raw(spec={"taints": TAINTS}))


def test_a_malformed_node_is_named():
    with pytest.raises(UnreadableError, match=r"Node 'n': status\.allocatable\.cpu: 'many' is not a quantity"):
        read_node(raw("n", status={"allocatable": {"cpu": "many"}}))
