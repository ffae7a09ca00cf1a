"""Sinks for controllers that follow objects by name."""

from collections.abc import Callable
from typing import Generic, TypeVar

from watchers.api.protocol import Object

_Record = TypeVar("_Record")


class NameSink:
    """Passes each object to `store` with its namespace and name. A deleted object is None."""

    def __init__(
        self, store: Callable[[str, str, Object | None], None], on_reached: Callable[[], None] = lambda: None
    ) -> None:
        self._pass_on, self._on_reached = store, on_reached

    def key(self, obj: Object) -> str:
        return f"{obj['metadata'].get('namespace', '')}/{obj['metadata']['name']}"

    def put(self, obj: Object) -> None:
        self._pass_on(obj["metadata"].get("namespace", ""), obj["metadata"]["name"], obj)

    def remove(self, key: str) -> None:
        namespace, _, name = key.partition("/")
        self._pass_on(namespace, name, None)

    def reached(self, version: int) -> None:
        self._on_reached()


class RecordStore(NameSink, Generic[_Record]):
    """Keeps what `read` returns for each object, unless that is None. Only a changed record calls `on_change`."""

    def __init__(
        self,
        read: Callable[[Object], _Record | None],
        on_change: Callable[[], None] = lambda: None,
        on_reached: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(self._store, on_reached)
        self._read, self._on_change = read, on_change
        self.records: dict[str, _Record] = {}
        """By `NAMESPACE/NAME`, or by the name of a cluster-scoped object."""

    def _store(self, namespace: str, name: str, obj: Object | None) -> None:
        key, record = f"{namespace}/{name}" if namespace else name, self._read(obj) if obj else None
        if record != self.records.get(key):
            if record is None:
                del self.records[key]
            else:
                self.records[key] = record
            self._on_change()
