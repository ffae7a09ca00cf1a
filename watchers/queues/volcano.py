"""Volcano's Queues and NamespaceQueues, one at a time."""

import re
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from cache.model.queue import NO_FLAVOR, VOLCANO_DEFAULT, Extent, Problem, Queue, QueueId, Quota, Stop, queue_id
from cache.model.resources import CPU, MEMORY
from cache.model.selectors import NodeSelector, Operator, Requirement
from cache.model.shape import NodePreference
from watchers.queues.common import ELASTIC, check_at_most, invalid, read_amounts, read_condition
from watchers.queues.queue_kinds import NAMESPACE_QUEUE, VOLCANO_QUEUE, Key
from watchers.readers.fields import Fields, Raw, quote
from watchers.readers.node_rules import PREFERRED, REQUIRED
from watchers.readers.selectors import all_of

ROOT = queue_id(VOLCANO_QUEUE.name, "root")
DEFAULT = queue_id(VOLCANO_QUEUE.name, VOLCANO_DEFAULT)
EVERY_NAMESPACE = "*"
OPEN, CLOSING, CLOSED = "Open", "Closing", "Closed"

_NODE_GROUP = "volcano.sh/nodegroup-name"
_HIERARCHY, _HIERARCHY_WEIGHTS = "volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"
_PREFERENCE_WEIGHT = 100
_STRICT = {"traverse": False, "fifo": True}


class Standing(IntEnum):
    """What a NamespaceQueue's status says of it. Among siblings that ask too much, the one that changed gives way."""

    ACCEPTED = 0
    EDITED = 1
    UNPROVEN = 2


class QueueRecord(NamedTuple):
    queue: Queue
    allowed: frozenset[str] = frozenset()
    """The namespaces that may attach a NamespaceQueue."""
    created: int = 0
    standing: Standing = Standing.ACCEPTED
    told_to_close: bool = False
    """By a NamespaceQueue's spec."""
    deserves: bool = False
    """Whether a Queue states `deserved` amounts."""
    implied: tuple[Queue, ...] = ()
    """The queues above it that only its hierarchy annotations declare."""


def read_queue(key: Key, obj: Raw) -> QueueRecord:
    root = Fields(obj)
    spec = root.child("spec")
    allowed = frozenset(spec.texts("allowedNamespaces"))
    if EVERY_NAMESPACE in allowed and len(allowed) > 1:
        spec.note("allowedNamespaces", "'*' must stand alone")
    nodes, preferences = _read_node_groups(spec.child("affinity"))
    queue = _read_common(key, root, spec)._replace(
        parent=queue_id(VOLCANO_QUEUE.name, spec.text("parent", "root")),
        weight=spec.integer("weight", least=0) or 1,
        nodes=nodes,
        preferences=preferences,
    )
    *implied, own = _read_hierarchy(root.child("metadata").child("annotations")) or [queue]
    if implied and queue.parent == ROOT:
        queue = queue._replace(parent=own.parent, weight=own.weight)
    if queue.id == ROOT:
        # Volcano's scheduler fills in the root's guarantees, so they go stale once it has gone.
        ceilings = (Quota(NO_FLAVOR, each.resource, ceiling=each.ceiling) for each in queue.quotas)
        quotas = tuple(each for each in ceilings if each.ceiling is not None)
        queue = queue._replace(parent="", extent=Extent.CLUSTER, quotas=quotas, reclaimable=True)
    record = QueueRecord(queue._replace(problem=invalid(key, root)), allowed, deserves=bool(spec.child("deserved").raw))
    return record._replace(implied=tuple(implied)) if queue.parent == own.parent else record


