"""Counts the jobs in each status. That takes a pass over all work, so in a large cluster a count serves for a while."""

from controlplane.replica import Replica
from controlplane.runtime.pulse import now
from controlplane.runtime.steps import paced
from controlplane.scheduler.life_cycle import Status
from controlplane.telemetry.series import Family, Readings

JOBS = Family("jobs", "Jobs in the whole cluster", ("status",))
_TIMES_ITS_COST = 100


class StatusCounts:
    def __init__(self) -> None:
        self._readings: Readings = {}
        self._fresh_until = 0.0

    async def read(self, replica: Replica) -> Readings:
        from controlplane.insight.roster import roster  # Not at the start, which it would slow down.
        from controlplane.insight.stand_ins import StandIns

        if replica.feed.synced and (began := now()) >= self._fresh_until:
            made = await paced(roster(replica.state, replica.engine.backlog, StandIns(replica.controllers.workloads)))
            self._readings = {JOBS: {(each.value,): made.by_status[each] for each in Status}}
            self._fresh_until = now() + _TIMES_ITS_COST * (now() - began)
        return self._readings
