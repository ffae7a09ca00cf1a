"""The cluster in totals: jobs by reason, the queue tree, and the shards."""

import math
from collections import Counter
from typing import Any

from cache.model.decision import Reason
from cache.model.queue import QueueId, QueueRef, Stop, Via, queue_name
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account
from controlplane.insight.amounts import naturals, quota_rows
from controlplane.insight.lending import Lending
from controlplane.insight.roster import Roster
from controlplane.insight.sight import Sight
from controlplane.insight.wording import WORDING
from controlplane.runtime.steps import Steps, chunks
from controlplane.scheduler.life_cycle import Status
from controlplane.scheduler.replication.members import Members

Row = dict[str, Any]


def summary(roster: Roster, sight: Sight) -> Row:
    reasons = Counter[str]()
    for eq_class, (reason, _) in roster.reasons.items():
        reasons[reason] += roster.by_class[eq_class]
    return {
        "jobs": {"waiting": len(roster.waiting), "running": len(roster.running)},
        "statuses": {each.value: roster.by_status[each] for each in Status},
        "reasons": [
            {"reason": reason, "jobs": jobs, "summary": WORDING[Reason(reason)].summary}
            for reason, jobs in (+reasons).most_common()
        ],
        "allNamespaces": sight.sees_all,
        "hiddenJobs": sum(jobs for namespace, jobs in roster.by_namespace.items() if not sight.sees(namespace)),
    }


def queue_tree(state: ClusterState, sight: Sight) -> list[Account]:
    """Return the visible queues, depth first. Another namespace's own count only in the totals above them."""
    found = []
    ahead = _backwards([account for account in state.queues.accounts.values() if account.parent is None])
    while ahead:
        account = ahead.pop()
        found += [account] if sight.sees_queue(account.queue.id) else []
        ahead += _backwards(account.children)
    return found


def queue_rows(state: ClusterState, roster: Roster, accounts: list[Account], sight: Sight) -> Steps[list[Row]]:
    local: dict[QueueId, list[QueueRef]] = {}
    for routes in chunks(state.queues.setup.routes.items()):
        for ref, route in routes:
            if ref.via is Via.LOCAL_QUEUE and sight.sees(ref.namespace):
                local.setdefault(route.queue, []).append(ref)
        yield
    rows, lending = [], Lending(state)
    for account in accounts:
        locals_ = [_local_row(roster, ref) for ref in sorted(local.get(account.queue.id, ()))]
        rows.append(_queue_row(roster, account, sight, lending) | {"localQueues": locals_})
        yield
    return rows


def _backwards(accounts: list[Account]) -> list[Account]:
    return sorted(accounts, key=lambda account: account.queue.id, reverse=True)


def _queue_row(roster: Roster, account: Account, sight: Sight, lending: Lending) -> Row:
    queue, below, share = account.queue, [each.queue.id for each in account.subtree()], account.share()
    above = [each.queue.id for each in account.path() if each is not account and sight.sees_queue(each.queue.id)]
    stopped = "" if account.stop is Stop.NONE else "it is stopped or closed"
    problem = sight.censored(account.problem.message) if account.problem else stopped
    return {
        "id": queue.id,
        "kind": queue.id.partition("/")[0],
        "name": queue_name(queue.id),
        "parent": next(iter(above), None),
        "depth": len(above),
        "active": not problem,
        "problem": problem or None,
        "weight": queue.weight,
        "share": share if math.isfinite(share) else None,
        "waiting": sum(roster.by_queue[each, True] for each in below),
        "running": sum(roster.by_queue[each, False] for each in below),
        "resources": [
            row | lending.row(account, (row["flavor"], row["resource"]))
            for row in quota_rows(account, implicit_pods=False)
        ],
    }


def _local_row(roster: Roster, ref: QueueRef) -> Row:
    return {
        "namespace": ref.namespace,
        "name": ref.name,
        "waiting": roster.by_queue[ref, True],
        "running": roster.by_queue[ref, False],
        "used": naturals(roster.local_use.get(ref, {}).items()),
    }


def shards(roster: Roster, members: Members, sight: Sight) -> Steps[tuple[list[Row], list[Row]]]:
    """Return the replicas, and the shards in which work waits. A shard is a queue or a namespace."""
    found: dict[str, Row] = {}
    for chunk in chunks(roster.by_shard.items()):
        for (name, eq_class), jobs in chunk:
            row = found.setdefault(name, {"name": name, "owner": members.owner(name), "waiting": 0, "parked": 0})
            row["waiting"] += jobs
            row["parked"] += jobs * (eq_class in roster.reasons and (eq_class.parked or not eq_class.own))
        yield
    replicas = []
    for name in sorted({members.identity, *members.live}):
        own = [row for row in found.values() if row["owner"] == name]
        replicas.append(
            {
                "name": name,
                "role": _role(members, name),
                "self": name == members.identity,
                "shards": len(own),
                "waiting": sum(row["waiting"] for row in own),
            }
        )
    seen = (row for name, row in found.items() if (sight.sees_queue(name) if "/" in name else sight.sees(name)))
    return replicas, sorted(seen, key=lambda row: (-row["waiting"], row["name"]))


def _role(members: Members, name: str) -> str:
    if name == members.identity:
        return "standby" if members.standing_by else members.role.value
    return "active" if name in members.owners else "inactive"
