"""Seeded random clusters under random events, against a second implementation of the rules."""

import pytest

from cache.model.decision import Plan
from cache.model.search import Limits, SearchBudget
from cache.state.cache import ClusterCache
from cache.state.job_builder import job_of
from controlplane.planning.order import FairOrder
from controlplane.planning.plan import plan
from controlplane.planning.policy import Policy
from tests.properties.generator import NODES, Generator
from tests.properties.oracle import Oracle, Placed, gang_of, name
from tests.properties.seeds import batches, each_seed
from tests.properties.snapshot import leftovers, snapshot
from tests.support.bench import Bench, show
from tests.support.bench_objects import VOLCANO, group, members

ROUNDS = 25


def placed(bench, claim):
    return Placed(bench.get(f"{claim.namespace}/{claim.name}"), claim.node, dict(claim.volumes))


def oracle_of(bench):
    return Oracle(bench.objects, [placed(bench, claim) for claim in bench.state.reservations.assumed.values()])


def without_cache(state, placement):
    """What trying every waiting job in rank order would start next. Jobs of equal rank may go in either order."""
    keys = {state.gangs.job_key(pod): None for pod in state.pods.values() if state.waits(pod)}
    best, starts, rank = None, [], FairOrder(state).rank
    for job in sorted((job_of(state, key) for key in keys), key=rank):
        if best not in (None, rank(job)):
            break
        if isinstance(decision := plan(state, job, Policy(placement)), Plan):
            best = rank(job)
            starts.append([(each.pod.uid, each.node, each.volumes) for each in decision.assignments])
    return starts or [[]]


def check_start(bench, oracle, claims):
    for claim in claims:
        each = placed(bench, claim)
        assert each.pod in oracle.waiting()
        assert oracle.broken_rule(each.pod, oracle.nodes[each.node]) is None
        assert each.volumes == oracle.volume_choices(each.pod, oracle.nodes[each.node])
        oracle.placed.append(each)
    for gang in {gang_of(placed(bench, claim).pod) for claim in claims} - {None}:
        assert oracle.has_quorum(gang)


def checked_round(bench, placement):
    bench.release(*bench.state.reservations.outdated.values())
    while True:
        bench.engine.absorb(bench.now)
        oracle, expected = oracle_of(bench), without_cache(bench.state, placement)
        was_kept = bool(bench.state.reservations.backfill)  # For a broken gang, which the step may end or move.
        while (claims := bench.engine.step(bench.now)) is not None and not any(claim.node for claim in claims):
            bench.bind(*claims)  # A group without pods is queued.
            assert not bench.engine.tallies.errors
        assert was_kept or [(claim.uid, claim.node, claim.volumes) for claim in claims or ()] in expected
        if not claims:
            break
        check_start(bench, oracle, claims)
    lone = [pod for pod in oracle.waiting() if not gang_of(pod)]
    kept = {
        on
        for key, each in bench.state.reservations.backfill.items()
        if key in bench.state.repairs.broken_gangs
        for on in each.by_node
    }
    others = {at: node for at, node in oracle.nodes.items() if at not in kept}
    assert not [(name(pod), at) for pod in lone for at, node in others.items() if not oracle.broken_rule(pod, node)]


def settle_some_claims(bench, rng):
    for claim in list(bench.state.reservations.assumed.values()):
        needed = [("PersistentVolumeClaim", choice.claim) for choice in claim.volumes]
        needed += [("PersistentVolume", choice.volume) for choice in claim.volumes if choice.volume]
        fate = rng.random()
        if fate < 0.1 or not all(key in bench.objects for key in needed):
            bench.release(claim)
        elif fate < 0.7:
            bench.bind(claim)


