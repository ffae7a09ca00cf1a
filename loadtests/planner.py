"""The view and the engine alone, on 5,000 nodes, with no cluster."""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterable, Sequence
from random import Random

from cache.model.decision import Plan
from cache.model.gang import GroupApi
from cache.model.pod import Pod
from cache.model.reservation import Reservation
from cache.state.cache import ClusterCache
from cache.state.job_builder import job_of
from controlplane.planning.plan import plan
from controlplane.planning.policy import Policy
from controlplane.sandbox.manifests import gang, pod
from controlplane.scheduler.engine import Engine
from loadtests.burst import shaped_pods
from loadtests.options import add_scale
from loadtests.report import Figures, Report
from loadtests.subjects import pooled_nodes
from watchers.api.protocol import Object
from watchers.readers.gangs import read_pod_group
from watchers.readers.node import read_node
from watchers.readers.pod import read_pod
from watchers.readers.topology import read_hypernode

_GANG_SIZE, _FREED_NODES = 8, 200
_RACK_SIZE, _BLOCKS, _PLANS = 16, 4, 15
_IN_A_BLOCK = {"networkTopology": {"highestTierAllowed": 2}}
_IN_RACKS = {
    "subGroupPolicy": [
        {"matchLabelKeys": ["part"], "subGroupSize": _GANG_SIZE, "networkTopology": {"highestTierAllowed": 1}}
    ]
}

configure = add_scale


class _Bench:
    """Objects are read before the clock starts. Filing them in the view, planning and charging claims are timed."""

    def __init__(self, nodes: int) -> None:
        self.state = ClusterCache()
        self.engine = Engine(
            self.state,
            identity="bench",
            owns=lambda _: True,
            policy=Policy(),
            watchdog=0,
            gang_deadline=30,
            rng=Random(0),
        )
        self._versions = itertools.count(1)
        for manifest in pooled_nodes(nodes):
            self.state.nodes.put(read_node(manifest))

    def read(self, manifests: Iterable[Object]) -> list[Pod]:
        records = []
        for manifest in manifests:
            stamps = {"uid": manifest["metadata"]["name"], "resourceVersion": str(next(self._versions))}
            records.append(read_pod(manifest | {"metadata": manifest["metadata"] | stamps}, {"rouse"}))
        return records

    def schedule(self, arrivals: Sequence[Pod] = (), departure: str = "") -> tuple[list[Reservation], float]:
        """The claims that follow from the change, and the seconds that they took."""
        claims, began = [], time.perf_counter()
        for record in arrivals:
            self.state.put_pod(record)
        if departure:
            self.state.remove_pod(departure)
        while (made := self.engine.step(0)) is not None:
            claims += made
        return claims, time.perf_counter() - began


