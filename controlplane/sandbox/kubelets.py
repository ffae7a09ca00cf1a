"""Stands in for every kubelet: it admits or rejects bound pods, runs them, and completes their deletion."""

import asyncio
import logging
import time
from typing import NamedTuple

from controlplane.kube.labels import RUN_FOR
from controlplane.kube.writers.timestamps import timestamp
from controlplane.runtime.settings.values import parse_duration
from controlplane.sandbox.manifests import HANGS
from controlplane.sandbox.nodes import Demand, Nodes, Refusal, show_health
from watchers.api.kinds import NODES, PODS
from watchers.api.protocol import STRATEGIC_PATCH, Api, ApiError, Object
from watchers.informers.informer import Informer
from watchers.readers.node import read_node

log = logging.getLogger(__name__)

WORKERS = 8
RETRY_SECONDS = 0.5
_ENDED = "Succeeded", "Failed"


class _Pod(NamedTuple):
    uid: str
    path: str
    version: str
    phase: str
    run_for: str | None
    grace_seconds: int | None
    """None until the pod is deleted."""
    has_finalizers: bool
    hangs: bool
    running_since: float | None
    demand: Demand
    generation: int


class Kubelets:
    """Acts on each pod's latest state, so a missed event or a failed write needs no more than another look."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._pods: dict[str, _Pod] = {}
        self._nodes = Nodes(self._note_outage)
        self._refusals: dict[str, Refusal] = {}
        self._unready: set[str] = set()
        """The pods that were marked not Ready when their node went down."""
        self._outages: asyncio.Queue[str] = asyncio.Queue()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._due: asyncio.Queue[str] = asyncio.Queue()
        self._queued: set[str] = set()
        self._vanishing: set[str] = set()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(Informer(self._api, PODS, self, query={"fieldSelector": "spec.nodeName!="}).run())
                tasks.create_task(Informer(self._api, NODES, self._nodes).run())
                tasks.create_task(self._show_outages())
                for _ in range(WORKERS):
                    tasks.create_task(self._work())
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def key(self, obj: Object) -> str:
        return str(obj["metadata"]["uid"])

    def put(self, obj: Object) -> None:
        metadata, phase = obj["metadata"], obj["status"]["phase"]
        uid = metadata["uid"]
        running_since = known.running_since if (known := self._pods.get(uid)) else None
        if running_since is None and phase == "Running":
            running_since = time.monotonic()  # The pod's own startTime is cut to whole seconds.
        generation = metadata.get("generation", 0)
        demand = known.demand if known and known.generation == generation else Demand.read(obj)
        self._pods[uid] = pod = _Pod(
            uid=uid,
            path=PODS.path(metadata["namespace"], metadata["name"]),
            version=metadata["resourceVersion"],
            phase=phase,
            run_for=metadata.get("annotations", {}).get(RUN_FOR),
            grace_seconds=metadata.get("deletionGracePeriodSeconds"),
            has_finalizers=bool(metadata.get("finalizers")),
            hangs=metadata.get("annotations", {}).get(HANGS) == "true",
            running_since=running_since,
            demand=demand,
            generation=generation,
        )
        self._account_for(pod)
        self._look_at(uid)

    def remove(self, key: str) -> None:
        self._pods.pop(key, None)
        self._refusals.pop(key, None)
        self._unready.discard(key)
        self._vanishing.discard(key)
        self._nodes.free(key)
        self._cancel_timer(key)

    def reached(self, version: int) -> None:
        """Do nothing, since nothing here waits for a version."""

    def _account_for(self, pod: _Pod) -> None:
        """Admit pods in the order of the watch. One that seems not to fit is left for `_admit` to decide."""
        nodes, demand = self._nodes, pod.demand
        if pod.phase in _ENDED:
            nodes.free(pod.uid)
        elif pod.phase == "Running" or pod.uid in nodes.admitted:
            if nodes.admitted.get(pod.uid) is not demand:
                nodes.admit(pod.uid, demand)
        elif self._is_undecided(pod) and (node := nodes.known.get(demand.node)) and not nodes.refusal(demand, node):
            nodes.admit(pod.uid, demand)

    async def _admit(self, pod: _Pod) -> None:
        """Admit or refuse the pod by a fresh read of its node, since the watch may lag. A missing node admits all."""
        try:
            node = read_node(await self._api.call("GET", NODES.path(name=pod.demand.node)))
        except ApiError as error:
            if error.status != 404:
                raise
            node = None
        if self._pods.get(pod.uid) is pod and self._is_undecided(pod):
            if refusal := node and self._nodes.refusal(pod.demand, node):
                self._refusals[pod.uid] = refusal
            else:
                self._nodes.admit(pod.uid, pod.demand)

    def _is_undecided(self, pod: _Pod) -> bool:
        return pod.uid not in self._nodes.admitted and pod.uid not in self._refusals

    def _note_outage(self, node: str) -> None:
        self._outages.put_nowait(node)
        for pod in self._pods.values():
            if pod.demand.node == node:
                self._look_at(pod.uid)

    async def _show_outages(self) -> None:
        while True:
            node = await self._outages.get()
            try:
                await show_health(self._api, node)
            except ApiError as error:
                if error.status != 404:
                    asyncio.get_running_loop().call_later(RETRY_SECONDS, self._outages.put_nowait, node)

    def _look_at(self, uid: str) -> None:
        self._cancel_timer(uid)
        if uid not in self._queued:
            self._queued.add(uid)
            self._due.put_nowait(uid)

    def _look_later(self, uid: str, seconds: float) -> None:
        self._cancel_timer(uid)
        self._timers[uid] = asyncio.get_running_loop().call_later(seconds, self._look_at, uid)

    def _cancel_timer(self, uid: str) -> None:
        if timer := self._timers.pop(uid, None):
            timer.cancel()

    async def _work(self) -> None:
        while True:
            uid = await self._due.get()
            self._queued.remove(uid)
            if not (pod := self._pods.get(uid)):
                continue
            try:
                await self._advance(pod)
            except ApiError as error:
                if error.status in (404, 409):
                    continue  # The pod has changed or gone, and the watch will say so.
                if not error.transient:
                    log.warning("a simulated kubelet was refused", extra={"pod": pod.path, "cause": str(error)})
                self._look_later(uid, RETRY_SECONDS)

    async def _advance(self, pod: _Pod) -> None:
        ended = pod.phase in _ENDED
        if pod.demand.node in self._nodes.down:
            if pod.phase == "Running" and pod.uid not in self._unready:
                await self._report(pod, pod.phase)
                self._unready.add(pod.uid)
                self._look_at(pod.uid)  # The node may be back already.
        elif pod.grace_seconds is None:
            if not ended:
                await self._run(pod)
        elif pod.hangs:
            return
        elif pod.has_finalizers and not ended:
            # The Job controller may hold its finalizer until the pod has ended. Without one, the write is spared.
            await self._report(pod, "Failed")
        elif pod.grace_seconds or pod.uid in self._vanishing:
            await self._api.call("DELETE", pod.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}})
        elif not pod.has_finalizers:
            # The API server removes it next, unless it stops in between.
            self._vanishing.add(pod.uid)
            self._look_later(pod.uid, RETRY_SECONDS)

    async def _run(self, pod: _Pod) -> None:
        if self._is_undecided(pod):
            await self._admit(pod)
        if refusal := self._refusals.get(pod.uid):
            await self._report(pod, "Failed", reason=refusal.reason, message=f"Pod was rejected: {refusal.message}")
        elif pod.uid in self._nodes.admitted:
            await self._run_admitted(pod)

    async def _run_admitted(self, pod: _Pod) -> None:
        try:
            seconds = None if pod.run_for is None else parse_duration(pod.run_for)
        except ValueError as error:
            await self._report(pod, "Failed", reason="InvalidRunFor", message=f"annotation {RUN_FOR}: {error}")
            return
        if pod.running_since is None:
            await self._report(pod, "Running", ready=True, startTime=timestamp())
        elif pod.uid in self._unready:
            await self._report(pod, "Running", ready=True)
            self._unready.discard(pod.uid)
            self._look_at(pod.uid)
        elif seconds is not None:
            if (left := pod.running_since + seconds - time.monotonic()) > 0:
                self._look_later(pod.uid, left)
            else:
                await self._report(pod, "Succeeded")

    async def _report(self, pod: _Pod, phase: str, *, ready: bool = False, **fields: str) -> None:
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": timestamp()}
        # Guarded by version, so that it never revives a pod that someone else has just ended.
        change = {
            "metadata": {"resourceVersion": pod.version},
            "status": {"phase": phase, "conditions": [condition], **fields},
        }
        await self._api.call("PATCH", f"{pod.path}/status", change, content_type=STRATEGIC_PATCH)
