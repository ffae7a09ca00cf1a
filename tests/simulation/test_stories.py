"""Directed stories, with the default Lease and gang deadline. All times are virtual."""

import asyncio
import math

import pytest

from tests.simulation.store import Store
from tests.simulation.world import NAMESPACES, simulated


async def cluster(world, *cpus, replicas=2):
    for cpu in cpus:
        world.add_node(cpu)
    processes = [world.start() for _ in range(replicas)]
    await world.settle()
    return processes


def until_bound(world, *names):
    return world.until(lambda: all(map(world.node_of, names)))


def spoil_binds(world, name, fault, delay=None, times=1):
    """Returns the list of the pods whose binds are sent."""
    sent = []

    def on_bind(_, binding):
        sent.append(binding["metadata"]["name"])
        return fault if sent[-1] == name and sent.count(name) <= times else None, delay, bool

    world.on_bind = on_bind
    return sent


async def half_bound_gang(world, namespace):
    gang = world.submit("gang", namespace, pods=3, minimum=3)
    world.server.refusals[gang[2]] = math.inf
    await until_bound(world, *gang[:2])
    return gang


async def rivals(world, better_owner, worse_owner):
    """A full node, and two jobs that wait for it."""
    [holder] = world.submit("holder")
    await until_bound(world, holder)
    [worse] = world.submit("worse", world.namespace_of(worse_owner.name), priority=1)
    [better] = world.submit("better", world.namespace_of(better_owner.name), priority=2)
    await asyncio.sleep(5)
    return holder, better, worse


@pytest.mark.parametrize("lag", [0, 0.5, 1.5])
@pytest.mark.parametrize("owner", [0, 1])
@simulated
async def test_freed_room_goes_to_the_best_job_of_any_shard(world, owner, lag):
    processes = await cluster(world, 1)
    holder, better, worse = await rivals(world, processes[owner], processes[1 - owner])
    processes[owner].api.lag["pods"] = lag
    world.finish(holder)
    await world.settle()
    assert world.node_of(better)
    assert not world.node_of(worse)


@pytest.mark.parametrize("more", [0, 5])
@simulated
async def test_a_frozen_owner_delays_others_for_two_seconds_at_most(world, more):
    frozen, other = await cluster(world, 1)
    holder, _, worse = await rivals(world, frozen, other)
    world.submit("more", world.namespace_of(frozen.name), pods=more, priority=2)
    await asyncio.sleep(1)
    frozen.freeze(30)
    world.finish(holder)
    assert await until_bound(world, worse) < 2.1


@pytest.mark.parametrize("redis", [True, False])
@pytest.mark.parametrize(("end", "limit"), [("stop", 1), ("crash", 15)])
@simulated
async def test_handover(world, redis, end, limit):
    world.store = world.store if redis else None
    leader = next(process for process in await cluster(world, 1) if not process.replica.members.standing_by)
    namespace = world.namespace_of(leader.name)
    getattr(leader, end)()
    await asyncio.sleep(0)
    assert await until_bound(world, *world.submit("job", namespace)) < limit


@pytest.mark.slow
@pytest.mark.parametrize("redis", [True, False])
@simulated
async def test_a_rolling_restart_leaves_no_gang_in_part_and_evicts_nothing(world, redis):
    world.store = world.store if redis else None
    world.on_bind = lambda *_: ("late request", 0.3 * world.rng.random(), bool)
    pods = []
    for old in await cluster(world, 40, 40, replicas=3):
        new = world.start()
        await world.until(lambda new=new: not new.replica.problem)
        for namespace in NAMESPACES:
            pods += world.submit(f"gang{len(pods)}", namespace, pods=4, minimum=4)
        await asyncio.sleep(0.1)
        old.stop()
        await world.until(lambda old=old: old not in world.processes)
    assert await until_bound(world, *pods) < 2
    await world.settle()
    assert not world.auditor.evictions


