"""An API server in memory, and a replica's link to it. Objects are never changed in place, so all can share them."""

import asyncio
from collections import defaultdict, deque
from functools import partial

from tests.simulation.network import Link
from watchers.api.protocol import ApiError

_CUSTOM_GROUPS = ("x-k8s.io", "sigs.k8s.io", "volcano.sh", "kubeflow.org", "ray.io")


def changed(obj, **parts):
    return obj | {part: obj.get(part, {}) | fields for part, fields in parts.items()}


class ApiServer:
    def __init__(self, auditor):
        self.objects = defaultdict(dict)
        """By plural, then by (namespace, name)."""
        self.pods = self.objects["pods"]
        self.version = 0
        self.watches = defaultdict(list)
        self.refusals = {}
        """How many more binds of the pod with this name are refused."""
        self.on_evict = lambda pod: self.remove("pods", pod)
        self._auditor = auditor
        self._events = defaultdict(list)
        self._oldest = 0
        self._pages = []

    def put(self, plural, obj):
        key = _key(obj)
        change = "MODIFIED" if key in self.objects[plural] else "ADDED"
        stored = self.objects[plural][key] = self._record(plural, change, obj)
        return stored

    def remove(self, plural, obj):
        if last := self.objects[plural].pop(_key(obj), None):
            self._record(plural, "DELETED", last)

    def compact(self):
        self._oldest = self.version

    def events_since(self, plural, version):
        if version < self._oldest and any(at > version for at, _ in self._events[plural]):
            return [{"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}]
        return [event for at, event in self._events[plural] if at > version]

    def serve(self, method, path, body, query):
        if path.startswith("/apis/") and path.split("/")[2].endswith(_CUSTOM_GROUPS):
            raise ApiError(404, "not served")
        namespace, plural, name, part = route(path)
        if method == "GET" and not name:
            return self._list(plural, query)
        if plural == "events":
            return body
        creates_lease = (method, plural) == ("PUT", "leases") and "resourceVersion" not in body["metadata"]
        if creates_lease or (method == "POST" and not name):
            if (namespace, body["metadata"]["name"]) in self.objects[plural]:
                raise ApiError(409, "already exists")
            return self.put(plural, changed(body, metadata={"namespace": namespace}))
        obj = self.objects[plural].get((namespace, name))
        if obj is None:
            raise ApiError(404, "not found")
        if method == "GET":
            return obj
        guard = body.get("preconditions") or body.get("metadata") or {}
        if any(field in guard and guard[field] != obj["metadata"][field] for field in ("uid", "resourceVersion")):
            raise ApiError(409, "precondition failed")
        return self._write(method, plural, part, obj, body)

    def _write(self, method, plural, part, obj, body):
        match method, plural, part:
            case "POST", "pods", "binding":
                return self._bind(obj, body)
            case "PATCH", "pods", "status":
                patched = _with_condition(obj, *body["status"]["conditions"])
                return obj if patched == obj else self.put(plural, patched)
            case "DELETE", "pods", "":
                self._auditor.evicting(obj)
                return self.on_evict(obj) or obj
            case "DELETE", "leases", "":
                return self.remove(plural, obj) or obj
            case "PUT", "leases", "":
                return self.put(plural, changed(body, metadata={"namespace": obj["metadata"]["namespace"]}))
        raise AssertionError(f"{method} of {plural}/{part} is not simulated")

    def _bind(self, pod, binding):
        metadata = pod["metadata"]
        if pod["spec"].get("nodeName") or "deletionTimestamp" in metadata:
            raise ApiError(409, "already assigned, or being deleted")
        if self.refusals.get(metadata["name"]):
            self.refusals[metadata["name"]] -= 1
            raise ApiError(403, "denied by a webhook")
        notes = metadata["annotations"] | binding["metadata"].get("annotations", {})
        pod = changed(pod, metadata={"annotations": notes}, spec={"nodeName": binding["target"]["name"]})
        self._auditor.bound(self.put("pods", _with_condition(pod, {"type": "PodScheduled", "status": "True"})))
        return {}

    def _list(self, plural, query):
        if "continue" in query:
            items, version = self._pages[int(query["continue"])]
            if version < self._oldest:
                raise ApiError(410, "the continue token has expired")
        else:
            items = [obj for _, obj in sorted(self.objects[plural].items()) if _selected(obj, query)]
            version = self.version
        metadata, limit = {"resourceVersion": str(version)}, int(query["limit"])
        if len(items) > limit:
            metadata["continue"] = str(len(self._pages))
            self._pages.append((items[limit:], version))
        return {"metadata": metadata, "items": items[:limit]}

    def _record(self, plural, change, obj):
        self.version += 1
        obj = changed(obj, metadata={"resourceVersion": str(self.version)})
        event = {"type": change, "object": obj}
        self._events[plural].append((self.version, event))
        for watch in self.watches[plural]:
            watch.send([event])
        return obj


class ApiLink(Link):
    error = ApiError

    def __init__(self, loop, rng, server, on_bind):
        """`on_bind` sees each bind as it is sent. It returns the fault, its delay, and a test of whether to drop it."""
        super().__init__(loop, rng)
        self.lag = {}
        """Of watches, by plural."""
        self._server, self._on_bind = server, on_bind
        self._watches = []

    def no_answer(self):
        return ApiError(0, "no answer")

    def heal(self):
        super().heal()
        self.lag = {}

    def break_watches(self, plural=None):
        for watch in self._watches:
            if plural in (None, watch.plural):
                watch.end(self.no_answer())

    async def call(self, method, path, body=None, *, query=None, timeout=30, **_):
        serve = partial(self._server.serve, method, path, body, query)
        if not path.endswith("/binding"):
            return await self.request(serve, min(timeout, 15))
        fault, delay, dropped = self._on_bind(body)

        def serve_unless_dropped():
            if dropped():
                raise self.no_answer()
            return serve()

        return await self.request(serve_unless_dropped, timeout, fault, delay)

    async def stream(self, path, query, **_):
        await self.request(tuple, 15)
        watch = _Watch(self, route(path)[1])
        if missed := self._server.events_since(watch.plural, int(query["resourceVersion"])):
            watch.send(missed)
        ending = self.loop.after(int(query["timeoutSeconds"]), watch.end, StopAsyncIteration())
        for watches in (self._watches, self._server.watches[watch.plural]):
            watches.append(watch)
        try:
            yield []
            async for events in watch:
                yield [event for event in events if event["type"] == "ERROR" or _selected(event["object"], query)]
        finally:
            ending.cancel()
            for watches in (self._watches, self._server.watches[watch.plural]):
                watches.remove(watch)


class _Watch:
    def __init__(self, link, plural):
        self.plural, self._link = plural, link
        self._on_the_way, self._arrived = deque(), []
        self._last_arrival = 0.0
        self._end = None
        self._news = asyncio.Event()

    def send(self, events):
        link = self._link
        lag = 0.001 + 0.004 * link.rng.random() + link.lag.get(self.plural, 0)
        self._last_arrival = max(self._last_arrival, link.loop.now + lag)
        link.quiet_at = max(link.quiet_at, self._last_arrival)
        self._on_the_way.append(events)
        link.loop.after(self._last_arrival - link.loop.now, self._arrive)

    def end(self, error):
        self._end = error
        self._news.set()

    def _arrive(self):
        if not self._end:
            self._arrived += self._on_the_way.popleft()
            self._news.set()

    def __aiter__(self):
        return self

    async def __anext__(self):
        while not self._arrived:
            if self._end:
                raise self._end
            self._news.clear()
            await self._news.wait()
        events, self._arrived = self._arrived, []
        return events


def route(path):
    """The namespace, the plural, the name and the subresource."""
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    if parts[0] != "namespaces" or len(parts) < 3:
        parts = ["", "", *parts]
    return [*parts[1:], "", ""][:4]


def _selected(obj, query):
    """By equality only."""
    fields = (obj["metadata"].get("labels") or {}) | {"metadata.name": obj["metadata"].get("name")}
    terms = f"{query.get('labelSelector', '')},{query.get('fieldSelector', '')}".split(",")
    return all(fields.get(term.split("=")[0]) == term.split("=")[-1] for term in terms if "=" in term)


def _key(obj):
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _with_condition(pod, condition):
    conditions = {each["type"]: each for each in pod["status"].get("conditions", ())}
    conditions[condition["type"]] = conditions.get(condition["type"], {}) | condition
    return changed(pod, status={"conditions": list(conditions.values())})
