"""Lets one list and watch serve several sinks. A selector spares the API server nothing: it reads every object."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from watchers.api.protocol import Object
from watchers.informers.informer import Informer, Sink

_TERM = re.compile(r"([\w./-]+)(?:=([\w.-]*))?")
_NO_LABELS: Mapping[str, str] = {}


class Selection(NamedTuple):
    """The objects that a request with a namespace and selectors is shown."""

    labels: tuple[tuple[str, str | None], ...] = ()
    """With None, any value will do."""
    fields: tuple[tuple[str, str | None], ...] = ()

    @classmethod
    def of(cls, namespace: str, query: Mapping[str, str]) -> "Selection":
        """Parse a watch's selectors. Raise ValueError for other operators than `=`."""
        home = (("metadata.namespace", namespace),) if namespace else ()
        return cls(_terms(query.get("labelSelector", "")), home + _terms(query.get("fieldSelector", "")))

    def shows(self, obj: Object) -> bool:
        labels = obj["metadata"].get("labels") or _NO_LABELS
        for key, value in self.labels:
            if key not in labels or value not in (None, labels[key]):
                return False
        return all(_field(obj, path) == value for path, value in self.fields)


class Share:
    """What one sink gets of a watch."""

    def __init__(self, sink: Sink, selection: Selection) -> None:
        self.sink, self.selection = sink, selection
        self._keys: dict[str, str] = {}
        """The sink's keys, by the informer's."""
        self._informer_keys: dict[str, str] = {}
        """The other way round. A list shows a pod that was made anew before it drops the old one of that name."""

    def put(self, key: str, obj: Object) -> None:
        if self.selection.shows(obj):
            own = self.sink.key(obj)
            if self._keys.get(key, own) != own:  # Another object has taken the name.
                self.remove(key)
            self._keys.pop(self._informer_keys.get(own, key), None)
            self._keys[key], self._informer_keys[own] = own, key
            self.sink.put(obj)
        elif key in self._keys:
            self.remove(key)

    def remove(self, key: str) -> None:
        if (own := self._keys.pop(key, None)) is not None:
            del self._informer_keys[own]
            self.sink.remove(own)

    def reached(self, version: int) -> None:
        self.sink.reached(version)


class Shared:
    """A sink that feeds its first sink, and then each share. One that fails keeps no change from the others."""

    def __init__(self, first: Sink) -> None:
        self.first = first
        self.shares: list[Share] = []
        self._share_labels: set[str] | None = set()
        """One label that each share requires, so an object without any is in no share. None if a share needs none."""
        self._marked: set[str] = set()
        """The keys of the objects that have had one of those labels."""

    def add(self, sink: Sink, selection: Selection) -> None:
        self.shares.append(Share(sink, selection))
        labelled = all(each.selection.labels for each in self.shares)
        self._share_labels = {each.selection.labels[0][0] for each in self.shares} if labelled else None

    def key(self, obj: Object) -> str:
        return self.first.key(obj)

    def put(self, obj: Object) -> None:
        try:
            self.first.put(obj)
        finally:
            key = self.key(obj)
            if self._share_labels and not self._share_labels.isdisjoint(obj["metadata"].get("labels") or ()):
                self._marked.add(key)
            if self._share_labels is None or key in self._marked:
                _call_each(Share.put, self.shares, key, obj)

    def remove(self, key: str) -> None:
        self._marked.discard(key)
        try:
            self.first.remove(key)
        finally:
            _call_each(Share.remove, self.shares, key)

    def reached(self, version: int) -> None:
        try:
            self.first.reached(version)
        finally:
            _call_each(Share.reached, self.shares, version)


def share(informer: Informer, sink: Sink, selection: Selection) -> None:
    """Pass the informer's selected objects to this sink too. Call this before the informer runs."""
    if not isinstance(informer.sink, Shared):
        informer.sink = Shared(informer.sink)
    informer.sink.add(sink, selection)


def sinks_of(informer: Informer) -> list[tuple[Sink, Selection]]:
    own = Selection.of(informer.namespace, informer.query)
    if not isinstance(shared := informer.sink, Shared):
        return [(informer.sink, own)]
    return [(shared.first, own), *((each.sink, each.selection) for each in shared.shares)]


def _call_each(method: Callable[..., None], shares: list[Share], *arguments: object) -> None:
    failure = None
    for each in shares:
        try:
            method(each, *arguments)
        except Exception as error:
            failure = failure or error
    if failure:
        raise failure


def _terms(selector: str) -> tuple[tuple[str, str | None], ...]:
    terms = []
    for term in filter(None, selector.split(",")):
        if not (match := _TERM.fullmatch(term)):
            raise ValueError(f"{term!r} is neither a key nor a key with a value")
        terms.append((match[1], match[2]))
    return tuple(terms)


def _field(obj: Any, path: str) -> Any:
    for step in path.split("."):
        obj = obj.get(step, "") if isinstance(obj, dict) else ""
    return obj
