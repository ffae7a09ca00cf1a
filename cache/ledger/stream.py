"""The ledger that replicas share: one Redis stream, whose entry number N has the id `N-0`."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from cache.ledger.protocol import Head, LedgerError, LedgerPage
from cache.redis.client import cancellable, cause_of

_APPEND, _BEGIN_TURN = (files(__package__).joinpath(name).read_text() for name in ("append.lua", "turn.lua"))


class RedisLedger:
    def __init__(self, redis: Redis, prefix: str) -> None:
        self._redis = redis
        self._key, self._probe_key = f"{prefix}:ledger", f"{prefix}:probe"

    async def read(self, after: int) -> LedgerPage:
        return await self._exchange(after)

    async def append(self, head: Head, payload: bytes, keep_from: int = 0) -> LedgerPage:
        number = head.number + 1
        keep_from = min(keep_from, number)
        return await self._exchange(
            head.number, head.epoch, f"{head.number}-0", head.epoch, f"{number}-0", payload, f"{keep_from}-0"
        )

    async def begin_turn(self, head: Head, payload: bytes) -> LedgerPage:
        return await self._exchange(head.number, head.epoch, str(head.number), payload, script=_BEGIN_TURN)

    async def restart(self, old_epoch: str, epoch: str, payload: bytes) -> None:
        await self._exchange(1, old_epoch, "", epoch, "1-0", payload, "0-0")

    async def wait(self, after: int, timeout: float) -> int | None:
        with _as_ledger_error():
            reply: Any = await self._redis.xread({self._key: f"{after}-0"}, count=1, block=int(timeout * 1000))
        return _number(reply[0][1][0][0]) if reply else None

    async def probe(self) -> None:
        """Run the append script on a scratch key, since a server that is full or cut off still answers a PING."""
        # A full Redis refuses only a script's first write, and lets this one's pass because that is a DEL.
        with _as_ledger_error():
            await self._redis.xadd(self._probe_key, {"epoch": ""}, maxlen=1, approximate=False)
        await self._exchange(1, "", "", "", "1-0", b"", "0-0", key=self._probe_key)

    async def _exchange(self, after: int, *append: str | bytes, key: str = "", script: str = _APPEND) -> LedgerPage:
        """Append if asked, and read the entries after `after`. One MULTI keeps the server's id, the head and the
        entries consistent."""
        key = key or self._key
        with _as_ledger_error():
            async with self._redis.pipeline() as transaction:
                # Outside the script, because some managed services forbid INFO in one.
                transaction.info("replication")
                if append:
                    transaction.eval(script, 1, key, *append)
                transaction.xrevrange(key, count=1)
                transaction.xrange(key, min=f"{after + 1}-0")
                replication, *appended, last, entries = await transaction.execute()
        if replication.get("role") != "master" or "master_replid" not in replication:
            # The address may lead to a new master by now, which only a new connection reaches.
            with _as_ledger_error():
                await self._redis.connection_pool.disconnect()
            raise LedgerError("the server is not a master, or does not report master_replid")
        head = Head(last[0][1].get(b"epoch", b"").decode(errors="replace"), _number(last[0][0])) if last else Head()
        numbered = [(_number(entry_id), fields.get(b"entry", b"")) for entry_id, fields in entries]
        return LedgerPage(str(replication["master_replid"]), head, numbered, any(appended))


def _number(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])


@contextmanager
def _as_ledger_error() -> Iterator[None]:
    try:
        with cancellable():
            yield
    except (RedisError, OSError) as error:
        raise LedgerError(cause_of(error) or type(error).__name__) from error
