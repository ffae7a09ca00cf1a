"""Who has what a job waits for."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cache.model.decision import Reason, Rejection
from cache.model.device_asks import uses_in
from cache.model.hints import Mask
from cache.model.job import Job
from cache.model.pod import Pod
from cache.model.queue import JOBS, limit_of
from cache.model.reservation import ReservationKind
from cache.model.resources import PODS, is_accelerator
from cache.model.shape import Shape
from cache.model.terms import Lifetime
from cache.state.cluster import ClusterState
from controlplane.insight.amounts import moment, naturals
from controlplane.insight.shortfall import Lack
from controlplane.insight.titles import Title, any_uid, title_of
from controlplane.insight.work import Record, priority_of, queue_of
from controlplane.planning.preemption.victim_groups import VictimGroup, VictimGroups

Amounts = list[tuple[str, int]]
_NEAREST_NODES = 256


@dataclass(slots=True)
class Holder:
    """Work that uses, or has reserved, what a waiting job lacks."""

    title: Title
    records: dict[str, Record] = field(default_factory=dict)
    amounts: Counter[str] = field(default_factory=Counter)
    reserved: bool = False
    """Whether the work does not run yet, and only has a reservation."""

    def victim_groups(self, state: ClusterState) -> list[VictimGroup]:
        groups = VictimGroups(state)
        groups.add(() if self.reserved else self.records)
        return [group for group in groups.found if not group.spare]

    def is_queued(self, state: ClusterState) -> bool:
        return bool(queue_of(state, next(iter(self.records.values()))))

    def row(self, state: ClusterState) -> dict[str, Any]:
        first = next(iter(self.records.values()))
        ends = [group.ends(state.now) or math.inf for group in self.victim_groups(state)]
        return self.title._asdict() | {
            "queue": queue_of(state, first) or None,
            "priority": priority_of(state, first),
            "holds": naturals(self.amounts.items()),
            "endsBy": moment(max(ends)) if max(ends, default=math.inf) < math.inf else None,
            "reserved": self.reserved,
            "terminating": all(isinstance(each, Pod) and each.terminating for each in self.records.values()),
        }


def holders(state: ClusterState, job: Job, rejection: Rejection, lacks: list[Lack]) -> list[Holder]:
    """Return the work that has what the job lacks, reservations first and then the largest."""
    found: dict[Title, Holder] = {}
    own = title_of(state, job.workload or job.sets[0].sample)
    for uid, amounts, reserved in _in_the_way(state, job, rejection, lacks):
        record = state.record_of(uid)
        if record and amounts and not ((title := title_of(state, record)) == own and reserved):
            holder = found.get(title) or found.setdefault(title, Holder(title, reserved=True))
            holder.reserved &= reserved
            if uid not in holder.records:
                holder.records[uid] = record
                for name, amount in amounts:
                    holder.amounts[name] += amount
    needed = {lack.resource: lack.needed for lack in lacks}

    def weight(holder: Holder) -> float:
        return sum(amount / needed.get(name, 1) for name, amount in holder.amounts.items())

    return sorted(found.values(), key=lambda holder: (not holder.reserved, -weight(holder)))


def _in_the_way(
    state: ClusterState, job: Job, rejection: Rejection, lacks: list[Lack]
) -> Iterator[tuple[str, Amounts, bool]]:
    """Yield the uid of each pod or workload in the job's way, what it takes, and whether that is only reserved."""
    short = {lack.resource for lack in lacks}
    if (own := state.reservations.by_job.get(job.key)) and own.victims:
        for victim in own.victims:
            charge, footprint = state.queues.charges.get(victim.uid), state.footprints.get(victim.uid)
            amounts = [(flavor_resource[1], amount) for flavor_resource, amount in charge.demand] if charge else []
            amounts = list(footprint.requests) if footprint else amounts
            yield victim.uid, [each for each in amounts if each[0] in short] or amounts, False
        return
    yield from _of_quota(state, job, [lack for lack in lacks if lack.queue])
    if masks := [lack.nodes for lack in lacks if lack.nodes is not None]:
        names = {lack.resource for lack in lacks if not lack.queue}
        names |= {name for each in job.sets for name, _ in each.shape.requests} if PODS in names else set()
        yield from _of_room(state, job, np.logical_or.reduce(masks), names)
    elif rejection.reason is Reason.NO_ARRANGEMENT:  # No one thing is short, so all that runs there is in its way.
        usable = np.logical_or.reduce([state.nodes.traits.usable(each.shape.rule) for each in job.sets])
        yield from _of_room(state, job, usable, {name for each in job.sets for name, _ in each.shape.requests})
    for reason in {cause.reason for cause in rejection.causes} & _RIVALS.keys():
        for pod_set in job.sets:
            everywhere = reason in (Reason.POD_ANTI_AFFINITY, Reason.TOPOLOGY_SPREAD, Reason.VOLUME)
            nodes = state.nodes.traits.present if everywhere else state.nodes.traits.usable(pod_set.shape.rule)
            rivals = (
                pod for pod in pods_on(state, np.flatnonzero(nodes).tolist()) if _RIVALS[reason](pod_set.sample, pod)
            )
            yield from ((pod.uid, _relevant_requests(pod.shape, reason), False) for pod in rivals)


