"""What comes and goes leaves nothing behind in a replica: neither work, nor nodes, queues and namespaces."""

import asyncio
from functools import reduce
from operator import and_
from random import Random

import pytest

from cache.ledger.memory import MemoryLedger
from cache.state.jobs.run_times import RunTimes
from cache.state.quota.meter import Meter
from controlplane.replica import Replica
from controlplane.runtime.pulse import wall
from controlplane.runtime.settings import Settings
from controlplane.scheduler.replication.members import Members
from controlplane.simulator.apiserver.store import Store
from controlplane.simulator.clock import VirtualLoop
from controlplane.simulator.cluster.api import MemoryApi, connect
from controlplane.simulator.cluster.kubelets import MemoryKubelets
from controlplane.simulator.cluster.operators import Operators
from controlplane.simulator.cluster.server import MemoryServer
from controlplane.simulator.cluster.workloads import WorkloadTenders
from controlplane.simulator.scenario import scenario_of
from tests.support.bench_objects import HOST, far, gang, group, members, namespace, node, pod, spread, term
from tests.support.bench_queues import budget, kueue, queued, volcano
from tests.support.holdings import holdings
from tests.support.simulated import RUN_TIME, job, priority, whole
from watchers.manifests import documents_of

ROUNDS = 9


def scene(tag, rng):
    """More work than fits, under names that are never used again."""
    cluster = [
        namespace(tag),
        [node(f"{tag}-{index}", 4, zone=f"{tag}-{index % 2}", labels={tag: "yes"}) for index in range(3)],
        [kueue(name + tag, 3, cohort=tag, within="LowerPriority", reclaim="Any", spaces=(tag,)) for name in "ab"],
        volcano(tag, capability=4),
        [priority(f"{tag}-{value}", value) for value in (1, 2)],
    ]
    kinds = [
        lambda name, **parts: pod(name, rng.randint(1, 5), nodeSelector={tag: "yes"}, **parts),
        lambda name, **parts: pod(name, app=tag, affinity=far(term(tag, HOST)), **parts),
        lambda name, **parts: pod(name, app=tag, ports=[{"containerPort": 80, "hostPort": 80}], **spread(tag), **parts),
        lambda name, **parts: queued(name, 2, tag, **parts),
        lambda name, notes, **parts: gang(name, 3, rng.randint(2, 4), **parts),
        lambda name, notes, **parts: [
            group(name, 2, queue=tag, minResources={"cpu": "2"}),
            members(name, "w", 2, **parts),
        ],
        lambda name, **parts: job(name, 2, rng.randint(1, 2), queue=f"a{tag}", **parts),
        lambda name, **parts: job(name, 2, queue=f"b{tag}", **parts),
    ]
    waves = [
        [
            make(
                f"{tag}/work-{value}-{number}",
                notes={RUN_TIME: str(rng.randint(1, 20))},
                priorityClassName=f"{tag}-{value}",
                terminationGracePeriodSeconds=1,
            )
            for number, make in enumerate(rng.sample(kinds, len(kinds)))
        ]
        for value in (1, 2)
    ]
    guard = budget(tag, 5)
    guard["metadata"]["namespace"] = tag
    return [cluster, guard], *waves


class Churn:
    def __init__(self, seed):
        self._rng, self._rounds, api = Random(seed), 0, MemoryApi()
        settings = Settings(watchdog=10, usage_half_life=1, workers=2)
        self.replica = Replica(settings, api, MemoryLedger(), "only", Random(seed), members=Members("only"))
        connect(store := Store(), self.replica.feed.informers)
        self._server = api.server = MemoryServer(store, self.replica, api, webhook=True)
        Operators(self._server, MemoryKubelets(self._server, settings.scheduler_names), most_pods=10_000)
        WorkloadTenders(self._server)

    async def least_held(self):
        """Over several rounds, since heaps and the like are tidied only now and then."""
        counts = []
        for _ in range(ROUNDS):
            await self._round()
            counts.append(holdings(self.replica, without=_is_outside))
        return reduce(and_, counts[ROUNDS // 3 :])

    async def _round(self):
        self._rounds += 1
        for objects in scene(f"r{self._rounds}", self._rng):
            scenario = scenario_of(documents_of(whole(objects), "object"))
            for item in (*scenario.cluster, *scenario.work):
                self._server.create(item.known.api, item.obj)
            await self._pass(self._rng.randint(2, 12))
        while everything := [(kind, name) for kind, names in self._server.store.objects.items() for name in names]:
            for kind, name in self._rng.sample(everything, len(everything)):
                self._server.store.remove(kind, name)
            await self._pass(2)

    async def _pass(self, seconds):
        for _ in range(2 * seconds):
            self._server.run_timers(wall())
            self._server.drain()
            await asyncio.sleep(0.5)


def _is_outside(thing):
    """The cluster, and what is trimmed only after thousands of entries or an hour: the ledger, run times, the meter."""
    return isinstance(thing, MemoryLedger | RunTimes | Meter) or type(thing).__module__.startswith(
        "controlplane.simulator"
    )


@pytest.mark.parametrize("seed", [1])
def test_a_second_churn_leaves_no_more_than_the_first(seed):
    async def twice():
        churn = Churn(seed)
        running = asyncio.create_task(churn.replica.run())
        await asyncio.sleep(10)
        counts = [await churn.least_held() for _ in range(2)]
        assert not running.done()
        return churn.replica.engine.tallies, *counts

    with asyncio.Runner(loop_factory=lambda: VirtualLoop(1000, 1.8e9)) as runner:
        tallies, first, second = runner.run(twice())
    assert tallies.preemptions > ROUNDS and not tallies.errors
    # A leak adds at least one in each round.
    assert {place: more for place, more in (second - first).items() if more >= ROUNDS} == {}
