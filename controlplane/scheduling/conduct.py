"""What becomes of decisions: they are carried out, or in a dry run only reported."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from cache.model.claim import Claim
from cache.model.gang import JobKey
from cache.view.view import View
from controlplane.context import Context
from controlplane.pulse import now
from controlplane.replication.members import Members
from controlplane.scheduling.engine import Engine
from controlplane.scheduling.reporter import Reporter
from controlplane.scheduling.rollback import Rollback
from controlplane.scheduling.workers import Workers

log = logging.getLogger(__name__)


class Conduct(Protocol):
    @property
    def free(self) -> bool:
        """Whether it can take more claims."""

    @property
    def queued(self) -> int:
        """How many claims await a worker."""

    def committed(self, claims: Sequence[Claim]) -> None: ...

    def reviewed(self, keys: Iterable[JobKey]) -> None:
        """Called after each round with the jobs whose standing may have changed."""

    def reshard(self) -> None: ...

    async def run(self) -> None: ...


class Live:
    def __init__(
        self,
        context: Context,
        engine: Engine,
        members: Members,
        *,
        claims_valid: Callable[[], bool],
        admitting: Callable[[], bool],
    ) -> None:
        api, view, events, size = context.api, context.view, context.events, context.settings.workers
        self._wake, self.outbox = context.wake, context.outbox
        self.workers = Workers(
            api, view, engine, members, events, size=size, may_write=claims_valid, on_progress=context.wake
        )
        self.rollback = Rollback(api, view, engine, events, self.workers, admitting=admitting, owns=members.owns)
        self._reporter = Reporter(context, engine.backlog)

    @property
    def free(self) -> bool:
        return self.workers.free

    @property
    def queued(self) -> int:
        return self.workers.queued

    def committed(self, claims: Sequence[Claim]) -> None:
        self.workers.offer(claims)

    def reviewed(self, keys: Iterable[JobKey]) -> None:
        self._reporter.note(keys)
        self.rollback.start_overdue()

    def reshard(self) -> None:
        self.workers.adopt_orphans()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.workers.run(), name="workers")
            tasks.create_task(self.rollback.run(self._wake), name="rollback")
            tasks.create_task(self._reporter.run(), name="reporter")
            await self.outbox.run()


class Shadow:
    """Its claims are never bound. They keep their room until another scheduler binds the pod, or the pod goes."""

    free, queued = True, 0

    def __init__(self, view: View, engine: Engine) -> None:
        self._view, self._engine = view, engine
        self._said: dict[str, str] = {}
        self.binds = 0

    def committed(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            if self._is_news(claim.uid, claim.node):
                self.binds += 1
                log.info("would bind", extra={"pod": f"{claim.namespace}/{claim.name}", "node": claim.node})

    def reviewed(self, keys: Iterable[JobKey]) -> None:
        backlog = self._engine.backlog
        for key in keys:
            if (rejection := backlog.reason(key)) and (line := backlog.line_of(key)):
                for pod in line.jobs[key].pods:
                    if self._is_news(pod.uid, rejection.headline):
                        log.info("would wait", extra={"pod": f"{pod.namespace}/{pod.name}", "why": rejection.message})
        for gangs in self._engine.stranded.overdue(now()):
            if self._is_news(str(gangs), "evict"):
                log.info("would evict a gang that is bound in part", extra={"gang": str(gangs[0])})

    def reshard(self) -> None:
        """A dry run has no peers."""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(300)
            self._said = {uid: said for uid, said in self._said.items() if uid in self._view.pods}

    def _is_news(self, subject: str, said: str) -> bool:
        before, self._said[subject] = self._said.get(subject), said
        return before != said
