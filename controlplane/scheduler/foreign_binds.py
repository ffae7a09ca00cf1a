"""Puts the binds of other schedulers through the ledger, so that no room is given away by both them and Rouse."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine

import numpy as np

from cache.ledger.entry import Entry
from cache.model.pod import CRITICAL_PRIORITY, Pod
from cache.model.reservation import NodeAssignment, Reservation, ReservationKind, assume
from cache.model.terms import Lifetime
from controlplane.controllers.context import Context
from controlplane.planning.foreign import Obstacle, blocking_reservations, obstacle
from controlplane.runtime.pulse import now, wall
from controlplane.scheduler.replication.members import Members
from controlplane.scheduler.replication.sync import LedgerSync
from watchers.api.kinds import PODS
from watchers.api.protocol import MERGE_PATCH, ApiError, Object
from watchers.readers.fields import Fields
from watchers.readers.node_rules import read_node_rule
from watchers.readers.pod import read_pod

# All in seconds.
RESERVATION_LIFETIME = 40.0
"""The API server gives up a request after 34 s, so a bind that has not landed by then never will."""
_LONGEST_REVIEW = 1.5
_WATCH_LAG, _POLL = 0.25, 0.05
_NOMINATE_AFTER = 0.25
"""kube-scheduler clears a pod's nomination as soon as its bind fails, and tries again a second later."""
_LONGEST_BACKOFF = 15.0
"""More than kube-scheduler waits between two tries."""


