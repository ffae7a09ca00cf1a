"""How much a job lacks, read from the queueing hints of its rejection."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cache.model.decision import Reason, Rejection
from cache.model.hints import FreeInTotal, Mask, QuotaRoom, Room, Usable
from cache.model.job import Job
from cache.model.queue import JOBS, NO_FLAVOR, NON_PREEMPTIBLE, USER, FlavorResource, QueueId, limit_of
from cache.model.resources import PODS, Resources
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts
from cache.state.transaction import lifted
from controlplane.insight.amounts import counted, natural, spelt
from controlplane.planning import quotas
from controlplane.planning.order import likely_demand
from controlplane.planning.topology.domain_capacity import room_by_domain

_NEVER = "It can never fit on the present nodes: even with nothing running,"
_OF_ROOM = Reason.RESOURCES, Reason.NETWORK_TOPOLOGY, Reason.NO_ARRANGEMENT


class Lack(NamedTuple):
    resource: str
    needed: int
    available: int
    scope: str
    """Completes "so much is available"."""
    queue: QueueId = ""
    flavor: str = NO_FLAVOR
    nodes: Mask | None = None
    """Without a queue: the nodes on which freed room would help."""

    @property
    def flavor_resource(self) -> FlavorResource:
        return self.flavor, self.resource

    def row(self) -> dict[str, Any]:
        amounts = {"needed": natural(self.resource, self.needed), "available": natural(self.resource, self.available)}
        return {"resource": self.resource, **amounts, "scope": self.scope}

    def __str__(self) -> str:
        if self.resource in (PODS, JOBS[1]):
            wanted = counted(self.needed, self.resource[:-1])
            return f"It needs room for {wanted}, and finds room for {self.available} {self.scope}."
        needed, available = (spelt(self.resource, each, exactly=False) for each in (self.needed, self.available))
        return f"It needs {needed}, and can get {available.partition(' ')[0]} {self.scope}."


def shortfall(state: ClusterState, job: Job, rejection: Rejection) -> list[Lack]:
    """Return what the job lacks. What is reserved for the job itself counts as available."""
    own, lacks = state.reservations.by_job.get(job.key), list[Lack]()
    with lifted(state, [own] if own else ()):
        for hint in rejection.hints:
            match hint:
                case QuotaRoom() if hint.queue in state.queues.accounts:
                    lacks += _of_quota(state, job, rejection, hint)
                case Room():
                    lacks += _of_room(state, hint)
                case FreeInTotal(resource=name):
                    free, everywhere = state.nodes.free_in_total(name), state.nodes.traits.present
                    lacks.append(Lack(name, hint.amount, free, "in the whole cluster", nodes=everywhere))
    return list({lack[:4]: lack for lack in lacks if lack.needed > lack.available}.values())


def never_fits(state: ClusterState, rejection: Rejection) -> str:
    """Return, in words, why the job would not fit even if nothing ran, or the empty string."""
    nodes, found = state.nodes, list[tuple[int, Room]]()
    if any(cause.reason not in _OF_ROOM for cause in rejection.causes):
        usable = [hint for hint in rejection.hints if isinstance(hint, Usable)]
        on_any = (nodes.slots(h.requests, np.ones_like(nodes.traits.usable(h.rule)), nodes.offered) for h in usable)
        is_too_large = rejection.reason is Reason.QUOTA and usable and not any(slots.any() for slots in on_any)
        return f"{_NEVER} no node is large enough." if is_too_large else ""
    for room in (hint for hint in rejection.hints if isinstance(hint, Room)):
        slots = nodes.slots(room.requests, nodes.traits.usable(room.rule._replace(bookings=())), nodes.offered)
        found.append((_most_pods(room, slots), room))
    if not found or any(pods >= room.needed for pods, room in found):
        return ""
    pods, room = max(found, key=lambda each: each[0])
    where = "the nodes that it may use have" if room.domains is None else "the largest network domain has"
    fitting = f"{where} room for only {pods} of its {room.needed} pods" if pods else "no node is large enough"
    return f"{_NEVER} {fitting}."


def _most_pods(room: Room, slots: Amounts) -> int:
    """Return how many pods fit in these slots: in all of them, or in the roomiest domain if the hint has domains."""
    return int(slots.sum() if room.domains is None else room_by_domain(room.domains, slots).max())


def _of_quota(state: ClusterState, job: Job, rejection: Rejection, hint: QuotaRoom) -> Iterator[Lack]:
    """Yield the quota that the job lacks.

    A rejection waits for one of the flavor resources that are short, and names them all."""
    account, wanted = state.queues.accounts[hint.queue], {hint.flavor_resource: hint.amount}
    whole = likely_demand(account, job) if job.workload else quotas.least_demand(state, job, hint.queue)
    for (_, resource), amount in whole:
        flavor_resource = hint.flavor_resource[0], resource
        if (short := quotas.shortage(account, ((flavor_resource, amount),))) and short.causes[0] in rejection.causes:
            wanted.setdefault(flavor_resource, amount)
    for flavor_resource, amount in wanted.items():
        available, limiting = account.bottleneck(flavor_resource)
        scope = _scope(hint.queue, limiting.queue.id, flavor_resource)
        yield Lack(flavor_resource[1], amount, available, scope, hint.queue, flavor_resource[0])


def _scope(queue: QueueId, limiting: QueueId, flavor_resource: FlavorResource) -> str:
    limit, (flavor, _) = limit_of(flavor_resource)
    within = "" if flavor == NO_FLAVOR else f"flavor {flavor} of "
    if limit == NON_PREEMPTIBLE:
        return f"for non-preemptible work in {within}{limiting}"
    if limit:
        return f"under its user's limit in {limiting}" if limit.startswith(USER) else f"in {limiting}"
    return f"in {within}{queue}" + f", within the limits of {limiting}" * (limiting != queue)


def _of_room(state: ClusterState, room: Room) -> Iterator[Lack]:
    nodes = state.nodes
    among = nodes.traits.usable(room.rule) if room.within is None else room.within

    def pods(requests: Resources) -> int:
        return _most_pods(room, nodes.slots(requests, among))

    if not among.any() or pods(room.requests) >= room.needed:
        return
    helpful = nodes.slots(room.requests, among, nodes.offered) > 0
    count = int(among.sum())
    where = "the one node that it may use" if count == 1 else f"the {counted(count, 'node')} that it may use"
    where += " outside bookings" * bool(room.rule.bookings)
    where = where if room.domains is None else f"the roomiest network domain of {where}"
    short = [(name, amount) for name, amount in room.requests if pods(((name, amount),)) < room.needed]
    for name, amount in short:
        if room.needed == 1:
            most = int(np.max(nodes.free[name] * among)) if name in nodes.free else 0
            yield Lack(name, amount, most, f"on {'the best of ' * (count > 1)}{where}", nodes=helpful)
        else:
            scope = f"on {where}" + f", in pieces of {spelt(name, amount).partition(' ')[0]}" * (amount > 1)
            yield Lack(name, amount * room.needed, amount * pods(((name, amount),)), scope, nodes=helpful)
    if not short:
        scope = f"on {where}, which have enough of each resource but not in the same place"
        yield Lack(PODS, room.needed, pods(room.requests), scope, nodes=helpful)
