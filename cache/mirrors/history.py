"""The copy of usage history in Redis."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import ceil
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import NoPermissionError, RedisError

from cache.mirrors.history_format import FORMAT
from cache.redis.client import cancellable, cause_of

log = logging.getLogger(__name__)

_PATIENCE = 1.0  # seconds: neither a start nor a stop waits longer for Redis
_FIELD = "snapshot"


class HistoryStore:
    """Nothing here raises: Redis only holds a fresher copy of what the cluster has."""

    def __init__(self, redis: Redis, prefix: str) -> None:
        self._redis, self._key = redis, f"{prefix}:history:v{FORMAT}"
        self._complained = False

    async def read(self) -> bytes | None:
        """Return the document: empty if there is none, and None while Redis is away."""
        async with self._attempt():
            stored: Any = await self._redis.hget(self._key, _FIELD)
            return stored or b""
        return None

    async def write(self, document: bytes, lifetime: float) -> bool:
        async with self._attempt(), self._redis.pipeline() as transaction:
            transaction.hset(self._key, mapping={_FIELD: document})
            transaction.expire(self._key, ceil(lifetime))
            await transaction.execute()
            return True
        return False

    @asynccontextmanager
    async def _attempt(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_PATIENCE):
                with cancellable():
                    yield
        except (RedisError, OSError) as error:
            # The ledger reports an outage, but it uses other commands than these.
            if isinstance(error, NoPermissionError) and not self._complained:
                self._complained = True
                log.warning("not allowed to share usage history through Redis", extra={"cause": cause_of(error)})
