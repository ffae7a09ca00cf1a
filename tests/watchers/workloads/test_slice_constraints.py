import pytest

from watchers.readers.fields import Fields
from watchers.workloads.topology import read_layout


@pytest.mark.parametrize("entries", [3, 4, 2000])
def test_a_pod_set_has_at_most_three_slice_constraints(entries):
    constraints = [{"topology": f"level{number}", "size": 2} for number in range(entries)]
    pod_set = Fields({"topologyRequest": {"podsetSliceRequiredTopologyConstraints": constraints}})
    read_layout(pod_set, 2, [])
    assert pod_set.problem.endswith(f"has {entries} entries, not 1 to 3") if entries > 3 else not pod_set.problem
