"""Sets of whole GPUs, by how they are linked."""

import json
from itertools import combinations
from random import Random

import pytest

from cache.model.decision import Reason
from cache.model.wiring import Wiring, best_sets
from tests.support.bench import Bench
from tests.support.bench_objects import node, pod
from tests.support.hardware import WHOLE, device, links, notes_of
from watchers.readers.fields import UnreadableError

GROUP, ALLOCATED = "topology.kubernetes.io/gpu-group", "scheduling.koordinator.sh/device-allocated"
HONOR = {"node.koordinator.sh/gpu-partition-policy": "Honor"}
CROSSED = [
    ["X", "SYS", "NV1", "PIX"],
    ["SYS", "X", "SYS", "NV2"],
    ["NV1", "SYS", "X", "SYS"],
    ["PIX", "NV2", "SYS", "X"],
]


def topology(name="a", cards=4):
    return node(name, 64, more={WHOLE: cards})


def whole(name, cards, **parts):
    return pod(name, more={WHOLE: cards}, **parts)


def minors(bench, name):
    return [card["minor"] for card in json.loads(notes_of(bench, name)[ALLOCATED])["gpu"]]


class TestAck:
    def test_the_fastest_pair_goes_first_and_is_remembered(self):
        bench = Bench(topology(), links(linkType=CROSSED), whole("p", 2))
        bench.run()
        assert notes_of(bench, "p") == {GROUP: "1,3", "topology.kubernetes.io/gpu-visible": "1,3"}
        bench.restart()
        bench.apply(whole("q", 2)).run()
        assert notes_of(bench, "q")[GROUP] == "0,2"

    def test_a_single_card_spares_the_fastest_pair(self):
        bench = Bench(topology(), links(linkType=CROSSED), whole("p", 1), whole("q", 2))
        bench.run()
        assert notes_of(bench, "q")[GROUP] == "1,3"

    @pytest.mark.parametrize("key", ["bandwidth", "bandwith"])
    def test_measured_speeds_outrank_link_types(self, key):
        measured = [[700 if a == b else 90.5 if {a, b} == {1, 2} else 9.7 for a in range(4)] for b in range(4)]
        bench = Bench(topology(), links(linkType=CROSSED, **{key: measured}), whole("p", 2))
        bench.run()
        assert notes_of(bench, "p")[GROUP] == "1,2"

    def test_the_better_linked_node_wins_over_the_fuller(self):
        taken = whole("x", 2, on="a", notes={GROUP: "0,3"}, schedulerName="other")
        bench = Bench([(topology(name), links(name, linkType=CROSSED)) for name in "ab"], taken, whole("p", 2))
        assert bench.run() == {"p": "b"}

    def test_a_labelled_job_starts_whole_or_not_at_all(self):
        job = [whole(f"p{n}", 2, labels={"gpu-topology": "train", "gpu-topology-replica": "3"}) for n in range(3)]
        bench = Bench(topology(), job)
        assert (bench.run(), len(bench.apply(topology("b")).run())) == ({}, 3)

    def test_arenas_labels_declare_no_gang(self):
        labels = {"gpu-topology": "true", "gpu-topology-replica": "true"}
        assert Bench(topology(), whole("p", 4, labels=labels), whole("q", 4, labels=labels)).run() == {"p": "a"}

    def test_it_waits_for_a_card_to_heal(self):
        bench = Bench(topology(), links(devices={"0": "Healthy", "2": "Unhealthy"}), whole("p", 4))
        assert (bench.run(), bench.why().reason) == ({}, Reason.CARDS)
        assert bench.apply(links(devices={"2": "Healthy"})).run() == {"p": "a"}

    def test_an_unreadable_object_closes_only_its_node(self):
        bench = Bench(topology(), topology("b"), whole("p", 4), whole("q", 4))
        with pytest.raises(UnreadableError, match=r"ConfigMap 'kube-system/links-a': data.linkType: .* square matrix"):
            bench.apply(links(linkType=[["X", "SYS"]]))
        assert bench.run() == {"p": "b"}
        assert bench.apply(links(linkType=CROSSED)).run() == {"q": "a"}


class TestKoordinator:
    def test_the_narrowest_scope_and_one_in_use(self):
        bench = Bench(node("a", 64, 8), device(failed=[2]), pod("p", gpu=2), pod("q", gpu=1), pod("r", gpu=4))
        bench.run()
        assert [minors(bench, name) for name in "pqr"] == [[0, 1], [3], [4, 5, 6, 7]]

    def test_mandatory_partitions(self):
        given = {ALLOCATED: json.dumps({"gpu": [{"minor": 1}, {"minor": 4}]})}
        hopper = node("a", 64, 8, labels=HONOR | {"node.koordinator.sh/gpu-model": "NVIDIA-H800"})
        bench = Bench(hopper, device(), pod("x", gpu=2, on="a", notes=given, schedulerName="other"))
        assert (bench.apply(pod("p", gpu=4), pod("odd", gpu=3)).run(), bench.why().reason) == ({}, Reason.CARDS)
        bench.restart()
        assert (bench.run(), bench.delete("x").run(), minors(bench, "p")) == ({}, {"p": "a"}, [0, 1, 2, 3])

    def test_published_partitions_outrank_pcie(self):
        pairs = {"2": [{"minors": [0, 5], "gpuLinkType": "NVLink"}]}
        published = device(notes={"scheduling.koordinator.sh/gpu-partitions": json.dumps(pairs)})
        bench = Bench(node("a", 64, 8), published, pod("p", gpu=2), pod("q", gpu=2))
        bench.run()
        assert minors(bench, "p") == [0, 5]
        assert minors(bench, "q") in ([2, 3], [6, 7])

    def test_shares_and_whole_cards_keep_apart(self):
        half = {"koordinator.sh/gpu": 50}
        bench = Bench(node("a", 64, 2, more={"koordinator.sh/gpu": 200}), device(cards=2), pod("p", more=half))
        assert list(bench.apply(pod("q", gpu=1), pod("r", gpu=1), pod("s", more=half)).run()) == ["p", "q", "s"]
        assert minors(bench, "p") == minors(bench, "s") != minors(bench, "q")
        [card] = json.loads(notes_of(bench, "p")[ALLOCATED])["gpu"]
        assert list(card["resources"].values()) == ["50", "50", str(8 << 30)]

    def test_a_node_without_a_device_only_counts(self):
        bench = Bench(node("a", 64, 1), device(cards=1), node("b", 64, 2), pod("p", gpu=2))
        assert (bench.run(), notes_of(bench, "p")) == ({"p": "b"}, {})


@pytest.mark.parametrize("seed", range(20))
def test_no_set_has_a_faster_slowest_link(seed):
    rng = Random(seed)
    speed = {pair: rng.choice((6, 12, 25, 50)) for pair in combinations(range(8), 2)}
    wiring = Wiring(tuple(tuple(speed.get((min(a, b), max(a, b)), 0) for b in range(8)) for a in range(8)))
    free, size = tuple(sorted(rng.sample(range(8), 6))), rng.randint(2, 5)
    slowest = {cards: min(speed[pair] for pair in combinations(cards, 2)) for cards in combinations(free, size)}
    assert slowest[best_sets(wiring, free, size)[0]] == max(slowest.values())


def test_an_island_is_found_among_too_many_sets():
    wiring = Wiring(tuple(tuple(50 if a % 2 == b % 2 else 6 for b in range(16)) for a in range(16)))
    assert best_sets(wiring, tuple(range(1, 16)), 8)[0] == tuple(range(1, 16, 2))
