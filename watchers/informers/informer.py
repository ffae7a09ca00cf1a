"""Keeps a sink in step with the objects of one kind, by listing and then watching."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any, Protocol

from cache import faults
from watchers.api.protocol import Api, ApiError, Kind, Object
from watchers.backoff import Backoff
from watchers.readers.fields import UnreadableError

log = logging.getLogger(__name__)

PAGE_SIZE = 500
PAGE_TIMEOUT = 60.0
_FILED_AT_ONCE = 100
WATCH_SECONDS = (45, 90)
"""Bookmarks are not promised, so only a watch that outlives its own timeout is known to be dead. Hence short ones."""
SILENCE_MARGIN = 10.0
STEADY_SECONDS = 1.0
"""A server can accept a watch and then fail it at once. An outage is over when things have worked for this long."""
LONGEST_RETRY_AFTER = 30.0
REMEMBERED_COMPLAINTS = 1000


class RestoredError(Exception):
    """The cluster has gone back to an earlier state, so all that was learnt from it is void."""


class Sink(Protocol):
    def key(self, obj: Object) -> str:
        """Return the identity under which the sink files the object."""

    def put(self, obj: Object) -> None: ...

    def remove(self, key: str) -> None: ...

    def reached(self, version: int) -> None:
        """Note that all up to this resourceVersion has been applied: a whole list, a batch of events or a bookmark."""


class Informer:
    def __init__(
        self,
        api: Api,
        kind: Kind,
        sink: Sink,
        *,
        namespace: str = "",
        query: Mapping[str, str] | None = None,
        rng: random.Random | None = None,
        metadata_only: bool = False,
    ) -> None:
        self.kind = kind
        self.synced = False
        """Whether the first list has been applied."""
        self.problem = ""
        """Why listing or watching does not work."""
        self.failure: ApiError | None = None
        """The error behind the latest `problem`."""
        self.on_failure: Callable[[], None] = lambda: None
        self.ends_on_restore = False
        """Whether `run` raises RestoredError when versions go backwards, for a sink that compares versions."""
        self.events = 0
        self.lists = 0
        self.errors = 0
        self.malformed = 0

        self._api = api
        self.sink = sink
        self.namespace = namespace
        self._path = kind.path(namespace)
        self.query = dict(query or {})
        self.metadata_only = metadata_only
        self._rng = rng or random.Random()
        self._backoff = Backoff(rng=self._rng)
        self._version = "0"
        # The keys of the objects in the sink, with the version of each.
        self._keys: dict[str, str] = {}
        self._complaints: dict[str, None] = {}
        self._listed_kind = ""

        # Lists are numbered as they begin. One is due while the last one applied is older than the one wanted.
        self._list_begun = self._list_applied = 0
        self._list_wanted = 1
        self._listed = asyncio.Event()
        self._interrupt: asyncio.Timeout | None = None
        self._steady: asyncio.TimerHandle | None = None
        self._in_outage = self._excused = False

    @property
    def listing(self) -> bool:
        """Whether what reaches the sink now comes from a list, and not from the watch."""
        return self._list_applied < self._list_begun

    @property
    def current(self) -> bool:
        """Whether listing and watching work, and no list is due."""
        return not self.problem and self._list_applied >= self._list_wanted

    def excuse(self, excused: bool) -> None:
        """Set whether `resync` and `wait_synced` return without a list, as they do for a kind that cannot be read."""
        self._excused = excused
        self._listed.set()
        self._listed.clear()

    async def run(self) -> None:
        try:
            while True:
                try:
                    if self._list_applied < self._list_wanted:
                        await self._list()
                        continue
                    async with self._interruptible():
                        await self._watch()
                        await self._pause()
                except ApiError as error:
                    self._failed(error)
                    async with self._interruptible():
                        await self._pause(min(error.retry_after or 0, LONGEST_RETRY_AFTER))
        finally:
            self._unsteady()

    async def resync(self) -> None:
        """Return once a list that began after this call has been applied whole."""
        self.relist()
        await self._wait_for_list(self._list_wanted)

    def relist(self) -> None:
        """Ask for a new list without waiting for it. One under way is finished first, or none might ever be."""
        self._want_list()
        if self._interrupt:
            self._interrupt.reschedule(asyncio.get_running_loop().time())
            self._interrupt = None

    async def wait_synced(self) -> None:
        await self._wait_for_list(1)

    def _want_list(self) -> None:
        self._list_wanted = self._list_begun + 1

    async def _wait_for_list(self, number: int) -> None:
        while self._list_applied < number and not self._excused:
            await self._listed.wait()

    @asynccontextmanager
    async def _interruptible(self) -> AsyncIterator[None]:
        """Open a block that `relist` ends early."""
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._interrupt = scope
                yield
        except TimeoutError:
            if not scope.expired():
                raise
        finally:
            self._interrupt = None

    async def _pause(self, at_least: float = 0) -> None:
        self._unsteady()
        await asyncio.sleep(at_least + self._backoff.next())

    async def _list(self) -> None:
        self._list_begun += 1
        present, version = await self._read_pages()
        for key in [key for key in self._keys if key not in present]:
            self._remove(key)
        self._reach(version)
        self._list_applied = self._list_begun
        self.lists += 1
        self.synced = True
        self._working()
        self._listed.set()
        self._listed.clear()

    async def _read_pages(self) -> tuple[set[str | None], str]:
        """Put every listed object in the sink. Return their keys and the version of the list."""
        present: set[str | None] = set()
        coming = asyncio.create_task(self._fetch_page(""))
        try:
            while True:
                items, version, token = await coming
                self._check_for_restore("the list", self._version, version)
                if token:  # The server encodes the next page while this one is filed.
                    coming = asyncio.create_task(self._fetch_page(token))
                for start in range(0, len(items), _FILED_AT_ONCE):
                    await asyncio.sleep(0)
                    present.update(map(self._put, items[start : start + _FILED_AT_ONCE]))
                if not token:
                    return present, version
                del items
        finally:
            if not coming.cancel() and not coming.cancelled():
                coming.exception()  # Or an error that nobody waits for any more would be logged.

    async def _fetch_page(self, token: str) -> tuple[list[Any], str, str]:
        query = self.query | {"limit": str(PAGE_SIZE)} | ({"continue": token} if token else {})
        page = await self._api.call(
            "GET", self._path, query=query, timeout=PAGE_TIMEOUT, metadata_only=self.metadata_only
        )
        version, items = _version_of(page), page.get("items") or []
        if not version or not isinstance(items, list):
            raise ApiError(0, "the answer is not a list with a resourceVersion")
        self._listed_kind = str(page.get("kind", "")).removesuffix("List")
        return items, version, page["metadata"].get("continue") or ""

    async def _watch(self) -> None:
        seconds = self._rng.randint(*WATCH_SECONDS)
        query = self.query | {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        stream = self._api.stream(
            self._path, query, idle_timeout=seconds + SILENCE_MARGIN, metadata_only=self.metadata_only
        )
        async with aclosing(stream):
            async for events in stream:
                self._apply(events)
                self._working()
                del events
        self._working()

    def _apply(self, events: list[Object]) -> None:
        version = ""
        try:
            for event in events:
                change, obj = event.get("type"), event.get("object")
                if change == "ERROR":
                    error = _error_of(obj)
                    if error.status != 429:
                        # The same watch would meet the same fault again.
                        self._want_list()
                    raise error
                self.events += 1
                if change in ("ADDED", "MODIFIED"):
                    self._put(obj)
                elif change == "DELETED":
                    self._delete(obj)
                elif change != "BOOKMARK":
                    self._complain(_name_of(obj), ValueError(f"unknown event type {change!r}"))
                version = _version_of(obj) or version
        finally:
            if version:
                self._reach(version)
        if version:
            self._backoff.reset()

    def _put(self, obj: Any) -> str | None:
        key = None
        try:
            key = self.sink.key(obj)
            if self.synced and self.listing:
                self._check_for_restore(_name_of(obj), self._keys.get(key, ""), _version_of(obj))
            self._keys[key] = _version_of(obj)
            left_out = faults.handler.get().left_out
            if not (left_out and left_out.get(obj["metadata"].get("uid")) == self._keys[key]):
                self.sink.put(obj)
        except RestoredError:
            raise
        except Exception as error:
            if isinstance(error, UnreadableError) or not _name_of(obj):
                self._complain(_name_of(obj), error)
            else:  # The items of a list need not state their kind.
                typed = {"apiVersion": self.kind.api_version, "kind": self._listed_kind}
                faults.report("reading", error, obj=typed | obj)
        return key

    def _check_for_restore(self, what: str, known: str, listed: str) -> None:
        """Raise RestoredError if a listed version is older than a known one.

        A list is a consistent read, so only a restore of etcd can cause that. A restore may bump etcd's revision, and
        then only the objects' own versions show it."""
        if self.ends_on_restore and known.isdigit() and listed.isdigit() and int(listed) < int(known):
            raise RestoredError(f"{self.kind}: {what} went back from version {known} to {listed}")

    def _delete(self, obj: Any) -> None:
        try:
            key = self.sink.key(obj)
        except Exception as error:
            self._complain(_name_of(obj), error)
        else:
            self._remove(key)

    def _remove(self, key: str) -> None:
        try:
            if key in self._keys:
                del self._keys[key]
                self.sink.remove(key)
        except Exception as error:
            faults.report("reading", error)

    def _reach(self, version: str) -> None:
        self._version = version
        try:
            self.sink.reached(int(version))
        except Exception as error:
            faults.report("reading", error)

    def _complain(self, name: str, error: Exception) -> None:
        self.malformed += 1
        if (complaint := f"{name} {type(error).__name__}") in self._complaints:
            return
        if len(self._complaints) >= REMEMBERED_COMPLAINTS:
            del self._complaints[next(iter(self._complaints))]
        self._complaints[complaint] = None
        fields = {"kind": str(self.kind), "object": name, "cause": f"{type(error).__name__}: {error}"}
        log.warning("skipped a change that could not be applied", extra=fields, exc_info=error)

    def _failed(self, error: ApiError) -> None:
        self.errors += 1
        action = "list" if self.listing else "watch"
        if error.status in (400, 404, 410, 422, 504):
            self._want_list()
        if error.status == 410 or "too large resource version" in error.message.lower():
            log.info("listing again", extra={"kind": str(self.kind), "cause": str(error)})
            return
        if self.problem and (error.status == 0 or error.status >= 500):
            # The server has been away. If etcd was restored meanwhile, a watch would wait in silence for its version.
            self._want_list()
        self.failure = error
        self.on_failure()
        self.problem = f"{'not allowed to' if error.status == 403 else 'cannot'} {action} {self.kind}: {error}"
        if not self._in_outage:
            self._in_outage = True
            log.warning("cannot follow a kind", extra={"kind": str(self.kind), "cause": self.problem})

    def _working(self) -> None:
        self.problem = ""
        if not self._steady:
            self._steady = asyncio.get_running_loop().call_later(STEADY_SECONDS, self._recovered)

    def _recovered(self) -> None:
        self._backoff.reset()
        if self._in_outage:
            self._in_outage = False
            log.info("following a kind again", extra={"kind": str(self.kind)})

    def _unsteady(self) -> None:
        if self._steady:
            self._steady.cancel()
            self._steady = None


class DispensableInformer(Informer):
    """Counts as in sync while the kind is forbidden, which is logged, and goes on trying."""

    def _failed(self, error: ApiError) -> None:
        super()._failed(error)
        if error.status == 403:
            self.synced, self.problem = True, ""
            self._reach(self._version)


def _version_of(obj: Any) -> str:
    try:
        version = obj["metadata"]["resourceVersion"]
    except (LookupError, TypeError):
        return ""
    return version if isinstance(version, str) else ""


def _name_of(obj: Any) -> str:
    try:
        return "/".join(filter(None, (obj["metadata"].get("namespace"), obj["metadata"]["name"])))
    except (LookupError, TypeError, AttributeError):
        return ""


def _error_of(status: Any) -> ApiError:
    """Return the Status that an ERROR event carries."""
    match status:
        case {"code": int(code), "details": {"retryAfterSeconds": int(seconds)}}:
            return ApiError(code, str(status.get("message", "")), seconds)
        case {"code": int(code)}:
            return ApiError(code, str(status.get("message", "")))
    return ApiError(500, "the watch failed and gave no status")
