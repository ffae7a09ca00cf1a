"""Shares of single GPUs."""

import json
from collections import Counter
from random import Random

import pytest

from cache.model.decision import Reason
from tests.properties.snapshot import leftovers
from tests.support.bench import Bench
from tests.support.bench_objects import gang, node, pod
from tests.support.bench_queues import assigned, kueue, workload
from tests.support.hardware import COUNT, INDEX, MEM, config_map, container, costs_nothing, notes_of, share, sharing

ALLOCATION = "scheduler.framework.gpushare.allocation"


def cards(bench, *names):
    return [int(notes_of(bench, name)[INDEX]) for name in names]


def scattered():
    """12 GiB are free, 6 on each card."""
    bench = Bench(sharing(), share("x", 9, card=0), share("crumb", 1, card=0), share("y", 10, card=1), share("p", 8))
    assert bench.run() == {}
    return bench


def test_a_share_that_fits_only_the_nodes_total_waits_and_is_told():
    why = scattered().why()
    assert (why.reason, why.message) == (Reason.CARDS, "No node can take this pod: no single GPU has 8 gpu-mem free.")


def test_what_the_plugin_is_told():
    bench = Bench(sharing(), share("x", 10, card=0), share("p", 8, 30))
    bench.run()
    notes = notes_of(bench, "p")
    assert int(notes.pop("ALIYUN_COM_GPU_MEM_ASSUME_TIME")) > 10**18
    assert notes == {
        INDEX: "1",
        "ALIYUN_COM_GPU_MEM_ASSIGNED": "false",
        "ALIYUN_COM_GPU_MEM_POD": "8",
        "ALIYUN_COM_GPU_MEM_DEV": "16",
        ALLOCATION: '{"0":{"1":8}}',
        "gpushare.alibabacloud.com/core-percentage": '{"0":{"1":30}}',
    }


@pytest.mark.parametrize(
    ("order", "expected"), [(None, [0, 0, 0, 1]), ("binpack", [0, 0, 0, 1]), ("spread", [0, 1, 2, 0])]
)
def test_the_nodes_label_orders_its_cards(order, expected):
    bench = Bench(sharing(cards=3, order=order), [share(name, 5) for name in "pqrs"])
    bench.run()
    assert cards(bench, *"pqrs") == expected


def test_compute_fills_a_card_too():
    bench = Bench(sharing(), [share(name, 1, 60) for name in "pqr"])
    assert (list(bench.run()), cards(bench, "p", "q")) == (["p", "q"], [0, 1])
    assert "1 gpu-mem and 60% of its compute" in bench.why("r").message


def test_one_pod_on_several_cards():
    containers = [container("log", cpu=1), container("one", **{MEM: 8}), container("two", **{MEM: 4})]
    bench = Bench(sharing(cards=3), share("x", 11, card=1), share("p", 0, cards=2, containers=containers))
    assert bench.run() == {"p": "a"}
    assert json.loads(notes_of(bench, "p")[ALLOCATION]) == {"1": {"0": 4, "2": 4}, "2": {"0": 2, "2": 2}}
    bench.restart()
    assert bench.apply(share("q", 18, cards=3), share("r", 20, cards=2)).run() == {"r": "a"}


def test_events_that_free_no_such_card_cost_nothing():
    bench = scattered().apply(pod("plain", on="a"))
    assert costs_nothing(bench.delete("crumb", "plain").apply(config_map("other", text="x")))


@pytest.mark.parametrize(
    "event",
    [
        lambda bench: bench.finish("y"),
        lambda bench: bench.delete("x"),
        lambda bench: bench.apply(sharing("b")),
        lambda bench: bench.apply(sharing(cards=3)),
        lambda bench: bench.apply(sharing(size=18)),
        lambda bench: bench.patch("crumb", metadata={"annotations": {INDEX: "1"}}).apply(sharing(size=17)),
    ],
)
def test_each_helpful_event_starts_it(event):
    assert list(event(scattered()).run()) == ["p"]


