"""All queue objects as they were last seen, and the setup that they amount to. It does no I/O."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cache.model.queue import QueueId, QueueSetup
from watchers.queues import ack, ack_tree, kueue, kueue_tree, sorts, volcano, volcano_tree
from watchers.queues.parts import Assembly, Records
from watchers.queues.sorts import Key, Sort, key_of
from watchers.readers.fields import Fields, Raw

Readers = dict[Sort, Callable[[Key, Raw], object]]

_KUEUE: Readers = {
    sorts.FLAVOR: kueue.read_flavor,
    sorts.CLUSTER_QUEUE: kueue.read_cluster_queue,
    sorts.LOCAL_QUEUE: kueue.read_local_queue,
    sorts.COHORT: kueue.read_cohort,
    sorts.CHECK: kueue.read_check,
    sorts.TOPOLOGY: kueue.read_topology,
}
_VOLCANO: Readers = {
    sorts.VOLCANO_QUEUE: volcano.read_queue,
    sorts.NAMESPACE_QUEUE: volcano.read_namespace_queue,
}
_ACK: Readers = {
    sorts.QUOTA_TREE: ack.read_tree,
    sorts.ELASTIC_QUOTA: ack.read_quota,
    sorts.LEGACY_ELASTIC_QUOTA: ack.read_quota,
    sorts.KUBE_QUEUE: ack.read_policy,
}
_DIALECTS = {"kueue": _KUEUE, "volcano": _VOLCANO, "ack": _ACK}
_DIALECT_OF = {sort: dialect for dialect, readers in _DIALECTS.items() for sort in readers}
READERS: Readers = {sort: read for readers in _DIALECTS.values() for sort, read in readers.items()}
_SORTS = {(sort.group, sort.kind): sort for sort in READERS}


class Catalog:
    def __init__(self, fair_sharing: kueue_tree.FairSharing = "auto") -> None:
        self.records: dict[Sort, dict[Key, Any]] = {sort: {} for sort in READERS}
        self._assemblers: dict[str, Callable[[Records], Assembly]] = {
            "kueue": partial(kueue_tree.assemble, fair_sharing=fair_sharing),
            "volcano": volcano_tree.assemble,
            "ack": ack_tree.assemble,
        }
        self._assemblies = {dialect: Assembly() for dialect in self._assemblers}
        self._stale: set[str] = set()
        self._setup = QueueSetup({}, {}, {})

    @property
    def stale(self) -> bool:
        """Whether an object has changed since the last `take`."""
        return bool(self._stale)

    @staticmethod
    def handles(obj: Raw) -> bool:
        return _sort_of(obj) is not None

    def put(self, obj: Raw) -> None:
        if sort := _sort_of(obj):
            self.file(key_of(sort, obj), obj)

    def remove(self, obj: Raw) -> None:
        if sort := _sort_of(obj):
            self.drop(key_of(sort, obj))

    def file(self, key: Key, obj: Raw) -> None:
        record = READERS[key.sort](key, obj)
        if record != self.records[key.sort].get(key):
            self.records[key.sort][key] = record
            self._stale.add(_DIALECT_OF[key.sort])

    def drop(self, key: Key) -> None:
        if self.records[key.sort].pop(key, None) is not None:
            self._stale.add(_DIALECT_OF[key.sort])

    def take(self) -> QueueSetup | None:
        """The setup, if it differs from the one that was taken last."""
        if not self._stale:
            return None
        while self._stale:
            dialect = self._stale.pop()
            self._assemblies[dialect] = self._assemblers[dialect](self.records)
        parts = self._assemblies.values()
        # Sorted, so that replicas agree whatever the order in which their watches delivered.
        setup = QueueSetup(
            dict(sorted(item for part in parts for item in part.queues.items())),
            dict(sorted(item for part in parts for item in part.flavors.items())),
            dict(sorted(item for part in parts for item in part.routes.items())),
        )
        if setup == self._setup:
            return None
        self._setup = setup
        return setup

    def assembly(self, sort: Sort) -> Assembly:
        """Of the sort's dialect, as of the last `take`."""
        return self._assemblies[_DIALECT_OF[sort]]

    def declaring(self, queue: QueueId) -> Key | None:
        """The object behind a queue, as of the last `take`."""
        return next((part.objects[queue] for part in self._assemblies.values() if queue in part.objects), None)


def _sort_of(obj: Raw) -> Sort | None:
    root = Fields(obj)
    return _SORTS.get((root.text("apiVersion").partition("/")[0], root.text("kind")))
