"""The objects that a template's pods will depend on: LimitRanges, RuntimeClasses and StorageClasses."""

from watchers.api.protocol import Kind
from watchers.readers.fields import Fields, Raw
from watchers.readers.quantity import Nanos

LIMIT_RANGES = Kind("v1", "limitranges")
RUNTIME_CLASSES = Kind("node.k8s.io/v1", "runtimeclasses")


class Defaults:
    def __init__(self) -> None:
        self.overheads: dict[str, Nanos] = {}
        """By RuntimeClass."""
        self.scheduling: dict[str, Raw] = {}
        """By RuntimeClass, the nodeSelector and the tolerations that it adds."""
        self.storage_classes: set[str] = set()
        self.backed_by_dra: dict[str, str] = {}
        """By extended resource, its DeviceClass."""
        self._ranges: dict[str, dict[str, Nanos]] = {}

    def requests(self, namespace: str) -> Nanos:
        """Return the namespace's default requests for a container that states neither a request nor a limit."""
        ranges = sorted(self._ranges.get(namespace, {}).items(), reverse=True)
        return {resource: amount for _, amounts in ranges for resource, amount in amounts.items()}

    def put_limit_range(self, namespace: str, name: str, obj: Raw | None) -> bool:
        """Return whether the namespace's defaults have changed."""
        before, ranges = self.requests(namespace), self._ranges.setdefault(namespace, {})
        ranges.pop(name, None)
        for limits in Fields(obj or {}).child("spec").children("limits"):
            if limits.text("type") == "Container":
                amounts = limits.child("default").amounts() | limits.child("defaultRequest").amounts()
                ranges[name] = ranges.get(name, {}) | amounts
        if not ranges:
            del self._ranges[namespace]
        return self.requests(namespace) != before

    def put_runtime_class(self, name: str, obj: Raw | None) -> bool:
        """Return whether anything has changed."""
        before = self.overheads.pop(name, None), self.scheduling.pop(name, None)
        if obj is not None:
            self.overheads[name] = Fields(obj).child("overhead").child("podFixed").amounts()
            self.scheduling[name] = Fields(obj).child("scheduling").raw
        return (self.overheads.get(name), self.scheduling.get(name)) != before

    def put_storage_class(self, name: str, obj: Raw | None) -> bool:
        """Return whether it has come or gone."""
        changed = (obj is not None) != (name in self.storage_classes)
        if changed:
            self.storage_classes ^= {name}
        return changed