def _read_hierarchy(annotations: Fields) -> list[Queue]:
    """Return the queues on the path that the annotations of Volcano's hierarchical DRF give, without the root."""
    names, weights = (annotations.text(key).removeprefix("/").split("/") for key in (_HIERARCHY, _HIERARCHY_WEIGHTS))
    if names[0] != "root":
        names, weights = ["root", *names], ["1", *weights]
    if len(names) < 3:
        return []
    if len(weights) != len(names) or not all(re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", each) for each in weights):
        annotations.reject(_HIERARCHY_WEIGHTS, f"is not one number for each part of {_HIERARCHY}")
        return []
    ids = [queue_id(VOLCANO_QUEUE.name, ".".join(names[: depth + 1])) for depth in range(min(len(names), 16))]
    return [
        ELASTIC._replace(id=own, parent=parent, weight=float(weight) or 1)
        for (parent, own), weight in zip(pairwise(ids), weights[1:], strict=False)
    ]


def read_namespace_queue(key: Key, obj: Raw) -> QueueRecord:
    root = Fields(obj)
    spec, metadata = root.child("spec"), root.child("metadata")
    queue = _read_common(key, root, spec)
    closed = bool(spec.choice("state", {OPEN: False, CLOSED: True}, OPEN))
    if spec.has("state") and not metadata.has("deletionTimestamp"):
        queue = queue._replace(stop=Stop.HOLD if closed else Stop.NONE)
    created = metadata.seconds("creationTimestamp")
    reference = spec.text("parent", f"cluster/{VOLCANO_DEFAULT}")
    parent, problem = _parent(key.namespace, reference), invalid(key, root)
    if not parent:
        cause = "is neither a NamespaceQueue's name nor cluster/ and the name of a Queue other than root"
        problem = Problem("InvalidParentReference", f"{key}: spec.parent: {quote(reference)} {cause}")
    queue = queue._replace(parent=parent or ROOT, problem=problem)
    return QueueRecord(queue, created=created, standing=_standing(obj), told_to_close=closed)


def _parent(namespace: str, reference: str) -> QueueId:
    match reference.split("/"):
        case [name]:
            return queue_id(NAMESPACE_QUEUE.name, f"{namespace}/{name}")
        case ["cluster", name] if name not in ("", "root"):
            return queue_id(VOLCANO_QUEUE.name, name)
    return ""


def _standing(obj: Raw) -> Standing:
    ready = read_condition(obj, "Ready")
    if ready.text("reason") not in ("Ready", "QueueClosing", "QueueClosed"):
        return Standing.UNPROVEN
    judged = ready.integer("observedGeneration") == Fields(obj).child("metadata").integer("generation")
    return Standing.ACCEPTED if judged else Standing.EDITED


def _read_common(key: Key, root: Fields, spec: Fields) -> Queue:
    state = Fields(root.raw).child("status").text("state", OPEN)
    name = queue_id(key.kind.name, key.full_name)
    return ELASTIC._replace(
        id=name,
        quotas=_read_quotas(spec, ordered=name != ROOT),
        priority=spec.integer("priority", least=0),
        strict=bool(spec.choice("dequeueStrategy", _STRICT, "traverse")),
        reclaimable=spec.flag("reclaimable", True),
        stop=Stop.HOLD if state != OPEN or root.child("metadata").has("deletionTimestamp") else Stop.NONE,
    )


def _read_quotas(spec: Fields, *, ordered: bool) -> tuple[Quota, ...]:
    guarantee_list, deserved_list = spec.child("guarantee").child("resource"), spec.child("deserved")
    guaranteed, deserved = read_amounts(guarantee_list), read_amounts(deserved_list)
    ceilings = {
        name: most for name, most in read_amounts(spec.child("capability")).items() if most or name not in (CPU, MEMORY)
    }
    if ordered:
        check_at_most(deserved_list, deserved, ceilings, "capability")
        check_at_most(guarantee_list, guaranteed, ceilings, "capability")
        check_at_most(guarantee_list, guaranteed, deserved, "deserved")
    return tuple(
        Quota(
            NO_FLAVOR,
            name,
            nominal=deserved.get(name, guaranteed.get(name)),
            guarantee=guaranteed.get(name, 0),
            ceiling=ceilings.get(name),
        )
        for name in sorted({*guaranteed, *deserved, *ceilings})
    )


def _read_node_groups(affinity: Fields) -> tuple[NodeSelector, tuple[NodePreference, ...]]:
    required, preferred = [], []
    for field, operator in (("nodeGroupAffinity", Operator.IN), ("nodeGroupAntiAffinity", Operator.NOT_IN)):
        rules = affinity.child(field)
        if groups := rules.texts(REQUIRED):
            required.append(Requirement(_NODE_GROUP, operator, groups))
        if groups := rules.texts(PREFERRED):
            preferred.append(NodePreference(_PREFERENCE_WEIGHT, (Requirement(_NODE_GROUP, operator, groups),)))
    return (all_of(required),), tuple(preferred)