def test_a_failed_card_is_passed_over_and_does_not_shrink_the_others():
    broken = sharing()
    broken["status"] |= {"capacity": dict(broken["status"]["allocatable"])}
    broken["status"]["allocatable"][MEM] = "24"
    bench = Bench(broken, config_map("unhealthy-gpu-a", gpus="0"), share("p", 14), share("q", 8))
    assert (list(bench.run()), cards(bench, "p")) == (["p"], [1])
    assert bench.delete("kube-system/unhealthy-gpu-a", kind="ConfigMap").run() == {"q": "a"}


def test_a_node_that_does_not_say_how_many_cards_it_has_takes_none():
    bench = Bench(node("a", more={MEM: 32}), share("p", 1))
    assert bench.run() == {}
    assert bench.patch("a", "Node", metadata={"labels": {"aliyun.accelerator/nvidia_count": "2"}}).run() == {"p": "a"}


@pytest.mark.parametrize("notes", [{}, {INDEX: "first"}, {ALLOCATION: '{"0":{"0":1}}'}, {ALLOCATION: "["}])
def test_a_bound_pod_on_an_unknown_card_still_needs_one(notes):
    bench = Bench(sharing(), share("x", 10, on="a", notes=notes), share("p", 10), share("q", 10))
    assert list(bench.run()) == ["p"]


def test_a_gang_gets_all_its_cards_or_none():
    bench = Bench(sharing(), gang("g", 3, more={MEM: 10}))
    assert (bench.run(), bench.why("g-0").reason) == ({}, Reason.CARDS)
    assert len(bench.apply(sharing("b", 1)).run()) == 3


def test_preemption_clears_one_card_and_no_more():
    low = [share(name, size, card=card) for name, size, card in (("w", 3, 0), ("x", 9, 0), ("y", 4, 1), ("z", 4, 1))]
    bench = Bench(sharing(), low, share("fixed", 8, card=1, priority=9), share("p", 12, priority=5))
    bench.lingering = {"x"}
    assert (bench.run(), bench.evicted) == ({}, ["x"])
    assert bench.apply(share("thief", 4)).run() == {}
    assert (list(bench.delete("x").run()), cards(bench, "p"), bench.evicted) == (["p"], [0], ["x"])


def test_an_admitted_workload_keeps_room_on_cards_across_a_restart():
    queue = kueue("q", {"any": {"cpu": 99, MEM: 99}})
    bench = Bench(sharing(), queue, workload("w", 1, pods=2, ours=True, more={MEM: 10}))
    assert list(bench.run()) == ["w"]
    bench.restart()
    assert list(bench.apply(share("big", 7), share("p", 4), share("q", 4), share("r", 4)).run()) == ["p", "q"]
    assert len(bench.apply([assigned(f"w-{n}", "w", 1, more={MEM: 10}) for n in range(2)]).run()) == 2
    assert sorted(cards(bench, "w-0", "w-1")) == sorted(cards(bench, "p", "q")) == [0, 1]


@pytest.mark.parametrize("seed", range(25))
def test_no_card_is_overdrawn_and_nobody_waits_who_fits(seed):
    rng, bench = Random(seed), Bench(sharing("a", 4), sharing("b", 2, order="spread"), reserve_after=0)
    for number in range(70):
        count = rng.choice((1, 1, 1, 2, 3))
        bench.apply(share(f"p{number}", count * rng.randint(1, 16), cards=count))
        if bench.running and rng.random() < 0.4:
            bench.delete(rng.choice(sorted(bench.running)))
        if rng.random() < 0.05:
            bench.restart(lambda objects: rng.sample(list(objects), len(objects)))
        bench.run()
        free = Counter({(name, str(card)): 16 for name, count in (("a", 4), ("b", 2)) for card in range(count)})
        for name in bench.running:
            for card, amount in json.loads(notes_of(bench, name)[ALLOCATION])["0"].items():
                free[bench.get(name)["spec"]["nodeName"], card] -= amount
        assert min(free.values()) >= 0
        for waiting in (each for each in bench.state.pods.values() if not each.node):
            count = int(waiting.labels[COUNT])
            roomy = Counter(
                name for (name, _), left in free.items() if left * count >= dict(waiting.shape.requests)[MEM]
            )
            assert max(roomy.values(), default=0) < count
    bench.delete(*(each["metadata"]["name"] for each in bench.all("Pod"))).delete("a", "b", kind="Node").run()
    assert [path for path in leftovers(bench.state) if "cards" in path] == []
