"""The few objects of one kind that configure a check, by name."""

from collections.abc import Callable, Iterator

from watchers.api.protocol import Object
from watchers.informers.store import NameSink
from watchers.readers.fields import Fields


class ConfigObjects(NameSink):
    def __init__(self, changed: Callable[[], None]) -> None:
        super().__init__(self._store, self._notify)
        self.objects: dict[str, Object] = {}
        self.listeners = [changed]
        self.edits = 0
        """How often a spec has been added, changed or removed."""

    def __iter__(self) -> Iterator[str]:
        return iter(self.objects)

    def spec(self, name: str) -> Fields:
        """Return the object's spec, which is empty if there is no such object."""
        return Fields(self.objects.get(name, {})).child("spec")

    def _store(self, _: str, name: str, obj: Object | None) -> None:
        old = self.objects.get(name)
        self.edits += not (old and obj) or old.get("spec") != obj.get("spec")
        if obj:
            self.objects[name] = obj
        else:
            self.objects.pop(name, None)

    def _notify(self) -> None:
        for listener in self.listeners:
            listener()
