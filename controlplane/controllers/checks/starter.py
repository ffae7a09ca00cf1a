"""Starts the controller of an admission check once such a check exists. Until then nothing is listed or imported."""

import asyncio

from cache.model.queue import QueueRef, Via
from controlplane.controllers.checks.table import ConfigObjects
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.controller import WorkloadServices
from controlplane.runtime.pulse import Pulse, wall
from watchers.queues.queue_kinds import CHECK
from watchers.readers import kueue_keys


class Checks:
    def __init__(self, context: Context) -> None:
        self._context, self._pulse = context, Pulse()
        self._checks = ConfigObjects(self._pulse.notify)
        context.on_reshard.append(self._pulse.notify)
        context.follow(CHECK.api, self._checks)

    def dispatches(self, namespace: str, local_queue: str) -> bool:
        """Return whether the queue sends its work to other clusters."""
        if not (names := self._named(kueue_keys.MULTIKUEUE)):
            return False
        state = self._context.state
        state.advance(wall())  # The queue may be as new as the job.
        self._context.wake()
        route = state.queues.route(QueueRef(Via.LOCAL_QUEUE, namespace, local_queue))
        account = state.queues.accounts.get(route.queue) if route else None
        return account is not None and any(check.name in names for check in account.queue.checks)

    async def run(self, shared: WorkloadServices) -> None:
        async with asyncio.TaskGroup() as tasks:
            for controller in (kueue_keys.PROVISIONING, kueue_keys.MULTIKUEUE):
                tasks.create_task(self._when_needed(controller, shared), name=controller)

    async def _when_needed(self, name: str, shared: WorkloadServices) -> None:
        context = self._context
        await self._pulse.until(lambda: self._named(name) and context.may_write() and not context.rivals.kueue)
        if name == kueue_keys.PROVISIONING:
            from controlplane.controllers.checks.provisioning.controller import ProvisioningController

            await ProvisioningController(context, shared, self._checks).run()
        else:
            from controlplane.controllers.checks.multicluster.controller import MultiClusterController

            await MultiClusterController(context, shared, self._checks).run()

    def _named(self, controller: str) -> list[str]:
        return [name for name in self._checks if self._checks.spec(name).text("controllerName") == controller]
