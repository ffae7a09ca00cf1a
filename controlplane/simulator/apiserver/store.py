"""The objects of an API server in memory, and the listeners to their changes."""

from collections import Counter, defaultdict
from collections.abc import Callable
from uuid import NAMESPACE_URL, uuid5

from watchers.api.protocol import Kind, Object

Name = tuple[str, str]
"""The namespace, if any, and the name."""
Listener = Callable[[Object | None, Object | None], None]
"""Gets the old object and the new one. It notes what is to be done, and changes nothing in the store."""

_FIRST_VERSION = 10**15  # Above those of any real cluster, whose records these objects may meet.


class Store:
    """A stored object is never changed in place, so all may share it."""

    def __init__(self, version: int = _FIRST_VERSION) -> None:
        self.version = version
        self.objects: dict[Kind, dict[Name, Object]] = defaultdict(dict)
        self._listeners: dict[Kind, list[Listener]] = defaultdict(list)
        self._lives = Counter[str]()
        self.salt = ""
        """Keeps its uids apart from those of another store."""

    def listen(self, kind: Kind, listener: Listener) -> None:
        self._listeners[kind].append(listener)

    def get(self, kind: Kind, name: Name) -> Object | None:
        return self.objects[kind].get(name)

    def new_uid(self, kind: str, name: Name) -> str:
        """Return a uid that is the same in every run."""
        self._lives[stem := "/".join((kind, *name))] += 1
        return str(uuid5(NAMESPACE_URL, f"{self.salt}{stem}/{self._lives[stem]}"))

    def put(self, kind: Kind, obj: Object) -> Object:
        """Store an object under a new resourceVersion. What a listener raises is passed on."""
        self.version += 1
        obj = obj | {"metadata": obj["metadata"] | {"resourceVersion": str(self.version)}}
        old, self.objects[kind][name_of(obj)] = self.get(kind, name_of(obj)), obj
        self._tell(kind, old, obj)
        return obj

    def patch(self, kind: Kind, name: Name, patch: Object) -> None:
        if (old := self.get(kind, name)) and (new := merged(old, patch)) != old:
            self.put(kind, new)

    def remove(self, kind: Kind, name: Name) -> None:
        if old := self.objects[kind].pop(name, None):
            self.version += 1
            self._tell(kind, old, None)

    def _tell(self, kind: Kind, old: Object | None, new: Object | None) -> None:
        for listener in self._listeners[kind]:
            listener(old, new)


def name_of(obj: Object) -> Name:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def merged(old: Object, patch: Object) -> Object:
    """Return the object with a JSON merge patch applied."""
    new = dict(old)
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        elif isinstance(value, dict):
            new[key] = merged(old[key] if isinstance(old.get(key), dict) else {}, value)
        else:
            new[key] = value
    return new


def with_conditions(obj: Object, *conditions: Object) -> list[Object]:
    """Return the object's conditions, with these merged in by type."""
    listed = obj.get("status", {}).get("conditions")
    by_type = {each.get("type"): each for each in listed if isinstance(each, dict)} if isinstance(listed, list) else {}
    return list((by_type | {each["type"]: by_type.get(each["type"], {}) | each for each in conditions}).values())
