"""GPU shares as Volcano's vGPU and HAMi write them."""

import json

import pytest

from cache.model.decision import Reason
from tests.support.bench import Bench
from tests.support.bench_objects import node, pod
from tests.support.hardware import notes_of
from tests.support.simulated import simulated

VOLCANO_GIVEN, HAMI_GIVEN = "volcano.sh/vgpu-ids-new", "hami.io/vgpu-devices-allocated"


def with_notes(made, notes):
    made["metadata"]["annotations"] = notes
    return made


def volcano_node(health="true"):
    register = f"A,10,16000,NVIDIA-T4,true,hami-core:B,10,16000,NVIDIA-T4,{health},hami-core:"
    return with_notes(node("a", 9, more={"volcano.sh/vgpu-number": 20}), {"volcano.sh/node-vgpu-register": register})


def hami_node():
    cards = [{"id": each, "count": 10, "devmem": 16000, "devcore": 100, "health": True} for each in "AB"]
    return with_notes(node("a", 9, 20), {"hami.io/node-nvidia-register": json.dumps(cards)})


def vgpu(name, memory, cards=1, **parts):
    return pod(name, more={"volcano.sh/vgpu-number": cards, "volcano.sh/vgpu-memory": memory}, **parts)


def test_shares_are_packed_onto_cards_and_the_plugin_is_told_which():
    bench = Bench(volcano_node(), vgpu("x", 10000), vgpu("y", 10000), vgpu("z", 6000), vgpu("late", 8000))
    assert list(bench.run()) == ["x", "y", "z"]
    assert sorted(notes_of(bench, name)[VOLCANO_GIVEN][0] for name in "xy") == ["A", "B"]
    notes = notes_of(bench, "z")
    assert notes[VOLCANO_GIVEN][1:] == notes["volcano.sh/devices-to-allocate"][1:] == ",NVIDIA,6000,0:"
    assert (notes["volcano.sh/vgpu-node"], notes["volcano.sh/bind-phase"]) == ("a", "allocating")


def test_what_a_bound_pod_was_given_counts_after_a_restart():
    given = [vgpu(card, 10000, on="a", notes={VOLCANO_GIVEN: f"{card},NVIDIA,10000,0:"}) for card in "AB"]
    bench = Bench(volcano_node(), given, vgpu("p", 8000))
    assert (bench.run(), bench.why().reason) == ({}, Reason.CARDS)
    assert "no single GPU has 8000 MiB free" in bench.why().message


def test_an_unhealthy_card_is_not_given():
    assert list(Bench(volcano_node("false"), vgpu("x", 10000), vgpu("y", 10000)).run()) == ["x"]


def test_a_plain_gpu_on_a_hami_node_is_a_whole_card():
    half = {"nvidia.com/gpumem-percentage": 50}
    bench = Bench(hami_node(), pod("whole", gpu=1), [pod(name, gpu=1, more=half) for name in ("x", "y", "late")])
    assert list(bench.run()) == ["whole", "x", "y"]
    whole, x, y = (notes_of(bench, name)[HAMI_GIVEN] for name in ("whole", "x", "y"))
    assert (x, x[1:], whole[0] != x[0]) == (y, ",NVIDIA,8000,0:;", True)


def test_the_simulator_takes_hamis_lock_and_binds():
    shares = [pod(name, gpu=1, more={"nvidia.com/gpumem": 9000}) for name in "xyz"]
    assert len(simulated(hami_node(), shares)["placed"]) == 2


@pytest.mark.parametrize("key", ["nvidia.com/use-gputype", "volcano.sh/vgpu-mode"])
def test_a_choice_that_is_not_honoured_is_refused(key):
    bench = Bench(volcano_node(), vgpu("p", 1, notes={key: "mig"}))
    assert (bench.run(), key in bench.why().message) == ({}, True)
