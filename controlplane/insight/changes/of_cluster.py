"""Changes that only an administrator can make: to the queues and to the nodes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice

import numpy as np

from cache.model.decision import QUEUE_REASONS, Reason
from cache.model.hints import Room, Usable
from cache.model.node import Node
from cache.model.queue import (
    JOBS,
    NO_FLAVOR,
    NON_PREEMPTIBLE,
    USER,
    Extent,
    FlavorResource,
    Queue,
    QueueId,
    Quota,
    Stop,
    limit_of,
)
from cache.model.resources import resources
from cache.model.selectors import CORDON
from cache.model.terms import Lifetime
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account
from cache.state.transaction import Transaction, lifted
from controlplane.insight.amounts import counted, listed, spelt
from controlplane.insight.changes.probe import Case, Change
from controlplane.insight.nodes import HOSTNAME
from controlplane.insight.shortfall import Lack
from controlplane.planning.order import likely_demand

_MOST_NODES, _MOST_MODELS = 1024, 3


def _with_queues(edited: Mapping[QueueId, Queue], transaction: Transaction) -> None:
    transaction.override_queues(edited)


def _with_nodes(nodes: Sequence[Node], transaction: Transaction) -> None:
    for node in nodes:
        transaction.override_node(node)


def queue_rules(case: Case) -> Iterator[Change]:
    account = case.state.queues.accounts.get(case.job.queue)
    if account is None or case.job.obstacle:
        return
    queue, edited = account.queue, dict[QueueId, Queue]()
    if case.meets(Reason.QUEUE_INACTIVE):
        stopped = (each.queue for each in account.path() if each.queue.stop is not Stop.NONE)
        edited = {each.id: each._replace(stop=Stop.NONE) for each in stopped}
        text = f"resume {listed(edited)}" if edited else ""
    elif case.meets(Reason.NOT_ALLOWED):
        edited = {queue.id: queue._replace(namespaces=())}
        text = f"make the namespaceSelector of {queue.id} select {case.job.namespace}"
    elif case.meets(Reason.QUEUE_ORDER):
        edited = {queue.id: queue._replace(strict=False)}
        text = f"let jobs pass each other in {queue.id}"
    if edited:
        yield Change("Queue", text, 3, case.job, partial(_with_queues, edited))


def more_quota(case: Case) -> Iterator[Change]:
    by_flavor: dict[tuple[QueueId, str], list[Lack]] = {}
    for lack in case.lacks:
        by_flavor.setdefault((lack.queue, lack.flavor), []).append(lack)
    for (queue, flavor), lacks in by_flavor.items():
        edited: dict[QueueId, Queue] = {}
        raised: dict[QueueId, list[str]] = {}
        own = case.state.reservations.by_job.get(case.job.key)
        with lifted(case.state, [own] if own else ()):
            for lack in lacks if queue else ():
                with_others = lack._replace(needed=lack.needed + _asked_ahead(case, lack))
                for changed, amount in _enough_quota(case.state, edited, with_others):
                    raised.setdefault(changed, []).append(spelt(lack.resource, amount))
        if raised:
            limit, (flavor, _) = limit_of((flavor, ""))
            what = "perUser.max" if limit.startswith(USER) else "the quota"
            text = " and ".join(f"{what} of {name} by {listed(more)}" for name, more in raised.items())
            text = f"raise {text}" + f" in flavor {flavor}" * (flavor != NO_FLAVOR)
            yield Change("Quota", text, 3.5, case.job, partial(_with_queues, edited))


def _asked_ahead(case: Case, lack: Lack) -> int:
    """Return what the jobs ahead in the queue would take of new quota. What is reserved for them is counted already."""
    account, ahead = case.state.queues.accounts[lack.queue], case.probe.jobs_ahead
    limit = limit_of(lack.flavor_resource)[0]
    jobs = (
        job
        for job in (ahead.jobs if ahead else ())
        if (limit in job.sets[0].limits if limit else job.queue == lack.queue)
    )
    demands = (likely_demand(account, job) for job in jobs if job.key not in case.state.reservations.by_job)
    return sum(amount for demand in demands for (_, resource), amount in demand if resource == lack.resource)


def _enough_quota(state: ClusterState, edited: dict[QueueId, Queue], lack: Lack) -> list[tuple[QueueId, int]]:
    """Raise one bottleneck after another in `edited`. Return which queues were raised, and by how much."""
    raised, own = Counter[QueueId](), state.queues.accounts[lack.queue]
    for _ in range(2 * len(list(own.path()))):
        with Transaction(state) as transaction:
            transaction.override_queues(edited)
            account = state.queues.accounts[lack.queue]
            room, limiting = account.bottleneck(lack.flavor_resource)
            if room >= lack.needed or lack.flavor_resource in limiting.sized_by_nodes:
                break
            amount = lack.needed - room + limiting.overdrawn(lack.flavor_resource)
            queue = _raised(account, limiting, lack.flavor_resource, amount)
        edited[queue.id] = queue
        raised[queue.id] += amount
    return list(raised.items())


def _raised(own: Account, limiting: Account, flavor_resource: FlavorResource, amount: int) -> Queue:
    """Return the queue with more quota.

    A stated ceiling is raised where it stands. Any other follows from guarantees, so its own is raised."""
    limit, flavor_resource = limit_of(flavor_resource)
    if flavor_resource == JOBS:
        return limiting.queue._replace(most_jobs=(limiting.queue.most_jobs or 0) + amount)
    if limit.startswith(USER):
        policy = limiting.queue.policy
        most = tuple((name, each + amount * (name == flavor_resource[1])) for name, each in policy.per_user)
        return limiting.queue._replace(policy=policy._replace(per_user=most))
    stated = _quota(limiting.queue, flavor_resource)
    if limit == NON_PREEMPTIBLE:
        return _with_quota(limiting.queue, stated._replace(nominal=limiting.nominal.get(flavor_resource, 0) + amount))
    if stated.ceiling is not None and (limit or stated.ceiling == limiting.ceiling[flavor_resource]):
        return _with_quota(limiting.queue, stated._replace(ceiling=stated.ceiling + amount))
    quota = _quota(own.queue, flavor_resource)
    if own.queue.groups is not None or own.root.queue.extent is not Extent.GUARANTEES:
        return _with_quota(own.queue, quota._replace(pool=(quota.pool or 0) + amount))
    return _with_quota(own.queue, quota._replace(nominal=(quota.nominal or 0) + amount))


def _quota(queue: Queue, flavor_resource: FlavorResource) -> Quota:
    return next((each for each in queue.quotas if each[:2] == flavor_resource), Quota(*flavor_resource))


def _with_quota(queue: Queue, quota: Quota) -> Queue:
    return queue._replace(quotas=(*(each for each in queue.quotas if each[:2] != quota[:2]), quota))


def uncordon(case: Case) -> Iterator[Change]:
    state, traits = case.state, case.state.nodes.traits
    if not case.meets(Reason.TAINT, anywhere=True):
        return
    selected = np.logical_or.reduce([traits.selected(each.shape.rule.selector) for each in case.job.sets])
    rows = np.flatnonzero(selected & traits.taints.where(lambda taints: CORDON in taints)).tolist()
    sets = [each for each in case.job.sets if each.shape.requests]
    rows.sort(key=lambda row: -sum(state.nodes.slots_on(row, each.shape.requests) for each in sets))
    nodes = [node for row in rows[:_MOST_NODES] if (node := traits.nodes[row])]
    opened = [node._replace(taints=tuple(taint for taint in node.taints if taint != CORDON)) for node in nodes]

    def first(count: int) -> Change:
        text = f"uncordon {listed(node.name for node in opened[:count])}"
        return Change("Uncordon", text, 3, case.job, partial(_with_nodes, opened[:count]))

    yield from case.least(len(opened), first)


def more_nodes(case: Case) -> Iterator[Change]:
    if case.job.obstacle or len(case.meets(*QUEUE_REASONS)) == len(case.rejection.causes):
        return
    jobs = [case.job, *islice(case.probe.jobs_ahead.jobs if case.probe.jobs_ahead else (), _MOST_NODES)]
    most = min(sum(len(each.pods) for job in jobs for each in job.sets), _MOST_NODES)
    most = _MOST_NODES // 16 if case.job.min_free and most < _MOST_NODES // 16 else most
    for model in _models(case):
        yield from case.least(most, partial(_like, case, model, _without_daemons(case.state, model)))


def _like(case: Case, model: Node, empty: Node, count: int) -> Change:
    names = [f"{model.name}+{number}" for number in range(count)]
    nodes = [empty._replace(name=name, labels={**model.labels, HOSTNAME: name}) for name in names]
    text = f"add {counted(count, 'node')} like {model.name}"
    return Change("Nodes", text, 4 + count / _MOST_NODES, case.job, partial(_with_nodes, nodes))


def _models(case: Case) -> list[Node]:
    """Return a node of each of the sizes that would take most of the job's pods.

    The rules come from its queueing hints where it has any, since those include the rules of its flavors."""
    nodes, models = case.state.nodes, dict[object, tuple[int, str, Node]]()
    asks = [(hint.rule, hint.requests) for hint in case.rejection.hints if isinstance(hint, Room | Usable)]
    for rule, requests in dict.fromkeys(asks or [(each.shape.rule, each.shape.requests) for each in case.job.sets]):
        slots = nodes.slots(requests, nodes.traits.usable(rule), nodes.offered)
        for row in np.flatnonzero(slots).tolist():
            if node := nodes.traits.nodes[row]:
                entry = -int(slots[row]), node.name, node
                models[rule, node.allocatable] = min(models.get((rule, node.allocatable), entry), entry)
    return [node for _, _, node in sorted(models.values(), key=lambda each: each[:2])[:_MOST_MODELS]]


def _without_daemons(state: ClusterState, node: Node) -> Node:
    left = Counter(dict(node.allocatable))
    for pod in map(state.pods.get, state.residents.on_row.get(state.nodes.rows[node.name], ())):
        if pod and pod.terms.life is Lifetime.NODE:
            left -= Counter(dict(pod.shape.requests))
    return node._replace(allocatable=resources(left))
