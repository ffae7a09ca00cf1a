"""Which changes can matter to a reservation: what may start its job, or may change its hold."""

import math
from collections.abc import Callable
from functools import partial

from cache.model.decision import Rejection
from cache.model.hints import At, QuotaRoom, Room, Sifted, Signal, Topic, Wake
from cache.model.job import Job
from cache.model.queue import Stock
from cache.model.reservation import Reservation
from cache.model.resources import Resources
from cache.state.cluster import ClusterState
from cache.state.counts import bump
from cache.state.transaction import lifted
from controlplane.planning.preemption.victim_groups import Units

_MOST_ROWS = 64  # More are quicker to plan for than to look at.
STALE_AFTER = 600
"""Seconds after a search from which any change matters, since the work in the way has aged."""


def wakes(view: ClusterState, job: Job, hold: Reservation, rejection: Rejection) -> list[Wake]:
    """The rejection's own conditions are blind to what is freed under a hold, so these look past all holds."""
    short = [wake for wake in rejection.wakes if isinstance(wake, QuotaRoom)]
    only_quota = bool(short) and not any(isinstance(wake, Room) for wake in rejection.wakes)
    found: list[Wake] = [Sifted(Signal(Topic.ROOM), partial(_room_matters, view, job, hold, only_quota))]
    found.append(Sifted(Signal(Topic.HELD), partial(_has_lost, view, hold, _secured(view, hold))))
    found.append(Sifted(Signal(Topic.HELD), partial(_is_hopeless, view, _arrivals(view, hold))))
    if account := view.queues.accounts.get(job.queue):
        enough = [(each, min(each.amount, _unheld(view, each.queue, each.stock) + 1)) for each in short]
        freed = Signal(Topic.QUOTA_FREED, account.root.queue.id)
        found.append(Sifted(freed, partial(_quota_matters, view, hold, enough)))
    if not _is_stale(view, hold):  # Changes that did not matter one by one may have made it hopeless together.
        found.append(At(hold.until + STALE_AFTER))
    return found


def _secured(view: ClusterState, hold: Reservation) -> list[int]:
    """How much of each amount that it holds nobody else uses or holds. The view may still show its former hold."""
    nodes, accounts, filed = view.nodes, view.queues.accounts, view.reservations.by_job.get(hold.owner)
    charged, secured = filed.by_node if filed else {}, []
    for node, requests in hold.by_node.items():
        row, own = nodes.rows.get(node), dict(charged.get(node, ()))
        secured += [0 if row is None else min(n, nodes.spare(row, name) + own.get(name, 0)) for name, n in requests]
    with lifted(view, [filed] if filed else [], nodes=False):
        for queue, demand in hold.quota:
            secured += [min(n, accounts[queue].available(stock)) if queue in accounts else 0 for stock, n in demand]
    return secured


def _has_lost(view: ClusterState, hold: Reservation, secured: list[int], _: set[int]) -> bool:
    """To work that may pass it."""
    return any(now < before for now, before in zip(_secured(view, hold), secured, strict=True))


def _arrivals(view: ClusterState, hold: Reservation) -> list[tuple[int, Resources, int]]:
    """The row of each place, what is held there, and the number of the last pod that came."""
    rows, arrivals = view.nodes.rows, view.residents.arrivals
    return [
        (rows[node], requests, arrivals.get(rows[node], -1)) for node, requests in hold.by_node.items() if node in rows
    ]


def _is_hopeless(view: ClusterState, places: list[tuple[int, Resources, int]], _: set[int]) -> bool:
    """A service that takes the place of work which has ended leaves the hold as much as before, but for good."""
    entered = ((row, requests) for row, requests, last in places if view.residents.arrivals.get(row, -1) > last)
    return any(not _fits(requests, _room_without(view, row, lambda end: end != math.inf)) for row, requests in entered)


def _quota_matters(view: ClusterState, hold: Reservation, enough: list[tuple[QuotaRoom, int]], _: set[int]) -> bool:
    return _is_stale(view, hold) or any(_unheld(view, each.queue, each.stock) >= amount for each, amount in enough)


def _unheld(view: ClusterState, queue: str, stock: Stock) -> int:
    """What the queue could be charged if nothing were held."""
    account, holds = view.queues.accounts.get(queue), view.reservations
    with lifted(view, holds.by_job.values(), nodes=False):
        return account.available(stock) if account else 0


def _room_matters(view: ClusterState, job: Job, hold: Reservation, only_quota: bool, rows: set[int]) -> bool:
    if job.min_free or len(rows) > _MOST_ROWS or _is_stale(view, hold):
        return True
    nodes = view.nodes
    held = {nodes.rows[node]: requests for node, requests in hold.by_node.items() if node in nodes.rows}
    if only_quota and not any(nodes.overdrawn(*place) for place in held.items()):
        return False
    start = math.inf if hold.start is None else max(hold.start, view.now)
    for row in rows:
        # The selector alone, since a flavor may add tolerations.
        if shapes := [shape for shape, *_ in job.sets if nodes.traits.selected(shape.rule.selector)[row]]:
            room = _room_by(view, row, start if row in held else view.now)  # It moves only to room that is free.
            if any(_fits(shape.requests, room) for shape in shapes):
                return True
    return False


def _room_by(view: ClusterState, row: int, time: float) -> dict[str, int]:
    """What the node has free once all that says that it ends by then has ended."""
    return _room_without(view, row, lambda end: end is not None and end <= time and end < math.inf)


def _room_without(view: ClusterState, row: int, goes: Callable[[float | None], bool]) -> dict[str, int]:
    """`goes` is asked about the end of each unit on the node."""
    node, residents, units = view.nodes.traits.nodes[row], view.residents.on_row.get(row, ()), Units(view)
    units.add(residents)
    gone = {uid for unit in units.found if goes(unit.ends(view.now)) for uid in unit.parts}
    room = dict(node.allocatable if node else ())
    for uid in residents:
        for name, amount in () if uid in gone else view.footprints[uid].requests:
            bump(room, name, -amount)
    return room


def _fits(requests: Resources, room: dict[str, int]) -> bool:
    return all(amount <= room.get(name, 0) for name, amount in requests)


def _is_stale(view: ClusterState, hold: Reservation) -> bool:
    return view.now >= hold.until + STALE_AFTER