async def run(options: argparse.Namespace) -> Report:
    nodes, pods, parked, shapes = (round(count * options.scale) for count in (5000, 10_000, 50_000, 2000))
    report = Report(
        "planner", {"nodes": nodes, "pods": pods, "gang_size": _GANG_SIZE, "parked_jobs": parked, "shapes": shapes}
    )
    members = [member for template in shaped_pods(pods // _GANG_SIZE) for member in gang(template, _GANG_SIZE)]
    report.figures["rouse"] = {
        "single_pods_per_s": _rate(nodes, shaped_pods(pods), report.violations),
        "gang_pods_per_s": _rate(nodes, members, report.violations),
        "single_pods_per_s_in_plan": _rate_of_plan(nodes, shaped_pods(pods)),
        "gang_pods_per_s_in_plan": _rate_of_plan(nodes, members),
        **_freeing(nodes, parked, shapes, report.violations),
        **_in_one_block("tier_gang", nodes, _IN_A_BLOCK, report.violations),
        **_in_one_block("tier_subgroups", nodes, _IN_A_BLOCK | _IN_RACKS, report.violations),
    }
    return report


def _rate(nodes: int, manifests: Sequence[Object], violations: list[str]) -> float:
    bench = _Bench(nodes)
    claims, seconds = bench.schedule(bench.read(manifests))
    if len(claims) != len(manifests):
        violations.append(f"{len(claims)} of {len(manifests)} pods were placed on empty nodes")
    return len(claims) / seconds


def _rate_of_plan(nodes: int, manifests: Sequence[Object]) -> float:
    """Only `plan` is timed. The engine then plans the same job again, and fills the nodes."""
    bench, seconds = _Bench(nodes), 0.0
    for record in bench.read(manifests):
        bench.state.put_pod(record)
    bench.engine.absorb(0)
    while line := bench.engine.backlog.next():
        job, began = line.head()[1], time.perf_counter()
        plan(bench.state, job)
        seconds += time.perf_counter() - began
        bench.engine.step(0)
        bench.engine.absorb(0)
    return len(manifests) / seconds


def _freeing(nodes: int, parked: int, shapes: int, violations: list[str]) -> Figures:
    bench = _Bench(nodes)
    running = (pod(f"running-{index}", gpus=8, spec={"nodeName": f"node-{index}"}) for index in range(nodes))
    bench.schedule(bench.read(running))
    waiting = (pod(f"waiting-{index}", cpu=f"{1000 + index % shapes}m", gpus=8) for index in range(parked))
    claims, parking = bench.schedule(bench.read(waiting))
    if claims:
        violations.append(f"{len(claims)} pods were placed on full nodes")
    evaluations, costs = bench.engine.tallies.evaluations, []
    for index in range(min(_FREED_NODES, nodes)):
        claims, seconds = bench.schedule(departure=f"running-{index}")
        costs.append(1000 * seconds)
        if [claim.node for claim in claims] != [f"node-{index}"]:
            violations.append(f"freeing node-{index} placed pods on {[claim.node for claim in claims]}")
    return {
        "parking_s": parking,
        "freed_node_p50_ms": statistics.median(costs),
        "freed_node_max_ms": max(costs),
        "evaluations_per_freed_node": (bench.engine.tallies.evaluations - evaluations) / len(costs),
    }


def _in_one_block(name: str, nodes: int, layout: Object, violations: list[str]) -> Figures:
    """1,024 whole-node pods on 5,000 nodes, of which a few are busy. The first plan also builds the tree."""
    bench, size = _Bench(nodes), max(1, nodes * 1024 // 5000 // _GANG_SIZE) * _GANG_SIZE
    _wire(bench.state, nodes)
    busy = Random(0).sample(range(nodes), nodes // 100)
    bench.schedule(bench.read(pod(f"running-{index}", gpus=8, spec={"nodeName": f"node-{index}"}) for index in busy))
    notes = {"scheduling.k8s.io/group-name": name}
    members = (
        pod(f"{name}-{i}", gpus=8, annotations=notes, labels={"part": str(i // _GANG_SIZE)}) for i in range(size)
    )
    records = bench.read(members)
    metadata = {"name": name, "namespace": records[0].namespace}
    group = read_pod_group({"metadata": metadata, "spec": {"minMember": size} | layout}, GroupApi.VOLCANO)
    bench.state.put_group(group.key, group.api, group)
    for record in records:
        bench.state.put_pod(record)
    costs = []
    for _ in range(_PLANS):
        began = time.process_time()
        job = job_of(bench.state, (group.key,))
        decision = job and plan(bench.state, job)
        costs.append(1000 * (time.process_time() - began))
    taken = (
        [int(each.node.removeprefix("node-")) for each in decision.assignments] if isinstance(decision, Plan) else []
    )
    if len(taken) != size or len({index // _RACK_SIZE % _BLOCKS for index in taken}) != 1:
        violations.append(f"{name}: {len(taken)} of {size} pods were placed, or not in one block")
    return {f"{name}_first_cpu_ms": costs[0], f"{name}_p50_cpu_ms": statistics.median(costs)}


def _wire(state: ClusterCache, nodes: int) -> None:
    def put(name: str, tier: int, kind: str, names: Iterable[str]) -> None:
        members = [{"type": kind, "selector": {"exactMatch": {"name": each}}} for each in names]
        state.topology.put(name, read_hypernode({"spec": {"tier": tier, "members": members}}))

    firsts = range(0, nodes, _RACK_SIZE)
    for first in firsts:
        put(f"rack-{first}", 1, "Node", (f"node-{first + index}" for index in range(_RACK_SIZE)))
    for block in range(_BLOCKS):
        put(f"block-{block}", 2, "HyperNode", (f"rack-{first}" for first in firsts[block::_BLOCKS]))
