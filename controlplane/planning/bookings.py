"""Keeps a job off the nodes that are booked for a time in which it might still run."""

import math
from collections.abc import Iterable
from dataclasses import replace

from cache.model.booking import Booking
from cache.model.job import Job
from cache.model.pod import Pod
from cache.model.shape import altered
from cache.model.workload import Resizing
from cache.state.cluster import ClusterState
from controlplane.planning.preemption.victim_groups import VictimGroup, VictimGroups, may_lose, roles_lost


def outside_bookings(state: ClusterState, job: Job, now: float) -> Job:
    """Return the job with rules that exclude the booked nodes on which it may not start at this time."""
    bookings, workload = state.bookings, None if job.workload else state.workloads.covering(job.sets[0].sample)
    if workload and workload.admission:  # Its nodes were assigned before any booking that is yet to start.
        barring = bookings.active_against(workload.admission.queue, now)
    else:
        barring = bookings.barring(job.queue, job.terms, now)
    if not barring:
        return job
    sets = (
        each._replace(shape=altered(each.shape, rule=each.shape.rule._replace(bookings=barring))) for each in job.sets
    )
    return replace(job, sets=tuple(sets))


def left_on(state: ClusterState, booking: Booking, nodes: Iterable[str]) -> list[VictimGroup]:
    """Return Rouse's work on these nodes that is not sure to have ended when the booking starts.

    A job is evicted whole, unless it can do without its pods there."""
    groups, rows = VictimGroups(state), state.nodes.rows
    uids = dict.fromkeys(uid for node in nodes if node in rows for uid in state.residents.on_row.get(rows[node], ()))
    groups.add(uids)
    found: list[VictimGroup] = []
    for group in (each for each in groups.found if not each.spare and each.leaving is None):
        ends = group.started + (group.run_time.stated or math.inf)
        is_ours = group.workload or any(pod.ours for pod in group.pods)
        if not is_ours or (booking.queue and group.queue == booking.queue) or state.now < booking.start >= ends:
            continue
        there = [pod for pod in group.pods if pod.uid in uids]
        if len(there) < len(group.pods) and _can_spare(group, there):
            found += (groups.lone(pod, spare=True) for pod in there)
        else:
            found.append(group)
    return found


def _can_spare(group: VictimGroup, pods: list[Pod]) -> bool:
    if workload := group.workload:
        return bool(workload.resizes) and len(group.pods) - len(pods) >= (
            workload.templates[0].minimum if workload.resizes is Resizing.BY_ROUSE else 1
        )
    return all(may_lose(gang, roles_lost(gang, (pod.uid for pod in pods))) for gang in group.gangs)