def _of_quota(state: ClusterState, job: Job, lacks: list[Lack]) -> Iterator[tuple[str, Amounts, bool]]:
    accounts, flavor_resources = state.queues.accounts, {lack.flavor_resource for lack in lacks}
    # Nobody is to blame for quota that could never be enough.
    lacks = [lack for lack in lacks if lack.needed <= accounts[lack.queue].potential(lack.flavor_resource)]
    limiting = {accounts[lack.queue].bottleneck(lack.flavor_resource)[1] for lack in lacks}
    queues = {each.queue.id for account in limiting for each in account.subtree()}
    # A namespace's own quota is taken by the work in it, and by the namespace's work in other trees.
    shared = {each: plain for each in flavor_resources for limit, plain in [limit_of(each)] if limit in accounts}
    for queue in sorted(state.queues.members if shared else queues):
        counted = {*flavor_resources, *shared.values()} if queue in queues else shared.keys()
        for uid, charge in state.queues.members.get(queue, {}).items():
            yield uid, [(key[1], amount) for key, amount in charge.demand if key in counted], False
    for key, reservation in state.reservations.by_job.items():
        kept = (each for queue, demand in reservation.quota if queue in queues and key != job.key for each in demand)
        amounts = [(each[1], amount) for each, amount in kept if each in flavor_resources - {JOBS}]
        yield any_uid(state, key), amounts, True


def _of_room(state: ClusterState, job: Job, nodes: Mask, names: set[str]) -> Iterator[tuple[str, Amounts, bool]]:
    """Yield the work on the job's nodes. In a large cluster, only the nodes count that are nearest to having room."""
    table, rows = state.nodes, state.nodes.rows
    free = sum(
        (table.free[name] * table.inverse_size[name] for name in names & table.free.keys()), np.zeros(table.size)
    )
    most = max(_NEAREST_NODES, 2 * sum(len(each.pods) for each in job.sets))
    nearest = sorted(np.flatnonzero(nodes).tolist(), key=lambda row: -free[row])[:most]
    nodes = table.mask_of(table.names[row] for row in nearest)
    for pod in pods_on(state, nearest):
        yield pod.uid, [each for each in pod.shape.requests if each[0] in names], False
    for reservation in state.reservations.unused():
        if reservation.owner != job.key:
            kept = (each for each in reservation.nodes if nodes[rows[each.node]])
            amounts = [(name, n * each.times) for each in kept for name, n in each.requests if name in names]
            yield any_uid(state, reservation.owner), amounts, reservation.kind is not ReservationKind.ADMITTED


def pods_on(state: ClusterState, rows: list[int]) -> Iterator[Pod]:
    """Yield the pods on these nodes, without daemons, which nobody can wait for."""
    uids = (uid for row in rows for uid in state.residents.on_row.get(row, ()))
    return (pod for pod in map(state.pods.get, uids) if pod and pod.terms.life is not Lifetime.NODE)


def _relevant_requests(shape: Shape, reason: Reason) -> Amounts:
    """Return the amounts that say most about a rival, or else that it is one pod."""
    if reason is Reason.CARDS:
        return [each for each in shape.requests if is_accelerator(each[0])]
    return [each for each in shape.requests if (each[0] != PODS) == (reason is Reason.NUMA)]


def _shares_port(own: Pod, other: Pod) -> bool:
    return not {port[:2] for port in own.shape.ports}.isdisjoint(port[:2] for port in other.shape.ports)


def _repels(own: Pod, other: Pod) -> bool:
    pairs = (own, other), (other, own)
    return any(term.selects(b.matches) for a, b in pairs for term in a.shape.pod_rules.anti_affinity)


def _asks_alike(own: Pod, other: Pod) -> bool:
    return not set(map(type, own.shape.asks)).isdisjoint(map(type, other.shape.asks))


_RIVALS: dict[Reason, Callable[[Pod, Pod], bool]] = {
    Reason.HOST_PORT: _shares_port,
    Reason.POD_ANTI_AFFINITY: _repels,
    Reason.TOPOLOGY_SPREAD: lambda own, other: any(s.query in other.matches for s in own.shape.pod_rules.spreads),
    Reason.VOLUME: lambda own, other: not set(own.shape.volumes).isdisjoint(other.shape.volumes),
    Reason.ATTACH_LIMIT: lambda _, other: bool(other.shape.volumes),
    Reason.CARDS: lambda *_: True,
    Reason.DEVICES: lambda _, other: any(uses_in(other.allocations)),
    Reason.NUMA: _asks_alike,
    Reason.RESOURCE_POLICY: lambda own, other: not set(own.shape.asks).isdisjoint(other.shape.asks),
}
"""Whether the second pod may be in the first one's way. It only names suspects: the planner decides what would help."""
