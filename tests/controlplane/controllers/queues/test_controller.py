"""What the queues' controller writes, and how often, on a virtual clock."""

import asyncio
import functools
from collections import defaultdict
from random import Random
from types import SimpleNamespace

import pytest

from cache.model.quantity import parse_nanos
from cache.model.queue import NO_FLAVOR
from cache.state.cache import ClusterCache
from cache.state.quota.queues import Charge
from controlplane.controllers.context import Context
from controlplane.controllers.queues.controller import QueueController
from controlplane.controllers.queues.stored import quantity
from controlplane.kube.writers.outbox import Outbox
from controlplane.runtime.settings import Settings
from tests.simulation.loop import Loop
from tests.watchers.queues import objects as o
from tests.watchers.queues.test_catalog import OBJECTS
from tests.watchers.readers.test_fuzz import mutants
from watchers.api.kinds import LEASES
from watchers.api.protocol import ApiError
from watchers.queues.catalog import READERS
from watchers.queues.queue_kinds import key_of
from watchers.readers.quantity import clamp

SORTS = {(kind.api.api_version, kind.name): kind for kind in READERS}


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    whole = old | {name: merged(old.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in whole.items() if value is not None}


class World:
    """Stands for the API server and the replica around one controller."""

    def __init__(self):
        self.objects, self.sinks = {}, defaultdict(list)
        self.writes, self.events, self.notes, self.version = [], [], [], 0
        self.owner, self.away, self.pruned = True, False, ()
        self.state, outbox = ClusterCache(), Outbox(binds_queued=bool)
        self.context = Context(
            api=self,
            state=self.state,
            settings=Settings(namespace="rouse"),
            rng=Random(0),
            follow=self.follow,
            wake=lambda: None,
            outbox=outbox,
            events=self,
            owns=lambda _: self.owner,
            may_write=lambda: True,
            reason=lambda _: None,
        )
        self.parts = QueueController(self.context), outbox

    def follow(self, kind, sink, query=None, **_):
        self.sinks[(kind, query["fieldSelector"]) if query else kind].append(sink)
        return SimpleNamespace(problem="")

    def post(self, regarding, reason, action, note, warns):
        self.events.append(reason)
        self.notes.append(note)

    def put(self, *objects):
        for obj in objects:
            self.version += 1
            obj = obj | {"metadata": obj["metadata"] | {"resourceVersion": str(self.version)}}
            self.objects[path_of(obj)] = obj
            for sink in self.sinks[SORTS[obj["apiVersion"], obj["kind"]].api]:
                sink.put(obj)

    def status(self, obj):
        return self.objects[path_of(obj)].get("status", {})

    def use(self, queue, cpus):
        name = f"Queue/{queue['metadata']['name']}"
        self.state.queues.put_charge(name, Charge(name, "team", 0, (((NO_FLAVOR, "cpu"), 1000 * cpus),)))

    async def call(self, method, path, body, content_type):
        await asyncio.sleep(0.01)
        self.writes.append(path)
        old = self.objects[path.removesuffix("/status")]
        if self.away or body["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"]:
            raise ApiError(503 if self.away else 409, "no")
        new = merged(old, body)
        for name in self.pruned:
            new.get("status", {}).pop(name, None)
        if new != old:
            self.put(new)
        return new

    async def writes_within(self, seconds):
        self.writes.clear()
        await asyncio.sleep(seconds)
        return len(self.writes)


def path_of(obj):
    return key_of(SORTS[obj["apiVersion"], obj["kind"]], obj).path


@pytest.fixture
def world():
    return World()


def simulated(test):
    @functools.wraps(test)
    def run(world, **arguments):
        async def whole():
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(part.run()) for part in world.parts]
                await test(world, **arguments)
                for task in running:
                    task.cancel()

        loop = Loop()
        loop.wall = loop.time
        loop.run_until_complete(whole())
        loop.close()

    return run


@simulated
async def test_each_object_is_written_once_and_not_again_by_the_next_owner(world):
    world.put(*OBJECTS)
    await asyncio.sleep(5)
    assert world.writes
    assert len(world.writes) == len(set(world.writes))
    for callback in world.context.on_reshard:
        callback()
    assert await world.writes_within(600) == 0
    assert world.events == []


@simulated
async def test_only_the_owner_writes(world):
    world.owner = False
    world.put(bad := o.queue("bad", parent="absent"))
    assert await world.writes_within(10) == 0
    assert world.events == []
    world.owner = True
    for callback in world.context.on_reshard:
        callback()
    await asyncio.sleep(2)
    assert world.status(bad)["conditions"][0]["reason"] == "ParentNotFound"
    assert world.events == ["ParentNotFound"]


