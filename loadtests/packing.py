"""How much GPU the planner allocates on Alibaba's openb trace, by the method of Weng et al. (USENIX ATC 2023)."""

import argparse
import csv
import math
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from cache.model.cards import ACK_COUNT, ACK_MEMORY
from cache.model.job import PodSet
from cache.model.reservation import Reservation
from cache.model.resources import CPU
from cache.state.cache import ClusterCache
from cache.state.nodes.table import Amounts
from controlplane.planning import scores
from controlplane.planning.policy import Policy
from controlplane.runtime.errors import UserError
from controlplane.sandbox import manifests
from controlplane.scheduler.engine import Engine
from loadtests.report import Report, say
from watchers.api.protocol import Object
from watchers.readers.node import read_node
from watchers.readers.pod import read_pod

NODES_FILE, PODS_FILE = "openb_node_list_gpu_node.csv", "openb_pod_list_default.csv"
_CARD = 1000  # gpu-mem, so that one unit is the trace's thousandth of a card
_DEMAND = 1.3
_POLICIES = ("paper-best-fit", "best-fit", "fragmentation")
_LARGEST_NODE = {CPU: 128_000, ACK_MEMORY: 8 * _CARD}


class Size(NamedTuple):
    """Of a node or of a pod."""

    milli_cpu: int
    mebibytes: int
    cards: int
    of_each: int = _CARD

    @property
    def gpu(self) -> int:
        return self.cards * self.of_each


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, help=f"the folder of {NODES_FILE} and {PODS_FILE}")
    parser.add_argument("--seeds", type=int, default=10, help="how many orders of arrival to average")
    parser.add_argument("--first-seed", type=int, default=0, help="the seed of the first")
    parser.add_argument("--policy", choices=_POLICIES, help="run only this one")


