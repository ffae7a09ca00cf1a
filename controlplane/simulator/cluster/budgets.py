"""Stands in for the controller that counts how many disruptions each PodDisruptionBudget allows."""

import math
from functools import partial

from cache.model.selectors import Selector, matches
from controlplane.simulator.apiserver.store import Name, name_of
from controlplane.simulator.cluster.kubelets import FINISHED
from controlplane.simulator.cluster.server import MemoryServer
from watchers.api.kinds import BUDGETS, PODS
from watchers.api.protocol import Object
from watchers.readers.cluster import read_budget
from watchers.readers.fields import Fields


class DisruptionController:
    def __init__(self, server: MemoryServer) -> None:
        self._server, self._store = server, server.store
        self.trusts_status = True
        """While the files are being loaded, a status that they give stands."""
        self._stated: set[Name] = set()
        self._selectors: dict[str, dict[Name, Selector]] = {}
        self._healthy: dict[Name, dict[Name, bool]] = {}
        """By budget, the pods that it covers."""
        self._store.listen(BUDGETS, self._budget_changed)
        self._store.listen(PODS, self._pod_changed)

    def _budget_changed(self, old: Object | None, new: Object | None) -> None:
        if new and not old:
            name = name_of(new)
            self._selectors.setdefault(name[0], {})[name], self._healthy[name] = read_budget(new).selector, {}
            if "status" in new:
                self._stated.add(name)

    def _pod_changed(self, old: Object | None, new: Object | None) -> None:
        pod = new or old or {}
        for name, selector in self._selectors.get(name_of(pod)[0], {}).items():
            if not matches(selector, pod["metadata"].get("labels", {})):
                continue
            if new is None or (phase := new["status"].get("phase")) in FINISHED:
                self._healthy[name].pop(name_of(pod), None)
            else:
                self._healthy[name][name_of(pod)] = phase == "Running" and "deletionTimestamp" not in new["metadata"]
            if not (self.trusts_status and name in self._stated):
                self._server.soon(("budget", name), partial(self._count, name))

    def _count(self, name: Name) -> None:
        budget, pods = Fields(self._store.objects[BUDGETS][name]), self._healthy[name]
        spec = budget.child("spec")
        if spec.has("maxUnavailable"):
            needed = len(pods) - _amount(spec.raw["maxUnavailable"], len(pods))
        else:
            needed = _amount(spec.raw.get("minAvailable", 0), len(pods))
        generation = budget.child("metadata").integer("generation")
        status = {"disruptionsAllowed": max(sum(pods.values()) - needed, 0), "observedGeneration": generation}
        self._store.patch(BUDGETS, name, {"status": status})


def _amount(value: object, total: int) -> int:
    digits = str(value).removesuffix("%")
    number = int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else 0
    return math.ceil(number * total / 100) if str(value).endswith("%") else number
