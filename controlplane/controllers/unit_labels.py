"""Gives bound pods the labels of their ResourcePolicy unit, if the API server does not copy them from the Binding."""

import asyncio
import logging

from cache import faults
from cache.model.pod import Pod
from controlplane.controllers.context import Context
from controlplane.runtime.pulse import now
from watchers.api.kinds import PODS
from watchers.api.protocol import MERGE_PATCH, ApiError
from watchers.backoff import Backoff

log = logging.getLogger(__name__)

_AT_ONCE = 16
_PACE = 0.02  # seconds between two passes


class UnitLabels:
    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state
        self._due = asyncio.Event()
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._retries: dict[str, tuple[Backoff, float]] = {}
        self._state.units.on_unlabelled = self._due.set
        context.on_reshard.append(self._due.set)

    async def run(self) -> None:
        state, context, timer = self._state, self._context, None
        while True:
            await self._due.wait()
            self._due.clear()
            owing = {uid: pod for uid in state.units.unlabelled if (pod := state.pods.get(uid))}
            owing = {uid: pod for uid, pod in owing.items() if state.units.labels_owed(pod)}
            state.units.unlabelled = dict.fromkeys(owing)
            self._retries = {uid: retry for uid, retry in self._retries.items() if uid in owing}
            own = [pod for pod in owing.values() if context.owns(state.shard(pod))] if context.may_write() else []
            await asyncio.gather(*map(self._label, own))
            if timer:
                timer.cancel()
            if own:  # Until the watch shows that each has its labels.
                timer = asyncio.get_running_loop().call_at(min(self._retries[pod.uid][1] for pod in own), self._due.set)
            await asyncio.sleep(_PACE)

    async def _label(self, pod: Pod) -> None:
        backoff, due = self._retries.get(pod.uid) or (Backoff(1, 300, self._context.rng), 0.0)
        if now() < due:
            return
        try:
            patch = {"metadata": {"uid": pod.uid, "labels": self._state.units.labels_owed(pod)}}
            async with self._turns:
                await self._context.api.call(
                    "PATCH", PODS.path(pod.namespace, pod.name), patch, content_type=MERGE_PATCH
                )
        except ApiError as error:
            if not (error.transient or due or error.stale):
                log.warning("cannot label a pod", extra={"pod": f"{pod.namespace}/{pod.name}", "cause": str(error)})
        except Exception as error:
            faults.report("reconciling", error, job=pod.uid)
        self._retries[pod.uid] = backoff, now() + backoff.next()