@simulated
async def test_a_join_or_a_leave_moves_only_that_replicas_share(world):
    def owners():
        shards = [f"shard-{number}" for number in range(60)]
        return [[each.name for each in world.processes if each.replica.members.owns(shard)] for shard in shards]

    await cluster(world, 1)
    before, third = owners(), world.start()
    await world.settle()
    assert {tuple(new) for old, new in zip(before, owners(), strict=True) if new != old} == {(third.name,)}
    third.stop()
    await world.settle()
    assert owners() == before


@pytest.mark.parametrize("refusals", [1, 12])
@simulated
async def test_a_gang_whose_bind_fails_for_a_while_is_completed(world, refusals):
    await cluster(world, 3)
    gang = world.submit("gang", pods=3, minimum=3)
    world.server.refusals[gang[1]] = refusals
    await until_bound(world, gang[0])
    world.submit("rival", priority=9)
    await until_bound(world, *gang)
    assert not world.auditor.evictions


@pytest.mark.parametrize("then", ["nothing", "owner crashes", "all crash", "shard moves"])
@simulated
async def test_a_gang_whose_bind_fails_for_good_is_evicted_whole(world, then):
    owner, other = await cluster(world, 3)
    namespace = world.namespace_of(owner.name)
    gang = await half_bound_gang(world, namespace)
    for process in {"owner crashes": [owner], "all crash": [owner, other]}.get(then, ()):
        process.crash()
        world.start()
    while then == "shard moves" and owner.replica.members.owns(namespace):
        world.start()
        await asyncio.sleep(0.3)
    await until_bound(world, *world.submit("next", cpu=3))
    await world.settle()
    assert sorted(world.auditor.evictions) == gang[:2]


@simulated
async def test_a_gang_that_lost_a_member_before_its_bind_is_evicted_though_its_new_owner_never_saw_that(world):
    [witness] = await cluster(world, 3, replicas=1)
    namespace = world.namespace_of("replica-1")
    gang = await half_bound_gang(world, namespace)
    world.delete(gang[2])
    world.start()
    await world.settle()
    assert not witness.replica.members.owns(namespace)
    assert sorted(world.auditor.evictions) == gang[:2]


@pytest.mark.slow
@simulated
async def test_a_rollback_that_is_cut_short_is_finished_by_a_new_replica(world):
    [first] = await cluster(world, 3, replicas=1)
    await half_bound_gang(world, NAMESPACES[0])
    first.api.trouble = 0.7
    await world.until(lambda: world.auditor.evictions, within=1000, step=0.001)
    first.crash()
    world.start()
    await world.settle()
    assert not world.auditor.running()


@simulated
async def test_a_member_that_is_claimed_again_stays_in_the_ring(world):
    await cluster(world, 2)
    again, refused = world.submit("gang", pods=2, minimum=2)
    world.server.refusals[refused] = math.inf
    sent = spoil_binds(world, again, "late request", delay=0.05)
    await world.until(lambda: sent)
    world.touch(again)
    await until_bound(world, again)
    await world.settle()
    assert world.auditor.evictions == [again]


@simulated
async def test_a_gang_that_starts_and_loses_a_member_while_the_watch_is_down_is_not_evicted(world):
    [process] = await cluster(world, 2, replicas=1)
    gang = world.submit("gang", pods=2, minimum=2)
    await world.until(lambda: process.replica.state.reservations.assumed, step=0.001)
    process.api.lag["pods"] = 5
    await until_bound(world, *gang)
    world.delete(gang[0])
    process.api.break_watches("pods")
    world.server.watches.compact()
    await asyncio.sleep(100)
    assert world.node_of(gang[1])


@pytest.mark.parametrize("fault", ["lost reply", "twice", "abandoned"])
@simulated
async def test_a_gang_whose_reply_is_lost_is_bound_once(world, fault):
    await cluster(world, 2, 2)
    gang = world.submit("gang", pods=3, minimum=3)
    spoil_binds(world, gang[1], fault, delay=2)
    await world.settle()
    assert sorted(name for _, name, _ in world.auditor.binds) == gang
    assert not world.auditor.evictions


