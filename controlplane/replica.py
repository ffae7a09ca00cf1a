"""One replica: its parts, how they are connected, and how it stops. It reaches the world only through its arguments."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from random import Random

from cache import faults
from cache.backlog.reasons import Reasons
from cache.ledger.entry import Entry
from cache.ledger.memory import MemoryLedger
from cache.ledger.protocol import Ledger
from cache.mirrors.history import HistoryStore
from cache.state.cache import ClusterCache
from controlplane.controllers.context import Context
from controlplane.controllers.manager import ControllerManager
from controlplane.kube.writers.events import Events
from controlplane.kube.writers.outbox import Outbox
from controlplane.planning.policy import Policy
from controlplane.runtime.pulse import Pulse, now, wall
from controlplane.runtime.settings import Settings
from controlplane.scheduler.cycle import SchedulingCycle
from controlplane.scheduler.engine import Engine
from controlplane.scheduler.executor import ClusterExecutor, DryRunExecutor, Executor
from controlplane.scheduler.forecaster import Forecaster
from controlplane.scheduler.foreign_binds import ForeignBinds
from controlplane.scheduler.replication.fallback import Fallback
from controlplane.scheduler.replication.leases import LeaseMembers
from controlplane.scheduler.replication.members import Members, Role
from controlplane.scheduler.replication.queue_lease import QueueLease
from controlplane.scheduler.replication.sync import LedgerSync
from controlplane.telemetry.timelines import Timelines
from watchers.api.protocol import Api
from watchers.feed import Feed

log = logging.getLogger(__name__)

_DRAIN_BINDS, _DRAIN_OUTBOX = 15.0, 3.0  # seconds; together within a pod's usual 30 s of grace
_NEWS_AT_ONCE = 2000


class Replica:
    def __init__(
        self,
        settings: Settings,
        api: Api,
        shared: Ledger | None,
        identity: str,
        rng: Random,
        history_store: HistoryStore | None = None,
        members: Members | None = None,
    ) -> None:
        """Without a `shared` ledger it keeps one in memory, and only one replica is active."""
        self.settings, self._pulse = settings, Pulse()
        wake = self._pulse.notify
        rules = settings.quota_rules._replace(excluded=(*settings.quota_rules.excluded, *settings.uncounted_resources))
        self.state = ClusterCache(
            hold_timeout=settings.hold_timeout, half_life=settings.usage_half_life, clock=wall, quota_rules=rules
        )
        self.reasons = Reasons()
        self.on_reasons: Callable[[list[str]], None] = lambda _: None
        self.feed = Feed(api, self.state, frozenset(settings.scheduler_names), wake, rng)
        self.members = members = members or _members(settings, api, identity, exclusive=shared is None, rng=rng)
        self.engine = Engine(
            self.state,
            identity=identity,
            owns=members.owns,
            policy=_policy(settings),
            watchdog=settings.watchdog,
            gang_deadline=settings.gang_deadline,
            rng=rng,
            unix_time=lambda reading: wall() - now() + reading,
            clock=now,
        )
        self.timelines = self.engine.recorder = Timelines(self.state, self.engine.backlog, wall, self._answers_for)
        self.forecaster = Forecaster(self.state, self.engine, _policy(settings), wake)
        self.timelines.listeners.append(lambda story, moment: self.forecaster.hear(story.key, moment))
        outbox = Outbox(binds_queued=lambda: self.executor.queued or self.controllers.workloads.busy)
        self._wrote = False
        self.sync = sync = LedgerSync(
            shared or MemoryLedger(server=lambda: f"tenure {members.tenure}"),
            self.state,
            members,
            relist=self._relist,
            on_entry=self._committed,
            on_change=wake,
            rng=rng,
        )
        self._context = context = Context(
            api=api,
            state=self.state,
            settings=settings,
            rng=rng,
            follow=self.feed.follow,
            wake=wake,
            outbox=outbox,
            events=Events(api, outbox, controller=settings.scheduler_names[0], identity=identity, rng=rng),
            owns=members.owns,
            may_write=lambda: self._may_write,
            reason=self.engine.backlog.reason,
            ledger_lock=sync.lock,
        )
        self.foreign_binds = ForeignBinds(context, sync, members, admitting=lambda: self.cycle.open)
        self.controllers = ControllerManager(context, history_store, self.foreign_binds)
        self._queue_lease = QueueLease(context, members) if isinstance(members, LeaseMembers) else None
        self.cycle = SchedulingCycle(
            self.state,
            self.engine,
            sync,
            members,
            pulse=self._pulse,
            synced=lambda: self.feed.synced and self.controllers.loaded and not self._queues_problem,
            workers_free=lambda: self.executor.free,
            after_round=self._report,
        )
        self.executor: Executor = (
            DryRunExecutor(self.state, self.engine)
            if settings.dry_run
            else ClusterExecutor(
                context,
                self.engine,
                members,
                self.controllers.workloads,
                epoch_is_current=lambda: sync.epoch_is_current,
                admitting=lambda: self.cycle.open,
            )
        )
        members.on_change = self._reshard
        self.fallback = None
        if shared and isinstance(members, LeaseMembers):
            self.fallback = Fallback(shared, sync, members, settings.lease_duration)

    @property
    def ledger_up(self) -> bool:
        """Whether the ledger that it was given answers, whichever it is using."""
        return self.fallback.redis_up if self.fallback else not self.sync.unreachable

    @property
    def has_rival_instance(self) -> bool:
        """Whether another instance of Rouse has the queues."""
        return bool(self._context.rivals.instance)

    @property
    def problem(self) -> str:
        """Why it is not ready. A standby that is in sync is ready, or a rolling update could never replace a leader."""
        if self.members.role is Role.LEAVING:
            return "stopping"
        following = self.feed.problem or (self.controllers.webhook.problem if self.controllers.webhook else "")
        if self.members.standing_by or (self.fallback and self.fallback.changing_over):
            return following or (self._queues_problem if self.members.held else "")
        ledger_away = self.sync.problem if self.sync.unreachable else ""
        starting = self._queues_problem or ("" if self.members.owners else "starting")
        return ledger_away or following or self.sync.problem or starting

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.members.run(), name="members")
            tasks.create_task(self.sync.run(), name="ledger")
            if self.fallback:
                tasks.create_task(self.fallback.run(), name="fallback")
            if self._queue_lease:
                tasks.create_task(self._queue_lease.run(), name="queue lease")
            tasks.create_task(self.feed.run(), name="feed")
            tasks.create_task(self.executor.run(), name="executor")
            tasks.create_task(self.run_long_searches(), name="long searches")
            if not self.settings.dry_run:
                tasks.create_task(self.foreign_binds.run(), name="foreign binds")
            tasks.create_task(self.controllers.run(), name="side controllers")
            await self.cycle.run()

    async def run_long_searches(self) -> None:
        await self.engine.searches.run(self._pulse.notify)

    async def stop(self) -> None:
        """Hands over the shards at once, then finishes what it has assumed. `run` must go on meanwhile."""
        self.members.become(Role.LEAVING)
        if not isinstance(live := self.executor, ClusterExecutor):
            return

        def drained() -> bool:
            return live.finished and self.sync.idle

        await _within(_DRAIN_BINDS, lambda: drained() or not self.members.held)
        if not drained():
            log.warning("stopping with binds open; a peer takes them over when the Lease expires")
            return
        await self.members.leave()
        await asyncio.gather(self.controllers.history.flush(), self.controllers.bookkeeper.flush())
        await _within(_DRAIN_OUTBOX, lambda: not len(live.outbox))

    @property
    def _queues_problem(self) -> str:
        return self._queue_lease.problem if self._queue_lease else ""

    @property
    def _may_write(self) -> bool:
        return self.feed.synced and self.members.held and not self.settings.dry_run

    async def _relist(self) -> None:
        await asyncio.gather(self.feed.relist(), self.controllers.workloads.relist())

    def _committed(self, entry: Entry) -> None:
        with faults.contained("reporting"):
            self.timelines.committed(entry)
        self.executor.committed(entry)

    def _answers_for(self, shard: str, author: str) -> bool:
        members = self.members
        return author == members.identity or (author not in members.live and members.owns(shard))

    def _reshard(self) -> None:
        self.engine.reassign()
        self.executor.reshard()
        self.sync.notify()
        self._tell_controllers()

    def _tell_controllers(self) -> None:
        self._wrote = self._may_write
        for callback in self._context.on_reshard:
            callback()

    def _report(self) -> None:
        if self._wrote != self._may_write:
            self._tell_controllers()
        backlog = self.engine.backlog
        news = backlog.take_news(_NEWS_AT_ONCE)
        for key in news:
            try:
                self.on_reasons(self.reasons.put(key, backlog.reason(key)))
            except Exception as error:
                faults.report("reporting", error, job=key)
        self.executor.reviewed([*news, *self.engine.take_changed_gangs(), *self.state.workloads.take_news()])


def _policy(settings: Settings) -> Policy:
    return Policy._make(getattr(settings, name) for name in Policy._fields)


def _members(settings: Settings, api: Api, identity: str, *, exclusive: bool, rng: Random) -> Members:
    if settings.dry_run:
        return Members(identity)
    return LeaseMembers(
        api,
        identity,
        namespace=settings.namespace,
        instance=settings.instance,
        duration=settings.lease_duration,
        exclusive=exclusive,
        rng=rng,
    )


async def _within(seconds: float, holds: Callable[[], bool]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not holds():
                await asyncio.sleep(0.01)
