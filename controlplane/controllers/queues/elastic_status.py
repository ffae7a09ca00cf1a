"""Builds the status of Volcano's queues and ACK's elastic quotas."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from cache.model.queue import FlavorResource, Problem, QueueId, Stop
from cache.state.quota.account import Account
from controlplane.controllers.queues.stored import (
    CLOSED_BY_PARENT,
    QueueCondition,
    Report,
    StoredQueue,
    if_ever_faulty,
    quantity,
)
from watchers.api.protocol import Object
from watchers.queues.ack import TreeRecord
from watchers.queues.volcano import CLOSED, CLOSING, OPEN

_READY, _AUTHORIZED = "Ready", "Authorized"
_UNFINISHED = ("pending", "inqueue", "running", "unknown")


class Load(NamedTuple):
    allocated: Mapping[FlavorResource, int]
    groups: Counter[str]
    """The number of PodGroups in each phase."""


def is_closed(stored: StoredQueue | None) -> bool:
    return stored is not None and (stored.status.get("state") or OPEN) != OPEN


def listed(amounts: Mapping[FlavorResource, int]) -> Object:
    return {resource: quantity(resource, amount) for (_, resource), amount in sorted(amounts.items()) if amount}


def volcano_queue(account: Account, stored: StoredQueue, parent: StoredQueue | None, load: Load) -> Report:
    """Build a Queue's status.

    A child is annotated before it closes with its parent, and opens before the annotation goes, so that either change
    can resume after an interruption."""
    closed, mark = is_closed(stored), None
    if is_closed(parent) and not closed and not stored.closed_by_parent:
        mark = {"annotations": {CLOSED_BY_PARENT: "true"}}
    elif stored.closed_by_parent:
        if not closed and not is_closed(parent):
            mark = {"annotations": {CLOSED_BY_PARENT: "false"}}
        closed = is_closed(parent)
    status, busy = _volcano_status(load, closed=closed)
    return Report(status, if_ever_faulty(_READY, stored, account.problem), account.problem, busy, mark)


def namespace_queue(account: Account, load: Load, *, closed: bool, authorized: bool | None) -> Report:
    status, busy = _volcano_status(load, closed=closed)
    if account.problem:
        ready = QueueCondition(_READY, False, *account.problem)
    elif closed:
        ready = QueueCondition(_READY, False, f"Queue{status['state']}", "It takes no new work")
    elif account.parent and account.parent.stop is not Stop.NONE:
        ready = QueueCondition(_READY, False, "ParentNotReady", f"{account.queue.parent} is not open")
    else:
        ready = QueueCondition(_READY, True, "Ready", "It takes work")
    if authorized is None:
        why = ("ParentAuthorizationUnknown", "Its parents do not lead to a Queue that can be attached to")
    elif authorized:
        why = ("NamespaceAllowed", "The Queue above it allows this namespace")
    else:
        nested = account.queue.parent.startswith("NamespaceQueue/")
        reason = "ParentNotAuthorized" if nested else "NamespaceNotAllowed"
        why = (reason, "The Queue above it does not allow this namespace")
    return Report(status, (QueueCondition(_AUTHORIZED, authorized, *why), ready), account.problem, busy)


def elastic_quota(account: Account, stored: StoredQueue) -> Report:
    return Report({"used": listed(account.used())}, if_ever_faulty(_READY, stored, account.problem), account.problem)


def quota_tree(
    tree: TreeRecord, accounts: Mapping[QueueId, Account], stored: StoredQueue, problem: Problem | None
) -> Report:
    entries: dict[QueueId, Object] = {}
    faults = [problem] if problem else []
    for node in tree.nodes:
        account = accounts[node.queue.id]
        optional = {"namespaces": list(node.namespaces), "used": listed(account.used())}
        entry = entries[node.queue.id] = {"name": node.name} | {name: part for name, part in optional.items() if part}
        if node.queue.parent:
            entries[node.queue.parent].setdefault("children", []).append(entry)
        if account.queue.problem:
            faults.append(account.queue.problem)
    problem = Problem(faults[0].reason, "; ".join(fault.message for fault in faults)) if faults else None
    return Report({"root": entries[tree.nodes[0].queue.id]}, if_ever_faulty(_READY, stored, problem), problem)


def without_effect(stored: StoredQueue, problem: Problem | None) -> Report:
    return Report({"used": None, "root": None}, if_ever_faulty(_READY, stored, problem), problem)


def _volcano_status(load: Load, *, closed: bool) -> tuple[Object, bool]:
    allocated, groups = listed(load.allocated), load.groups
    busy = bool(allocated) or any(groups[phase] for phase in _UNFINISHED)
    state = (CLOSING if busy else CLOSED) if closed else OPEN
    return {"state": state, "allocated": allocated} | {each: groups[each] for each in (*_UNFINISHED, "completed")}, busy
