from functools import reduce

import pytest

from tests.support import bench_devices as d
from watchers.readers.devices.claims import read_claim, read_class

DEEP = reduce(lambda inner, _: {"a": inner}, range(300), 1)


@pytest.mark.parametrize("parameters", [DEEP, {"a": "\ud800"}], ids=["deep", "surrogate"])
def test_parameters_that_cannot_be_copied_are_a_problem_and_hide_no_allocation(parameters):
    config = [{"opaque": {"driver": d.DRIVER, "parameters": parameters}}]
    claim = read_claim(d.allocated(d.resource_claim("c"), "a", "d0") | {"spec": {"devices": {"config": config}}})
    assert claim.spec.problem.startswith("spec.devices.config: is nested too deeply")
    assert [pick.device for pick in claim.allocation.picks] == ["d0"]
    assert read_class(d.device_class(config=config)).problem.startswith("spec.config: ")
