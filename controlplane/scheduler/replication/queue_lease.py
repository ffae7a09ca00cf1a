"""The Lease that gives the cluster's queues to one instance of Rouse, since two would overdraw a quota together.

It is in kube-system, where instances of any name and namespace find it and no tenant can write.
"""

import logging
import math

from controlplane.controllers.context import Context
from controlplane.kube.authority.followed import Followed
from controlplane.kube.writers.events import Regarding
from controlplane.runtime.pulse import Pulse, now
from controlplane.scheduler.replication.leases import renewed_lease
from controlplane.scheduler.replication.members import Members
from watchers.api.kinds import LEASES
from watchers.api.protocol import ApiError, Object

log = logging.getLogger(__name__)

NAMESPACE, NAME = "kube-system", "rouse-queues"
_NAMES_ANNOTATION, _NAMES_FORMAT = "rouse.scheduler/scheduler-names", "v1:"

# In lease durations. The Lease outlasts a restart of all replicas, and its holder gives up before a rival takes over.
_RENEW_AFTER, _TRUST_FOR, _DURATION = 1, 4, 6
_LOOK_EVERY = 0.1


def holder_name(namespace: str, instance: str) -> str:
    return f"{namespace}/{instance}"


class QueueLease(Followed):
    """Every replica of the holding instance renews it. As with their own Leases, clocks need not agree."""

    def __init__(self, context: Context, members: Members) -> None:
        self._context, self._members, self._pulse = context, members, Pulse()
        super().__init__(context, LEASES, NAMESPACE, NAME, self._pulse.notify)
        self._own = holder_name(context.settings.namespace, context.settings.instance)
        self._unit = context.settings.lease_duration
        self._holder, self._version, self._seen_at = "", "", -math.inf
        self._refusal = ""
        context.on_reshard.append(self._pulse.notify)

    @property
    def problem(self) -> str:
        return "" if self.settled else self._refusal or f"acquiring the Lease {self}"

    @property
    def settled(self) -> bool:
        """Whether it is known who has the queues. Nothing is admitted otherwise."""
        if self._holder == self._own:
            return now() < self._seen_at + self._unit * _TRUST_FOR
        return bool(self._holder)

    def read(self, obj: Object) -> None:
        metadata = obj.get("metadata", {})
        if (version := metadata.get("resourceVersion", "")) == self._version:
            return
        self._holder = (obj.get("spec") or {}).get("holderIdentity") or ""
        # A Lease of its own instance that it finds at the start may be about to expire, so it renews that first.
        self._seen_at = -math.inf if self._holder == self._own and not self.synced else now()
        self._version, self._refusal = version, ""
        if self._holder:
            names = (metadata.get("annotations") or {}).get(_NAMES_ANNOTATION, "").removeprefix(_NAMES_FORMAT)
            self._follow_holder(set(names.split(",")))
        self._context.wake()

    async def run(self) -> None:
        while True:
            version = self._version
            if self._holder != self._own and not self._members.held:
                self._seen_at = now()  # Whatever keeps this replica from its own Lease may keep the holder from this.
            elif self.synced and self._is_due():
                await self._take()
            if self._version == version:
                await self._pulse.wait(now() + self._unit * _LOOK_EVERY)

    def _is_due(self) -> bool:
        if self._holder == self._own:
            return now() >= self._seen_at + self._unit * _RENEW_AFTER
        return not self._holder or now() >= self._seen_at + (self.found["spec"].get("leaseDurationSeconds") or 0)

    async def _take(self) -> None:
        """Try to take the Lease.

        The watch shows the outcome. A PUT also creates a Lease, and unlike a POST it can be allowed for one name."""
        names = _NAMES_FORMAT + ",".join(self._context.settings.scheduler_names)
        metadata = {"name": NAME, "annotations": {_NAMES_ANNOTATION: names}}
        known = self.found.get("metadata", {})
        guard = {field: known[field] for field in ("uid", "resourceVersion") if known.get(field)}
        lease = renewed_lease(metadata | guard, self._own, self._unit * _DURATION)
        try:
            await self._api.call("PUT", LEASES.path(NAMESPACE, NAME), lease, timeout=self._unit / 2)
        except ApiError as error:
            if error.status in (401, 403):
                self._refusal = f"cannot write the Lease {self}: {error}"

    def _follow_holder(self, its_names: set[str]) -> None:
        context, members = self._context, self._members
        rival = "" if self._holder == self._own else self._holder
        shared = sorted(its_names.intersection(context.settings.scheduler_names)) if rival else []
        if (rival, bool(shared)) == (context.rivals.instance, members.owns_nothing):
            return
        context.rivals.instance, members.owns_nothing = rival, bool(shared)
        if rival:
            result = f"schedules nothing, as both are named {shared[0]!r}" if shared else "starts only work in no queue"
            note = f"The instance {rival} has the queues, so {self._own} {result}"
            log.warning("another instance of Rouse has the queues", extra={"instance": rival, "result": note})
            regarding = Regarding(LEASES.api_version, "Lease", NAMESPACE, NAME, self.found["metadata"].get("uid", ""))
            context.events.post(regarding, "AnotherInstance", "Electing", note, warns=True)
        else:
            log.warning("the other instance of Rouse has stopped, so this one takes over the queues")
        members.on_change()
