"""The few objects of one kind that configure a check, by name."""

from collections.abc import Callable, Iterator

from watchers.api.protocol import Object
from watchers.readers.fields import Fields


class ConfigObjects:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.objects: dict[str, Object] = {}
        self.listeners = [changed]
        self.edits = 0
        """How often a spec has been added, changed or removed."""

    def __iter__(self) -> Iterator[str]:
        return iter(self.objects)

    def spec(self, name: str) -> Fields:
        """Return the object's spec, which is empty if there is no such object."""
        return Fields(self.objects.get(name, {})).child("spec")

    def key(self, obj: Object) -> str:
        return str(obj["metadata"]["name"])

    def put(self, obj: Object) -> None:
        old = self.objects.get(self.key(obj))
        self.edits += old is None or old.get("spec") != obj.get("spec")
        self.objects[self.key(obj)] = obj

    def remove(self, key: str) -> None:
        self.edits += self.objects.pop(key, None) is not None

    def reached(self, version: int) -> None:
        for listener in self.listeners:
            listener()
