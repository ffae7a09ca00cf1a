"""All queue objects as they were last seen, and the setup that they amount to. It does no I/O."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cache.model.queue import QueueId, QueueSetup
from watchers.queues import ack, ack_tree, kueue, kueue_tree, policies, queue_kinds, volcano, volcano_tree
from watchers.queues.common import Assembly, Records
from watchers.queues.queue_kinds import Key, QueueKind
from watchers.readers.fields import Raw

Readers = dict[QueueKind, Callable[[Key, Raw], object]]

_KUEUE: Readers = {
    queue_kinds.FLAVOR: kueue.read_flavor,
    queue_kinds.CLUSTER_QUEUE: kueue.read_cluster_queue,
    queue_kinds.LOCAL_QUEUE: kueue.read_local_queue,
    queue_kinds.COHORT: kueue.read_cohort,
    queue_kinds.CHECK: kueue.read_check,
    queue_kinds.TOPOLOGY: kueue.read_topology,
}
_VOLCANO: Readers = {
    queue_kinds.VOLCANO_QUEUE: volcano.read_queue,
    queue_kinds.NAMESPACE_QUEUE: volcano.read_namespace_queue,
}
_ACK: Readers = {
    queue_kinds.QUOTA_TREE: ack.read_tree,
    queue_kinds.ELASTIC_QUOTA: ack.read_quota,
    queue_kinds.LEGACY_ELASTIC_QUOTA: ack.read_quota,
    queue_kinds.KUBE_QUEUE: ack.read_policy,
}
_DIALECTS: dict[str, Readers] = {
    "kueue": _KUEUE,
    "volcano": _VOLCANO,
    "ack": _ACK,
    "rouse": {queue_kinds.QUEUE_POLICY: policies.read_policy},
}
_DIALECT_OF = {kind: dialect for dialect, readers in _DIALECTS.items() for kind in readers}
READERS: Readers = {kind: read for readers in _DIALECTS.values() for kind, read in readers.items()}


class Catalog:
    def __init__(self, fair_sharing: kueue_tree.FairSharing = "auto") -> None:
        self.records: dict[QueueKind, dict[Key, Any]] = {kind: {} for kind in READERS}
        self._assemblers: dict[str, Callable[[Records], Assembly]] = {
            "kueue": partial(kueue_tree.assemble, fair_sharing=fair_sharing),
            "volcano": volcano_tree.assemble,
            "ack": ack_tree.assemble,
            "rouse": lambda _: Assembly(),
        }
        self._assemblies = {dialect: Assembly() for dialect in self._assemblers}
        self._stale: set[str] = set()
        self._setup = QueueSetup({}, {}, {})

    @property
    def stale(self) -> bool:
        """Whether an object has changed since the last `take`."""
        return bool(self._stale)

    def file(self, key: Key, obj: Raw) -> None:
        record = READERS[key.kind](key, obj)
        if record != self.records[key.kind].get(key):
            self.records[key.kind][key] = record
            self._stale.add(_DIALECT_OF[key.kind])

    def drop(self, key: Key) -> None:
        if self.records[key.kind].pop(key, None) is not None:
            self._stale.add(_DIALECT_OF[key.kind])

    def take(self) -> QueueSetup | None:
        """Return the setup, if it differs from the one that was taken last."""
        if not self._stale:
            return None
        while self._stale:
            dialect = self._stale.pop()
            self._assemblies[dialect] = self._assemblers[dialect](self.records)
        parts = self._assemblies.values()
        # Sorted, so that replicas agree whatever the order in which their watches delivered.
        queues = dict(sorted(item for part in parts for item in part.queues.items()))
        self._assemblies["rouse"] = policies.apply(self.records[queue_kinds.QUEUE_POLICY], queues)
        setup = QueueSetup(
            queues,
            dict(sorted(item for part in parts for item in part.flavors.items())),
            dict(sorted(item for part in parts for item in part.routes.items())),
        )
        if setup == self._setup:
            return None
        self._setup = setup
        return setup

    def assembly(self, kind: QueueKind) -> Assembly:
        """Return the queue tree of the kind's dialect, as of the last `take`."""
        return self._assemblies[_DIALECT_OF[kind]]

    def problems(self) -> list[str]:
        """Return what is wrong with the objects, as of the last `take`."""
        queues = (each.problem for each in self._setup.queues.values() if each.problem)
        others = (each for part in self._assemblies.values() for each in part.problems.values())
        return [*(f"{each.message}, so it would admit nothing" for each in queues), *(each.message for each in others)]

    def declaring(self, queue: QueueId) -> Key | None:
        """Return the object behind a queue, as of the last `take`."""
        return next((part.objects[queue] for part in self._assemblies.values() if queue in part.objects), None)
