"""Evicts the pods that have run for longer than their queue's QueuePolicy allows. A Workload has a rule of its own."""

from cache.model.pod import Pod
from cache.model.queue import QueueId
from cache.model.terms import Lifetime
from cache.state.cluster import ClusterState
from controlplane.controllers.context import Context
from controlplane.kube.writers import pods
from controlplane.kube.writers.events import Regarding
from controlplane.runtime.pulse import wall
from controlplane.runtime.work_queue import WorkQueue
from watchers.api.protocol import ApiError

_LOOK_AGAIN = 10.0  # seconds


def time_left(state: ClusterState, pod: Pod, queue: QueueId, now: float) -> float | None:
    """Return for how long the pod may still run, or None if no limit is enforced on it."""
    account = state.queues.accounts.get(queue)
    is_batch = pod.ours and pod.node and pod.terms.life is Lifetime.BATCH and not (pod.pod_set or pod.terminating)
    limit = state.terms_of(pod, queue).run_time if is_batch and account and account.policy.default_run_time else None
    return pod.started + limit + 1 - now if limit else None


class TimeLimits:
    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state
        self._queue = WorkQueue[None](self._enforce, stage="evicting")
        self._state.queues.on_configure.append(lambda: self._queue.add(None))

    async def run(self) -> None:
        await self._queue.run()

    async def _enforce(self, _: None) -> bool:
        context, state, soonest = self._context, self._state, _LOOK_AGAIN
        limited = [key for key, account in state.queues.accounts.items() if account.policy.default_run_time]
        members = [(key, uid) for key in limited if context.owns(key) for uid in state.queues.members.get(key, ())]
        for queue, uid in members:
            pod = state.pods.get(uid)
            if not pod or (left := time_left(state, pod, queue, wall())) is None:
                continue
            if left > 0:
                soonest = min(soonest, left)
            elif context.may_write():
                limit = state.terms_of(pod, queue).run_time
                message = f"It has run for {limit} s, and its queue's QueuePolicy enforces run times"
                try:
                    if not await pods.evict(
                        context.api, pod, message, context.may_write, fenced=False, as_failure=True
                    ):
                        continue
                except ApiError:
                    continue
                regarding = Regarding("v1", "Pod", pod.namespace, pod.name, pod.uid)
                context.events.post(regarding, "MaximumExecutionTimeExceeded", "Evicting", message, warns=True)
        if limited:
            self._queue.add_after(None, soonest)
        return True