async def run(options: argparse.Namespace) -> Report:
    nodes = _read(options.trace / NODES_FILE, "cpu_milli", "memory_mib", "gpu")
    pods = _read(options.trace / PODS_FILE, "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    if options.seeds < 1:
        raise UserError("--seeds must be at least 1")
    capacity, seeds = sum(node.gpu for node in nodes), range(options.first_seed, options.first_seed + options.seeds)
    report = Report("packing", {"nodes": len(nodes), "gpus": capacity // _CARD, "seeds": f"{seeds[0]}-{seeds[-1]}"})
    for policy in [options.policy] if options.policy else _POLICIES:
        percents, arrived, began = [], 0, time.process_time()
        for seed in seeds:
            order = arrivals(pods, capacity, Random(seed))
            with _papers_best_fit(seed) if policy == "paper-best-fit" else nullcontext():
                claims = pack(nodes, order, learns=policy == "fragmentation")
            report.violations += overdrawn(nodes, claims)
            percents.append(100 * sum(dict(claim.requests).get(ACK_MEMORY, 0) for claim in claims) / capacity)
            arrived += len(order)
            say(f"{policy}, seed {seed}: {percents[-1]:.2f}% allocated")
        report.figures[policy] = {
            "allocated_percent": statistics.mean(percents),
            "unallocated_percent": 100 - statistics.mean(percents),
            "standard_deviation": statistics.stdev(percents) if len(percents) > 1 else 0,
            "cpu_ms_per_pod": 1000 * (time.process_time() - began) / arrived,
        }
    return report


def arrivals(pods: Sequence[Size], capacity: int, rng: Random) -> list[Size]:
    """The pods shuffled, and then random duplicates for as long as the requests stay within 130% of the GPUs."""
    order, asked = rng.sample(pods, len(pods)), sum(pod.gpu for pod in pods)
    while (asked := asked + (duplicate := rng.choice(pods)).gpu) <= _DEMAND * capacity:
        order.append(duplicate)
    return order


def pack(nodes: Sequence[Size], order: Sequence[Size], *, learns: bool) -> list[Reservation]:
    """The view is shown each pod only when the one before has been placed or parked. None ever leaves."""
    state = ClusterCache()
    if not learns:
        state.cards.fragments.least_pods = math.inf
    policy = Policy(reserve_after=0)
    engine = Engine(
        state, identity="me", owns=lambda _: True, policy=policy, watchdog=0, gang_deadline=30, rng=Random(0)
    )
    for number, size in enumerate(nodes):
        state.nodes.put(read_node(_node(str(number), size)))
    claims = []
    for number, size in enumerate(order, 1):
        state.put_pod(read_pod(_pod(number, size), {"rouse"}))
        while (made := engine.step(0)) is not None:
            claims += made
    if engine.tallies.errors:
        raise UserError("the planner failed on some pods; see the log above")
    return claims


def _papers_best_fit(seed: int) -> AbstractContextManager[object]:
    """Has the planner choose nodes as the paper's baseline does, to show that the method is the same.

    That is by the cpu and GPU left over, in whole percent of the largest node, and among equals by a fixed chance."""

    def points(state: ClusterCache, pod_set: PodSet) -> Iterator[Amounts]:
        asked, free = dict(pod_set.shape.requests), state.nodes.free
        left = sum((free[name] - asked.get(name, 0)) / most for name, most in _LARGEST_NODE.items())
        chance = np.random.default_rng(seed).permutation(state.nodes.size)
        yield np.floor(100 - 50 * left).astype(np.int64) * state.nodes.size + chance

    return patch.object(scores, "PREFERENCES", ((1e9, points),))


def overdrawn(nodes: Sequence[Size], claims: Sequence[Reservation]) -> list[str]:
    """Adds up the claims without the view."""
    used = Counter[tuple[str, str]]()
    for claim in claims:
        used.update({(claim.node, name): amount for name, amount in claim.requests})
        used.update(
            {(claim.node, f"card {card}"): share for each in claim.allocations for card, share, _ in each.parts}
        )
    for number, size in enumerate(nodes):
        offered = dict(read_node(_node(str(number), size)).allocatable) | {
            f"card {n}": _CARD for n in range(size.cards)
        }
        used.subtract({(str(number), name): amount for name, amount in offered.items()})
    return [f"{name} of node {node} is overdrawn by {excess}" for (node, name), excess in (+used).items()]


def _node(name: str, size: Size) -> Object:
    amounts = _amounts(size) | {ACK_COUNT: str(size.cards), "pods": "110"}
    return {"metadata": {"name": name}, "status": {"allocatable": amounts}}


def _pod(number: int, size: Size) -> Object:
    container = {"name": "main", "resources": {"requests": _amounts(size)}}
    pod = manifests.pod(f"pod-{number}", spec={"containers": [container]})
    labels = {ACK_COUNT: str(size.cards)} if size.cards > 1 else {}
    pod["metadata"] |= {"uid": str(number), "resourceVersion": str(number), "labels": labels}
    return pod


def _amounts(size: Size) -> dict[str, str]:
    return {"cpu": f"{size.milli_cpu}m", "memory": f"{size.mebibytes}Mi", ACK_MEMORY: str(size.gpu)}


def _read(path: Path, *columns: str) -> list[Size]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.DictReader(file)
            if missing := [column for column in columns if column not in (rows.fieldnames or ())]:
                raise UserError(f"{path}: its first line, split at commas, names no column {missing[0]}")
            sizes = [Size(*(_count(path, rows.line_num, row, column) for column in columns)) for row in rows]
    except (OSError, UnicodeError, csv.Error) as error:
        raise UserError(f"cannot read {path}: {error}") from error
    if not any(size.gpu for size in sizes):
        raise UserError(f"{path} has no row with a GPU")
    return sizes


def _count(path: Path, line: int, row: dict[str, str], column: str) -> int:
    if not (text := (row.get(column) or "").strip()).isdecimal():
        raise UserError(f"{path}, line {line}: column {column} holds {text!r}, not a whole number")
    return int(text)
