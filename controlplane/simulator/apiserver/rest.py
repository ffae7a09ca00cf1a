"""Answers requests from a store as kube-apiserver does, but with no validation, defaults or admission."""

from collections.abc import Mapping
from itertools import count
from typing import NamedTuple
from urllib.parse import unquote

from controlplane.kube.writers.timestamps import stamp
from controlplane.runtime.pulse import wall
from controlplane.simulator.apiserver.store import Name, Store, merged, name_of, with_conditions
from watchers.api.protocol import JSON, STRATEGIC_PATCH, ApiError, Kind, Object
from watchers.informers.sharing import Selection

_SET_BY_SERVER = ("namespace", "uid", "generation", "creationTimestamp", "resourceVersion")


class Target(NamedTuple):
    """What a request's path names. A collection has an empty name."""

    kind: Kind
    namespace: str
    name: str
    subresource: str

    @classmethod
    def of(cls, path: str) -> "Target":
        _, root, *parts = path.split("/")
        length = 1 if root == "api" else 2
        api_version, parts = "/".join(parts[:length]), parts[length:]
        if parts[:1] != ["namespaces"] or len(parts) < 3:
            parts = ["", "", *parts]
        _, namespace, plural, name, subresource = [*parts, "", "", ""][:5]
        return cls(Kind(api_version, plural), namespace, unquote(name), subresource)


class ApiServer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.compacted_at = 0
        """A list or a watch from before this version has expired."""
        self._pages: dict[str, tuple[list[Object], int, int]] = {}
        self._tokens = count()

    def serve(
        self, method: str, path: str, body: Object, query: Mapping[str, str] | None = None, content_type: str = JSON
    ) -> Object:
        """Return the reply, which may share parts with the store, or raise ApiError. Events are not stored."""
        kind, namespace, name, subresource = Target.of(path)
        if method == "GET" and not name:
            return self.list(kind, Selection.of(namespace, query or {}), query or {})
        if kind.plural == "events":
            return body
        old = self.store.get(kind, (namespace, name or body["metadata"]["name"]))
        if not name or (method == "PUT" and kind.plural == "leases" and "resourceVersion" not in body["metadata"]):
            if old:
                raise ApiError(409, "it exists already")
            return self.create(kind, merged(body, {"metadata": {"namespace": namespace or None}}))
        if old is None:
            raise ApiError(404, "it does not exist")
        guard = body.get("preconditions") or body.get("metadata") or {}
        if any(guard.get(key) not in (None, old["metadata"].get(key)) for key in ("uid", "resourceVersion")):
            raise ApiError(409, "it has changed")
        if method == "DELETE":
            self.delete(kind, (namespace, name))
        elif subresource == "binding":
            self.bind(kind, old, body)
        elif method != "GET":
            self._update(
                kind, old, _replaced(old, body, subresource) if method == "PUT" else _patched(old, body, content_type)
            )
        return self.store.get(kind, (namespace, name)) or old

    def create(self, kind: Kind, given: Object) -> Object:
        uid = self.store.new_uid(kind.plural, name_of(given))
        metadata = {"uid": uid, "generation": 1, "creationTimestamp": stamp(wall())} | given["metadata"]
        return self.store.put(kind, given | {"metadata": metadata})

    def delete(self, kind: Kind, name: Name) -> None:
        self.store.remove(kind, name)

    def bind(self, kind: Kind, pod: Object, binding: Object) -> None:
        if pod["spec"].get("nodeName") or "deletionTimestamp" in pod["metadata"]:
            raise ApiError(409, "it is bound already, or is being deleted")
        bound = {"type": "PodScheduled", "status": "True", "reason": "", "message": ""}
        status = {"conditions": with_conditions(pod, bound | {"lastTransitionTime": stamp(wall())})}
        spec = {"nodeName": binding["target"]["name"]}
        self.store.put(kind, merged(pod, {"metadata": binding["metadata"], "spec": spec, "status": status}))

    def list(self, kind: Kind, selection: Selection, query: Mapping[str, str]) -> Object:
        if token := query.get("continue"):
            items, first, version = self._pages.get(token, ([], 0, -1))
            if version < self.compacted_at:
                raise ApiError(410, "the continue token has expired")
        else:
            items = [obj for _, obj in sorted(self.store.objects[kind].items()) if selection.shows(obj)]
            first, version = 0, self.store.version
        end, metadata = first + int(query.get("limit", len(items))), {"resourceVersion": str(version)}
        if end < len(items):
            metadata["continue"] = str(next(self._tokens))
            self._pages[metadata["continue"]] = items, end, version
        return {"kind": "List", "metadata": metadata, "items": items[first:end]}

    def _update(self, kind: Kind, old: Object, new: Object) -> None:
        if "generation" in old["metadata"] and new.get("spec") != old.get("spec"):
            new = merged(new, {"metadata": {"generation": old["metadata"]["generation"] + 1}})
        if new != old:
            self.store.put(kind, new)


def _replaced(old: Object, given: Object, subresource: str) -> Object:
    if subresource == "status":
        return old | {"status": given["status"]}
    kept = {"metadata": {key: old["metadata"].get(key) for key in _SET_BY_SERVER}}
    return merged(merged(given, kept), {"status": None}) | ({"status": old["status"]} if "status" in old else {})


def _patched(old: Object, patch: Object, content_type: str) -> Object:
    if content_type == STRATEGIC_PATCH and "conditions" in patch.get("status", ()):
        patch = merged(patch, {"status": {"conditions": with_conditions(old, *patch["status"]["conditions"])}})
    return merged(old, patch)
