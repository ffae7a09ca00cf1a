"""One simulation: starts a replica, feeds it the scenario, and moves the clock until nothing more can happen."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from itertools import groupby
from random import Random
from typing import TypeVar

from cache.ledger.memory import MemoryLedger
from cache.model.decision import Reason
from cache.model.hints import At
from controlplane.replica import Replica
from controlplane.runtime.pulse import Pulse, now, wall
from controlplane.runtime.settings import Settings
from controlplane.scheduler.long_searches import SCALES
from controlplane.scheduler.replication.members import Members
from controlplane.simulator.apiserver.store import name_of
from controlplane.simulator.clock import VirtualLoop, idle
from controlplane.simulator.cluster.api import MemoryApi
from controlplane.simulator.cluster.budgets import DisruptionController
from controlplane.simulator.cluster.outages import Outages
from controlplane.simulator.cluster.workloads import WorkloadTenders
from controlplane.simulator.header import HISTORY_SUFFIX
from controlplane.simulator.history import MOST_SETBACKS, Timeline
from controlplane.simulator.outcome import outcome_of
from controlplane.simulator.scenario import Item, Scenario
from controlplane.simulator.world import World
from watchers.api.kinds import CONFIG_MAPS, NAMESPACES, PRIORITY_CLASSES
from watchers.api.protocol import Object
from watchers.manifests.defaulting import SYSTEM_CLASSES
from watchers.readers.fields import Fields
from watchers.workloads.kinds import WORKLOADS

STAND_INS = ("default-scheduler", "volcano", "ack-co-scheduler", "koord-scheduler", "scheduler-plugins-scheduler")
"""The schedulers whose pods Rouse places as its own, unless it is told which names are its."""
MOST_PODS = 500_000

_IDENTITY = "simulator"
_FIRST_READING, _SET_UP = 1000.0, 10.0  # seconds; the replica gets ready before the scenario begins
_QUIET = 60.0  # seconds; longer than any of a replica's pauses between two steps of one change
_TICK = 1e-6  # seconds; a shorter wait might not move the time of day
_COMPLAINTS = ("CannotQueue", "FailedToStart")

_Result = TypeVar("_Result")
Progress = Callable[[int, int, float], None]
"""Gets how many jobs have started, how many there are so far as is known, and the simulated seconds."""


class _QuietLedger(MemoryLedger):
    async def wait(self, after: int, timeout: float) -> int | None:
        """Wait for an entry with no timeout, since this ledger cannot be lost."""
        return await super().wait(after, math.inf)


def simulate(
    scenario: Scenario, settings: Settings, *, until: float | None = None, progress: Progress | None = None
) -> Object:
    """`until` is in seconds from the start. Raises ManifestError."""
    return at_end_of(scenario, settings, Simulation.outcome, until=until, progress=progress)


def at_end_of(
    scenario: Scenario,
    settings: Settings,
    look: Callable[["Simulation"], _Result],
    *,
    until: float | None = None,
    progress: Progress | None = None,
    prepare: Callable[["Simulation"], None] = lambda _: None,
) -> _Result:
    """Simulate, and return what `look` sees while the replica still runs. `prepare` is called before it starts."""
    start = scenario.start

    async def run() -> _Result:
        prepare(simulation := Simulation(scenario, _fitted(settings, scenario), start, until, progress))
        return await simulation.run(look)

    try:
        with asyncio.Runner(loop_factory=lambda: VirtualLoop(_FIRST_READING, start - _SET_UP)) as runner:
            return runner.run(run())
    except BaseExceptionGroup as group:
        raise _first(group) from None


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _fitted(settings: Settings, scenario: Scenario) -> Settings:
    """Return the settings for this scenario.

    A snapshot's record of past use is found by the names of the Rouse that wrote it."""
    for namespace, name in (name_of(item.obj) for item in scenario.cluster if item.known.api == CONFIG_MAPS):
        if name.endswith(HISTORY_SUFFIX):
            settings = replace(settings, namespace=namespace, instance=name.removesuffix(HISTORY_SUFFIX))
    if settings.autoscaling == "auto" and scenario.header and scenario.header.autoscaling:
        settings = replace(settings, autoscaling="on")
    return replace(settings, watchdog=0, dry_run=False, webhook_listen=None)


