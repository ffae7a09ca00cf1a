"""Sends the records of finished jobs to the database in the background, so that scheduling never waits for it."""

import asyncio
import logging
from collections import deque
from itertools import islice

from alembic.util import CommandError
from sqlalchemy.exc import SQLAlchemyError

from cache.model.pod import Pod
from cache.model.workload import Workload
from controlplane.accounting.database import Database, Search
from controlplane.accounting.records import JobRecord, job_record
from controlplane.replica import Replica
from controlplane.runtime.work_queue import WorkQueue

log = logging.getLogger(__name__)

_MOST_WAITING, _AT_ONCE = 200_000, 1000
_GATHER_FOR = 0.5  # seconds


class UnavailableError(Exception):
    pass


class Archive:
    """Buffers records and stores them in batches. The archive outlasts a replica that is rebuilt."""

    def __init__(self, location: str) -> None:
        self._database = Database(location)
        self._waiting = deque[JobRecord]()
        self._queue = WorkQueue[None](self._store, stage="reporting")
        self._readers, self._storing = asyncio.Semaphore(4), asyncio.Lock()
        self._complaint = ""
        self.dropped = 0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def follow(self, replica: Replica) -> None:
        state, members = replica.state, replica.members

        def note(last: Pod | Workload, final: Pod | Workload | None) -> None:
            shard = state.shard(last) if isinstance(last, Pod) else state.workload_shard(last)
            if not (members.held and members.owns(shard)):
                return
            if len(self._waiting) < _MOST_WAITING:
                self._waiting.append(job_record(state, last, final))
            else:
                self.dropped += 1
            self._queue.add_after(None, _GATHER_FOR)

        state.on_finished.append(note)

    async def run(self) -> None:
        self._queue.add(None)
        await self._queue.run()

    async def flush(self) -> None:
        await self._store(None)
        self._database.close()

    async def find(self, search: Search) -> list[JobRecord]:
        if 0 < len(self._waiting) <= _AT_ONCE and not self._complaint:  # A job that has just ended is found too.
            await self._store(None)
        try:
            async with self._readers:
                return await asyncio.to_thread(self._database.find, search)
        except (SQLAlchemyError, CommandError) as error:
            self._complain(error)
            raise UnavailableError("the database of finished jobs does not answer; Rouse's log has the cause") from None

    async def _store(self, _: None) -> bool:
        try:
            async with self._storing:
                await asyncio.to_thread(self._database.migrate)
                while batch := list(islice(self._waiting, _AT_ONCE)):
                    await asyncio.to_thread(self._database.add, batch)
                    for _record in batch:
                        self._waiting.popleft()
        except (SQLAlchemyError, CommandError) as error:
            self._complain(error)
            return False
        self._complaint = ""
        return True

    def _complain(self, error: Exception) -> None:
        if self._complaint != (cause := str(error).partition("\n")[0]):
            self._complaint = cause
            log.warning("cannot use the database of finished jobs", extra={"cause": cause, "waiting": self.waiting})
