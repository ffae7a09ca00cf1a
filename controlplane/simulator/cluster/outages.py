"""Takes nodes down and brings them back, and does to their pods what Kubernetes' controllers would."""

from functools import partial

from cache.model.node import UNREACHABLE
from controlplane.kube.labels import OUTAGES
from controlplane.runtime.pulse import wall
from controlplane.simulator.apiserver.store import Name, name_of, with_conditions
from controlplane.simulator.cluster.kubelets import MemoryKubelets
from controlplane.simulator.cluster.server import MemoryServer
from watchers.api.kinds import NODES, PODS
from watchers.api.protocol import Object
from watchers.readers.fields import Fields
from watchers.readers.terms import read_duration

_TOLERATED = 300  # seconds after which a pod on such a node is deleted
_MOST = 10_000


def read_outages(node: Fields) -> list[tuple[int, int | None]]:
    """Return when each outage begins, in seconds from the start, and how long it lasts: `1h+30m, 5h`."""
    annotations, found = node.child("metadata").child("annotations"), []
    for part in filter(str.strip, annotations.text(OUTAGES).split(",", _MOST)):
        times = Fields(dict(zip(("at", "for"), part.split("+", 1), strict=False)))
        found.append((read_duration(times, "at") or 0, read_duration(times, "for")))
        if times.problem or not found[-1][0]:
            annotations.reject(OUTAGES, "is not a list of outages, each a time with or without a length: 1h+30m, 5h")
    return found


class Outages:
    def __init__(self, server: MemoryServer, kubelets: MemoryKubelets, start: float) -> None:
        self._server, self._store, self._kubelets, self._start = server, server.store, kubelets, start
        self._open: dict[Name, int] = {}
        self._store.listen(NODES, self._node_changed)

    def _node_changed(self, old: Object | None, new: Object | None) -> None:
        if new and not old:
            node, name = Fields(new), name_of(new)
            for number, (begins, lasts) in enumerate(node.checked("Node", name[1], read_outages(node))):
                self._server.at(("down", name, number), self._start + begins, partial(self._shift, name, 1))
                if lasts:
                    self._server.at(("up", name, number), self._start + begins + lasts, partial(self._shift, name, -1))

    def _shift(self, name: Name, outages: int) -> None:
        self._open[name] = self._open.get(name, 0) + outages
        if self._open[name] != (outages > 0):  # It is within another outage.
            return
        node, is_down = self._store.objects[NODES][name], outages > 0
        taints = [each for each in node.get("spec", {}).get("taints", ()) if each["key"] != UNREACHABLE]
        taints += [{"key": UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute") if is_down]
        self._store.patch(NODES, name, {"spec": {"taints": taints}})
        for key, pod in list(self._store.objects[PODS].items()):
            if pod["spec"].get("nodeName") == name[1] and pod["status"].get("phase") == "Running":
                conditions = with_conditions(pod, {"type": "Ready", "status": str(not is_down)})
                self._store.patch(PODS, key, {"status": {"conditions": conditions}})
                self._server.cancel(("lost", key))
                if is_down:
                    self._server.cancel(("end", key))
                    self._server.at(
                        ("lost", key), wall() + _TOLERATED, partial(self._delete, key, pod["metadata"]["uid"])
                    )
                else:
                    self._kubelets.restart(key)

    def _delete(self, name: Name, uid: str) -> None:
        if (pod := self._store.get(PODS, name)) and pod["metadata"]["uid"] == uid:
            self._server.delete(PODS, name)
