"""Builds and runs all the controllers of a replica."""

import asyncio

from cache.mirrors.history import HistoryStore
from controlplane.controllers.bookkeeper import Bookkeeper
from controlplane.controllers.checks.autoscalers import Autoscalers
from controlplane.controllers.checks.starter import Checks
from controlplane.controllers.context import Context
from controlplane.controllers.device_sweeper import DeviceSweeper
from controlplane.controllers.history import HistoryKeeper
from controlplane.controllers.hypernodes.controller import HyperNodes
from controlplane.controllers.pod_preparer import PodPreparer
from controlplane.controllers.queues.controller import QueueController
from controlplane.controllers.queues.managed import Managed
from controlplane.controllers.replacements import Replacements
from controlplane.controllers.unit_labels import UnitLabels
from controlplane.controllers.webhook.binding import BindReviewer
from controlplane.controllers.workloads.controller import WorkloadController


class ControllerManager:
    def __init__(self, context: Context, history_store: HistoryStore | None, binds: BindReviewer) -> None:
        self.queues = QueueController(context)
        self._checks = Checks(context)
        self.workloads = WorkloadController(context)
        self.history = HistoryKeeper(context, history_store)
        self.bookkeeper = Bookkeeper(context)
        self.webhook = None
        if context.settings.webhook_listen and not context.settings.dry_run:
            from controlplane.controllers.webhook.controller import Webhook  # Its certificates are slow to import.

            self.webhook = Webhook(context, self._checks.dispatches, binds)
        self.managed, self.hypernodes, self.unit_labels = Managed(context), HyperNodes(context), UnitLabels(context)
        self.pod_preparer = PodPreparer(context)
        self._others = (
            self.pod_preparer,
            self.bookkeeper,
            self.managed,
            self.hypernodes,
            self.unit_labels,
            DeviceSweeper(context),
            Autoscalers(context),
            Replacements(context),
        )

    @property
    def loaded(self) -> bool:
        """Whether past use is known, by which jobs are ordered and budgets are judged."""
        return self.history.loaded and self.bookkeeper.loaded

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for controller in (self.queues, self.workloads, self.history, self.webhook, *self._others):
                if controller is not None:
                    tasks.create_task(controller.run(), name=type(controller).__name__)
            tasks.create_task(self._checks.run(self.workloads.share()), name="Checks")