class Simulation:
    def __init__(
        self, scenario: Scenario, settings: Settings, start: int, until: float | None, progress: Progress | None
    ) -> None:
        self._scenario, self._settings, self._start, self._progress = scenario, settings, start, progress
        self._until, api = math.inf if until is None else start + until, MemoryApi()
        self.replica = replica = Replica(
            settings, api, _QuietLedger(), _IDENTITY, Random(0), members=Members(_IDENTITY)
        )
        self.world = world = World(
            replica, api, replica.feed.informers, settings.scheduler_names, webhook=True, most_pods=MOST_PODS
        )
        self._budgets, self._tenders = DisruptionController(world.server), WorkloadTenders(world.server)
        Outages(world.server, world.kubelets, start)
        self._history, self._pulse, self._to_come = Timeline(world), Pulse(), 0
        self._has_budgets = any("budget" in item.obj.get("spec", ()) for item in scenario.cluster)
        self._tasks: list[asyncio.Task[None]] = []
        world.server.on_work, api.on_event = self._pulse.notify, self._heard

    async def run(self, look: Callable[["Simulation"], _Result]) -> _Result:
        async with asyncio.TaskGroup() as self._group:
            await self._set_up()
            self._plan_arrivals()
            await self._go_on(self._until)
            result = look(self)
            for task in self._tasks:
                task.cancel()
        return result

    def outcome(self) -> Object:
        end = self._until if self._until < math.inf else max(self._history.last_change, self._start)
        return outcome_of(self.world, self._history, self._scenario, (self._start, end), self._notes())

    def _begin(self, *parts: Coroutine[None, None, None]) -> list[asyncio.Task[None]]:
        tasks = [self._group.create_task(part) for part in parts]
        self._tasks += tasks
        return tasks

    async def _set_up(self) -> None:
        """Start the replica, without the parts that only tell others or look out for them."""
        replica, controllers, server = self.replica, self.replica.controllers, self.world.server
        self._begin(replica.sync.run(), replica.feed.run(), replica.executor.run(), replica.cycle.run())
        replica.engine.searches.scales = SCALES[:1]  # A second round can take a minute.
        self._begin(replica.run_long_searches())
        await asyncio.sleep(_SET_UP / 2)
        for name, value in SYSTEM_CLASSES.items():
            obj = {"apiVersion": PRIORITY_CLASSES.api_version, "kind": "PriorityClass", "metadata": {"name": name}}
            server.create(PRIORITY_CLASSES, obj | {"value": value})
        items = (*self._scenario.cluster, *self._scenario.work)
        for name in dict.fromkeys(filter(None, (name_of(item.obj)[0] for item in items))):
            server.create(NAMESPACES, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self.world.load(self._scenario.cluster)
        self._begin(controllers.workloads.run(), controllers.unit_labels.run(), controllers.pod_preparer.run())
        once = self._begin(
            controllers.history.run(), controllers.managed.run(), controllers.hypernodes.run()
        )  # The nodes never change.
        await asyncio.sleep(_SET_UP / 2)
        for task in once:
            task.cancel()

    def _plan_arrivals(self) -> None:
        def time_of(item: Item) -> int:
            return max(item.created, self._start)

        # What a real server has stored is there before any controller acts, and owners before what they own.
        work = sorted(self._scenario.work, key=lambda item: (time_of(item), *_turn(item)))
        self._to_come = len(work)
        for item in work:
            if item.known.api == WORKLOADS and not item.stored:
                _without_stand_in(item.obj)
        for time, items in groupby(work, time_of):
            self.world.server.at(("arrival", time), time, partial(self._arrive, list(items)))

    def _arrive(self, items: list[Item]) -> None:
        self.world.load(items)
        self._budgets.trusts_status, self._to_come = False, self._to_come - len(items)

    async def _go_on(self, until: float) -> None:
        server, quiet = self.world.server, _QUIET + self._settings.min_run_time
        while not (self._history.looping and until == math.inf):
            await self._catch_up()
            self._tell_progress()
            end = until if until < math.inf else max(self._history.last_change, self._start) + quiet
            due = server.next_time
            due = min(filter(None, (due, self._next_deadline())), default=None)
            if wall() >= end and (due is None or until < math.inf):
                await idle()
                if not server.has_work:
                    return
            elif not server.has_work:
                await self._pulse.wait(now() + max((end if due is None else min(due, until)) - wall(), _TICK))

    def _next_deadline(self) -> float | None:
        """Return when the replica will next act by the clock alone, which the simulation must not end before."""
        state, settings = self.replica.state, self._settings
        warned = (each.until for each in state.reservations.by_job.values() if each.victims)
        broken = state.repairs.lacking or state.repairs.broken_gangs
        recovery = self._history.last_change + settings.recovery_timeout if broken else None
        told = (each.rejection for each in self.replica.engine.backlog.classes()) if self._has_budgets else ()
        renewals = (
            hint.time
            for each in told
            if each and each.reason is Reason.BUDGET
            for hint in each.hints
            if isinstance(hint, At)
        )
        times = state.bookings.next_change, recovery, *warned, *renewals
        return min((time + _QUIET for time in times if time and time + _QUIET > wall() + _TICK), default=None)

    async def _catch_up(self) -> None:
        """Whatever happens at one instant is all there before anything is planned."""
        server = self.world.server
        if (due := server.next_time) is not None and due <= wall():
            async with self.replica.sync.lock:
                server.run_timers(wall())
                while True:
                    server.drain()
                    await idle()
                    if not server.has_work:
                        break
        server.drain()

    def _tell_progress(self) -> None:
        if self._progress:
            self._progress(self._history.started, len(self.world.roster.entries) + self._to_come, wall() - self._start)

    def _heard(self, event: Object) -> None:
        if event["reason"] in _COMPLAINTS and (entry := self.world.roster.by_uid.get(event["regarding"]["uid"])):
            entry.problem = entry.problem or event["note"]

    def _notes(self) -> list[str]:
        notes = []
        if stood_in := sorted(self._history.schedulers & set(STAND_INS)):
            notes.append(f"Rouse placed the pods of {' and '.join(stood_in)} as its own; --scheduler-name chooses")
        if self._settings.autoscaling == "on":
            notes.append("Quota alone admits, as with a node autoscaler, but no node is added; see --autoscaling")
        if checks := sorted(self._tenders.passed_checks):
            notes.append(f"Admission checks were taken to pass at once: {', '.join(checks)}")
        if (entry := self._history.looping) and self._until == math.inf:
            name = f"{entry.kind} {entry.namespace}/{entry.name}"
            notes.append(f"Stopped early: {name} was evicted {MOST_SETBACKS} times while nothing ended; see --until")
        if self._to_come:
            notes.append(f"Objects that had not arrived by the end: {self._to_come}")
        if errors := self.replica.engine.tallies.errors:
            notes.append(f"Planning or binding failed {errors} times, so the result may be incomplete")
        return notes


def _turn(item: Item) -> tuple[int, ...]:
    if not item.stored:
        return (1,)
    version = item.obj["metadata"].get("resourceVersion", "")
    owned = "ownerReferences" in item.obj["metadata"]
    stage = 3 if item.known.api == WORKLOADS else 2 if item.known.name in ("Pod", "PodGroup") else int(owned)
    return 0, stage, item.created, int(version) if version.isascii() and version.isdigit() and len(version) < 20 else 0


def _without_stand_in(workload: Object) -> None:
    """Keep Rouse from standing in for a bare Workload's scheduler.

    No pod ever comes for a Workload without a job, so nodes are held for it only if it asks for Rouse by name."""
    for pod_set in Fields(workload).child("spec").children("podSets"):
        spec = pod_set.child("template").child("spec").raw
        if spec and isinstance(spec, dict):
            spec.setdefault("schedulerName", "none")
