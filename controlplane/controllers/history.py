"""Keeps usage history across restarts. Every replica counts it; one of them writes it to Redis and a ConfigMap."""

import asyncio
import contextlib
import logging
from typing import TYPE_CHECKING

from cache.mirrors import history_format
from cache.mirrors.history_format import UnreadableSnapshotError
from controlplane.controllers.context import Context
from controlplane.kube.labels import INSTANCE_LABEL
from controlplane.kube.requests import unless_missing
from controlplane.kube.writers.events import Regarding
from controlplane.runtime.pulse import now, wall
from watchers.api.kinds import CONFIG_MAPS
from watchers.api.protocol import ApiError, Object
from watchers.backoff import Backoff

if TYPE_CHECKING:
    from cache.mirrors.history import HistoryStore

log = logging.getLogger(__name__)

SHARD = ":history"
KEY = "history.json"
SHARE_EVERY, CHECKPOINT_EVERY = 3.0, 27.0  # seconds
MOST_BYTES = 900_000  # of a ConfigMap's 1 MiB
_KEPT_FOR = 20  # half-lives, in Redis
_TIMEOUT, _FLUSH_TIMEOUT = 5.0, 2.0
_LOAD_TRIES = 5


class HistoryKeeper:
    def __init__(self, context: Context, store: "HistoryStore | None") -> None:
        self._context, self._store, self._history = context, store, context.state.history
        self._name = f"{context.settings.instance}-usage-history"
        self.loaded = not self._history.half_life
        """Whether the stored history has been merged, as far as it can be reached."""
        self._shared = self._checkpointed = 0
        """How many of the history's changes Redis and the ConfigMap each have."""
        self._knows_shared = False
        """Whether Redis has nothing that would be lost by overwriting it."""
        self._checkpoint: Object | None = None
        """The ConfigMap as it was last seen, without the document. Empty if there is none, None if it is not known."""
        self._complaint = ""
        self._writing = asyncio.Lock()

    async def run(self) -> None:
        if not self._history.half_life:
            return
        await self._load()
        self.loaded = True
        self._context.wake()
        # What it has loaded lacks its peers' last seconds, which their next checkpoint has.
        catch_up_at: float | None = now() + CHECKPOINT_EVERY + 2 * SHARE_EVERY
        checkpoint_at = now() + CHECKPOINT_EVERY
        while True:
            await asyncio.sleep(SHARE_EVERY)
            async with self._writing:
                if self._context.owns(SHARD) and self._context.may_write():
                    await self._share()
                    if now() >= checkpoint_at and await self._write_checkpoint():
                        checkpoint_at = now() + CHECKPOINT_EVERY
                    continue
                self._knows_shared = False
                if catch_up_at is not None and now() >= catch_up_at:
                    try:
                        await self._read_checkpoint()
                        catch_up_at = None
                    except ApiError:
                        catch_up_at = now() + CHECKPOINT_EVERY

    async def flush(self) -> None:
        """Save the history at a clean stop. The replica has given up its shards, so first merge what peers wrote."""
        if not (self._history.half_life and self.loaded) or self._context.settings.dry_run:
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_TIMEOUT), self._writing:
                self._knows_shared = False
                await self._write_checkpoint()
                await self._share()

    async def _load(self) -> None:
        shared = asyncio.create_task(self._read_shared())
        backoff, tries = Backoff(rng=self._context.rng), 0
        try:
            while tries < _LOAD_TRIES:
                try:
                    await self._read_checkpoint()
                    break
                except ApiError as error:
                    if not error.transient:
                        self._complain("cannot read the checkpoint of usage history", str(error))
                        break
                    # While the API server gives no answer at all, nothing could be planned anyway.
                    tries += bool(error.status)
                    await asyncio.sleep(backoff.next())
            await shared
        finally:
            shared.cancel()

    def _ahead_of(self, changes: int) -> bool:
        """Return whether a copy with this many changes is out of date. Decay does not count: readers compute it."""
        return self._history.accruing or self._history.changes != changes

    async def _read_shared(self) -> None:
        document = await self._store.read() if self._store else None
        self._knows_shared = document is not None
        if document:
            try:
                history_format.merge(self._history, document, wall())
            except UnreadableSnapshotError as error:
                log.warning("ignoring the usage history in Redis", extra={"cause": str(error)})

    async def _share(self) -> None:
        if not (self._store and self._ahead_of(self._shared)):
            return
        if not self._knows_shared:
            await self._read_shared()
        if self._knows_shared:
            changes, document = self._history.changes, history_format.dump(self._history, wall())
            if await self._store.write(document, _KEPT_FOR * self._history.half_life):
                self._shared = changes

    async def _read_checkpoint(self) -> None:
        self._checkpoint = None
        namespace = self._context.settings.namespace
        path = CONFIG_MAPS.path(namespace, self._name)
        if not (found := await unless_missing(self._context.api.call("GET", path, timeout=_TIMEOUT))):
            self._checkpoint = {}
            return
        try:
            if KEY not in found.get("data", {}):
                raise UnreadableSnapshotError("it is missing")
            history_format.merge(self._history, found["data"].pop(KEY), wall())
            self._checkpoint = found
        except UnreadableSnapshotError as error:
            cause = f"ConfigMap {namespace}/{self._name}: data[{KEY!r}]: {error}"
            news = self._complain("usage history is not checkpointed until its ConfigMap is mended or deleted", cause)
            if news and not self._context.settings.dry_run:
                regarding = Regarding("v1", "ConfigMap", namespace, self._name, found["metadata"]["uid"])
                note = f"{cause}. Usage history is not checkpointed until this is mended or deleted"
                self._context.events.post(regarding, "UnreadableCheckpoint", "Reading", note, warns=True)

    async def _write_checkpoint(self) -> bool:
        """Write the ConfigMap, and return whether the next write may wait a whole period."""
        if not self._ahead_of(self._checkpointed):
            return False
        try:
            try:
                await self._replace_checkpoint()
            except ApiError as error:
                if not error.stale:
                    raise
                await self._replace_checkpoint()
        except ApiError as error:
            if error.transient or error.status == 409:
                return False
            self._complain("cannot checkpoint usage history", str(error))
        return True

    async def _replace_checkpoint(self) -> None:
        if self._checkpoint is None:
            await self._read_checkpoint()
        old, self._checkpoint = self._checkpoint, None
        if old is None:
            return
        settings, changes = self._context.settings, self._history.changes
        document = history_format.dump(self._history, wall(), MOST_BYTES).decode()
        metadata = {"name": self._name, "labels": {INSTANCE_LABEL: settings.instance}}
        body = (old or {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}) | {
            "data": old.get("data", {}) | {KEY: document}
        }
        path = CONFIG_MAPS.path(settings.namespace, self._name if old else "")
        written = await self._context.api.call("PUT" if old else "POST", path, body, timeout=_TIMEOUT)
        written.get("data", {}).pop(KEY, None)
        self._checkpoint, self._checkpointed, self._complaint = written, changes, ""

    def _complain(self, message: str, cause: str) -> bool:
        """Log a problem unless it repeats the last one, and return whether it was logged."""
        news, self._complaint = self._complaint != message, message
        if news:
            # A dry run is meant to work with the rights to list and watch alone.
            log.log(
                logging.DEBUG if self._context.settings.dry_run else logging.WARNING, message, extra={"cause": cause}
            )
        return news
