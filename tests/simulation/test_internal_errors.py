"""A bug that one job sets off stops no other work. The bugs are put in by the tests."""

import asyncio
from random import Random

import pytest

from cache.state import adoption
from cache.state.reservations.store import Reservations
from controlplane.kube.writers import pods
from controlplane.replica import Replica
from controlplane.runtime.errors import UserError
from controlplane.scheduler import engine, long_searches
from controlplane.server.supervisor import Supervisor
from tests.simulation.apiserver import ApiLink
from tests.simulation.store import StoreLink
from tests.simulation.world import simulate
from watchers import feed


class Supervised:
    def __init__(self, world, redis):
        self.world, self.supervisor, self.replicas, self.events = world, Supervisor(), [], []
        self._redis = redis
        self.task = asyncio.create_task(self.supervisor.run(self._run_replica))

    async def _run_replica(self):
        world = self.world
        api = ApiLink(world.loop, world.rng, world.server, lambda _: (None, None, bool))
        call = api.call

        async def call_and_note(method, path, body=None, **options):
            if path.endswith("/events") and body["reason"] == "InternalError":
                self.events.append(body["regarding"]["name"])
            reply = await call(method, path, body, **options)
            return reply | {"kind": "PodList"} if path.endswith("/pods") else reply

        api.call = call_and_note
        ledger = StoreLink(world.loop, world.rng, world.store) if self._redis else None
        self.replicas.append(Replica(world.settings, api, ledger, f"replica-{len(self.replicas)}", Random(0)))
        self.supervisor.follow(self.replicas[-1])
        await self.replicas[-1].run()


@pytest.fixture(params=["with Redis", "without"])
def supervised(request, internal_errors):
    """Runs `story(world, rouse)` on one node with two CPUs. Only the errors that the tests plant may occur."""

    def run(story):
        async def framed(world):
            world.add_node(2)
            rouse = Supervised(world, redis=request.param == "with Redis")
            await asyncio.sleep(5)
            await story(world, rouse)
            rouse.task.cancel()
            await asyncio.wait([rouse.task])
            world.loop.errors.clear()

        simulate(framed)
        assert all("PlantedError" in repr(error) for error in internal_errors), internal_errors
        internal_errors.clear()

    return run


class PlantedError(Exception):
    pass


def plant(monkeypatch, owner, name, *, times=1000):
    """Makes the function fail whenever one of its arguments mentions the pod `bad-0`."""
    function, failures = getattr(owner, name), []

    def failing(*arguments, **options):
        if "bad-0" in repr(arguments) and len(failures) < times:
            failures.append(name)
            raise PlantedError
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize(
    ("owner", "name", "stage"),
    [(engine, "job_of", "reading"), (long_searches, "plan", "planning"), (pods, "bind", "binding")],
)
def test_the_job_is_set_aside_and_told_and_other_work_goes_on(supervised, monkeypatch, owner, name, stage):
    async def story(world, rouse):
        plant(monkeypatch, owner, name)
        [bad] = world.submit("bad", cpu=2, priority=9)
        await asyncio.sleep(0.1)
        [good] = world.submit("good", cpu=2)
        await asyncio.sleep(100)
        assert (world.node_of(bad), world.node_of(good), rouse.events) == (None, "node-0", [bad])
        assert (list(rouse.supervisor.errors), rouse.supervisor.rebuilds) == ([stage], 0)
        setattr(owner, name, function)
        world.finish(good)
        await asyncio.sleep(100)
        assert world.node_of(bad)

    function = getattr(owner, name)
    supervised(story)


def test_a_state_that_was_left_half_changed_is_rebuilt(supervised, monkeypatch):
    async def story(world, rouse):
        world.submit("running")
        await asyncio.sleep(1)
        plant(monkeypatch, Reservations, "put", times=1)
        [bad] = world.submit("bad")
        await asyncio.sleep(10)
        assert (rouse.supervisor.rebuilds, world.node_of(bad), rouse.replicas[-1].problem) == (1, "node-0", "")
        assert rouse.replicas[-1].state.nodes.free["cpu"][0] == 0

    supervised(story)


def test_a_job_that_damages_every_state_is_kept_out_of_the_third(supervised, monkeypatch):
    async def story(world, rouse):
        plant(monkeypatch, Reservations, "put")
        world.submit("bad")
        await asyncio.sleep(20)
        [good] = world.submit("good", cpu=2)
        await asyncio.sleep(300)
        assert (rouse.supervisor.rebuilds, world.node_of(good)) == (2, "node-0")

    supervised(story)


def test_a_pod_that_the_reader_fails_on_is_told_and_other_work_goes_on(supervised, monkeypatch):
    async def story(world, rouse):
        plant(monkeypatch, feed, "read_pod")
        [bad], [good] = world.submit("bad"), world.submit("good")
        await asyncio.sleep(10)
        assert (world.node_of(good), rouse.events, rouse.supervisor.rebuilds) == ("node-0", [bad], 0)
        assert rouse.supervisor.errors == {"reading": 1}

    supervised(story)


def test_a_pod_that_damages_every_state_as_it_is_filed_is_left_out_of_the_third(supervised, monkeypatch):
    async def story(world, rouse):
        plant(monkeypatch, adoption, "adopt")
        [bad] = world.submit("bad")
        await asyncio.sleep(20)
        [good] = world.submit("good", cpu=2)
        await asyncio.sleep(300)
        assert (rouse.supervisor.rebuilds, len(rouse.supervisor.left_out), world.node_of(good)) == (2, 1, "node-0")
        world.delete(bad)
        await asyncio.sleep(300)
        assert rouse.supervisor.rebuilds == 2

    supervised(story)


def test_a_replica_whose_task_has_ended_is_replaced(supervised):
    def fail():
        raise PlantedError

    async def story(world, rouse):
        rouse.replicas[0].engine.next_timer = fail
        world.submit("first")
        await asyncio.sleep(1)
        [second] = world.submit("second")
        await asyncio.sleep(60)
        assert (rouse.supervisor.errors, len(rouse.replicas), world.node_of(second)) == ({"running": 1}, 2, "node-0")

    supervised(story)


def test_a_mistake_of_the_operator_still_ends_the_process(supervised):
    def fail():
        raise UserError("the port is taken")

    async def story(world, rouse):
        rouse.replicas[0].engine.next_timer = fail
        world.submit("first")
        await asyncio.sleep(1)
        assert rouse.task.exception().subgroup(UserError)

    supervised(story)
