"""Makes the forecast in a child process when somebody asks, and keeps it for a while."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cache.backlog.job_events import JobEvent, Moment
from cache.backlog.reasons import job_field
from cache.model.gang import JobKey
from cache.state.cluster import ClusterState
from controlplane.planning.calibration import Calibration
from controlplane.planning.forecast import Estimate, forecast
from controlplane.planning.order import FairOrder
from controlplane.planning.policy import Policy
from controlplane.runtime.cached import Cached
from controlplane.runtime.forked import ChildError, can_fork, run_in_child
from controlplane.runtime.pulse import now
from controlplane.scheduler.engine import Engine

_ATTEMPTS, _ATTEMPTS_IN_PLACE = 2000, 400
_SECONDS = 20
_QUICK = 1.0  # seconds; a forecast that takes less is made again for the sake of one new job


class Outlook(NamedTuple):
    turns: dict[str, int]
    """Every waiting job, by its `job_field`, in the order in which they would start."""
    positions: list[int]
    """By turn. The jobs beyond these wait for something other than room or quota."""
    starts: dict[JobKey, Estimate]
    took: float = 0

    def estimate(self, key: JobKey) -> Estimate | None:
        turn = self.turns.get(job_field(key), len(self.positions))
        return self.starts.get(key, Estimate(self.positions[turn])) if turn < len(self.positions) else None


class Forecaster:
    def __init__(self, state: ClusterState, engine: Engine, policy: Policy, wake: Callable[[], None]) -> None:
        self._state, self._engine, self.policy, self._wake = state, engine, policy, wake
        self._kept, self._calibration = Cached[Outlook](), Calibration()

    def hear(self, key: JobKey, moment: Moment) -> None:
        if moment.event in (JobEvent.BOUND, JobEvent.ADMITTED, JobEvent.RESERVED):
            self._calibration.note_start(key, moment.time)

    def catch_up(self) -> None:
        """Bring the state up to the present. An idle replica's state does not follow the clock."""
        self._engine.absorb(now())
        self._wake()

    async def outlook(self, *of: JobKey) -> Outlook:
        """Return the forecast, which is empty if it cannot be made in time."""
        outlook = await self._kept.get(self._make)
        is_new = (self._engine.backlog.class_of(key) and job_field(key) not in outlook.turns for key in of)
        if outlook.took < _QUICK and any(is_new):
            self._kept.forget()
            return await self._kept.get(self._make)
        return outlook

    async def _make(self) -> Outlook:
        began = now()
        self.catch_up()
        try:
            turns, positions, starts = await run_in_child(self._play, _SECONDS, harmless=True)
        except ChildError:
            return Outlook({}, [], {}, _SECONDS)
        keys = {name: job.key for job in self._engine.backlog.waiting() if (name := job_field(job.key)) in starts}
        estimates = {key: Estimate(*starts[name]) for name, key in keys.items()}
        self._calibration.keep_only(estimates)
        return Outlook(turns, positions, self._calibration.fit(estimates, self._state.now), now() - began)

    def _play(self) -> Any:
        waiting = list(self._engine.backlog.waiting())
        found = forecast(self._state, waiting, self.policy, _ATTEMPTS if can_fork() else _ATTEMPTS_IN_PLACE)
        others = sorted((job for job in waiting if job.key not in found), key=FairOrder(self._state).rank)
        turns = {job_field(key): turn for turn, key in enumerate([*found, *(job.key for job in others)])}
        starts = {job_field(key): list(each) for key, each in found.items() if each.earliest}
        return turns, [each.position for each in found.values()], starts