class ForeignBinds:
    def __init__(self, context: Context, sync: LedgerSync, members: Members, admitting: Callable[[], bool]) -> None:
        self._context, self._state, self._sync, self._members = context, context.state, sync, members
        self._admitting = admitting
        self._tasks: set[asyncio.Task[object]] = set()
        self.refused = 0

    @property
    def deputy(self) -> str | None:
        """The replica to ask instead, while this one is on standby or has no ledger."""
        others = (each for each in self._members.owners if each != self._members.identity)
        return None if self._admitting() else next(others, None)

    async def review(self, namespace: str, name: str, uid: str, node: str) -> Obstacle | None:
        """Return why the bind must be refused, or else reserve the pod's room on the node. In doubt, allow it."""
        if not self._admitting():
            return None
        pod = self._state.pods.get(uid) or read_pod(
            await self._read(namespace, name), self._context.settings.scheduler_names
        )
        if pod.ours or pod.node:
            return None
        if pod.priority >= CRITICAL_PRIORITY or pod.terms.life is Lifetime.NODE:
            self._in_background(self._assume(pod, node, regardless=True))
            return None
        if found := await self._assume(pod, node):
            self.refused += 1
            self._in_background(self._find_other_room(pod, node, found))
        return found

    async def run(self) -> None:
        """End the reservations of pods that were not bound although their room had come free."""
        unused: set[Reservation] = set()
        try:
            while True:
                await asyncio.sleep(_LONGEST_BACKOFF)
                before, unused = unused, set(filter(self._is_due, self._state.reservations.by_job.values()))
                if overdue := before & unused:
                    await self._append(Entry(released=list(overdue)))
        finally:
            for task in self._tasks:
                task.cancel()

    async def _assume(self, pod: Pod, node: str, *, regardless: bool = False) -> Obstacle | None:
        """Reserve the pod's room on the node, or return what is in the way.

        Try again after a peer's append, and for a moment after an obstacle, since the watch may be behind."""
        state, sync, began, found = self._state, self._sync, now(), None
        while self._admitting() and now() < began + _LONGEST_REVIEW:
            if now() < min(sync.turn_ends, began + _LONGEST_REVIEW / 2):  # Any entry would end a peer's turn.
                await asyncio.sleep(_POLL)
                continue
            async with sync.lock:
                pod = state.pods.get(pod.uid, pod)
                found = None if regardless else obstacle(state, pod, node)
                if not found and await self._commit(pod, node):
                    return None
            if found and now() >= began + _WATCH_LAG:
                break
            await asyncio.sleep(_POLL if found else 0)
        return found

    def _commit(self, pod: Pod, node: str) -> Awaitable[bool]:
        """Append the pod's reservation to the ledger.

        The state takes the reservation from the entry, before the lock lets anything be planned."""
        names = pod.uid, pod.namespace, pod.name, pod.version
        shape, expires = pod.shape, wall() + RESERVATION_LIFETIME
        assumed = assume(*names, node, shape.requests, self._members.identity, bool(shape.ports), expires=expires)
        return self._sync.commit(Entry([assumed]))

    async def _find_other_room(self, pod: Pod, refused: str, found: Obstacle) -> None:
        """Nominate a free node for the pod. Its scheduler would again choose a reserved one, which looks emptiest."""
        await asyncio.sleep(_NOMINATE_AFTER)
        stored = await self._read(pod.namespace, pod.name)
        spec, nodes = Fields(stored["spec"]), self._state.nodes
        if spec.text("nodeName") or stored["metadata"]["uid"] != pod.uid:
            return
        booked = self._state.bookings.active_against("", wall())
        usable = nodes.traits.usable(read_node_rule(spec, spec.children("containers"))._replace(bookings=booked))
        rows = np.flatnonzero(nodes.fitting(pod.shape.requests, usable)).tolist()
        if not (free := [nodes.names[row] for row in rows if nodes.names[row] != refused]):
            if found is not Obstacle.BOOKED:
                await self._reserve(pod, refused)
        elif found is not Obstacle.TAKEN:
            # At random, so that another is tried next if the pod's other rules exclude this one.
            guard = {"resourceVersion": stored["metadata"]["resourceVersion"]}
            change = {"metadata": guard, "status": {"nominatedNodeName": self._context.rng.choice(free)}}
            path = f"{PODS.path(pod.namespace, pod.name)}/status"
            await self._context.api.call("PATCH", path, change, content_type=MERGE_PATCH)

    async def _reserve(self, pod: Pod, node: str) -> None:
        """Give a pod that has waited long a backfill reservation, ranked behind those that the node has already.

        Rouse would otherwise win every race for the node."""
        state, wait = self._state, self._context.settings.reserve_after
        reserved = (each for each in state.reservations.by_job.values() if each.foreign and each.until)
        if (
            not wait
            or wall() < pod.created + wait
            or any(pod.uid == each.owner or each.node == node for each in reserved)
        ):
            return
        ahead = (reservation.rank for reservation in blocking_reservations(state, pod, node))
        priority, created, arrival = max([(-pod.priority, pod.created, pod.arrival), *ahead])
        reservation = Reservation(
            ReservationKind.BACKFILL, pod.uid, (NodeAssignment(node, pod.shape.requests),), foreign=True
        )
        rank = priority, created, arrival + 1
        await self._append(Entry([reservation._replace(shard=pod.namespace, rank=rank, made=wall(), until=wall())]))

    def _is_due(self, reservation: Reservation) -> bool:
        pod = self._state.pods.get(str(reservation.owner)) if reservation.foreign and reservation.until else None
        return pod is not None and not obstacle(self._state, pod, reservation.node)

    async def _append(self, entry: Entry) -> None:
        async with self._sync.lock:
            while self._admitting() and not await self._sync.commit(entry):
                continue

    async def _read(self, namespace: str, name: str) -> Object:
        return await self._context.api.call("GET", PODS.path(namespace, name), timeout=_LONGEST_REVIEW)

    def _in_background(self, work: Coroutine[None, None, object]) -> None:
        async def quietly() -> None:
            with contextlib.suppress(ApiError):  # The pod has changed or gone, or its next refusal tries again.
                await work

        self._tasks.add(task := asyncio.create_task(quietly()))
        task.add_done_callback(self._tasks.discard)
