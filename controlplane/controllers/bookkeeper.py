"""Keeps the daily totals and the learned run times in ConfigMaps. One replica writes them, and every replica reads."""

import asyncio
import contextlib
import logging
import re
from datetime import UTC, datetime

from cache.mirrors import totals_format
from cache.mirrors.totals_format import UnreadableRecordError
from cache.state.quota.meter import DAY, KEPT_DAYS
from controlplane.controllers.context import Context
from controlplane.kube.labels import INSTANCE_LABEL
from controlplane.kube.lists import objects_of
from controlplane.kube.requests import unless_missing
from controlplane.kube.writers.events import Regarding
from controlplane.runtime.pulse import wall
from watchers.api.kinds import CONFIG_MAPS
from watchers.api.protocol import ApiError, Object
from watchers.backoff import Backoff

log = logging.getLogger(__name__)

SHARD = ":bookkeeping"
RECORD_LABEL = "rouse.scheduler/record"
KEY = "record.json"
PERIOD = 30.0  # seconds
_TIMEOUT, _FLUSH_TIMEOUT = 10.0, 2.0
_LOAD_TRIES = 5


class Bookkeeper:
    def __init__(self, context: Context) -> None:
        self._context, self._settings = context, context.settings
        self._meter, self._run_times = context.state.queues.meter, context.state.run_times
        self.loaded = True
        """False while budgets cannot be judged yet."""
        self._versions: dict[str, str] = {}
        """By name, the resourceVersion of each ConfigMap that has been taken in."""
        self._unreadable: set[str] = set()
        self._stored_changes = 0
        self._has_listed = False
        self._complaint = ""
        self._writing = asyncio.Lock()

    async def run(self) -> None:
        self.loaded, backoff = False, Backoff(rng=self._context.rng)
        for _ in range(_LOAD_TRIES):
            if await self._sync(write=False):
                break
            await asyncio.sleep(backoff.next())
        self.loaded = True
        self._context.wake()
        while True:
            await asyncio.sleep(PERIOD)
            await self._sync(write=self._context.owns(SHARD) and self._context.may_write())

    async def flush(self) -> None:
        """Store what is new, at a clean stop."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_TIMEOUT):
                await self._sync(write=self._has_listed and not self._settings.dry_run)

    async def _sync(self, *, write: bool) -> bool:
        """Read the ConfigMaps, and with `write` update them. Return False if trying again at once might help."""
        try:
            async with self._writing:
                await self._read()
                if write:
                    await self._write()
        except ApiError as error:
            if not (error.transient or error.stale or self._settings.dry_run) and self._complaint != str(error):
                self._complaint = str(error)
                log.warning("cannot keep daily totals and run times", extra={"cause": self._complaint})
            return not error.transient
        return True

    async def _read(self) -> None:
        api, namespace = self._context.api, self._settings.namespace
        if not self._has_listed:
            query = {"labelSelector": f"{RECORD_LABEL},{INSTANCE_LABEL}={self._settings.instance}"}
            for obj in sorted([each async for each in objects_of(api, CONFIG_MAPS, namespace, query)], key=_name):
                self._take_in(obj)
            self._has_listed = self._meter.is_stored = True
            return
        today = int(wall()) // DAY * DAY
        days = range(max(int(self._meter.until or today) // DAY * DAY, today - KEPT_DAYS * DAY), today + 1, DAY)
        for name in map(self._name_of, days):
            await self._fetch(name)

    async def _fetch(self, name: str) -> None:
        path = CONFIG_MAPS.path(self._settings.namespace, name)
        if obj := await unless_missing(self._context.api.call("GET", path, timeout=_TIMEOUT)):
            self._take_in(obj)
        else:
            self._versions.pop(name, None)
            self._unreadable.discard(name)

    def _take_in(self, obj: Object) -> None:
        name, metadata, text = _name(obj), obj["metadata"], (obj.get("data") or {}).get(KEY, "")
        if self._versions.get(name) == metadata["resourceVersion"]:
            return
        self._versions[name] = metadata["resourceVersion"]
        self._unreadable.discard(name)
        try:
            if date := re.search(r"-usage-([0-9]{4}-[0-9]{2}-[0-9]{2})$", name):
                start, day = int(datetime.fromisoformat(f"{date[1]}T00:00Z").timestamp()), totals_format.load_day(text)
                self._meter.put_day(start, day._replace(until=min(day.until, start + DAY, wall() + PERIOD)))
            else:
                self._run_times.restore(totals_format.load_run_times(text))
        except (UnreadableRecordError, ValueError) as error:
            self._unreadable.add(name)
            note = f"data[{KEY!r}]: {error}. It is not written until it is mended or deleted"
            regarding = Regarding("v1", "ConfigMap", metadata["namespace"], name, metadata["uid"])
            if not self._settings.dry_run:
                self._context.events.post(regarding, "UnreadableCheckpoint", "Reading", note, warns=True)

    async def _write(self) -> None:
        """Write the days' totals.

        Each write rests on the version that was read, so two replicas can never both add the same time."""
        for start, day in list(self._meter.up_to(wall())):
            name = self._name_of(start)
            if day.totals and day.totals != getattr(self._meter.days.get(start), "totals", None):
                await self._put(name, "usage", totals_format.dump_day(day))
            self._meter.put_day(start, day)
        for start in [start for start in self._meter.days if start < wall() - (KEPT_DAYS + 1) * DAY]:
            path = CONFIG_MAPS.path(self._settings.namespace, self._name_of(start))
            await unless_missing(self._context.api.call("DELETE", path, timeout=_TIMEOUT))
            self._meter.put_day(start, None)
        if (changes := self._run_times.changes) != self._stored_changes:
            await self._fetch(name := f"{self._settings.instance}-run-times")
            await self._put(name, "run-times", totals_format.dump_run_times(self._run_times.samples))
            self._stored_changes = changes

    async def _put(self, name: str, record: str, text: str) -> None:
        if name in self._unreadable:
            return
        version, labels = self._versions.get(name), {INSTANCE_LABEL: self._settings.instance, RECORD_LABEL: record}
        metadata = {"name": name, "labels": labels} | ({"resourceVersion": version} if version else {})
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: text}}
        path = CONFIG_MAPS.path(self._settings.namespace, name if version else "")
        written = await self._context.api.call("PUT" if version else "POST", path, body, timeout=_TIMEOUT)
        self._versions[name] = written["metadata"]["resourceVersion"]

    def _name_of(self, day: int) -> str:
        return f"{self._settings.instance}-usage-{datetime.fromtimestamp(day, UTC):%Y-%m-%d}"


def _name(obj: Object) -> str:
    return str(obj["metadata"]["name"])
