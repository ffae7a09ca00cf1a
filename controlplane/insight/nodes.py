"""The nodes: what each offers, what is used and reserved there, and the racks that they stand in."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cache.model import cards
from cache.model.devices import Pick
from cache.model.gang import JobKey
from cache.model.node import Node
from cache.model.resources import Resources, is_accelerator
from cache.model.selectors import CORDON
from cache.state.cluster import ClusterState
from controlplane.insight import claimed_gpus
from controlplane.insight.amounts import naturals
from controlplane.insight.sight import Sight
from controlplane.insight.titles import Title, title_of, title_of_job
from controlplane.runtime.steps import Steps, chunks, in_order

Row = dict[str, Any]

HOSTNAME, _ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_BY_HYPERNODE = "HyperNode"
_MODELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "aliyun.accelerator/nvidia_name",
    "node.koordinator.sh/gpu-model",
    "cloud.google.com/gke-accelerator",
)
_PERCENTS = cards.KOORDINATOR_GPU, cards.KOORDINATOR_RATIO
_NO_COUNTS = cards.ACK_CORE, cards.ACK_COUNT, cards.ACK_MEMORY, cards.KOORDINATOR_CORE, cards.KOORDINATOR_MEMORY


class SurveyedNode(NamedTuple):
    node: Node
    rack: str
    used: Resources
    reserved: Resources
    """For jobs that have preempted or reserved, and for the pods of admitted workloads."""
    gpus: Row
    reserved_for: Sequence[JobKey]


class Survey(NamedTuple):
    entries: list[SurveyedNode]
    """By name."""
    rack_label: str
    totals: Row


def survey(state: ClusterState, rack_label: str = "") -> Steps[Survey]:
    reserved, owners = yield from _reserved_by_node(state)
    published, claimed = yield from claimed_gpus.by_node(state)
    rack_label = rack_label or (yield from _rack_label(state))
    racks = _hypernodes(state) if rack_label == _BY_HYPERNODE else {}
    entries, total = [], Counter[str]()
    for names in chunks((yield from in_order(list(state.nodes.rows), _by_numbers)), 64):
        for node in filter(None, map(state.nodes.get, names)):
            row, kept = state.nodes.rows[node.name], reserved.get(node.name, Counter())
            used = {name: max(0, most - state.nodes.spare(row, name) - kept[name]) for name, most in node.allocatable}
            total.update(used)
            sizes = _card_sizes(state, node)
            gpus = {
                "total": _total_gpus(sizes, node),
                "used": _gpus(sizes, used.items()),
                "held": _gpus(sizes, kept.items()),
            }
            if not gpus["total"]:
                gpus |= {"total": published[node.name], "used": claimed[node.name]}
            rack = racks.get(node.name) or node.labels.get(rack_label, "")
            entries.append(
                SurveyedNode(node, rack, tuple(used.items()), tuple(kept.items()), gpus, owners.get(node.name, ()))
            )
        yield
    capacity = naturals(state.nodes.offered_in_total.items())
    return Survey(entries, rack_label, {"count": len(entries), "capacity": capacity, "used": naturals(total.items())})


def matching(entries: list[SurveyedNode], search: str, name: str = "") -> list[SurveyedNode]:
    search, entries = search.lower(), [each for each in entries if each.node.name == name] if name else entries
    return [each for each in entries if search in each.node.name or search in each.rack.lower()] if search else entries


def namespaces_on(state: ClusterState, entries: list[SurveyedNode]) -> Steps[set[str]]:
    found: set[str] = set()
    for entry in entries:
        found.update(pod.namespace for pod in map(state.pods.get, _residents(state, entry.node)) if pod)
        found.update(title.namespace for title in _reserved_for(state, entry))
        yield
    return found


def node_rows(state: ClusterState, entries: list[SurveyedNode], sight: Sight) -> Steps[list[Row]]:
    rows = []
    for entry in entries:
        rows.append(_node_row(state, entry, sight))
        yield
    return rows


def racks(found: Survey) -> Steps[list[Row]]:
    """Return the racks with their nodes. Nodes that are in no rack come last, under the empty name."""
    by_name: dict[str, list[Row]] = {}
    for entries in chunks(found.entries):
        for entry in entries:
            node = entry.node
            marks = {"ready": not node.is_down, "cordoned": CORDON in node.taints}
            by_name.setdefault(entry.rack, []).append({"name": node.name, **marks, "gpus": entry.gpus})
        yield
    return [
        {"name": name, "nodes": by_name[name]}
        for name in sorted(by_name, key=lambda name: (not name, _by_numbers(name)))
    ]


def _by_numbers(name: str) -> str:
    """Return a sort key that puts gpu-2 before gpu-10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), name)


