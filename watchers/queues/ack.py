"""ACK's and scheduler-plugins' quota objects, one at a time."""

from collections import Counter
from typing import NamedTuple

import orjson

from cache.model.queue import NO_FLAVOR, Problem, Queue, Quota, queue_id
from watchers.queues.common import ELASTIC, check_at_most, invalid, read_amounts
from watchers.queues.queue_kinds import ELASTIC_QUOTA, QUOTA_TREE, Key
from watchers.readers.fields import Fields, Raw, quote

ALL_QUOTAS = queue_id(ELASTIC_QUOTA.name, "*")

_MOST_JOBS = "kube-queue/max-jobs"
_POLICY = "kube-queue/queue-policy"
_LEND_LIMIT = "alibabacloud.com/lendlimit"
_FLAVORS = "resourceflavors"
_STRICT = {"Priority": False, "Block": True, "FIFO": True, "Round": False, "Intelligent": False}


class TreeNode(NamedTuple):
    queue: Queue
    name: str
    namespaces: tuple[str, ...]
    leaf: bool
    queue_object: str
    """The name that its kube-queue Queue has."""
    states_policy: bool


class TreeRecord(NamedTuple):
    nodes: tuple[TreeNode, ...]
    """As they are written: parents first."""
    created: int
    problem: Problem | None


class QuotaRecord(NamedTuple):
    queue: Queue
    created: int


class PolicyRecord(NamedTuple):
    strict: bool
    priority: int
    problem: Problem | None


def read_tree(key: Key, obj: Raw) -> TreeRecord:
    root = Fields(obj)
    spec = root.child("spec")
    if not spec.has("root"):
        spec.note("root", "is missing")
    nodes: list[TreeNode] = []
    names = Counter[str]()
    waiting: list[tuple[Raw, TreeNode | None]] = [(top, None)] if (top := spec.child("root").raw) else []
    while waiting:
        raw, parent = waiting.pop()
        fields = Fields(raw)  # Its own, so that a fault stops only this node's subtree.
        children = fields.children("children")
        nodes.append(_read_node(key, fields, parent, names, leaf=not children))
        waiting += [(child.raw, nodes[-1]) for child in reversed(children)]
    return TreeRecord(tuple(nodes), root.child("metadata").seconds("creationTimestamp"), invalid(key, root))


def read_quota(key: Key, obj: Raw) -> QuotaRecord:
    root = Fields(obj)
    queue = _read_amounts(root.child("spec"), {})
    created = root.child("metadata").seconds("creationTimestamp")
    name = queue_id(ELASTIC_QUOTA.name, key.namespace)
    return QuotaRecord(queue._replace(id=name, parent=ALL_QUOTAS, problem=invalid(key, root)), created)


def read_policy(key: Key, obj: Raw) -> PolicyRecord:
    root = Fields(obj)
    spec = root.child("spec")
    strict, priority = bool(spec.choice("queuePolicy", _STRICT, "Priority")), spec.integer("priority")
    return PolicyRecord(strict, priority, invalid(key, root))


def _read_node(key: Key, fields: Fields, parent: TreeNode | None, names: Counter[str], *, leaf: bool) -> TreeNode:
    name = unique = fields.required_text("name")
    # A namesake still needs a record, or its namespaces would become unlimited.
    while unique in names:
        fields.reject("name", "is also the name of an earlier node")
        names[name] += 1
        unique = f"{name}#{names[name]}"
    names[unique] = 1
    attributes = fields.child("attributes")
    if attributes.text(_FLAVORS):
        attributes.note(_FLAVORS, "Rouse cannot tie an elastic quota to a set of nodes")
    namespaces = fields.texts("namespaces")
    if "" in namespaces:
        fields.note("namespaces", "has an empty name")
    queue = _read_amounts(fields, _read_lend_limits(attributes))._replace(
        id=queue_id(QUOTA_TREE.name, unique),
        parent=parent.queue.id if parent else "",
        strict=bool(attributes.choice(_POLICY, _STRICT, "Priority")),
        takes_suspended_jobs=leaf,
    )
    queue = queue._replace(problem=invalid(f"{key}, node {quote(name)}", fields))
    queue_object = f"{parent.queue_object}-{name}" if parent else name
    return TreeNode(queue, name, tuple(filter(None, namespaces)), leaf, queue_object, attributes.has(_POLICY))


def _read_amounts(holder: Fields, lend_limits: dict[str, int]) -> Queue:
    least, most = read_amounts(holder.child("min")), read_amounts(holder.child("max"))
    least.pop(_MOST_JOBS, None)
    most_jobs = most.pop(_MOST_JOBS, None)
    check_at_most(holder.child("min"), least, most, "max")
    quotas = (
        Quota(NO_FLAVOR, name, nominal=least.get(name), lending_limit=lend_limits.get(name), ceiling=most.get(name))
        for name in sorted({*least, *most, *lend_limits})
    )
    return ELASTIC._replace(quotas=tuple(quotas), most_jobs=most_jobs)


def _read_lend_limits(attributes: Fields) -> dict[str, int]:
    try:
        limits = orjson.loads(attributes.text(_LEND_LIMIT, "{}"))
    except orjson.JSONDecodeError:
        limits = None
    if type(limits) is not dict:
        attributes.reject(_LEND_LIMIT, "is not a JSON object")
        return {}
    return read_amounts(attributes.derived(limits, "attributes", _LEND_LIMIT))
