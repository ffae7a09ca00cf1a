"""One watch that stands in for every kubelet: it starts bound pods, finishes them, and completes their deletion."""

import asyncio
import logging
import time
from typing import NamedTuple

from controlplane.sandbox.manifests import HANGS, RUN_FOR
from controlplane.settings.values import parse_duration
from watchers.api.kinds import PODS
from watchers.api.protocol import STRATEGIC_PATCH, Api, ApiError, Object
from watchers.informer import Informer

log = logging.getLogger(__name__)

WORKERS = 8
RETRY_SECONDS = 0.5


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


class Kubelets:
    """Acts on each pod's latest state, so a missed event or a failed write needs no more than another look."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._pods: dict[str, _Pod] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._due: asyncio.Queue[str] = asyncio.Queue()
        self._queued: set[str] = set()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(Informer(self._api, PODS, self, query={"fieldSelector": "spec.nodeName!="}).run())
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
        self._pods[uid] = _Pod(
            uid=uid,
            path=PODS.path(metadata["namespace"], metadata["name"]),
            version=metadata["resourceVersion"],
            phase=phase,
            run_for=metadata.get("annotations", {}).get(RUN_FOR),
            grace_seconds=metadata.get("deletionGracePeriodSeconds"),
            has_finalizers=bool(metadata.get("finalizers")),
            hangs=metadata.get("annotations", {}).get(HANGS) == "true",
            running_since=running_since,
        )
        self._look_at(uid)

    def remove(self, key: str) -> None:
        self._pods.pop(key, None)
        self._cancel_timer(key)

    def reached(self, version: int) -> None:
        """Nothing here waits for a version."""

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
        ended = pod.phase in ("Succeeded", "Failed")
        if pod.grace_seconds is None:
            if not ended:
                await self._run(pod)
        elif pod.hangs:
            return
        elif pod.has_finalizers and not ended:
            # The Job controller may hold its finalizer until the pod has ended. Without one, the write is spared.
            await self._report(pod, "Failed")
        elif pod.grace_seconds:
            await self._api.call("DELETE", pod.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}})

    async def _run(self, pod: _Pod) -> None:
        try:
            seconds = None if pod.run_for is None else parse_duration(pod.run_for)
        except ValueError as error:
            await self._report(pod, "Failed", reason="InvalidRunFor", message=f"annotation {RUN_FOR}: {error}")
            return
        if pod.running_since is None:
            await self._report(pod, "Running", startTime=_now())
        elif seconds is not None:
            if (left := pod.running_since + seconds - time.monotonic()) > 0:
                self._look_later(pod.uid, left)
            else:
                await self._report(pod, "Succeeded")

    async def _report(self, pod: _Pod, phase: str, **fields: str) -> None:
        ready = {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": _now()}
        # Guarded by version, so that it never revives a pod that someone else has just ended.
        change = {
            "metadata": {"resourceVersion": pod.version},
            "status": {"phase": phase, "conditions": [ready], **fields},
        }
        await self._api.call("PATCH", f"{pod.path}/status", change, content_type=STRATEGIC_PATCH)


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
