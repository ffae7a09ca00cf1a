"""Evicts the victims of committed nominated reservations."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from cache import faults
from cache.model.pod import Pod
from cache.model.reservation import PreemptionReason, Reservation, Victim
from cache.model.workload import Resizing, Subject
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.controller import WorkloadController
from controlplane.kube.writers import pods
from controlplane.planning.preemption.victim_groups import is_present
from controlplane.runtime.work_queue import WorkQueue
from controlplane.scheduler.notices import POLL, Notices
from watchers.api.protocol import ApiError
from watchers.backoff import Backoff

log = logging.getLogger(__name__)

_FEW, _AT_ONCE = 2, 16
_BACKOFF = Backoff(0.2, 5)
_MOST_CONFLICTS = 3
_TRIES = 10  # After these the preemptor's reservation runs out, and it is planned afresh.


class Evictor:
    """Carries an eviction through even if its reservation has ended, lest a gang be left with too few pods.

    It stops only if that gang is given new members."""

    def __init__(self, context: Context, workloads: WorkloadController) -> None:
        self._context, self._state, self._workloads = context, context.state, workloads
        self._queue = WorkQueue(self._try, workers=_AT_ONCE, backoff=_BACKOFF, stage="evicting")
        self._taken: dict[str, bool] = {}
        """By each victim's uid, whether it is still to be evicted."""
        self._conflicts = Counter[str]()
        self._warned: set[str] = set()
        """The victims whose notice is running. Another replica can take those over."""
        self.notices = Notices(context)
        self.is_wanted: Callable[[Victim], bool] = lambda _: False
        """Whether something besides a reservation still asks for an eviction."""
        self.evictions = self.errors = 0

    @property
    def finished(self) -> bool:
        return not self._taken or self._taken.keys() <= self._warned

    @property
    def queued(self) -> int:
        """How many evictions are under way beyond the few that one preemption makes."""
        return max(0, self._queue.waiting + self._queue.active - _FEW)

    def offer(self, reservations: Iterable[Reservation]) -> None:
        for reservation in reservations:
            if self._context.owns(reservation.shard):
                self.take(victim for victim in reservation.victims if victim.reason)

    def take(self, victims: Iterable[Victim]) -> None:
        for victim in victims:
            if victim.uid not in self._taken:
                self._queue.add(victim)
            self._taken[victim.uid] = True

    def spare(self, reservations: Iterable[Reservation]) -> None:
        """Call off the evictions that no preemptor wants any more, in the gangs that these reservations add pods to."""
        state = self._state
        unbound = (state.pods.get(assumed.uid) for assumed in (reservations if self._taken else ()))
        for key in {state.gangs.job_key(pod) for pod in unbound if pod and pod.membership}:
            assert not isinstance(key, str)
            for gang in state.gangs.of_job(key):
                self._taken |= dict.fromkeys(
                    (self._taken.keys() & gang.members) - state.reservations.by_victim.keys(), False
                )

    async def run(self) -> None:
        await self._queue.run()

    async def _try(self, victim: Victim) -> bool:
        is_last, over = self._queue.failures(victim) == _TRIES - 1, False
        try:
            if await self._is_on_notice(victim):
                self._warned.add(victim.uid)
                self._queue.add_after(victim, POLL)
                return True
            over = await self._evict(victim, self._conflicts[victim.uid])
        except ApiError as error:
            self._conflicts[victim.uid] += error.status == 409
            self.errors += not error.stale
            if is_last:
                log.warning("could not evict a victim", extra={"uid": victim.uid, "cause": str(error)})
        except Exception as error:
            faults.report("evicting", error, job=victim.uid)
        if over or is_last:
            del self._taken[victim.uid], self._conflicts[victim.uid]
            self._warned.discard(victim.uid)
            if not self._taken:
                self.notices.forget_all()
        return over or is_last

    async def _is_on_notice(self, victim: Victim) -> bool:
        """Return whether the victim's notice is still running. It is called off once nobody needs the eviction."""
        record = self._state.record_of(victim.uid)
        if not (record and is_present(self._state, victim)) or (isinstance(record, Pod) and record.terminating):
            return False
        is_wanted = victim.uid in self._state.reservations.by_victim or self.is_wanted(victim)
        if not (is_wanted and self._taken[victim.uid]) and await self.notices.call_off(record):
            self._taken[victim.uid] = False
        return self._taken[victim.uid] and not await self.notices.is_over(record)

    async def _evict(self, victim: Victim, conflicts: int) -> bool:
        """Return whether there is no more to do."""
        assert victim.reason
        if not (self._taken[victim.uid] and is_present(self._state, victim)):
            return True
        if victim.subject is Subject.WORKLOAD:
            if self._state.workloads.by_uid[victim.uid].evicted_at:
                return True
            await self._workloads.evict(victim.uid, victim.reason, victim.message)
        else:
            pod = self._state.pods.get(victim.uid)
            if pod is None or pod.terminating:
                return True
            workload = self._state.workloads.named_by(pod)
            if workload and workload.resizes is Resizing.BY_ROUSE and victim.reason is not PreemptionReason.BOOKING:
                if not await self._workloads.shrink(workload.uid):
                    return False
                async with self._context.ledger_lock:
                    if victim.uid not in self._state.reservations.by_victim and self._state.workloads.covering(pod):
                        return True
            # A pod that is rewritten without pause must not escape a preemptor that is waiting for it.
            evades = conflicts >= _MOST_CONFLICTS and victim.uid in self._state.reservations.by_victim
            fenced, api = pod.membership is not None and not evades, self._context.api
            if not await pods.evict(api, pod, victim.message, partial(self._may_delete, pod), fenced=fenced):
                return False
            self._context.events.preempted(pod, victim.message)
        self.evictions += 1
        return True

    def _may_delete(self, pod: Pod) -> bool:
        """Return whether the eviction stands.

        A replica whose Lease has lapsed may not know that the gang was completed."""
        return self._taken[pod.uid] and (pod.membership is None or self._context.may_write())
