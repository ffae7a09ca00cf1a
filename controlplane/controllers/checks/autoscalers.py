"""Detects a node autoscaler. Its pools would never grow for a suspended job, so quota alone must then admit."""

import logging

from controlplane.controllers.checks.table import ConfigObjects
from controlplane.controllers.context import Context
from controlplane.controllers.queues.rivals import Leases
from controlplane.runtime.pulse import Pulse, now
from watchers.api.kinds import LEASES
from watchers.api.protocol import Kind

log = logging.getLogger(__name__)

LEASE_NAME = "cluster-autoscaler"
NODE_POOLS = Kind("karpenter.sh/v1", "nodepools")
"""Where a cloud runs Karpenter, its Lease is not in the cluster."""


class AutoscalerLeases(Leases):
    homes = ("autoscal", "machine-api")  # The second is OpenShift's.


class Autoscalers:
    """Updates the cluster state as each list arrives, and so before the first admission."""

    def __init__(self, context: Context) -> None:
        self._context, self._pulse = context, Pulse()
        self._leases = AutoscalerLeases(context.settings.namespace, self._review)
        self._pools = ConfigObjects(self._review)
        if context.settings.autoscaling == "auto":
            context.follow(LEASES, self._leases, optional=False, query={"fieldSelector": f"metadata.name={LEASE_NAME}"})
            context.follow(NODE_POOLS, self._pools, metadata_only=True)
        context.state.queues.put_autoscaler(context.settings.autoscaling == "on")

    async def run(self) -> None:
        """Check again whenever a Lease is due to lapse, which causes no event."""
        while self._context.settings.autoscaling == "auto":
            self._review()
            await self._pulse.wait(min((end for end in self._leases.until.values() if end > now()), default=None))

    def _review(self) -> None:
        signs = self._leases.alive + [f"NodePool {name}" for name in self._pools]
        queues = self._context.state.queues
        if bool(signs) != queues.autoscaler:
            if signs:
                log.info("a node autoscaler is running, so quota alone admits", extra={"object": signs[0]})
            else:
                log.info("the node autoscaler has gone, so only what fits is admitted")
            queues.put_autoscaler(bool(signs))
            self._context.wake()
        self._pulse.notify()
