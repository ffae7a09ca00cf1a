"""What is said of a pod that asks for cards or CPUs wrongly, and of objects that are damaged."""

import json
from contextlib import suppress
from random import Random

import pytest

from tests.support.bench import Bench, show
from tests.support.bench_objects import GPU, node, pod
from tests.support.hardware import (
    COUNT,
    MEM,
    WHOLE,
    container,
    device,
    guaranteed,
    links,
    pinned,
    share,
    sharing,
    zones,
)
from watchers.readers.fields import UnreadableError
from watchers.readers.pod import read_pod

SPEC, VOLCANO = "scheduling.alibabacloud.com/numa-topology-spec", "volcano.sh/numa-topology-policy"


def wishing(key, **wish):
    return pod(gpu=2, notes={f"scheduling.koordinator.sh/{key}": json.dumps(wish)})


def policy(name):
    return {SPEC: json.dumps({"numaTopologyPolicy": name})}


@pytest.mark.parametrize(
    ("asking", "problem"),
    [
        (share("p", 7, cards=2), "spec.containers[0].resources: 7 of aliyun.com/gpu-mem cannot be split evenly over 2"),
        (share("p", 8, cards="two"), f"metadata.labels['{COUNT}']: 'two' is not a positive integer"),
        (share("p", 650, cards=65), "is more than 64 cards"),
        (share("p", 8, 150), "gpu-core.percentage']: 150 is more than 100 for each card"),
        (share("p", 8, gpu=1), f"['{GPU}']: cannot be combined with {MEM}"),
        (share("p", 8, initContainers=[container(**{MEM: 1})]), "initContainers[0].resources: Rouse does not support"),
        (pod(more={"koordinator.sh/gpu": 150}), "150 is neither a percentage of one card nor an even share"),
        (pod(more={"koordinator.sh/gpu-memory": "1Gi"}), "Rouse does not support GPU memory in bytes"),
        (pod(more={"koordinator.sh/gpu": 100, "koordinator.sh/gpu.shared": 2}), "over that many cards"),
        (wishing("device-allocate-hint", gpu={"requiredTopologyScope": "PCIe"}), "hints for choosing devices"),
        (wishing("device-joint-allocate", requiredScope="SamePCIe"), "requiredScope: Rouse does not support"),
        (wishing("gpu-partition-spec", allocatePolicy="Restricted"), "allocatePolicy: Rouse does not support"),
        (wishing("gpu-partition-spec", ringBusBandwidth="200G"), "does not support a least bandwidth"),
        (pod(labels={"gpu-topology-replica": "2"}), "needs the job's name, in label gpu-topology"),
        (pinned("p", "1500m"), "['cpuset-scheduler']: needs limits.cpu to add up to a whole number"),
        (pod(notes={"cpuset-scheduler": "true"}), "needs limits.cpu"),
        (pinned("p", 1, {"cpuset-scheduler": "yes"}), "'yes' is not true or false"),
        (pinned("p", 1, {"cpuset-scheduler": "required"}), "does not support aligning pinned CPUs with GPUs"),
        (pinned("p", 1, {"cpu-policy": "static-burst"}), "does not support pinning to more CPUs than the limit"),
        (pod(notes={SPEC: "{"}), f"metadata.annotations['{SPEC}']: '{{' is not valid JSON"),
        (pod(notes=policy("Restricted")), "numaTopologyPolicy: Rouse does not support this NUMA policy"),
        (pod(notes=policy("Single")), "'Single' is not one of SingleNUMANode, Restricted, BestEffort"),
        (pod(notes=policy("SingleNUMANode"), more={WHOLE: 1}), f"does not support aligning {WHOLE} with a NUMA node"),
        (pod(notes={VOLCANO: "restricted"}), "does not support this NUMA policy (given 'restricted')"),
        (pod(notes={"scheduling.koordinator.sh/resource-spec": '{"requiredCPUBindPolicy": "FullPCPUs"}'}), "support"),
    ],
)
def test_problems_name_the_field_and_the_cause(asking, problem):
    assert problem in read_pod(asking, {"rouse"}).problem
    assert read_pod(asking, {"other"}).problem == ""


@pytest.mark.parametrize("notes", [{"cpuset-scheduler": "false"}, policy("BestEffort"), {VOLCANO: "best-effort"}])
def test_a_wish_holds_no_pod_back(notes):
    assert Bench(node("a"), pod(notes=notes)).run() == {"p": "a"}


def test_nor_does_a_wish_for_a_partition():
    assert Bench(node("a", gpu=2), wishing("gpu-partition-spec", allocatePolicy="BestEffort")).run() == {"p": "a"}


def one_of_each():
    nodes = [sharing(), node("t", 16, more={WHOLE: 2}), node("k", 16, 4, more={"memory": 9})]
    partitions = {"scheduling.koordinator.sh/gpu-partitions": '{"2": [{"minors": [0, 1], "allocationScore": 2}]}'}
    published = [
        links("t", linkType=[["X", "NV1"], ["NV1", "X"]], bandwidth=[[0, 9], [9, 0]], devices={"0": "Healthy"}),
        device("k", 4, notes=partitions),
        zones("k", 4, 4, gpus=2, scope="container"),
    ]
    pods = [share("s", 4, 10), pod("w", more={WHOLE: 1}), pod("n", gpu=1), pinned("c", 2), guaranteed("g", 1, 1)]
    return nodes, published, pods


def test_a_bound_pod_reads_back_as_what_was_claimed():
    bench = Bench(one_of_each())
    claims = bench.decide()
    bench.bind(*claims)
    for claim in claims:
        read_back = bench.state.pods[claim.uid].allocations
        assert [each.parts[:4] for each in read_back] == [each.parts[:4] for each in claim.allocations]  # Less its uid.
    assert sum(bool(claim.allocations) for claim in claims) == 5


def damaged(value, rng):
    """One part, at any depth and also within JSON in a string, is replaced."""
    if isinstance(value, str) and value[:1] in ("[", "{") and rng.random() < 0.9:
        return json.dumps(damaged(json.loads(value), rng))
    if value and isinstance(value, dict | list) and rng.random() < 0.9:
        key, copy = rng.choice(list(value) if isinstance(value, dict) else range(len(value))), value.copy()
        copy[key] = damaged(value[key], rng)
        return copy
    return rng.choice([None, -1, 10**18, 1.5, "", "x", "²", "1e99", "0-999999", [], [[]], {}, {"0": []}, True])


@pytest.mark.parametrize("seed", range(6))
def test_no_damage_stops_the_planner(seed):
    rng = Random(seed)
    nodes, published, pods = one_of_each()
    for _ in range(40):
        bench = Bench(nodes, published, pods)
        assert len(bench.run()) == len(pods)
        for obj in rng.sample([each for each in bench.objects.values() if each["kind"] != "Node"], 4):
            metadata = obj["metadata"] | {"annotations": damaged(obj["metadata"]["annotations"], rng)}
            body = damaged({key: obj[key] for key in ("spec", "data", "zones", "attributes") if key in obj}, rng)
            with suppress(UnreadableError):
                show(bench.state, obj | {"metadata": metadata} | (body if isinstance(body, dict) else {}))
        again = [each | {"metadata": each["metadata"] | {"name": f"again-{n}"}} for n, each in enumerate(pods)]
        assert bench.apply(again, pod("plain", 0)).run()["plain"]
