"""The objects. Each change goes at once to the sinks that a watch would show it to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from uuid import NAMESPACE_URL, uuid5

from watchers.api.kinds import PODS
from watchers.api.protocol import Kind, Object
from watchers.informers.informer import Informer, Sink
from watchers.informers.sharing import Selection, sinks_of

Name = tuple[str, str]
"""The namespace, if any, and the name."""
Listener = Callable[[Object | None, Object | None], None]
"""Gets the old object and the new one. It notes what is to be done, and changes nothing in the store."""

_FIRST_VERSION = 10**15  # Above those of any real cluster, whose records these objects may meet.


class Store:
    """A stored object is never changed in place, so all may share it."""

    def __init__(self, informers: Iterable[Informer]) -> None:
        self.version = _FIRST_VERSION
        self.objects: dict[Kind, dict[Name, Object]] = defaultdict(dict)
        self._listeners: dict[Kind, list[Listener]] = defaultdict(list)
        self._watches: dict[Kind, list[tuple[Sink, Selection]]] = defaultdict(list)
        self._lives = Counter[str]()
        for informer in informers:
            for sink, selection in sinks_of(informer):
                # Those that select by other fields look for other processes, and there are none.
                if all(path == "metadata.namespace" for path, _ in selection.fields):
                    self._watches[informer.kind].append((sink, selection))

    def listen(self, kind: Kind, listener: Listener) -> None:
        self._listeners[kind].append(listener)

    def get(self, kind: Kind, name: Name) -> Object | None:
        return self.objects[kind].get(name)

    def new_uid(self, kind: str, name: Name) -> str:
        """The same in every run."""
        self._lives[stem := "/".join((kind, *name))] += 1
        return str(uuid5(NAMESPACE_URL, f"{stem}/{self._lives[stem]}"))

    def put(self, kind: Kind, obj: Object) -> Object:
        """Raises what a reader raises."""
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
        for sink, selection in self._watches[kind]:
            if new and selection.shows(new):
                sink.put(new)
            elif old and selection.shows(old):
                sink.remove(sink.key(old))
            if kind != PODS:  # That would only drop the claims on pods that are yet to be seen.
                sink.reached(self.version)
        for listener in self._listeners[kind]:
            listener(old, new)


def name_of(obj: Object) -> Name:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def merged(old: Object, patch: Object) -> Object:
    """A JSON merge patch."""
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
    """Its conditions, with these merged in by type."""
    listed = obj.get("status", {}).get("conditions")
    by_type = {each.get("type"): each for each in listed if isinstance(each, dict)} if isinstance(listed, list) else {}
    return list((by_type | {each["type"]: by_type.get(each["type"], {}) | each for each in conditions}).values())
