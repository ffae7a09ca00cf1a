"""Redis goes away and comes back, with the default Lease. All times are virtual."""

import asyncio
import math

import pytest

from tests.simulation.test_stories import cluster, half_bound_gang, spoil_binds, until_bound
from tests.simulation.world import NAMESPACES, simulated

THREE_LEASES = 30


def break_redis(world, how="gone"):
    world.store.full = how == "full"
    for process in world.processes:
        process.ledger.cut_until = math.inf if how == "gone" else 0
        process.ledger.hangs_until = world.loop.now + 60 if how == "hangs" else 0


def mend_redis(world):
    world.store.full = False
    for process in world.processes:
        process.ledger.cut_until = process.ledger.hangs_until = 0


def leaders(world):
    return [each for each in world.processes if each.replica.members.fallen_back and each.replica.cycle.open]


def on_redis(world):
    replicas = [process.replica for process in world.processes]
    return all(
        each.cycle.open and not each.members.fallen_back and len(each.members.owners) == len(replicas)
        for each in replicas
    )


async def leader(world):
    await world.until(lambda: leaders(world), within=THREE_LEASES)
    [found] = leaders(world)
    return found


def require_readiness(world):
    """From now on, a replica that is not ready fails the test."""
    for process in world.processes:
        if problem := process.replica.problem:
            world.auditor.violations.append(f"not ready: {process.name}: {problem}")
    world.loop.after(0.02, require_readiness, world)


@pytest.mark.parametrize("how", ["gone", "full", "hangs"])
@simulated
async def test_one_leader_schedules_while_redis_is_away_and_all_stay_ready(world, how):
    processes = await cluster(world, 12, replicas=3)
    require_readiness(world)
    break_redis(world, how)
    pods = [world.submit(f"during-{namespace}", namespace)[0] for namespace in NAMESPACES]
    assert await until_bound(world, *pods) < (20 if how == "hangs" else 15)
    await asyncio.sleep(THREE_LEASES + 5)
    assert len(leaders(world)) == 1
    assert not any(process.replica.ledger_up for process in processes)

    mend_redis(world)
    assert await world.until(lambda: on_redis(world)) < 15
    assert all(process.replica.ledger_up for process in processes)
    assert await until_bound(world, *(world.submit(f"after-{each}", each)[0] for each in NAMESPACES)) < 1


@simulated
async def test_replicas_that_start_without_redis_schedule_and_a_later_one_disturbs_nobody(world):
    world.add_node(2)
    world.start(), world.start()
    break_redis(world)
    await world.until(lambda: not any(process.replica.problem for process in world.processes), within=6)
    assert await until_bound(world, *world.submit("first")) < 15
    first = await leader(world)
    term = first.replica.members.term
    later = world.start()
    await asyncio.sleep(20)
    assert (leaders(world), first.replica.members.term) == ([first], term)
    assert later.replica.members.standing_by
    assert not later.replica.problem


@simulated
async def test_a_replica_that_alone_loses_redis_stands_by_and_its_peer_goes_on(world):
    lost, other = await cluster(world, 6)
    require_readiness(world)
    epoch = other.replica.sync.head.epoch
    lost.ledger.cut_until = world.loop.now + 60
    assert await until_bound(world, *world.submit("job", world.namespace_of(lost.name))) < 15
    await asyncio.sleep(40)
    assert lost.replica.members.standing_by
    await world.until(lambda: on_redis(world))
    assert lost.replica.sync.head.epoch == epoch


@pytest.mark.parametrize(("end", "limit"), [("stop", 1), ("crash", 12)])
@simulated
async def test_a_standby_succeeds_the_leader(world, end, limit):
    await cluster(world, 1)
    break_redis(world)
    getattr(await leader(world), end)()
    await asyncio.sleep(0)
    assert await until_bound(world, *world.submit("job")) < limit


@pytest.mark.parametrize(("up", "down"), [(0.1, 2), (1, 4), (4, 1), (7, 7)])
@simulated
async def test_work_starts_while_redis_flaps(world, up, down):
    async def flap():
        while True:
            break_redis(world)
            await asyncio.sleep(down)
            world.store.fail_over(behind=10**9)
            mend_redis(world)
            await asyncio.sleep(up)

    await cluster(world, 20)
    require_readiness(world)
    flapping = asyncio.create_task(flap())
    for number in range(8):
        await asyncio.sleep(5)
        assert await until_bound(world, *world.submit(f"gang{number}", pods=2, minimum=2)) < THREE_LEASES
    flapping.cancel()
    assert not world.auditor.evictions


@pytest.mark.parametrize("end", ["return", "stop", "crash"])
@simulated
async def test_a_claim_left_in_redis_is_void_once_a_leader_has_given_its_room_away(world, end):
    author, other = await cluster(world, 1)
    holder, stale = world.submit("job", world.namespace_of(author.name), pods=2)
    await asyncio.sleep(1)  # Once it has been told why it waits, no status write will fence its claim by chance.
    other.ledger.cut_until = math.inf
    world.store.on_append = lambda *_: world.loop.after(0, author.crash)
    await asyncio.sleep(1.1)
    world.finish(holder)
    await world.until(lambda: author not in world.processes)
    world.store.on_append = lambda *_: None
    await until_bound(world, *world.submit("rival", priority=9))
    assert leaders(world) == [other]

    if end == "return":
        mend_redis(world)
    else:
        getattr(other, end)()
        await world.until(lambda: not world.processes)
        world.start()
    await world.until(lambda: on_redis(world))
    await world.settle()
    assert not world.node_of(stale)


@simulated
async def test_a_leader_takes_its_open_claims_back_to_redis(world):
    await cluster(world, 1)
    break_redis(world)
    replica = (await leader(world)).replica
    spoil_binds(world, "slow-0", "late request", delay=14, times=math.inf)
    [slow] = world.submit("slow")
    await asyncio.sleep(0.1)
    mend_redis(world)
    for namespace in NAMESPACES:
        world.submit(f"rival-{namespace}", namespace, priority=9)
    await world.until(lambda: replica.cycle.open and not replica.members.fallen_back)
    assert not world.node_of(slow)
    await until_bound(world, slow)
    await world.settle()


@pytest.mark.parametrize("refusals_end", [True, False])
@simulated
async def test_a_gang_that_is_bound_in_part_when_redis_goes_is_completed_or_evicted_whole(world, refusals_end):
    await cluster(world, 3)
    gang = await half_bound_gang(world, NAMESPACES[0])
    break_redis(world)
    await leader(world)
    if refusals_end:
        world.server.refusals.clear()
    await world.until(lambda: len(world.auditor.running()) == 3 * refusals_end, within=120)
    assert sorted(world.auditor.evictions) == ([] if refusals_end else gang[:2])


@pytest.mark.parametrize("to_redis", [True, False])
@simulated
async def test_redis_can_be_added_or_removed_by_a_rolling_update(world, to_redis):
    redis = world.store
    world.store = None if to_redis else redis
    olds = await cluster(world, 4)
    world.store = redis if to_redis else None
    for old in olds:
        new = world.start()
        await world.until(lambda new=new: not new.replica.problem, within=4)
        old.stop()
        assert await until_bound(world, *world.submit(old.name)) < 2
    await asyncio.sleep(10)
    assert on_redis(world) if to_redis else sum(each.replica.cycle.open for each in world.processes) == 1
