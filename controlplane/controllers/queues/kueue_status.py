"""Builds the status of Kueue's ClusterQueues, Cohorts and LocalQueues."""

import math
from collections import defaultdict
from collections.abc import Mapping

from cache.model.queue import FlavorResource, Problem, Queue, Route, Stop
from cache.model.resources import MAX_AMOUNT
from cache.state.quota.account import Account
from controlplane.controllers.queues.stored import QueueCondition, Report, StoredQueue, if_ever_faulty, quantity
from controlplane.controllers.queues.tallies import Tally
from watchers.api.protocol import Object

_ACTIVE = "Active"
_MOST_LISTED = 64
"""Upstream's schema refuses more flavors in a status, or more resources in a flavor."""


def cluster_queue(account: Account, tally: Tally) -> Report:
    queue, reserved = account.queue, account.used()
    admitted = {
        flavor_resource: amount - tally.unadmitted[flavor_resource] for flavor_resource, amount in reserved.items()
    }
    status = _counts(tally) | {
        "flavorsReservation": _by_flavor(queue, reserved, with_borrowed=True),
        "flavorsUsage": _by_flavor(queue, admitted, with_borrowed=True),
        "fairSharing": _share(account),
    }
    active = _active(account.problem, account.stop)
    return Report(status, (active,), account.problem, in_use=bool(tally.reserving or any(reserved.values())))


def cohort(account: Account, stored: StoredQueue) -> Report:
    return Report({"fairSharing": _share(account)}, if_ever_faulty(_ACTIVE, stored, account.problem), account.problem)


def local_queue(route: Route, problem: Problem | None, account: Account | None, tally: Tally) -> Report:
    queue = account.queue if account else Queue("")
    status = _counts(tally) | {
        "flavorsReservation": _by_flavor(queue, tally.reserved, with_borrowed=False),
        "flavorsUsage": _by_flavor(queue, tally.reserved - tally.unadmitted, with_borrowed=False),
    }
    active = _active(problem, route.stop)
    if active.holds and account and not (above := _active(account.problem, account.stop)).holds:
        active = QueueCondition(_ACTIVE, False, "ClusterQueueIsInactive", f"{queue.id} is not active: {above.reason}")
    return Report(status, (active,), problem, in_use=bool(tally.reserving))


def _active(problem: Problem | None, stop: Stop) -> QueueCondition:
    if problem:
        return QueueCondition(_ACTIVE, False, *problem)
    if stop is not Stop.NONE:
        return QueueCondition(_ACTIVE, False, "Stopped", "Its stopPolicy keeps it from admitting workloads")
    return QueueCondition(_ACTIVE, True, "Ready", "It admits workloads")


def _counts(tally: Tally) -> Object:
    return {
        "pendingWorkloads": tally.pending,
        "reservingWorkloads": tally.reserving,
        "admittedWorkloads": tally.admitted,
    }


def _by_flavor(queue: Queue, used: Mapping[FlavorResource, int], *, with_borrowed: bool) -> list[Object]:
    flavors = defaultdict(list)
    for quota in queue.quotas:
        total = max(0, used.get((quota.flavor, quota.resource), 0))
        entry = {"name": quota.resource, "total": quantity(quota.resource, total)}
        if with_borrowed:
            entry["borrowed"] = quantity(quota.resource, max(0, total - (quota.pool or 0)) if queue.parent else 0)
        flavors[quota.flavor].append(entry)
    return [{"name": name, "resources": entries[:_MOST_LISTED]} for name, entries in flavors.items()][:_MOST_LISTED]


def _share(account: Account) -> Object | None:
    if not account.queue.fair:
        return None
    thousandths = round(account.share() * 1000, 6)  # A float's last digit must not be rounded up to a whole point.
    return {"weightedShare": math.ceil(thousandths) if thousandths < MAX_AMOUNT else MAX_AMOUNT}
