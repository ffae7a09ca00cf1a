"""The API server in memory with an auditor and refusals, and a replica's faulty link to it."""

import asyncio
from collections import deque
from functools import partial

from controlplane.simulator.apiserver.rest import ApiServer, Target
from controlplane.simulator.apiserver.store import Store, name_of
from loadtests.watches import EXPIRED, Watches
from tests.simulation.network import Link
from watchers.api.kinds import PODS
from watchers.api.protocol import STRATEGIC_PATCH, ApiError
from watchers.informers.sharing import Selection

_CUSTOM_GROUPS = ("x-k8s.io", "sigs.k8s.io", "volcano.sh", "kubeflow.org", "ray.io")


def changed(obj, **parts):
    return obj | {part: obj.get(part, {}) | fields for part, fields in parts.items()}


class AuditedServer(ApiServer):
    def __init__(self, auditor):
        super().__init__(Store(0))
        self.pods, self.watches = self.store.objects[PODS], Watches(self)
        self.refusals = {}
        """How many more binds of the pod with this name are refused."""
        self.on_evict = lambda pod: self.store.remove(PODS, name_of(pod))
        self._auditor = auditor

    def serve(self, method, path, body, query=None, content_type=STRATEGIC_PATCH):
        is_custom = path.startswith("/apis/") and path.split("/")[2].endswith(_CUSTOM_GROUPS)
        if is_custom and not self.store.objects.get(Target.of(path).kind):
            raise ApiError(404, "not served")
        self.watches.record(Target.of(path).kind)
        return super().serve(method, path, body or {}, query, content_type)

    def delete(self, kind, name):
        if kind != PODS:
            return super().delete(kind, name)
        self._auditor.evicting(self.pods[name])
        return self.on_evict(self.pods[name])

    def bind(self, kind, pod, binding):
        name = pod["metadata"]["name"]
        if self.refusals.get(name) and not (pod["spec"].get("nodeName") or "deletionTimestamp" in pod["metadata"]):
            self.refusals[name] -= 1
            raise ApiError(403, "denied by a webhook")
        super().bind(kind, pod, binding)
        self._auditor.bound(self.pods[name_of(pod)])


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
        kind, namespace, *_ = Target.of(path)
        watch, selection = _Watch(self, kind.plural), Selection.of(namespace, query)
        if missed := self._server.watches.since(kind, int(query["resourceVersion"])):
            watch.send(missed)
        ending = self.loop.after(int(query["timeoutSeconds"]), watch.end, StopAsyncIteration())
        self._watches.append(watch)
        self._server.watches.listeners[kind].append(watch.send)
        try:
            yield []
            async for events in watch:
                yield [event for event in events if event is EXPIRED or selection.shows(event["object"])]
        finally:
            ending.cancel()
            self._watches.remove(watch)
            self._server.watches.listeners[kind].remove(watch.send)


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