def _node_row(state: ClusterState, entry: SurveyedNode, sight: Sight) -> Row:
    node, sizes = entry.node, _card_sizes(state, entry.node)
    uids = _residents(state, node)
    jobs: dict[Title, float] = {}
    picks: dict[Title, set[Pick]] = {}
    for pod in filter(None, map(state.pods.get, uids)):
        title = title_of(state, pod)
        jobs[title] = round(jobs.get(title, 0) + _gpus(sizes, pod.shape.requests), 2)
        if entry.gpus["total"] and pod.allocations:
            picks.setdefault(title, set()).update(claimed_gpus.of_pod(state, pod))
    jobs = {title: gpus or len(picks.get(title, ())) for title, gpus in jobs.items()}
    seen = sorted((title for title in jobs if sight.sees(title.namespace)), key=lambda title: (-jobs[title], title))
    return {
        "name": node.name,
        "rack": entry.rack,
        "ready": not node.is_down,
        "cordoned": CORDON in node.taints,
        "gpuModel": next((node.labels[label] for label in _MODELS if label in node.labels), None),
        "capacity": naturals(node.allocatable),
        "used": naturals(entry.used),
        "held": naturals(entry.reserved),
        "gpus": entry.gpus,
        "pods": len(uids),
        "jobs": [title._asdict() | {"gpus": jobs[title]} for title in seen],
        "otherJobs": len(jobs) - len(seen),
        "heldFor": [title._asdict() for title in _reserved_for(state, entry) if sight.sees(title.namespace)],
    }


def _reserved_for(state: ClusterState, entry: SurveyedNode) -> list[Title]:
    return list(dict.fromkeys(filter(None, (title_of_job(state, key) for key in entry.reserved_for))))


def _residents(state: ClusterState, node: Node) -> Mapping[str, None]:
    return state.residents.on_row.get(state.nodes.rows.get(node.name, -1), {})


def _card_sizes(state: ClusterState, node: Node) -> dict[str, int]:
    """Return, for each resource that counts its GPUs, how much of it makes one."""
    counting = (name for name, _ in node.allocatable if is_accelerator(name) and name not in _NO_COUNTS)
    sizes = {name: 100 if name in _PERCENTS else 1 for name in counting}
    deck = state.cards.decks.get(state.nodes.rows.get(node.name, -1))
    if deck and deck.agent is cards.Agent.ACK_SHARING and deck.size.memory:
        sizes[cards.ACK_MEMORY] = deck.size.memory
    return sizes


def _total_gpus(sizes: Mapping[str, int], node: Node) -> float:
    """Count the GPUs. MIG instances of different sizes add up, while other resources name the same cards."""
    instances = [each for each in node.allocatable if "/mig-" in each[0]]
    whole = (_gpus(sizes, [each]) for each in node.allocatable if each not in instances)
    return max(whole, default=0) + _gpus(sizes, instances)


def _gpus(sizes: Mapping[str, int], amounts: Iterable[tuple[str, int]]) -> float:
    count = round(sum(amount / sizes[name] for name, amount in amounts if name in sizes), 2)
    return int(count) if count == int(count) < 1 << 53 else count


def _reserved_by_node(state: ClusterState) -> Steps[tuple[dict[str, Counter[str]], dict[str, list[JobKey]]]]:
    """Return, by node, what is reserved there and for which jobs."""
    reserved, owners = dict[str, Counter[str]](), dict[str, list[JobKey]]()
    for reservation in state.reservations.unused():
        for each in reservation.nodes:
            reserved.setdefault(each.node, Counter()).update({name: n * each.times for name, n in each.requests})
            owners.setdefault(each.node, []).append(reservation.owner)
        yield
    return reserved, owners


def _rack_label(state: ClusterState) -> Steps[str]:
    """Return the label of racks: one that says so, or else the finest division above single nodes that the cluster
    declares."""
    labels: set[str] = set()
    for nodes in chunks(list(state.nodes.traits.nodes)):
        labels.update(*(node.labels for node in nodes if node))
        yield
    named = sorted(label for label in labels if "rack" in re.split("[^a-z]", label.rpartition("/")[2].lower()))
    levels = [level for flavor in state.queues.flavors.values() for level in reversed(flavor.levels)]
    declared = [label for label in (*named, *levels) if label in labels and label != HOSTNAME]
    return declared[0] if declared else _BY_HYPERNODE if state.topology.hypernodes else _ZONE * (_ZONE in labels)


def _hypernodes(state: ClusterState) -> dict[str, str]:
    """Return each node's HyperNode of the lowest tier."""
    by_tier = reversed(state.topology.tiers.rows.items())
    return {state.nodes.names[row]: name for name, rows in by_tier for row in rows.tolist()}
