"""Scripted answers for informers, including ones that no API server should give, and a sink that records."""

import asyncio
import functools
import time
from collections import defaultdict, deque
from contextlib import asynccontextmanager

from controlplane.simulator.clock import VirtualLoop
from watchers.api.protocol import ApiError
from watchers.readers.fields import UnreadableError


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=lambda: VirtualLoop(0, time.time())) as runner:
            runner.run(asyncio.wait_for(test(*args, **kwargs), 100_000))

    return run


@asynccontextmanager
async def running(runner):
    task = asyncio.create_task(runner.run())
    try:
        yield runner
    finally:
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled(), task.exception()


class Recorder:
    """Files objects by name, and refuses those marked `bad`."""

    def __init__(self):
        self.objects = {}
        self.history = []

    def key(self, obj):
        return obj["metadata"]["name"]

    def put(self, obj):
        if obj.get("bad"):
            raise UnreadableError("bad")
        self.objects[self.key(obj)] = obj
        self.history.append(f"+{self.key(obj)}")

    def remove(self, key):
        self.history.append(f"-{key}")
        del self.objects[key]

    def reached(self, version):
        self.history.append(version)


class FakeKind:
    """Lists come two to a page, and each request takes 10 ms."""

    def __init__(self):
        self.objects = {}
        self.version = 0
        self.refusal = None
        """Raised for every request."""
        self.list_faults = deque()
        """For each coming page: None, an error to raise, or a page to answer with."""
        self.requests = []
        self._events = []
        self._oldest = 0
        self._watches = []
        self._snapshot = []

    def add(self, *names, **fields):
        for name in names:
            self.objects[name] = self._record("MODIFIED" if name in self.objects else "ADDED", name, fields)

    def delete(self, name):
        del self.objects[name]
        self._record("DELETED", name, {})

    def send(self, *batch):
        for watch in self._watches:
            watch.put_nowait(list(batch))

    def end_watches(self, error=None):
        while self._watches:
            self._watches.pop().put_nowait(error)

    def compact(self):
        self._oldest = self.version

    def _record(self, change, name, fields):
        self.version += 1
        obj = {"metadata": {"name": name, "resourceVersion": str(self.version)}, **fields}
        self._events.append({"type": change, "object": obj})
        self.send(self._events[-1])
        return obj

    async def _request(self, query):
        self.requests.append((asyncio.get_running_loop().time(), query))
        await asyncio.sleep(0.01)
        if self.refusal:
            raise self.refusal

    async def page(self, query):
        if "continue" not in query:
            self._snapshot = list(self.objects.values()), str(self.version)
        await self._request(query)
        if self.list_faults and (fault := self.list_faults.popleft()):
            if isinstance(fault, ApiError):
                raise fault
            return fault
        (items, version), start = self._snapshot, int(query.get("continue", 0))
        token = str(start + 2) if start + 2 < len(items) else ""
        return {"metadata": {"resourceVersion": version, "continue": token}, "items": items[start : start + 2]}

    async def watch(self, query):
        await self._request(query)
        since, watch = int(query["resourceVersion"]), asyncio.Queue()
        expired = [{"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}]
        watch.put_nowait(expired if since < self._oldest else self._events[since:])
        self._watches.append(watch)
        ending = asyncio.get_running_loop().call_later(int(query["timeoutSeconds"]), watch.put_nowait, None)
        try:
            yield []
            while (batch := await watch.get()) is not None:
                if isinstance(batch, ApiError):
                    raise batch
                yield batch
        finally:
            ending.cancel()
            self._watches = [other for other in self._watches if other is not watch]


class FakeApi:
    def __init__(self):
        self._kinds = defaultdict(FakeKind)
        self.roots = {}

    def __getitem__(self, kind):
        return self._kinds[kind.path()]

    async def call(self, method, path, *, query=None, **_):
        if path in self._kinds:
            return await self._kinds[path].page(query)
        if path in self.roots:
            return {"resources": [{"name": plural} for plural in self.roots[path]]}
        raise ApiError(404, "not found")

    def stream(self, path, query, **_):
        return self._kinds[path].watch(query)
