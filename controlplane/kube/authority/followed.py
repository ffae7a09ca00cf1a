"""One named object that is watched, and replaced only from the version that was seen."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from controlplane.runtime.settings import Settings
from watchers.api.protocol import Api, Kind, Object

_TIMEOUT = 10.0


class Watcher(Protocol):
    """Whoever runs the watch: a replica's `Context`, or the serving certificate."""

    @property
    def api(self) -> Api: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def follow(self) -> Callable[..., object]: ...


class Followed(ABC):
    def __init__(self, context: Watcher, kind: Kind, namespace: str, name: str, changed: Callable[[], None]) -> None:
        self._api, self._kind, self._namespace, self._name, self._changed = context.api, kind, namespace, name, changed
        self.found: Object = {}
        self.synced = False
        # By name, so that RBAC can limit the watch to this object.
        context.follow(
            kind, self, optional=False, namespace=namespace, query={"fieldSelector": f"metadata.name={name}"}
        )

    def __str__(self) -> str:
        return f"{self._namespace}/{self._name}".removeprefix("/")

    @abstractmethod
    def read(self, obj: Object) -> None:
        """Take in the object's new state, which is empty when the object is gone."""

    async def write(self, kind: str, labels: dict[str, str], fields: Object) -> Object:
        metadata = {"name": self._name, "labels": labels}
        base = self.found or {"apiVersion": self._kind.api_version, "kind": kind, "metadata": metadata}
        path = self._kind.path(self._namespace, self._name if self.found else "")
        return await self._api.call("PUT" if self.found else "POST", path, base | fields, timeout=_TIMEOUT)

    def key(self, obj: Object) -> str:
        return self._name

    def put(self, obj: Object) -> None:
        self.found = obj
        self.read(obj)

    def remove(self, key: str) -> None:
        self.put({})

    def reached(self, version: int) -> None:
        self.synced = True
        self._changed()