def check_against_a_rebuilt_state(bench, rng, placement):
    before, rebuilt = snapshot(bench.state), ClusterCache()
    for obj in rng.sample(list(bench.objects.values()), len(bench.objects)):
        show(rebuilt, obj)
    for claim in bench.state.reservations.assumed.values():
        rebuilt.reservations.put(claim)
    assert before == snapshot(rebuilt)
    bench.engine.absorb(bench.now)
    without_cache(bench.state, placement)
    assert snapshot(bench.state) == before
    changes = bench.state.journal.take()
    assert not (changes.rows or changes.signals or changes.jobs)


def live_through(seed):
    generator = Generator(seed)
    rng = generator.rng
    placement = rng.choice(["binpack", "spread"])
    bench = Bench(generator.cluster(), placement=placement)
    for number in range(ROUNDS):
        for _ in range(rng.choice([1, 1, 2, 5])):
            generator.event(bench)
        if number % 6 == 5:
            check_against_a_rebuilt_state(bench, rng, placement)
        checked_round(bench, placement)
        settle_some_claims(bench, rng)
    # One pod at a time, so that no other event can stand in for a wake that is missing.
    while running := [pod for pod in bench.all("Pod") if "nodeName" in pod["spec"]]:
        checked_round(bench.delete(name(rng.choice(running))), placement)
        settle_some_claims(bench, rng)
    for kind, key in rng.sample(list(bench.objects), len(bench.objects)):
        bench.delete(key, kind=kind)
    bench.run()
    bench.engine.backlog.take_news(), bench.engine.take_changed_gangs(), bench.state.queues.take_touched()
    assert leftovers(bench.engine) == []


def random_gang(seed):
    generator = Generator(seed)
    rng = generator.rng
    sizes = dict(
        zip("abc", rng.choice([(3,), (4,), (1, 1), (2, 1), (2, 2), (1, 3), (1, 1, 1), (2, 1, 1)]), strict=False)
    )
    pods = [pod for role, size in sizes.items() for pod in members("g", role, size, **generator.parts())]
    minimum = len(pods) - rng.choice([0, 0, 1])
    return Bench(
        generator.cluster(),
        [generator.pod(on=rng.choice(NODES)) for _ in range(rng.randint(0, 2))],
        group("g", minimum, minTaskMember={rng.choice(list(sizes)): 1}),
        rng.sample(pods, len(pods)),
        placement=rng.choice(["binpack", "spread"]),
    )


def place_a_gang(seed):
    bench = random_gang(seed)
    oracle = oracle_of(bench)
    fits, claims = oracle.gang_fits((VOLCANO, "ns/g")), [claim for claim in bench.decide() if claim.node]
    assert (bool(claims), bench.engine.tallies.errors) == (fits, 0)
    check_start(bench, oracle, claims)


@pytest.mark.parametrize("seeds", list(batches()))
def test_the_cache_changes_no_decision_and_the_oracle_agrees(seeds):
    each_seed(seeds, live_through)


@pytest.mark.parametrize("seeds", list(batches()))
def test_a_small_gang_starts_exactly_when_brute_force_finds_a_fit(seeds):
    each_seed(range(seeds.start * 4, seeds.stop * 4), place_a_gang)


def place_a_gang_under_tight_limits(seed):
    """Returns whether it took a longer search."""
    bench = random_gang(seed)
    oracle = oracle_of(bench)
    fits = oracle.gang_fits((VOLCANO, "ns/g"))
    for _ in range(2):
        if claims := [claim for claim in bench.decide() if claim.node]:
            assert fits
            check_start(bench, oracle, claims)
            return bench.engine.searches.rounds > 0
        assert not fits or bench.why("g-a-0").limits_reached
        bench.search_on()
    return False


def test_a_gang_that_fits_is_never_told_otherwise_and_longer_searches_start_it(monkeypatch):
    monkeypatch.setattr(SearchBudget, "USUAL", Limits(packing_states=0, reorderings=0, domains=0, backtracking_steps=1))
    started = []
    each_seed(range(400), lambda seed: started.append(place_a_gang_under_tight_limits(seed)))
    assert any(started)
