"""Whatever one field of one object holds, nothing raises and an ordinary pod goes on."""

from copy import deepcopy

import pytest

from cache.model.device_asks import GIVEN_ANNOTATION
from tests.support import bench_devices as d
from tests.support.bench_objects import node, pod, taint
from watchers.readers.devices.slices import read_slice

COUNTERS = {"c": {"value": "1"}}
OPAQUE = {"opaque": {"driver": d.DRIVER, "parameters": {}}}
POLICY = {"default": "1", "validValues": ["1"], "validRange": {"min": "1", "max": "2", "step": "1"}}
FIELDS = {
    "allowMultipleAllocations": True,
    "taints": [taint()],
    "consumesCounters": [{"counterSet": "s", "counters": COUNTERS}],
}
CARD = d.device("d0", {"value": "4", "requestPolicy": POLICY}, FIELDS, numa=1, cuda={"version": "1.0.0"})
OPTION = d.option(1, "true", tolerations=[{"operator": "Exists"}], capacity={"requests": {"memory": "1"}})
MORE = {"constraints": [{"matchAttribute": f"{d.DRIVER}/numa"}], "config": [OPAQUE | {"requests": ["gpu"]}]}
OBJECTS = [
    d.device_class(config=[OPAQUE]),
    d.published("a", CARD, sharedCounters=[{"name": "s", "counters": COUNTERS}]),
    d.resource_claim("c", d.first_of(OPTION), **MORE),
    d.allocated(d.resource_claim("held"), "a", "d0", users=["x"], shareID="1", consumedCapacity={"memory": "1"}),
]


def spoilt(value):
    """Copies of it in which one part is something else."""
    yield from (None, "?", -1, [], {"?": 1})
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        for other in spoilt(value[key]):
            copy = deepcopy(value)
            copy[key] = other
            yield copy


@pytest.mark.parametrize(("index", "part"), [(0, "spec"), (1, "spec"), (2, "spec"), (3, "status")])
def test_a_spoilt_field_harms_only_those_who_depend_on_it(index, part):
    outcomes = set()
    for other in spoilt(OBJECTS[index][part]):
        objects = [each | {part: other} if at == index else each for at, each in enumerate(OBJECTS)]
        bench = d.DeviceBench(node("a"), objects, pod(**d.naming("c")), pod("plain"))
        claims = bench.decide()
        assert (bench.engine.tallies.errors, claims[-1].name) == (0, "plain"), other
        assert bench.why() or bench.prepare(claims[0]), other
        outcomes.add(len(claims))
    assert outcomes == {1, 2}


@pytest.mark.parametrize(
    "text", ["", "v2:[]", "v1:{", "v1:3", "v1:[[1]]", 'v1:[["c","","",[[[1,2,3,4,5,[[1,"x"]]]],[]]]]']
)
def test_an_unreadable_annotation_is_passed_over(text):
    forged = pod("forged", on="a", notes={GIVEN_ANNOTATION: text}, **d.naming("c"))
    bench = d.DeviceBench(node("a"), d.published("a", 1), forged, d.resource_claim("own"), pod(**d.naming("own")))
    assert bench.run() == {"p": "a"}


def test_a_device_that_takes_from_its_node_is_refused_openly(caplog):
    greedy = d.device("d0") | {"nodeAllocatableResources": {"cpu": {"allocationMultiplier": "2"}}}
    assert read_slice(d.published("a", greedy)).unreadable
    assert "spec.devices[0].nodeAllocatableResources: Rouse does not support" in caplog.records[0].cause
