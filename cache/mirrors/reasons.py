"""A copy in Redis of each replica's reasons, written behind, so that any replica can say why any job waits."""

import asyncio
import contextlib
import logging
from itertools import islice
from typing import Any

import orjson
from redis.asyncio import Redis
from redis.exceptions import NoPermissionError, RedisError

from cache.backlog.reasons import FORMAT, Reasons, job_field, reason_field
from cache.model.gang import JobKey
from cache.redis.client import cancellable, cause_of

log = logging.getLogger(__name__)

_BATCH = 2000
_PAUSE = 0.2
_CHECK_EVERY = 5.0
_LIFETIME = 60  # seconds: what a dead replica wrote goes by itself
_WRITES = "writes"


class ReasonMirror:
    def __init__(self, redis: Redis, prefix: str, replica: str, reasons: Reasons) -> None:
        self._redis, self._prefix, self._reasons = redis, prefix, reasons
        self._key = self._key_of(replica)
        self._dirty: dict[str, None] = {}
        self._work = asyncio.Event()
        self._writes = 0

    def changed(self, fields: list[str]) -> None:
        if fields:
            self._dirty |= dict.fromkeys(fields)
            self._work.set()

    async def get(self, replica: str, key: JobKey) -> dict[str, Any] | None:
        """Return the stored reason.

        Return None if there is none, while Redis is away, and for a record of another format."""
        try:
            digest: Any = await self._redis.hget(self._key_of(replica), job_field(key))
            stored: Any = digest and await self._redis.hget(self._key_of(replica), reason_field(digest))
            record = orjson.loads(stored) if stored else None
        except (RedisError, OSError, ValueError):
            return None
        return record if isinstance(record, dict) and record.get("format") == FORMAT else None

    async def run(self) -> None:
        intact, complained = True, False
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_EVERY):
                    await self._work.wait()
            await asyncio.sleep(_PAUSE)
            self._work.clear()
            try:
                with cancellable():
                    if not (intact and await self._flush()):
                        await self._redis.delete(self._key)
                        self._writes, self._dirty = 0, dict.fromkeys(self._reasons.fields)
                        intact = await self._flush()
            except (RedisError, OSError) as error:
                # The ledger reports an outage, but it uses other commands than these.
                if isinstance(error, NoPermissionError) and not complained:
                    complained = True
                    cause = cause_of(error)
                    log.warning("not allowed to store reasons in Redis, so peers lack them", extra={"cause": cause})
                intact, self._dirty = False, {}

    async def _flush(self) -> bool:
        """Write the changed fields. Return False if Redis has missed a write, as after a wipe or a stale failover."""
        fields = self._reasons.fields
        while True:
            names = list(islice(self._dirty, _BATCH))
            for name in names:
                del self._dirty[name]
            self._writes += 1
            async with self._redis.pipeline() as transaction:
                if present := {name: fields[name] for name in names if name in fields}:
                    transaction.hset(self._key, mapping=present)  # type: ignore[arg-type]
                if gone := [name for name in names if name not in fields]:
                    transaction.hdel(self._key, *gone)
                transaction.hincrby(self._key, _WRITES)
                transaction.expire(self._key, _LIFETIME)
                *_, counted, _ = await transaction.execute()
            if counted != self._writes:
                return False
            if len(names) < _BATCH:
                return True

    def _key_of(self, replica: str) -> str:
        return f"{self._prefix}:reasons:{replica}"
