"""Objects and their history, as an API server keeps them. None is changed in place, so they can share their parts."""

import asyncio
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

from controlplane.kube.writers.timestamps import timestamp
from watchers.api.protocol import ApiError, Kind, Object

_TERM = re.compile(r"(!?)([\w./-]+)(?:(!?)==?([\w.-]*)| in \(([^)]*)\))?")


class Change(NamedTuple):
    version: int
    type: str
    obj: Object


class Shelf:
    """The objects of one kind."""

    def __init__(self) -> None:
        self.objects: dict[tuple[str, str], Object] = {}
        self.history: list[Change] = []
        self.news = asyncio.Event()

    def announce(self) -> None:
        self.news.set()
        self.news.clear()


class Store:
    def __init__(self) -> None:
        self.shelves = defaultdict[Kind, Shelf](Shelf)
        self.version = 1
        self.oldest = 0
        """A watch from before this version must list again."""

    def get(self, kind: Kind, namespace: str, name: str) -> Object | None:
        return self.shelves[kind].objects.get((namespace, name))

    def create(self, kind: Kind, obj: Object) -> Object:
        if _key(obj) in self.shelves[kind].objects:
            raise ApiError(409, "already exists")
        uid = str(uuid.UUID(int=self.version))
        return self.put(
            kind, merged(obj, {"metadata": {"uid": uid, "generation": 1, "creationTimestamp": timestamp()}})
        )

    def put(self, kind: Kind, obj: Object) -> Object:
        objects, key = self.shelves[kind].objects, _key(obj)
        if (old := objects.get(key)) and old.get("spec") != obj.get("spec"):
            obj = merged(obj, {"metadata": {"generation": old["metadata"]["generation"] + 1}})
        objects[key] = self._record(kind, "MODIFIED" if old else "ADDED", obj)
        return objects[key]

    def remove(self, kind: Kind, obj: Object) -> None:
        if last := self.shelves[kind].objects.pop(_key(obj), None):
            self._record(kind, "DELETED", last)

    def compact(self) -> None:
        """Forgets the history, which ends every watch."""
        self.version = self.oldest = self.version + 1
        for shelf in self.shelves.values():
            shelf.history.clear()
            shelf.announce()

    def _record(self, kind: Kind, change: str, obj: Object) -> Object:
        self.version += 1
        obj = obj | {"metadata": obj["metadata"] | {"resourceVersion": str(self.version)}}
        self.shelves[kind].history.append(Change(self.version, change, obj))
        self.shelves[kind].announce()
        return obj


def merged(obj: Object, patch: Object) -> Object:
    """A merge patch, in which conditions are merged by their type."""
    result = dict(obj)
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict):
            result[name] = merged(obj.get(name) or {}, value)
        elif name == "conditions":
            result[name] = list({each["type"]: each for each in (*obj.get(name, ()), *value)}.values())
        else:
            result[name] = value
    return result


def selector(namespace: str, query: Mapping[str, str]) -> Callable[[Object], bool]:
    tests = []
    fields = query.get("fieldSelector", "") + (f",metadata.namespace={namespace}" if namespace else "")
    for terms, read in ((query.get("labelSelector", ""), _label), (fields, _field)):
        tests += [_test(term, read) for term in re.split(r",(?![^(]*\))", terms) if term]
    return lambda obj: all(test(obj) for test in tests)


def _test(term: str, read: Callable[[Object, str], Any]) -> Callable[[Object], bool]:
    if not (match := _TERM.fullmatch(term.strip())):
        raise ApiError(400, f"the replay does not know the selector {term!r}")
    absent, key, unequal, value, values = match.groups()
    if value is None and values is None:
        return lambda obj: (read(obj, key) is None) == bool(absent)
    wanted = {value} if values is None else {each.strip() for each in values.split(",")}
    return lambda obj: (read(obj, key) in wanted) != bool(unequal)


def _label(obj: Object, key: str) -> Any:
    return (obj["metadata"].get("labels") or {}).get(key)


def _field(obj: Object, path: str) -> Any:
    return reduce(lambda part, name: part.get(name) or {}, path.split("."), obj) or ""


def _key(obj: Object) -> tuple[str, str]:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
