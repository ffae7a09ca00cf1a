"""Random changes in nested transactions, on random clusters and queue trees. Undoing them restores every index."""

from enum import Enum
from random import Random

import numpy as np
import pytest

from cache.model.queue import Stop, unflavored
from cache.state.footprint import Footprint
from cache.state.transaction import Transaction
from tests.properties.generator import Generator
from tests.properties.seeds import batches, each_seed
from tests.properties.snapshot import snapshot
from tests.properties.tenants import Tenants
from tests.support.bench import Bench

# Caches that are rebuilt on demand, and counters that tell them when. Everything else is compared.
_DERIVED = {
    *("traits", "charged", "capacity_version", "_capacity_version", "version", "_totals", "_spare_rows", "_lendable"),
    *(
        "_touched",
        "_stale_nodes",
        "_shelves",
        "_stamps",
        "_by_row",
        "recent",
        "topology",
        "fragments",
        "parent",
        "root",
    ),
}


def contents(thing, path=()):
    """Every value that can be reached, by its path. Zeroes and empty rows are left out, since tables only grow."""
    if isinstance(thing, np.ndarray):
        thing = thing.tolist()
    if type(thing).__module__.startswith("cache.state") and not isinstance(thing, tuple | Enum):
        names = getattr(thing, "__slots__", None) or vars(thing)
        parts = {name: getattr(thing, name) for name in names if name not in _DERIVED and name != "__weakref__"}
    elif isinstance(thing, dict | list):
        parts = thing if isinstance(thing, dict) else dict(enumerate(thing))
    else:
        is_data = not callable(thing) and isinstance(thing, int | float | str | tuple | set | frozenset | Enum)
        return {path: set(thing) if isinstance(thing, set) else thing} if is_data and thing else {}
    if any(thing is each for each in _OPEN):
        return {}
    _OPEN.append(thing)
    found = {key: value for name, part in parts.items() for key, value in contents(part, (*path, name)).items()}
    _OPEN.pop()
    return found


_OPEN = []


def state_of(state):
    return snapshot(state), contents(state)


def change(rng, state, transaction, evicted, lifted):
    pods, rows = list(state.pods.values()), [row for name, row in state.nodes.rows.items() if state.nodes.get(name)]
    queues, running = list(state.queues.setup.queues.values()), sorted({*state.footprints, *state.queues.charges})
    holds = [hold for hold in state.reservations.by_job.values() if hold not in lifted]
    pod = rng.choice(pods) if pods else None
    match rng.randrange(7):
        case 0 if pod and rows:
            transaction.charge_node(Footprint(rng.choice(rows), pod.shape.requests, pod.shape, pod.matches), 2)
        case 1 if pod and queues:
            transaction.charge_quota(rng.choice(queues).id, unflavored(pod.shape.requests), 2)
        case 2 if free := [uid for uid in running if uid not in evicted]:
            evicted.append(rng.choice(free))
            transaction.evict(evicted[-1], nodes=rng.random() < 0.8)
        case 3 if own := [uid for uid in evicted if uid in transaction._evicted]:
            evicted.remove(uid := rng.choice(own))
            transaction.restore(uid)
        case 4 if holds:
            lifted.append(rng.choice(holds))
            transaction.lift(lifted[-1:], nodes=rng.random() < 0.5)
        case 5 if rows:
            node = state.nodes.traits.nodes[rng.choice(rows)]
            transaction.override_node(node._replace(name=rng.choice([node.name, "added"]), taints=()))
        case 6 if queues:
            queue = rng.choice(queues)
            transaction.override_queues({queue.id: queue._replace(stop=Stop.HOLD, quotas=queue.quotas[1:])})


def try_out(rng, state, evicted=(), lifted=(), depth=0):
    before, evicted, lifted = state_of(state), list(evicted), list(lifted)
    with pytest.raises(ZeroDivisionError), Transaction(state) as transaction:
        for _ in range(4):
            change(rng, state, transaction, evicted, lifted)
        checkpoint, midway, further = transaction.checkpoint(), state_of(state), (list(evicted), list(lifted))
        for _ in range(6):
            change(rng, state, transaction, *further)
        if depth == 0:
            try_out(rng, state, *further, depth=1)
        transaction.rollback(checkpoint)
        assert state_of(state) == midway
        change(rng, state, transaction, evicted, lifted)
        raise ZeroDivisionError
    assert state_of(state) == before


def on_a_random_cluster(seed):
    generator = Generator(seed)
    bench = Bench(generator.cluster())
    for _ in range(25):
        generator.event(bench)
    bench.run()
    try_out(generator.rng, bench.state)


def in_a_random_queue_tree(seed):
    tenants = Tenants(seed)
    for _ in range(12):
        tenants.event()
        tenants.bench.wait(300).run()
    tenants.submit()
    tenants.bench.decide()
    try_out(Random(seed), tenants.bench.state)


def in_a_scheduling_cycle(seed):
    """The cycle's transaction is rolled back when a peer has appended first."""
    tenants = Tenants(seed)
    bench = tenants.bench
    for _ in range(12):
        tenants.event()
        bench.wait(300).engine.absorb(bench.now)
        before = charges_of(bench.state)
        while bench.engine.step(bench.now) is not None:
            pass
        after, (reserved, released) = charges_of(bench.state), bench.engine.transaction.changes()
        bench.engine.transaction.rollback()
        assert charges_of(bench.state) == before
        for each in released:
            bench.state.reservations.remove(each)
        for each in reserved:
            bench.state.reservations.put(each)
        assert charges_of(bench.state) == after
        bench.bind(*(each for each in reserved if each.is_assumed)).run()


def charges_of(state):
    store, accounts = state.reservations, state.queues.accounts
    indexes = store.assumed, store.by_job, store.backfill, store.by_victim, store.on_node, state.footprints
    used = {queue: contents(account) for queue, account in accounts.items()}
    return snapshot(state), [contents(each) for each in indexes], used


@pytest.mark.parametrize("seeds", list(batches()))
def test_a_cycle_is_rolled_back_whole_and_its_ledger_entry_does_it_again(seeds):
    each_seed(seeds, in_a_scheduling_cycle)


@pytest.mark.parametrize("check", [on_a_random_cluster, in_a_random_queue_tree])
@pytest.mark.parametrize("seeds", list(batches()))
def test_discarding_a_transaction_restores_every_index_and_wakes_nobody(seeds, check):
    each_seed(seeds, check)