@pytest.mark.parametrize("loss", ["delete", "finish"])
@pytest.mark.parametrize("restart", [False, True])
@simulated
async def test_a_running_gang_that_loses_a_member_is_not_evicted(world, loss, restart):
    processes = await cluster(world, 3)
    gang = world.submit("gang", pods=3, minimum=3)
    await world.settle()
    getattr(world, loss)(gang[1])
    for process in processes if restart else ():
        process.crash()
        world.start()
    await asyncio.sleep(100)
    assert len(world.auditor.running()) == 2
    assert not world.auditor.evictions


@simulated
async def test_capacity_freed_during_an_attempt_is_used(world):
    [process] = await cluster(world, 3, replicas=1)
    [holder] = world.submit("holder", cpu=2)
    await world.settle()
    [large] = world.submit("large", cpu=2, priority=1)
    world.submit("small")
    # The batch that parks the large job is still on its way to the ledger.
    await world.until(lambda: process.replica.state.reservations.assumed, step=0.0001)
    process.api.lag["pods"] = -0.001
    world.finish(holder)
    assert await until_bound(world, large) < 0.1


@simulated
async def test_a_delete_missed_during_a_relist_frees_its_room(world):
    [process] = await cluster(world, 1, replicas=1)
    holder, waiter = world.submit("job", pods=2)
    await world.settle()
    process.api.break_watches("pods")
    world.delete(holder)
    world.server.watches.compact()
    await until_bound(world, waiter)
    assert process.replica.feed.informers[0].lists == 2


@simulated
async def test_a_replica_on_another_ledger_is_not_ready_and_says_why(world):
    [first] = await cluster(world, 6, replicas=1)
    stray = world.start(Store("elsewhere"))
    await asyncio.sleep(30)
    await until_bound(world, *(world.submit(f"job-{namespace}", namespace)[0] for namespace in NAMESPACES))
    assert stray.replica.problem == f"waiting for {first.name} to join the ledger; all replicas must use the same Redis"
    assert not first.replica.problem


@simulated
async def test_active_replicas_on_two_ledgers_admit_nothing_until_one_goes(world):
    [first] = await cluster(world, 6, replicas=1)
    stray = world.start(Store("elsewhere"))
    first.freeze(15)
    await asyncio.sleep(20)
    pods = [world.submit(f"job-{namespace}", namespace)[0] for namespace in NAMESPACES]
    await asyncio.sleep(30)
    assert not world.auditor.binds
    assert all("must use the same Redis" in process.replica.problem for process in (first, stray))
    stray.stop()
    await until_bound(world, *pods)


@simulated
async def test_a_replica_that_stops_during_a_new_epoch_takes_no_claim_with_it(world):
    leaving, other = await cluster(world, 1)
    holder, late = world.submit("job", world.namespace_of(leaving.name), pods=2)
    await asyncio.sleep(1)  # Once it has been told why it waits, no status write will fence its bind by chance.
    world.finish(holder)
    spoil_binds(world, late, "abandoned", delay=9, times=math.inf)
    other.ledger.cut_until = world.loop.now + 1.5
    await world.until(lambda: leaving.replica.state.reservations.assumed)
    await asyncio.sleep(0.1)
    world.store.flush()
    await world.until(lambda: not leaving.replica.state.reservations.assumed, step=0.0005)
    leaving.ledger.cut_until = world.loop.now + 4.5
    leaving.stop()
    world.submit("rival", priority=9)
    await asyncio.sleep(20)
    await world.settle()
    assert len(world.auditor.binds) == 2


@simulated
async def test_a_replica_that_falls_behind_the_trimming_lists_again(world):
    behind, other = await cluster(world, 40)
    behind.ledger.cut_until = world.loop.now + 3
    for number in range(30):
        await until_bound(world, *world.submit(f"job{number}", world.namespace_of(other.name)))
    await world.until(lambda: behind.replica.sync.gaps)
    await world.settle()
    assert behind.replica.feed.informers[0].lists == 2
