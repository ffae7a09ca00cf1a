"""ACK's quota objects together: which of them have effect, and which namespaces lead where."""

from collections.abc import Mapping

from cache.model.queue import Extent, Problem, QueueRef, Route, Via
from watchers.queues.ack import ALL_QUOTAS, PolicyRecord, QuotaRecord, TreeNode, TreeRecord
from watchers.queues.common import ELASTIC, INVALID, Assembly, Records
from watchers.queues.queue_kinds import ELASTIC_QUOTA, KUBE_QUEUE, LEGACY_ELASTIC_QUOTA, QUOTA_TREE, Key
from watchers.readers.fields import quote

_TREE_NAMESPACE, _POLICY_NAMESPACE = "kube-system", "kube-queue"
_NO_EFFECT = "NoEffect"


def assemble(records: Records) -> Assembly:
    made = Assembly()
    policies: Mapping[Key, PolicyRecord] = records[KUBE_QUEUE]
    made.problems.update({key: policy.problem for key, policy in policies.items() if policy.problem})

    trees: Mapping[Key, TreeRecord] = records[QUOTA_TREE]
    chosen = None
    for key, tree in sorted(trees.items(), key=lambda each: (each[1].created, each[0])):
        if key.namespace != _TREE_NAMESPACE:
            made.problems[key] = Problem(_NO_EFFECT, f"{key} has no effect: a tree must be in {_TREE_NAMESPACE}")
        elif chosen:
            made.problems[key] = Problem(_NO_EFFECT, f"{key} has no effect: the older {chosen} is in use")
        else:
            chosen = key if tree.nodes else None
            if tree.problem:
                made.problems[key] = tree.problem
            for node in tree.nodes:
                _add_node(key, node, policies.get(Key(KUBE_QUEUE, _POLICY_NAMESPACE, node.queue_object)), made)

    quotas: dict[Key, QuotaRecord] = {**records[ELASTIC_QUOTA], **records[LEGACY_ELASTIC_QUOTA]}
    for key, (queue, _) in sorted(quotas.items(), key=lambda each: (each[1].created, each[0])):
        own = QueueRef(Via.NAMESPACE, key.namespace)
        if taken := made.routes.get(own):
            message = f"{key} has no effect: its namespace falls under {made.objects[taken.queue]}"
            made.problems[key] = Problem(_NO_EFFECT, message)
            continue
        made.add(ELASTIC._replace(id=ALL_QUOTAS, extent=Extent.GUARANTEES))
        made.add(queue, key)
        made.routes[own] = made.routes[QueueRef(Via.QUOTA_NAME, key.namespace, key.name)] = Route(queue.id)
    return made


def _add_node(key: Key, node: TreeNode, policy: PolicyRecord | None, made: Assembly) -> None:
    queue = node.queue
    if policy and node.leaf:
        strict = queue.strict if node.states_policy else policy.strict
        queue = queue._replace(strict=strict, priority=policy.priority, problem=queue.problem or policy.problem)
    made.add(queue, key)

    subject = f"{key}, node {quote(node.name)}"
    route = Route(queue.id, problem="" if node.leaf else f"{subject} has children, and only a leaf takes work")
    for namespace in node.namespaces or ("",):
        made.routes.setdefault(QueueRef(Via.QUOTA_NAME, namespace, node.name), route)
    for namespace in node.namespaces:
        ref = QueueRef(Via.NAMESPACE, namespace)
        earlier = made.routes.get(ref)
        # Some trees repeat their leaves' namespaces in the nodes above, which says nothing new.
        if earlier and made.queues[earlier.queue].takes_suspended_jobs:
            if node.leaf:
                message = f"{subject}: namespaces: {quote(namespace)} is also in {quote(earlier.queue)}"
                made.routes[ref] = earlier._replace(problem=message)
                made.problems.setdefault(key, Problem(INVALID, message))
        else:
            made.routes[ref] = route
