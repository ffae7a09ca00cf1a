"""Volcano's queues together: the implicit ones, the routes, and what a NamespaceQueue may ask of its parents."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cache.model.queue import Extent, Problem, Queue, QueueId, QueueRef, Route, Via, queue_name
from cache.model.selectors import ANY_NODE
from watchers.queues.common import ELASTIC, Assembly, Records
from watchers.queues.queue_kinds import NAMESPACE_QUEUE, VOLCANO_QUEUE, Key
from watchers.queues.volcano import DEFAULT, EVERY_NAMESPACE, ROOT, QueueRecord
from watchers.readers.fields import quote

_MOST_LEVELS = 5
_IMPLICIT_ROOT = QueueRecord(ELASTIC._replace(id=ROOT, extent=Extent.CLUSTER))
_IMPLICIT_DEFAULT = QueueRecord(ELASTIC._replace(id=DEFAULT, parent=ROOT), frozenset({EVERY_NAMESPACE}))

_Entry = tuple[Key, QueueRecord]


class _Parent(NamedTuple):
    """A queue that has been placed, and what it hands down."""

    queue: Queue
    allowed: frozenset[str]
    ceilings: Mapping[str, int]
    """For each resource, the nearest one at or above it."""
    level: int
    """How far it is below the last cluster Queue."""
    sound: bool


def assemble(records: Records) -> Assembly:
    made = Assembly()
    entries: dict[Key, QueueRecord] = {**records[VOLCANO_QUEUE], **records[NAMESPACE_QUEUE]}
    if not entries:
        return made
    keys = {record.queue.id: key for key, record in entries.items()}
    root_key, default_key = Key(VOLCANO_QUEUE, "", "root"), Key(VOLCANO_QUEUE, "", "default")
    root = entries.pop(root_key, _IMPLICIT_ROOT)
    for queue in [each for record in entries.values() for each in record.implied]:
        entries.setdefault(Key(VOLCANO_QUEUE, "", queue_name(queue.id)), QueueRecord(queue))
    if any(record.queue.parent == DEFAULT for record in entries.values()):
        entries.setdefault(default_key, _IMPLICIT_DEFAULT)
    children: dict[QueueId, list[_Entry]] = defaultdict(list)
    for key, record in entries.items():
        children[record.queue.parent].append((key, record))
    made.needed.update(keys[parent] for parent in children if parent in keys)

    made.add(root.queue)
    parents = [_Parent(root.queue, root.allowed, _ceilings(root.queue), 0, True)]
    while parents:
        parent = parents.pop()
        parents += _place(parent, children.pop(parent.queue.id, []), made)
    for strays in children.values():  # They are in a cycle or lack a parent, which the state finds and reports.
        for _, record in strays:
            made.add(_without_guarantees(record.queue))
    made.objects = keys
    _add_routes(made)
    return made


def _place(parent: _Parent, entries: list[_Entry], made: Assembly) -> Iterator[_Parent]:
    attached: dict[str, Key] = {}
    for key, record in sorted(entries, key=lambda each: (each[1].created, each[1].standing, each[0])):
        if not record.queue.problem:
            attached.setdefault(key.namespace, key)
    given = Counter[tuple[str, str]]()
    # A guarantee alone is a floor under the weight's part, as it is in Volcano's `proportion` plugin.
    sharing = [record for key, record in entries if key.kind == VOLCANO_QUEUE]
    by_weight = len(sharing) > 1 and not any(record.deserves for record in sharing)
    for key, record in sorted(entries, key=lambda each: (each[1].standing, each[1].created, each[0])):
        queue, is_namespaced = record.queue, key.kind == NAMESPACE_QUEUE
        if is_namespaced and parent.queue.id != ROOT:
            listed = not parent.allowed.isdisjoint((key.namespace, EVERY_NAMESPACE))
            authorized = made.authorized.get(parent.queue.id) if parent.level else listed
            if authorized is not None:
                made.authorized[queue.id] = authorized
            if not queue.problem:
                problem = _misplaced(key, parent, authorized, attached[key.namespace])
                queue = queue._replace(problem=problem or _excess(key, queue, parent, given))
        if (queue.nodes, queue.preferences) == (ANY_NODE, ()):
            queue = queue._replace(nodes=parent.queue.nodes, preferences=parent.queue.preferences)
        sound = parent.sound and not queue.problem
        if sound:
            given.update(_guarantees(queue))
            if by_weight and not is_namespaced:
                queue = queue._replace(by_weight=True, fair_preemption=True)
        made.add(queue if sound else _without_guarantees(queue))
        level = parent.level + 1 if is_namespaced else 0
        yield _Parent(queue, record.allowed, {**parent.ceilings, **_ceilings(queue)}, level, sound)


def _misplaced(key: Key, parent: _Parent, authorized: bool | None, first: Key) -> Problem | None:
    subject = f"{key}: spec.parent: {quote(parent.queue.id)}"
    if authorized is False and parent.level:
        return Problem("ParentNotAuthorized", f"{subject} is below a Queue that does not allow this namespace")
    if authorized is False:
        return Problem("NamespaceNotAllowed", f"{subject} does not have this namespace in allowedNamespaces")
    if not parent.level and first != key:
        return Problem("DuplicateClusterAttachment", f"{subject} takes one queue of each namespace, and has {first}")
    if parent.level >= _MOST_LEVELS:
        return Problem("HierarchyDepthExceeded", f"{subject} is already {_MOST_LEVELS} levels below its Queue")
    return None


def _excess(key: Key, queue: Queue, parent: _Parent, given: Counter[tuple[str, str]]) -> Problem | None:
    above = quote(parent.queue.id)
    for resource, ceiling in _ceilings(queue).items():
        if ceiling > parent.ceilings.get(resource, ceiling):
            message = f"{key}: spec.capability: {quote(resource)} is above what {above} may use"
            return Problem("ParentConstraintViolation", message)
    bounds = _guarantees(parent.queue)
    for (field, resource), amount in _guarantees(queue).items():
        # What the parent may not use, it cannot give either.
        bound = bounds.get((field, resource), parent.ceilings.get(resource))
        if field == "guarantee" and (bound := _guaranteeable(parent, resource)) is None:
            message = f"{key}: spec.guarantee: {above} sets no {quote(resource)} aside for its children"
            return Problem("ParentConstraintViolation", message)
        if amount and bound is not None and given[field, resource] + amount > bound:
            message = f"{key}: spec.{field}: {quote(resource)} is more than {above} has left for its children"
            return Problem("ParentConstraintViolation", message)
    return None


def _guaranteeable(parent: _Parent, resource: str) -> int | None:
    """Return how much of the resource the parent's children may guarantee.

    A guarantee is withheld from the whole cluster, so it must come out of an amount that an administrator stated."""
    quota = next((each for each in parent.queue.quotas if each.resource == resource), None)
    if quota is None or parent.level or quota.guarantee:
        return (quota and quota.guarantee) or None
    return quota.ceiling if quota.nominal is None else quota.nominal


def _ceilings(queue: Queue) -> dict[str, int]:
    return {quota.resource: quota.ceiling for quota in queue.quotas if quota.ceiling is not None}


def _guarantees(queue: Queue) -> dict[tuple[str, str], int]:
    guaranteed = {("guarantee", quota.resource): quota.guarantee for quota in queue.quotas if quota.guarantee}
    return guaranteed | {("deserved", each.resource): each.nominal for each in queue.quotas if each.nominal is not None}


def _without_guarantees(queue: Queue) -> Queue:
    """Return the queue without its guarantees. A queue that is at fault must withhold nothing from others."""
    quotas = tuple(quota._replace(nominal=None, guarantee=0) for quota in queue.quotas if quota.ceiling is not None)
    return queue._replace(quotas=quotas, reclaimable=False)


def _add_routes(made: Assembly) -> None:
    # Only a valid child of its own kind makes a parent: a tenant's attachment must not shut others out of a Queue.
    parents = {
        (key.kind, made.queues[name].parent) for name, key in made.objects.items() if not made.queues[name].problem
    }
    for name, key in made.objects.items():
        inner = name == ROOT or (key.kind, name) in parents
        problem = f"{key} is a parent of other queues, and only a queue without children takes work" if inner else ""
        via = Via.NAMESPACE_QUEUE if key.kind == NAMESPACE_QUEUE else Via.VOLCANO_QUEUE
        made.routes[QueueRef(via, key.namespace, key.name)] = Route(name, problem=problem)
