"""Single jobs, or moments, that are as hard to plan as ordinary use makes them."""

from collections.abc import Callable

from controlplane.sandbox import teams
from controlplane.sandbox.manifests import HOSTNAME, gang, pod
from loadtests.objects import GROUP_NAME, at, pod_group, priority_class, wired_nodes
from watchers.api.protocol import Object

_URGENT = {"priorityClassName": "urgent"}


def _running(nodes: int, each: int, gpus: int) -> list[Object]:
    places = ({"nodeName": f"node-{index % nodes}"} for index in range(each * nodes))
    return at(0, (pod(f"low-{index}", gpus=gpus, spec=place) for index, place in enumerate(places)))


def many_shapes(scale: float) -> list[Object]:
    """A gang of 150 shapes, on 5,000 nodes that are half full."""
    nodes, shapes = round(5000 * scale), max(2, round(150 * scale))
    notes = {GROUP_NAME: "mixed"}
    members = (pod(f"mixed-{i}", cpu=f"{1000 + i % shapes}m", gpus=4, annotations=notes) for i in range(2 * shapes))
    return [*wired_nodes(nodes), *_running(nodes, 1, 4), *at(10, [pod_group("mixed", 2 * shapes), *members])]


def subgroups(scale: float) -> list[Object]:
    """1,024 pods in one block, in 128 subgroups that each need one rack."""
    parts, notes = max(1, round(128 * scale)), {GROUP_NAME: "parts"}
    policy = {"matchLabelKeys": ["part"], "subGroupSize": 8, "networkTopology": {"highestTierAllowed": 1}}
    group = pod_group("parts", 8 * parts, networkTopology={"highestTierAllowed": 2}, subGroupPolicy=[policy])
    members = (pod(f"parts-{i}", gpus=8, annotations=notes, labels={"part": str(i // 8)}) for i in range(8 * parts))
    return [*wired_nodes(round(5000 * scale)), *_running(round(50 * scale), 1, 8), *at(10, [group, *members])]


def preempting_gang(scale: float) -> list[Object]:
    """A gang of 2,048 whole-node pods preempts two pods on each of its nodes."""
    nodes, members = round(2500 * scale), gang(pod("large", gpus=8, spec=_URGENT), round(2048 * scale))
    return [priority_class("urgent", 100), *wired_nodes(nodes), *_running(nodes, 2, 4), *at(10, members)]


def one_node_short(scale: float) -> list[Object]:
    """A launcher and 640 workers, one to a node, are one node short even if they preempt."""
    nodes, labels = max(2, round(640 * scale)), {"job": "short"}
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": HOSTNAME}
    spec = _URGENT | {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    launcher, workers = (gang(pod("short", gpus=gpus, labels=labels, spec=spec), nodes + 1) for gpus in (0, 4))
    members = [launcher[0], *workers[1:]]
    return [priority_class("urgent", 100), *wired_nodes(nodes), *_running(nodes, 4, 1), *at(10, members)]


def mass_reclaim(scale: float) -> list[Object]:
    """5 of 50 queues have borrowed 1,000 nodes when the others ask for their share."""
    nodes, names = round(1000 * scale), [f"team-{index}" for index in range(50)]
    share = max(16, nodes * 8 // len(names))
    borrowers = (teams.job(names[index % 5], f"borrower-{index}", 1, 4) for index in range(2 * nodes))
    owners = (teams.job(team, f"owner-{index}", 2, 8) for team in names[5:] for index in range(share // 16))
    return [*teams.pool(nodes), *teams.queues(dict.fromkeys(names, share)), *at(0, borrowers), *at(100, owners)]


CASES: dict[str, Callable[[float], list[Object]]] = {
    case.__name__: case for case in (many_shapes, subgroups, preempting_gang, one_node_short, mass_reclaim)
}
