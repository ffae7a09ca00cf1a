"""A cluster with real replicas in it, and the means to act on both."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import itertools
import logging
from datetime import datetime
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from cache.ledger.entry import decode
from cache.state.transaction import lifted
from controlplane.kube.writers import timestamps
from controlplane.replica import Replica
from controlplane.runtime.settings import Settings
from controlplane.scheduler.replication import sync
from controlplane.scheduler.replication.shards import owner
from controlplane.simulator.apiserver.store import name_of
from tests.simulation.apiserver import ApiLink, AuditedServer, changed
from tests.simulation.auditor import Ask, Auditor
from tests.simulation.loop import PROCESS, Loop
from tests.simulation.store import Store, StoreLink
from watchers.api import kinds
from watchers.api.protocol import Kind
from watchers.informers import informer

_GANG = "pod-group.scheduling.sigs.k8s.io"
_SHY = {"topologyKey": "host", "labelSelector": {"matchLabels": {"shy": "yes"}}, "namespaceSelector": {}}
_QUOTAS = Kind("scheduling.x-k8s.io/v1alpha1", "elasticquotas")
NAMESPACES = [f"team-{number}" for number in range(6)]


class Process:
    def __init__(self, world, name, store):
        self.name, self._world = name, world
        self.held = None
        self.stopping = False
        rng = Random(world.rng.random())
        self.api = ApiLink(world.loop, rng, world.server, lambda binding: world.on_bind(self, binding))
        self.ledger = StoreLink(world.loop, rng, store)
        self.replica = Replica(world.settings, self.api, store and self.ledger, name, Random(rng.random()))
        self._context = contextvars.Context()
        self._context.run(PROCESS.set, self)
        self._tasks = []
        self._spawn(self.replica.run())

    def freeze(self, seconds):
        if self.held is None and self in self._world.processes:
            self.held = []
            self._world.loop.after(seconds, self.thaw)

    def thaw(self):
        held, self.held = self.held, None
        self._world.loop.resume(held or ())

    def crash(self):
        if self in self._world.processes:
            self._world.processes.remove(self)
            self.api.closed = self.ledger.closed = True
            for task in self._tasks:
                task.cancel()
            self.thaw()

    def stop(self):
        if not self.stopping and self in self._world.processes:
            self.stopping = True
            self._spawn(self.replica.stop())

    def _spawn(self, coroutine):
        task = self._world.loop.create_task(coroutine, context=self._context.copy())
        task.add_done_callback(self._ended)
        self._tasks.append(task)

    def _ended(self, task):
        self.crash()
        if not task.cancelled():
            task.result()


class World:
    def __init__(self, loop, seed):
        self.loop, self.rng = loop, Random(seed)
        self.settings = Settings(watchdog=0, reserve_after=0, namespace="rouse")
        self.auditor = Auditor(loop)
        self.server = AuditedServer(self.auditor)
        self.auditor.pods = self.server.pods
        self.store = Store()
        """None for replicas without Redis."""
        self.processes = []
        self.on_bind = lambda process, binding: (None, None, bool)
        self._numbers = itertools.count()
        for name in NAMESPACES:
            self.server.store.put(kinds.NAMESPACES, {"metadata": {"name": name}})

    def start(self, store=None):
        self.processes.append(Process(self, f"replica-{next(self._numbers)}", store or self.store))
        return self.processes[-1]

    def add_node(self, cpu):
        name = f"node-{len(self.auditor.nodes)}"
        self.auditor.nodes[name] = cpu
        metadata, offered = {"name": name, "labels": {"host": name}}, {"cpu": str(cpu), "pods": "100"}
        self.server.store.put(kinds.NODES, {"metadata": metadata, "status": {"allocatable": offered}})

    def add_quota(self, namespace, least, most):
        self.auditor.quotas[namespace] = least, most
        metadata = {
            "name": "quota",
            "namespace": namespace,
            "uid": namespace,
            "creationTimestamp": timestamps.timestamp(),
        }
        spec = {"min": {"cpu": str(least)}, "max": {"cpu": str(most)}}
        self.server.store.put(_QUOTAS, {"kind": "ElasticQuota", "metadata": metadata, "spec": spec})

    def submit(self, job, namespace=NAMESPACES[0], *, pods=1, minimum=0, cpu=1, priority=0, port=False, shy=False):
        ask = Ask(job, namespace, cpu, priority, minimum, port, shy)
        return [self.create(f"{job}-{number}", ask) for number in range(pods)]

    def create(self, name, ask):
        self.auditor.asks[name] = ask
        labels = {f"{_GANG}/name": ask.job, f"{_GANG}/min-available": str(ask.minimum)} if ask.minimum else {}
        container = {"name": "main", "resources": {"requests": {"cpu": str(ask.cpu)}}}
        spec = {
            "schedulerName": "rouse",
            "priority": ask.priority,
            "preemptionPolicy": "PreemptLowerPriority" if self.auditor.quotas else "Never",
            "containers": [container],
        }
        if ask.port:
            container["ports"] = [{"hostPort": 80}]
        if ask.shy:
            labels["shy"] = "yes"
            spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_SHY]}}
        metadata = {"name": name, "namespace": ask.namespace, "uid": f"{name}@{self.server.store.version}"}
        metadata |= {"creationTimestamp": timestamps.timestamp(), "labels": labels, "annotations": {}}
        self.server.store.put(kinds.PODS, {"metadata": metadata, "spec": spec, "status": {}})
        return name

    def pod(self, name):
        return self.server.pods.get((self.auditor.asks[name].namespace, name))

    def node_of(self, name):
        return (pod := self.pod(name)) and pod["spec"].get("nodeName")

    def change(self, name, **parts):
        if pod := self.pod(name):
            self.server.store.put(kinds.PODS, changed(pod, **parts))

    def touch(self, name):
        self.change(name, metadata={"generation": self.server.store.version})

    def finish(self, name):
        self.change(name, status={"phase": "Succeeded"})

    def delete(self, name, grace=0):
        """As in Kubernetes, only a pod on a node gets its grace."""
        pod = self.pod(name)
        if pod and not (grace and self.node_of(name)):
            self.server.store.remove(kinds.PODS, name_of(pod))
        elif pod and "deletionTimestamp" not in pod["metadata"]:
            self.change(name, metadata={"deletionTimestamp": timestamps.timestamp()})
            self.loop.after(grace, self._end_grace, name, pod["metadata"]["uid"])

    def _end_grace(self, name, uid):
        if (pod := self.pod(name)) and pod["metadata"]["uid"] == uid:
            self.server.store.remove(kinds.PODS, name_of(pod))

    def namespace_of(self, name):
        """One that this replica owns, or will own once it has joined."""
        names = (name, *(process.name for process in self.processes))
        return next(namespace for namespace in NAMESPACES if owner(namespace, names) == name)

    async def until(self, holds, within=60, step=0.01):
        """Returns the seconds that it took."""
        began = self.loop.now
        while not holds():
            self.check()
            assert self.loop.now - began < within, f"not within {within} s"
            await asyncio.sleep(step)
        return self.loop.now - began

    def check(self):
        if self.loop.errors:
            raise self.loop.errors[0]
        assert not self.auditor.violations, self.auditor.violations[0]

    async def settle(self, excused=lambda gang: False, within=100):
        """Waits for all that is on the way, and then until nothing is amiss."""
        links = [link for process in self.processes for link in (process.api, process.ledger)]
        await asyncio.sleep(max(0.1, *(link.quiet_at - self.loop.now for link in links)))
        deadline = self.loop.now + within
        while amiss := next(self._amiss(excused), None):
            self.check()
            assert self.loop.now < deadline, amiss
            await asyncio.sleep(0.5)
        self.check()

    def _amiss(self, excused):
        for process in self.processes:
            replica = process.replica
            if replica.problem:
                yield f"not ready: {process.name}: {replica.problem}"
            if replica.members.fallen_back:
                yield f"not back on Redis: {process.name}"
            if not replica.members.standing_by:
                if replica.sync.problem:
                    yield f"admits nothing: {process.name}: {replica.sync.problem}"
                with lifted(replica.state, replica.state.reservations.backfill.values()):
                    amiss = list(self._amiss_in_state(process.name, replica.state))
                yield from amiss
        yield from (f"partial gang: {gang}" for gang in self.auditor.partial_gangs() if not excused(gang))
        if not any(each.replica.state.reservations.backfill for each in self.processes):
            yield from (f"lost wake-up: {job}" for job in self.auditor.jobs_that_fit(self.server.refusals.get))
        yield from (f"guarantee broken: {pod}" for pod in self.auditor.denied_guarantees(self.server.refusals.get))
        entries = [decode(payload) for _, payload in self.store.do("read", 0).entries] if self.store else []
        checkpoints = [at for at, entry in enumerate(entries) if entry.checkpoint]
        most = sync.CHECKPOINT_EVERY + 4 * self.settings.reservations * bool(self.auditor.quotas)
        if entries and (len(checkpoints) > 2 or len(entries) - checkpoints[-1] > most):
            yield f"the ledger grows: {len(entries)} entries"

    def _amiss_in_state(self, name, state):
        if state.reservations.assumed or state.reservations.peer:
            yield f"claims left open: {name}: {[*state.reservations.assumed.values(), *state.reservations.peer]}"
        for node in self.auditor.nodes:
            if not state.nodes.get(node) or state.nodes.free["cpu"][state.nodes.rows[node]] != self._free(node):
                yield f"wrong charge: {name} on {node}"

        for namespace in self.auditor.quotas:
            queue = state.queues.direct(None, namespace).queue
            if state.queues.accounts[queue].own.get(("", "cpu"), 0) != 1000 * self.auditor.used(namespace):
                yield f"wrong charge: {name} in {queue}"
        if nominated := [each for each in state.reservations.by_job.values() if each.victims]:
            yield f"still preempting: {name}: {nominated}"

    def _free(self, node):
        return self.auditor.free(node) * 1000


def simulate(story, seed=0, *, checkpoint_every=8, page_size=500):
    """Runs `story(world)` in virtual time, with the wall clock tied to it."""
    loop = Loop()
    clock = SimpleNamespace(now=lambda zone: datetime.fromtimestamp(loop.wall(), zone))

    async def run():
        world = World(loop, seed)
        try:
            result = await story(world)
            world.check()
            return result
        finally:
            for process in list(world.processes):
                process.crash()
            await asyncio.sleep(0.001)

    with contextlib.ExitStack() as stack:
        stack.enter_context(patch.object(timestamps, "datetime", clock))
        stack.enter_context(patch.object(sync, "CHECKPOINT_EVERY", checkpoint_every))
        stack.enter_context(patch.object(informer, "PAGE_SIZE", page_size))
        stack.enter_context(_logged_exceptions_noted(loop))
        stack.callback(loop.close)
        return loop.run_until_complete(run())


@contextlib.contextmanager
def _logged_exceptions_noted(loop):
    """An exception that a replica logs and survives fails the run."""

    def note(record):
        if record.exc_info:
            loop.errors.append(record.exc_info[1])
        return False

    loggers = [logging.getLogger(name) for name in ("watchers.informers.informer", "cache.faults")]
    for logger in loggers:
        logger.addFilter(note)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(note)


def simulated(test):
    """Makes a test of `async def test(world, ...)`, and runs it with several seeds."""

    def run(**arguments):
        for seed in range(6, 9):
            simulate(functools.partial(test, **arguments), seed)

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run
