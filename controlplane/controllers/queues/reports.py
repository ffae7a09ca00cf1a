"""Builds the desired status of each queue object from the cluster state and the catalog."""

from collections import Counter
from collections.abc import Mapping

from cache.model.queue import QueueId, QueueRef, Via, queue_id
from cache.state.cluster import ClusterState
from controlplane.controllers.queues import elastic_status, kueue_status
from controlplane.controllers.queues.stored import QueueCondition, Report, StoredQueue
from controlplane.controllers.queues.tallies import GroupTallies, WorkloadTallies
from watchers.queues import queue_kinds
from watchers.queues.catalog import Catalog
from watchers.queues.queue_kinds import Key

_QUOTAS = (queue_kinds.ELASTIC_QUOTA, queue_kinds.LEGACY_ELASTIC_QUOTA)


class Reports:
    """Builds statuses. They are right only while the cluster state has the catalog's latest setup."""

    def __init__(self, state: ClusterState, catalog: Catalog, stored: Mapping[Key, StoredQueue]) -> None:
        self._state, self._catalog, self._stored = state, catalog, stored
        self.workloads = WorkloadTallies(state)
        self.groups = GroupTallies()

    def shard(self, key: Key) -> QueueId:
        """Return the shard whose owner writes to the object: its queue, or else the object itself."""
        record = self._catalog.records[key.kind][key]
        if key.kind == queue_kinds.LOCAL_QUEUE:
            return str(record.queue)
        if key.kind == queue_kinds.QUOTA_TREE and record.nodes:
            return str(record.nodes[0].queue.id)
        return queue_id(key.kind.name, key.namespace if key.kind in _QUOTAS else key.full_name)

    def of(self, key: Key) -> Report:
        assembly, stored = self._catalog.assembly(key.kind), self._stored[key]
        record, problem = self._catalog.records[key.kind][key], assembly.problems.get(key)
        name, accounts = self.shard(key), self._state.queues.accounts
        match key.kind:
            case queue_kinds.CLUSTER_QUEUE:
                return kueue_status.cluster_queue(accounts[name], self.workloads.of_queue(name))
            case queue_kinds.COHORT:
                return kueue_status.cohort(accounts[name], stored)
            case queue_kinds.LOCAL_QUEUE:
                tally = self.workloads.of_ref(QueueRef(Via.LOCAL_QUEUE, key.namespace, key.name))
                return kueue_status.local_queue(record, problem, accounts.get(name), tally)
            case queue_kinds.VOLCANO_QUEUE:
                parent = assembly.objects.get(record.queue.parent)
                return elastic_status.volcano_queue(
                    accounts[name], stored, self._stored.get(parent) if parent else None, self._load(name)
                )
            case queue_kinds.NAMESPACE_QUEUE:
                closed, authorized = record.told_to_close or stored.leaving, assembly.authorized.get(name)
                return elastic_status.namespace_queue(
                    accounts[name], self._load(name), closed=closed, authorized=authorized
                )
            case queue_kinds.QUOTA_TREE | queue_kinds.ELASTIC_QUOTA | queue_kinds.LEGACY_ELASTIC_QUOTA:
                if assembly.objects.get(name) != key:
                    return elastic_status.without_effect(stored, problem)
                if key.kind == queue_kinds.QUOTA_TREE:
                    return elastic_status.quota_tree(record, accounts, stored, problem)
                return elastic_status.elastic_quota(accounts[name], stored)
            case queue_kinds.QUEUE_POLICY:
                active = QueueCondition("Active", not problem, *(problem or ("Ready", f"It applies to {record.queue}")))
                return Report({}, (active,), problem)
        return Report({}, problem=problem)

    def _load(self, name: QueueId) -> elastic_status.Load:
        """Return a queue's load. Quota for a group's future pods is charged, but Volcano does not call it allocated."""
        queues = self._state.queues
        allocated = Counter(queues.accounts[name].used())
        for account in queues.accounts[name].subtree():
            for uid in self.groups.queued.get(account.queue.id, ()):
                if (charge := queues.charges.get(uid)) and charge.queue == account.queue.id:
                    allocated.subtract(dict(charge.demand))
        return elastic_status.Load(allocated, self.groups.of_queue(name))
