"""The simulated nodes: which pods their kubelets admit, and what the cluster shows of a node that is down."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from cache.model.node import Node
from cache.model.pod import CRITICAL_PRIORITY
from cache.model.resources import is_accelerator
from cache.model.selectors import NODE_NAME, Effect, matches
from cache.state.nodes.traits import untolerated
from controlplane.kube.writers.timestamps import timestamp
from controlplane.sandbox.manifests import DOWN
from watchers.api.kinds import NODES
from watchers.api.protocol import MERGE_PATCH, STRATEGIC_PATCH, Api, Object
from watchers.readers.fields import Fields
from watchers.readers.node import read_node
from watchers.readers.pod_requirements import Needs, read_needs

_UNREACHABLE = "node.kubernetes.io/unreachable"
_SILENT = "NodeStatusUnknown"
_CHECKED_FIRST = {"pods": 0, "cpu": 1, "memory": 2}


class Refusal(NamedTuple):
    reason: str
    message: str


class Demand(NamedTuple):
    node: str
    needs: Needs
    critical: bool

    @classmethod
    def read(cls, pod: Object) -> "Demand":
        spec = Fields(pod["spec"])
        needs = read_needs(spec, Fields({}), (), bound=False, ours=True)
        return cls(spec.text("nodeName"), needs, spec.integer("priority") >= CRITICAL_PRIORITY)


class Nodes:
    """The sink of the watch on nodes. It also counts what the admitted pods of each node use."""

    def __init__(self, on_outage: Callable[[str], None]) -> None:
        """`on_outage` is called with the name of a node that is down, or has been until now."""
        self._on_outage = on_outage
        self.known: dict[str, Node] = {}
        self.down: set[str] = set()
        self.admitted: dict[str, Demand] = {}
        self._used: dict[str, Counter[str]] = {}
        self._with_ports: dict[str, Demand] = {}

    def key(self, obj: Object) -> str:
        return str(obj["metadata"]["name"])

    def put(self, obj: Object) -> None:
        name, was_down = self.key(obj), self.key(obj) in self.down
        self.known[name] = read_node(obj)
        (self.down.add if _is_down(obj) else self.down.discard)(name)
        if was_down or name in self.down:
            self._on_outage(name)

    def remove(self, key: str) -> None:
        self.known.pop(key, None)
        if key in self.down:
            self.down.remove(key)
            self._on_outage(key)

    def reached(self, version: int) -> None:
        """Do nothing, since nothing here waits for a version."""

    def admit(self, uid: str, demand: Demand) -> None:
        self.free(uid)
        self.admitted[uid] = demand
        self._used.setdefault(demand.node, Counter()).update(dict(demand.needs.requests))
        if demand.needs.ports:
            self._with_ports[uid] = demand

    def free(self, uid: str) -> None:
        if demand := self.admitted.pop(uid, None):
            self._used[demand.node].subtract(dict(demand.needs.requests))
            self._with_ports.pop(uid, None)

    def refusal(self, demand: Demand, node: Node) -> Refusal | None:
        """Return the first cause for which a kubelet would reject the pod, in the kubelet's order and words."""
        needs, labels = demand.needs, {**node.labels, NODE_NAME: node.name}
        assert needs.rule
        if not demand.critical and (shortage := self._shortage(needs, node)):
            return shortage
        if not any(matches(alternative, labels) for alternative in needs.rule.selector):
            return Refusal("NodeAffinity", "Predicate NodeAffinity failed")
        others = (each for each in self._with_ports.values() if each.node == node.name) if needs.ports else ()
        if any(port.collides(taken) for each in others for taken in each.needs.ports for port in needs.ports):
            return Refusal("NodePorts", "Predicate NodePorts failed")
        if any(taint.effect is Effect.NO_EXECUTE for taint in untolerated(node.taints, needs.rule.tolerations)):
            return Refusal("TaintToleration", "Predicate TaintToleration failed")
        return None

    def _shortage(self, needs: Needs, node: Node) -> Refusal | None:
        """Return the kubelet's refusal for the first resource that is short.

        Accelerators count as a device plugin's. An extended resource that the node does not list is ignored."""
        offered, used = dict(node.allocatable), self._used.get(node.name) or Counter()
        lacking = [
            (name, amount)
            for name, amount in needs.requests
            if used[name] + amount > offered.get(name, 0) and (name in offered or "/" not in name)
        ]
        if not lacking:
            return None
        name, amount = min(lacking, key=lambda each: -1 if is_accelerator(each[0]) else _CHECKED_FIRST.get(each[0], 3))
        if is_accelerator(name):
            figures = f"Requested: {amount}, Available: {max(0, offered[name] - used[name])}"
            return Refusal("UnexpectedAdmissionError", f"devices unavailable for {name}. {figures}")
        figures = f"requested: {amount}, used: {used[name]}, capacity: {offered.get(name, 0)}"
        return Refusal(f"OutOf{name}", f"Node didn't have enough resource: {name}, {figures}")


async def show_health(api: Api, name: str) -> None:
    """Write or remove the condition and the taints that the node lifecycle controller gives a silent node."""
    path = NODES.path(name=name)
    node = await api.call("GET", path)
    down, taints = _is_down(node), node["spec"].get("taints", [])
    wanted = [taint for taint in taints if taint["key"] != _UNREACHABLE]
    wanted += [{"key": _UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute") if down]
    if len(wanted) != len(taints):
        change = {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": wanted}}
        await api.call("PATCH", path, change, content_type=MERGE_PATCH)
    if down != any(each.get("reason") == _SILENT for each in node["status"].get("conditions", ())):
        state = {"status": "Unknown", "reason": _SILENT} if down else {"status": "True", "reason": "KubeletReady"}
        status = {"conditions": [{"type": "Ready", "lastTransitionTime": timestamp(), **state}]}
        await api.call("PATCH", f"{path}/status", {"status": status}, content_type=STRATEGIC_PATCH)


def _is_down(node: Object) -> bool:
    return bool(node["metadata"].get("annotations", {}).get(DOWN) == "true")
