"""Gives bound pods the labels of their ResourcePolicy unit, if the API server does not copy them from the Binding."""

import logging

from controlplane.controllers.context import Context
from controlplane.runtime.work_queue import WorkQueue
from watchers.api.kinds import PODS
from watchers.api.protocol import MERGE_PATCH, ApiError
from watchers.backoff import Backoff

log = logging.getLogger(__name__)

_AT_ONCE = 16
_BACKOFF = Backoff(1, 300)


class UnitLabels:
    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state
        self._queue = WorkQueue(self._label, workers=_AT_ONCE, backoff=_BACKOFF)
        self._state.resource_policies.on_unlabelled = self._queue.add
        context.on_reshard.append(self._reshard)

    async def run(self) -> None:
        await self._queue.run()

    def _reshard(self) -> None:
        for uid in self._state.resource_policies.unlabelled:
            self._queue.add(uid)

    async def _label(self, uid: str) -> bool:
        """Return whether nothing is left to do. A labelled pod is looked at again, until the watch shows its labels."""
        state, context = self._state, self._context
        if not ((pod := state.pods.get(uid)) and (labels := state.resource_policies.labels_owed(pod))):
            state.resource_policies.unlabelled.pop(uid, None)
            return True
        if context.may_write() and context.owns(state.shard(pod)):
            patch = {"metadata": {"uid": uid, "labels": labels}}
            try:
                await context.api.call("PATCH", PODS.path(pod.namespace, pod.name), patch, content_type=MERGE_PATCH)
            except ApiError as error:
                if not (error.transient or error.stale or self._queue.failures(uid)):
                    log.warning("cannot label a pod", extra={"pod": f"{pod.namespace}/{pod.name}", "cause": str(error)})
        return False
