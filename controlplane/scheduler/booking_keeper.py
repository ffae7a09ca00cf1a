"""Keeps each Booking's status, warns the work that is left on its nodes, and evicts it when the window opens."""

from cache.model.booking import Booking
from cache.model.reservation import PreemptionReason, Victim
from cache.model.workload import Subject
from cache.state.bookings import Booked
from controlplane.controllers.context import Context
from controlplane.kube.requests import unless_missing
from controlplane.kube.writers.timestamps import stamp
from controlplane.planning.bookings import left_on
from controlplane.planning.preemption.disruption_budgets import DisruptionAllowance
from controlplane.planning.preemption.victim_groups import VictimGroup
from controlplane.runtime.pulse import wall
from controlplane.runtime.work_queue import WorkQueue
from controlplane.scheduler.evictor import Evictor
from watchers.api.protocol import MERGE_PATCH, ApiError, Object
from watchers.informers.store import RecordStore
from watchers.readers.booking import BOOKINGS

SHARD = ":bookings"
_MOST_NAMED = 100
_SOON, _LATER = 5.0, 30.0  # seconds between two looks, near the window and long before it
_LEAST_NOTICE = 60


class BookingKeeper:
    def __init__(self, context: Context, evictor: Evictor) -> None:
        self._context, self._state, self._evictor = context, context.state, evictor
        self._queue = WorkQueue(self._tend)
        self._stored = RecordStore(lambda obj: obj, self._review_all)
        self._warned: dict[str, set[str]] = {}
        """By booking, the uids of the pods that have been given notice."""
        context.follow(BOOKINGS, self._stored)
        context.on_reshard.append(self._review_all)
        self._state.bookings.on_change = self._review_all
        evictor.is_wanted = lambda victim: (
            victim.reason is PreemptionReason.BOOKING
            and any(each.booking.is_active(wall()) for each in self._state.bookings.open.values())
        )

    async def run(self) -> None:
        await self._queue.run()

    def _review_all(self) -> None:
        for name in (*self._state.bookings.by_name, *self._warned):
            self._queue.add(name)

    async def _tend(self, name: str) -> bool:
        context, state, now = self._context, self._state, wall()
        if not (context.may_write() and context.owns(SHARD)):
            return True
        state.advance(now)
        context.wake()
        booking, booked = state.bookings.by_name.get(name), state.bookings.open.get(name)
        left = left_on(state, booked.booking, booked.nodes) if booked else []
        try:
            await self._warn(name, booking, left)
            if booking and name in self._stored.records:
                shielded = self._evict(booking, left) if booking.evicts and booking.is_active(now) else 0
                await self._write(self._stored.records[name], _status(booking, booked, left, shielded, now))
        except ApiError:
            return False
        if booked:
            moments = booked.booking.start - self._notice - now, booked.booking.start - now
            self._queue.add_after(
                name, min(each for each in (*moments, _LATER if moments[0] > 0 else _SOON) if each > 0)
            )
        return True

    @property
    def _notice(self) -> float:
        return max(self._context.settings.max_notice, _LEAST_NOTICE)

    async def _warn(self, name: str, booking: Booking | None, left: list[VictimGroup]) -> None:
        now, notices, warned = wall(), self._evictor.notices, self._warned.get(name, set())
        if booking and booking.evicts and booking.is_active(now) and name in self._state.bookings.open:
            return
        is_near = booking and booking.evicts and booking.start - self._notice <= now
        pods = {pod.uid: pod for group in left for pod in group.pods if pod.node} if is_near else {}
        await notices.withdraw([pod for uid in warned - pods.keys() if (pod := self._state.pods.get(uid))])
        if booking and pods:
            untold = [pod for pod in pods.values() if pod.eviction_at != booking.start]
            await notices.give(untold, booking.start, f", when Booking {name} starts")
            self._warned[name] = set(pods)
        else:
            self._warned.pop(name, None)

    def _evict(self, booking: Booking, left: list[VictimGroup]) -> int:
        """Evict what disruption budgets allow, and return how many jobs they shield for now."""
        allowance, allowed = DisruptionAllowance(self._state), list[VictimGroup]()
        for group in (each for each in left if not each.starting):
            if not allowance.first_excess([*allowed, group]):
                allowed.append(group)
        reason, message = PreemptionReason.BOOKING, f"Evicted since Booking {booking.name} has its node"
        for group in allowed:
            self._state.disruption_budgets.spend(
                (pod for pod in group.pods if pod.node and not pod.terminating), wall()
            )
            subject, records = (Subject.WORKLOAD, [group.workload]) if group.workload else (Subject.POD, group.pods)
            self._evictor.take(Victim(subject, each.uid, each.version, reason, message) for each in records)
        return sum(not each.starting for each in left) - len(allowed)

    async def _write(self, stored: Object, status: Object) -> None:
        metadata, old = stored["metadata"], stored.get("status") or {}
        met = status["conditions"][0]
        known: Object = next(iter(old.get("conditions") or ()), {})
        met["lastTransitionTime"] = (
            known["lastTransitionTime"] if known.get("status") == met["status"] else stamp(wall())
        )
        status["observedGeneration"] = metadata.get("generation")
        if any(old.get(key) != value for key, value in status.items()):
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
            path = f"{BOOKINGS.path(name=metadata['name'])}/status"
            await unless_missing(self._context.api.call("PATCH", path, patch, content_type=MERGE_PATCH))


def _status(booking: Booking, booked: Booked | None, left: list[VictimGroup], shielded: int, now: float) -> Object:
    if booking.problem:
        phase, reason, message = "Invalid", "InvalidSpec", booking.problem
    elif booked is None:
        phase, reason, message = "Ended", "", "Its window has closed"
    else:
        phase = "Active" if booking.is_active(now) else "Pending"
        reason, message = ("TooFewNodes", booked.lack) if booked.lack else ("", "Its nodes are booked")
        if not reason and shielded:
            reason, message = "DisruptionBudget", "Disruption budgets keep some of the work on its nodes"
        elif not reason and left and not booking.evicts:
            reason, message = "WorkIsLeft", "Work that may outlast its start runs on its nodes, and spec.evict is false"
    names = sorted({_name(group) for group in left}) if booking.evicts else []
    return {
        "phase": phase,
        "end": None if booking.problem else stamp(booking.end),
        "nodes": list(booked.nodes if booked else ()),
        "nodeCount": len(booked.nodes if booked else ()),
        "evictions": len(names),
        "wouldEvict": names[:_MOST_NAMED],
        "conditions": [{"type": "Met", "status": str(not reason), "reason": reason or "Met", "message": message}],
    }


def _name(group: VictimGroup) -> str:
    if workload := group.workload:
        kind, name = workload.made_for[:2] if workload.made_for else ("Workload", workload.name)
    else:
        kind, name = ("Gang", group.gangs[0].key.name) if group.gangs else ("Pod", group.pods[0].name)
    return f"{kind} {group.namespace}/{name}"
