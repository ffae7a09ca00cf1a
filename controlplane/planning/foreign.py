"""Whether a pod may have the node that another scheduler chose for it. That scheduler sees no reservation."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum

from cache.model.pod import Pod
from cache.model.reservation import Reservation
from cache.model.shape import HostPort
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint


class Obstacle(StrEnum):
    RESERVED = "the room is reserved for a job that Rouse is starting"
    BOOKED = "the node is booked"
    TAKEN = "the room has just been given to another pod"


def obstacle(state: ClusterState, pod: Pod, node: str) -> Obstacle | None:
    """Return why the pod cannot be bound to the node. A node that is full without Rouse's doing passes."""
    record = state.nodes.get(node)
    if record is None:
        return None
    workload = state.workloads.covering(pod)
    queue = workload.admission.queue if workload and workload.admission else ""
    if any(node in state.bookings.open[name].nodes for name in state.bookings.active_against(queue, state.now)):
        return Obstacle.BOOKED
    row, offered = state.nodes.rows[node], dict(record.allocatable)
    asked = [(name, amount) for name, amount in pod.shape.requests if name in offered]
    if state.nodes.slots_on(row, tuple(asked)) and not pod.shape.ports:
        return None

    # 1. Count as free what is charged for the pod itself, and what is kept for work that it outranks.
    own = _own_footprint(state, pod, node)
    assigned = list(_assignments_on(state, node))
    lifted = [*filter(None, [own]), *(assignment for assignment, priority in assigned if priority < pod.priority)]
    reservations, blocking = _reservations_on(state, node), blocking_reservations(state, pod, node)
    usable = Counter[str]()
    passable = [each.by_node[node] for each in reservations if each not in blocking]
    for requests in [each.requests for each in lifted] + passable:
        usable.update(dict(requests))

    # 2. Test what a kubelet tests.
    fits = all(state.nodes.spare(row, name) + usable[name] >= amount for name, amount in asked)
    if fits and not any(_is_in_use(state, port, row, lifted) for port in pod.shape.ports):
        return None

    # 3. Name the cause.
    if blocking or any(priority >= pod.priority for _, priority in assigned):
        return Obstacle.RESERVED
    others = (state.pods.get(uid) for uid in state.residents.on_row.get(row, ()) if uid != pod.uid)
    return Obstacle.TAKEN if any(each is None or each.ours or not each.node for each in others) else None


def blocking_reservations(state: ClusterState, pod: Pod, node: str) -> list[Reservation]:
    """Return the reservations on the node that the pod may not pass. Its scheduler keeps order among its own pods."""
    if state.workloads.assignments_of(pod):  # Its room was given before anything was reserved.
        return []
    own = state.reservations.by_job.get(pod.uid)
    return [
        reservation
        for reservation in _reservations_on(state, node)
        if not reservation.foreign and pod.priority <= -reservation.rank[0]
        if reservation.victims or not (own and own.until and own.rank < reservation.rank)
    ]


def _reservations_on(state: ClusterState, node: str) -> list[Reservation]:
    reservations = state.reservations.by_job.values() if node in state.reservations.on_node else ()
    return [reservation for reservation in reservations if node in reservation.by_node]


def _own_footprint(state: ClusterState, pod: Pod, node: str) -> Footprint | None:
    """Return the charge for an earlier try at the same bind, or else the node assignment of the pod's workload."""
    if (assumed := state.footprints.get(pod.uid)) and assumed.row == state.nodes.rows[node]:
        return assumed
    assigned = state.workloads.assignments_of(pod)
    return assigned.footprint(node) if assigned and node in assigned.free else None


def _assignments_on(state: ClusterState, node: str) -> Iterator[tuple[Footprint, int]]:
    """Yield each unused node assignment, with the higher of its workload's and its pods' priority."""
    for uid, by_set in state.reservations.admitted.items():
        for assigned in by_set.values():
            if node in assigned.free:
                workload = state.workloads.by_uid[uid]
                priority = max(workload.priority, *(each.pod.priority for each in workload.templates))
                yield from [(assigned.footprint(node), priority)] * assigned.free[node]


def _is_in_use(state: ClusterState, port: HostPort, row: int, lifted: list[Footprint]) -> bool:
    in_use = state.ports.get((port.port, port.protocol), {}).items()
    users = sum(count for (on, address), count in in_use if on == row and port.collides(port._replace(address=address)))
    return users > sum(port.collides(other) for each in lifted if each.shape for other in each.shape.ports)
