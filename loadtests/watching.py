"""Following pods, and waiting with a time limit."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple

from controlplane.runtime.errors import UserError
from watchers.api.kinds import PODS
from watchers.api.protocol import Api, ApiError, Object

_GONE = 410


class OverdueError(UserError):
    """Something that a load test waits for did not happen in time."""


async def until(holds: Callable[[], object], what: str, seconds: float, every: float = 0.05) -> None:
    """`holds` may be a coroutine function."""
    deadline = time.monotonic() + seconds
    while not (await answer if inspect.isawaitable(answer := holds()) else answer):
        if time.monotonic() > deadline:
            raise OverdueError(f"waited {seconds:g} s in vain for {what}")
        await asyncio.sleep(every)


class PodWatch:
    """Hands over every event in order. It is not Rouse's informer, so that a fault there cannot hide itself."""

    def __init__(self, api: Api, on_event: Callable[[str, Object], None], field_selector: str = "") -> None:
        self._api, self._on_event, self._query = api, on_event, {"fieldSelector": field_selector}
        self._pods: dict[str, Object] = {}
        self._version = ""
        self.relists = 0
        """Each is a stretch of events that was not seen."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._list()
        task = asyncio.create_task(self._follow(), name="follow pods")
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()

    async def _follow(self) -> None:
        while True:
            try:
                await self._watch()
            except ApiError as error:
                if not error.transient:
                    raise
            await asyncio.sleep(0.05)

    async def _watch(self) -> None:
        query = self._query | {"resourceVersion": self._version, "allowWatchBookmarks": "true"}
        async with aclosing(self._api.stream(PODS.path(), query, idle_timeout=90)) as batches:
            async for batch in batches:
                for event in batch:
                    kind, pod = event["type"], event["object"]
                    if kind == "ERROR":
                        if pod.get("code") == _GONE:
                            await self._list()
                            self.relists += 1
                        return
                    self._version = pod["metadata"]["resourceVersion"]
                    if kind != "BOOKMARK":
                        self._deliver(kind, pod)

    async def _list(self) -> None:
        listing = await self._api.call("GET", PODS.path(), query=self._query, timeout=120)
        self._version = listing["metadata"]["resourceVersion"]
        listed = {pod["metadata"]["uid"]: pod for pod in listing["items"]}
        for uid in self._pods.keys() - listed.keys():
            self._deliver("DELETED", self._pods[uid])
        # In the order of their last changes, so that a pod that ended makes room before its successor takes it.
        for pod in sorted(listed.values(), key=lambda pod: int(pod["metadata"]["resourceVersion"])):
            self._deliver("MODIFIED", pod)

    def _deliver(self, kind: str, pod: Object) -> None:
        if kind == "DELETED":
            self._pods.pop(pod["metadata"]["uid"], None)
        else:
            self._pods[pod["metadata"]["uid"]] = pod
        self._on_event(kind, pod)


class Binding(NamedTuple):
    node: str
    seen_at: float


@asynccontextmanager
async def bindings(api: Api) -> AsyncIterator[dict[str, Binding]]:
    """By pod name: its node, and when it was first seen there."""
    seen: dict[str, Binding] = {}

    def note(_: str, pod: Object) -> None:
        seen.setdefault(pod["metadata"]["name"], Binding(pod["spec"]["nodeName"], time.monotonic()))

    async with PodWatch(api, note, "spec.nodeName!=").running():
        yield seen
