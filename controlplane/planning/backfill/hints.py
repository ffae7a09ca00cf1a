"""The queueing hints of a backfill reservation: changes that may start its job, or may move the reservation."""

import math
from collections.abc import Callable
from functools import partial

from cache.model.decision import Rejection
from cache.model.hints import At, Filtered, QueueingHint, QuotaRoom, Room, Signal, Topic
from cache.model.job import Job
from cache.model.queue import FlavorResource
from cache.model.reservation import Reservation
from cache.model.resources import Resources
from cache.state.cluster import ClusterState
from cache.state.counts import bump
from cache.state.transaction import lifted
from controlplane.planning.preemption.victim_groups import VictimGroups

_MOST_ROWS = 64  # More are quicker to plan for than to look at.
STALE_AFTER = 600
"""Seconds after a search from which any change matters, since the work in the way has aged."""


def hints(state: ClusterState, job: Job, reservation: Reservation, rejection: Rejection) -> list[QueueingHint]:
    """Return hints that look past all reservations, since the rejection's own miss what is freed under one."""
    short = [hint for hint in rejection.hints if isinstance(hint, QuotaRoom)]
    only_quota = bool(short) and not any(isinstance(hint, Room) for hint in rejection.hints)
    found: list[QueueingHint] = [
        Filtered(Signal(Topic.ROOM), partial(_room_matters, state, job, reservation, only_quota)),
        Filtered(Signal(Topic.ANY_RESERVATION), partial(_has_lost, state, reservation, _secured(state, reservation))),
        Filtered(Signal(Topic.ANY_RESERVATION), partial(_service_arrived, state, _arrivals(state, reservation))),
    ]
    if account := state.queues.accounts.get(job.queue):
        enough = [
            (each, min(each.amount, _unreserved_quota(state, each.queue, each.flavor_resource) + 1)) for each in short
        ]
        freed = Signal(Topic.QUOTA_FREED, account.root.queue.id)
        found.append(Filtered(freed, partial(_quota_matters, state, reservation, enough)))
    if not _is_stale(state, reservation):  # Changes that did not matter one by one may have made it hopeless together.
        found.append(At(reservation.until + STALE_AFTER))
    return found


def _secured(state: ClusterState, reservation: Reservation) -> list[int]:
    """Return how much of each reserved amount nobody else uses. The state may still show the previous reservation."""
    nodes, accounts, stored = state.nodes, state.queues.accounts, state.reservations.by_job.get(reservation.owner)
    charged, secured = stored.by_node if stored else {}, []
    for node, requests in reservation.by_node.items():
        row, own = nodes.rows.get(node), dict(charged.get(node, ()))
        secured += [0 if row is None else min(n, nodes.spare(row, name) + own.get(name, 0)) for name, n in requests]
    with lifted(state, [stored] if stored else [], nodes=False):
        for queue, demand in reservation.quota:
            secured += [min(n, accounts[queue].available(fr)) if queue in accounts else 0 for fr, n in demand]
    return secured


def _has_lost(state: ClusterState, reservation: Reservation, secured: list[int], _: set[int]) -> bool:
    """Return whether work that may pass the reservation has taken some of its capacity."""
    return any(now < before for now, before in zip(_secured(state, reservation), secured, strict=True))


def _arrivals(state: ClusterState, reservation: Reservation) -> list[tuple[int, Resources, int]]:
    """Return each reserved node's row, what is reserved there, and the number of the last pod that came."""
    arrivals = state.residents.arrivals
    return [(row, requests, arrivals.get(row, -1)) for row, requests in _by_row(state, reservation).items()]


def _by_row(state: ClusterState, reservation: Reservation) -> dict[int, Resources]:
    rows = state.nodes.rows
    return {rows[node]: requests for node, requests in reservation.by_node.items() if node in rows}


def _service_arrived(state: ClusterState, arrivals: list[tuple[int, Resources, int]], _: set[int]) -> bool:
    """Return whether a service has replaced work that ended. It takes no more than that did, but never ends."""
    entered = ((row, requests) for row, requests, last in arrivals if state.residents.arrivals.get(row, -1) > last)
    return any(not _fits(requests, _room_without(state, row, lambda end: end != math.inf)) for row, requests in entered)


def _quota_matters(
    state: ClusterState, reservation: Reservation, enough: list[tuple[QuotaRoom, int]], _: set[int]
) -> bool:
    return _is_stale(state, reservation) or any(
        _unreserved_quota(state, each.queue, each.flavor_resource) >= amount for each, amount in enough
    )


def _unreserved_quota(state: ClusterState, queue: str, flavor_resource: FlavorResource) -> int:
    """Return what the queue could be charged if nothing were reserved."""
    account, reservations = state.queues.accounts.get(queue), state.reservations
    with lifted(state, reservations.by_job.values(), nodes=False):
        return account.available(flavor_resource) if account else 0


def _room_matters(state: ClusterState, job: Job, reservation: Reservation, only_quota: bool, rows: set[int]) -> bool:
    if job.min_free or len(rows) > _MOST_ROWS or _is_stale(state, reservation):
        return True
    nodes, reserved = state.nodes, _by_row(state, reservation)
    if only_quota and not any(nodes.overdrawn(*place) for place in reserved.items()):
        return False
    start = math.inf if reservation.start is None else max(reservation.start, state.now)
    for row in rows:
        # The selector alone, since a flavor may add tolerations.
        if shapes := [shape for shape, *_ in job.sets if nodes.traits.selected(shape.rule.selector)[row]]:
            # A reservation moves only to room that is free now.
            room = _room_without(state, row, partial(_ends_by, start if row in reserved else state.now))
            if any(_fits(shape.requests, room) for shape in shapes):
                return True
    return False


def _ends_by(time: float, end: float | None) -> bool:
    return end is not None and end <= time and end < math.inf


def _room_without(state: ClusterState, row: int, goes: Callable[[float | None], bool]) -> dict[str, int]:
    """Return the node's free resources without the groups whose end `goes` accepts."""
    node, residents, groups = state.nodes.traits.nodes[row], state.residents.on_row.get(row, ()), VictimGroups(state)
    groups.add(residents)
    gone = {uid for group in groups.found if goes(group.ends(state.now)) for uid in group.parts}
    room = dict(node.allocatable if node else ())
    for uid in residents:
        for name, amount in () if uid in gone else state.footprints[uid].requests:
            bump(room, name, -amount)
    return room


def _fits(requests: Resources, room: dict[str, int]) -> bool:
    return all(amount <= room.get(name, 0) for name, amount in requests)


def _is_stale(state: ClusterState, reservation: Reservation) -> bool:
    return state.now >= reservation.until + STALE_AFTER
