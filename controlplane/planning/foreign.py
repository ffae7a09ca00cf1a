"""Whether a pod may have the node that another scheduler chose for it. That scheduler sees no claim, hold or seat."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum

from cache.model.pod import Pod
from cache.model.reservation import Reservation
from cache.model.shape import HostPort
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint


class Obstacle(StrEnum):
    HELD = "the room is held for a job that Rouse is starting"
    TAKEN = "the room has just been given to another pod"


def obstacle(view: ClusterState, pod: Pod, node: str) -> Obstacle | None:
    """Returns why the pod cannot be bound to the node. A node that is full without Rouse's doing passes."""
    record = view.nodes.get(node)
    if record is None:
        return None
    row, offered = view.nodes.rows[node], dict(record.allocatable)
    asked = [(name, amount) for name, amount in pod.shape.requests if name in offered]
    if view.nodes.slots_on(row, tuple(asked)) and not pod.shape.ports:
        return None

    # 1. Count as free what is charged for the pod itself, and what is kept for work that it outranks.
    own = _own_footprint(view, pod, node)
    seats = list(_seats_on(view, node))
    lifted = [*filter(None, [own]), *(seat for seat, priority in seats if priority < pod.priority)]
    holds, binding = _holds_on(view, node), binding_holds(view, pod, node)
    usable = Counter[str]()
    for requests in [each.requests for each in lifted] + [each.by_node[node] for each in holds if each not in binding]:
        usable.update(dict(requests))

    # 2. Test what a kubelet tests.
    fits = all(view.nodes.spare(row, name) + usable[name] >= amount for name, amount in asked)
    if fits and not any(_is_in_use(view, port, row, lifted) for port in pod.shape.ports):
        return None

    # 3. Name the cause.
    if binding or any(priority >= pod.priority for _, priority in seats):
        return Obstacle.HELD
    others = (view.pods.get(uid) for uid in view.residents.on_row.get(row, ()) if uid != pod.uid)
    return Obstacle.TAKEN if any(each is None or each.ours or not each.node for each in others) else None


def binding_holds(view: ClusterState, pod: Pod, node: str) -> list[Reservation]:
    """Returns the holds on the node that the pod may not pass. Its scheduler keeps order among its own pods."""
    if view.workloads.seats_of(pod):  # Its room was given before anything was held.
        return []
    own = view.reservations.by_job.get(pod.uid)
    return [
        hold
        for hold in _holds_on(view, node)
        if not hold.foreign and pod.priority <= -hold.rank[0]
        if hold.victims or not (own and own.until and own.rank < hold.rank)
    ]


def _holds_on(view: ClusterState, node: str) -> list[Reservation]:
    holds = view.reservations.by_job.values() if node in view.reservations.on_node else ()
    return [hold for hold in holds if node in hold.by_node]


def _own_footprint(view: ClusterState, pod: Pod, node: str) -> Footprint | None:
    """Returns what an earlier try at the same bind is charged, or else the seat of the pod's admitted workload."""
    if (claimed := view.footprints.get(pod.uid)) and claimed.row == view.nodes.rows[node]:
        return claimed
    seats = view.workloads.seats_of(pod)
    return seats.footprint(node) if seats and node in seats.free else None


def _seats_on(view: ClusterState, node: str) -> Iterator[tuple[Footprint, int]]:
    """Yields each free seat, with the higher of its workload's and its pods' priority."""
    for uid, by_set in view.reservations.admitted.items():
        for seats in by_set.values():
            if node in seats.free:
                workload = view.workloads.by_uid[uid]
                priority = max(workload.priority, *(each.pod.priority for each in workload.templates))
                yield from [(seats.footprint(node), priority)] * seats.free[node]


def _is_in_use(view: ClusterState, port: HostPort, row: int, lifted: list[Footprint]) -> bool:
    holders = view.ports.get((port.port, port.protocol), {}).items()
    users = sum(
        count for (on, address), count in holders if on == row and port.collides(port._replace(address=address))
    )
    return users > sum(port.collides(other) for each in lifted if each.shape for other in each.shape.ports)