@simulated
async def test_busy_queues_share_a_bounded_rate_and_a_fault_goes_ahead_of_them(world):
    world.put(*(queues := [o.queue(f"q{number}") for number in range(200)]))
    await asyncio.sleep(5)
    world.writes.clear()
    for second in range(1, 12):
        for queue in queues:
            world.use(queue, second)
        await asyncio.sleep(1)
    assert len(world.writes) <= 11 * 20
    assert all("allocated" in world.status(queue) for queue in queues)

    world.put(bad := o.queue("zz", capability={"cpu": -1}))
    await asyncio.sleep(1.5)
    assert world.status(bad)["conditions"][0]["reason"] == "InvalidSpec"
    await asyncio.sleep(11)
    assert {world.status(queue)["allocated"]["cpu"] for queue in queues} == {"11"}
    assert await world.writes_within(60) == 0


@simulated
async def test_a_condition_that_the_crd_drops_is_not_written_for_ever(world):
    world.pruned = ("conditions",)
    world.put(o.cohort("loop", parentName="loop"), o.queue("orphan", parent="absent"))
    await asyncio.sleep(5)
    world.put(o.queue("other"))
    assert await world.writes_within(60) == 1
    assert sorted(world.events) == ["HierarchyCycle", "ParentNotFound"]


@pytest.mark.parametrize(
    ("obj", "slip"),
    [
        (o.queue("q", capabilty={"cpu": 1}, type="kube", extendClusters=[]), "spec.capabilty"),
        (o.cohort("c", resourceGroups=o.groups("any", lending_limit=1)), "resources[0].lending_limit"),
        (o.tree(o.leaf("a", children=[o.leaf("b", Max={"cpu": 1})])), "spec.root.children[0].children[0].Max"),
    ],
)
@simulated
async def test_a_misspelt_field_gets_one_warning(world, obj, slip):
    world.put(obj)
    await asyncio.sleep(10)
    assert world.events == ["UnknownField"]
    assert f"{slip} is ignored; did you mean" in world.notes[0]


@simulated
async def test_a_status_outlasts_an_outage_and_an_edit_by_others(world):
    world.away = True
    world.put(queue := o.queue("q"))
    world.use(queue, 3)
    await asyncio.sleep(30)
    world.away = False
    await asyncio.sleep(61)
    assert world.status(queue)["allocated"] == {"cpu": "3"}
    world.put(queue | {"status": {"allocated": {"memory": "1Gi"}, "reservation": {"nodes": ["a"]}}})
    await asyncio.sleep(2)
    assert (world.status(queue)["allocated"], world.status(queue)["reservation"]) == ({"cpu": "3"}, {"nodes": ["a"]})


@simulated
async def test_a_rival_whose_lease_lapses_is_taken_over_from(world):
    [leases] = world.sinks[LEASES, "metadata.name=c1f6bfd2.kueue.x-k8s.io"]
    spec = {"holderIdentity": "them", "leaseDurationSeconds": 15, "renewTime": "1970-01-01T00:00:01Z"}
    leases.put({"metadata": {"namespace": "kueue-system", "name": "lease"}, "spec": spec})
    leases.reached(1)
    world.put(theirs := o.cluster_queue(), other := o.queue("other"))
    await asyncio.sleep(15)
    assert world.state.workloads.paused
    assert (world.status(theirs), world.status(other)["state"]) == ({}, "Open")
    await asyncio.sleep(7)
    assert not world.state.workloads.paused
    assert world.status(theirs)["conditions"][0]["reason"] == "FlavorNotFound"


@pytest.mark.parametrize("original", OBJECTS, ids=lambda obj: f"{obj['kind']}-{obj['metadata']['name']}")
@simulated
async def test_no_mutant_stops_the_controller_or_keeps_it_writing(world, original):
    world.put(*OBJECTS)
    await asyncio.sleep(3)
    stored = world.objects[path_of(original)]
    for mutant in mutants(stored, 25):
        world.put(mutant | {name: stored[name] for name in ("apiVersion", "kind", "metadata")})
        await asyncio.sleep(8)
        assert await world.writes_within(3) == 0, mutant


@pytest.mark.parametrize(
    ("resource", "text"),
    [("cpu", "0"), ("cpu", "1500m"), ("cpu", "2"), ("memory", "1536Mi"), ("memory", "1000"), ("pods", "1024")],
)
def test_amounts_are_written_as_users_write_them(resource, text):
    assert quantity(resource, clamp(parse_nanos(text), resource)) == text
