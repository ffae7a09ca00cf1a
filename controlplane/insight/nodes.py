"""The nodes: what each offers, what is used and held there, and the racks that they stand in."""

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


class NodeRow(NamedTuple):
    node: Node
    rack: str
    used: Resources
    held: Resources
    """For jobs that have preempted or reserved, and for the pods of admitted workloads."""
    gpus: Row
    held_for: Sequence[JobKey]


class Survey(NamedTuple):
    sites: list[NodeRow]
    """By name."""
    rack_label: str
    totals: Row


def survey(state: ClusterState, rack_label: str = "") -> Steps[Survey]:
    held, owners = yield from _held(state)
    published, claimed = yield from claimed_gpus.by_node(state)
    rack_label = rack_label or (yield from _rack_label(state))
    racks = _hypernodes(state) if rack_label == _BY_HYPERNODE else {}
    sites, total = [], Counter[str]()
    for names in chunks((yield from in_order(list(state.nodes.rows), _by_numbers)), 64):
        for node in filter(None, map(state.nodes.get, names)):
            row, kept = state.nodes.rows[node.name], held.get(node.name, Counter())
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
            sites.append(NodeRow(node, rack, tuple(used.items()), tuple(kept.items()), gpus, owners.get(node.name, ())))
        yield
    capacity = naturals(state.nodes.offered_in_total.items())
    return Survey(sites, rack_label, {"count": len(sites), "capacity": capacity, "used": naturals(total.items())})


def matching(sites: list[NodeRow], search: str, name: str = "") -> list[NodeRow]:
    search, sites = search.lower(), [each for each in sites if each.node.name == name] if name else sites
    return [each for each in sites if search in each.node.name or search in each.rack.lower()] if search else sites


def tenants(state: ClusterState, sites: list[NodeRow]) -> Steps[set[str]]:
    found: set[str] = set()
    for site in sites:
        found.update(pod.namespace for pod in map(state.pods.get, _residents(state, site.node)) if pod)
        found.update(title.namespace for title in _held_for(state, site))
        yield
    return found


def node_rows(state: ClusterState, sites: list[NodeRow], sight: Sight) -> Steps[list[Row]]:
    rows = []
    for site in sites:
        rows.append(_node_row(state, site, sight))
        yield
    return rows


def racks(found: Survey) -> Steps[list[Row]]:
    """Nodes that are in no rack come last, under the empty name."""
    by_name: dict[str, list[Row]] = {}
    for sites in chunks(found.sites):
        for node, rack, _, _, gpus, _ in sites:
            marks = {"ready": not node.is_down, "cordoned": CORDON in node.taints}
            by_name.setdefault(rack, []).append({"name": node.name, **marks, "gpus": gpus})
        yield
    return [
        {"name": name, "nodes": by_name[name]}
        for name in sorted(by_name, key=lambda name: (not name, _by_numbers(name)))
    ]


def _by_numbers(name: str) -> str:
    """Puts gpu-2 before gpu-10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), name)


def _node_row(state: ClusterState, site: NodeRow, sight: Sight) -> Row:
    node, sizes = site.node, _card_sizes(state, site.node)
    uids = _residents(state, node)
    jobs: dict[Title, float] = {}
    picks: dict[Title, set[Pick]] = {}
    for pod in filter(None, map(state.pods.get, uids)):
        title = title_of(state, pod)
        jobs[title] = round(jobs.get(title, 0) + _gpus(sizes, pod.shape.requests), 2)
        if site.gpus["total"] and pod.allocations:
            picks.setdefault(title, set()).update(claimed_gpus.of_pod(state, pod))
    jobs = {title: gpus or len(picks.get(title, ())) for title, gpus in jobs.items()}
    seen = sorted((title for title in jobs if sight.sees(title.namespace)), key=lambda title: (-jobs[title], title))
    return {
        "name": node.name,
        "rack": site.rack,
        "ready": not node.is_down,
        "cordoned": CORDON in node.taints,
        "gpuModel": next((node.labels[label] for label in _MODELS if label in node.labels), None),
        "capacity": naturals(node.allocatable),
        "used": naturals(site.used),
        "held": naturals(site.held),
        "gpus": site.gpus,
        "pods": len(uids),
        "jobs": [title._asdict() | {"gpus": jobs[title]} for title in seen],
        "otherJobs": len(jobs) - len(seen),
        "heldFor": [title._asdict() for title in _held_for(state, site) if sight.sees(title.namespace)],
    }


def _held_for(state: ClusterState, site: NodeRow) -> list[Title]:
    return list(dict.fromkeys(filter(None, (title_of_job(state, key) for key in site.held_for))))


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


def _held(state: ClusterState) -> Steps[tuple[dict[str, Counter[str]], dict[str, list[JobKey]]]]:
    """Return, by node, what is held there and for which jobs."""
    held, owners = dict[str, Counter[str]](), dict[str, list[JobKey]]()
    for reservation in state.reservations.unused():
        for each in reservation.nodes:
            held.setdefault(each.node, Counter()).update({name: n * each.times for name, n in each.requests})
            owners.setdefault(each.node, []).append(reservation.owner)
        yield
    return held, owners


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
