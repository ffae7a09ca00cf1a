"""On random clusters and queue trees every waiting job gets an answer, and asking changes nothing."""

import orjson
import pytest

from controlplane.insight.why import explain
from controlplane.planning.policy import Policy
from tests.properties.generator import Generator
from tests.properties.seeds import each_seed
from tests.properties.snapshot import snapshot
from tests.properties.tenants import LEAVES, Tenants
from tests.support.bench import Bench
from tests.support.bench_queues import queue_policy
from tests.support.why_cases import own_quota, per_user

SEEDS = [*range(12), 50, 116]
"""With few waiting, 50 has a job that gets its place as another turns out never to fit. Under limits, 116 has two
elastic gangs that could evict each other in turn."""


def contents(state):
    return snapshot(state), {key: (each.queue, dict(each.taken)) for key, each in state.queues.accounts.items()}


def ask_of_all(bench):
    state, backlog = bench.state, bench.engine.backlog
    before = contents(state)
    for scratch in (False, True):
        for eq_class in {backlog.class_of(job.key) for job in backlog.waiting()}:
            answer = explain(state, backlog, Policy(), eq_class.head()[1].key, scratch=scratch, seconds=60)
            assert orjson.loads(orjson.dumps(answer))["changes"], answer
            assert all(each["needed"] > each["available"] >= 0 for each in answer["shortfall"])
            assert contents(state) == before
        changes = state.journal.take()
        assert scratch or not (changes.rows or changes.signals or changes.jobs)


def on_a_cluster(seed):
    generator = Generator(seed)
    bench = Bench(generator.cluster())
    for _ in range(30):
        generator.event(bench)
    bench.run()
    ask_of_all(bench)


def ask_after_events(tenants):
    for _ in range(25):
        tenants.event()
        tenants.settle()
    ask_of_all(tenants.bench)


def in_queues(seed):
    ask_after_events(Tenants(seed))


def under_limits(seed):
    tenants = Tenants(seed, ("volcano", "kueue")[seed % 2])
    rng, kind = tenants.rng, ("Queue", "ClusterQueue")[seed % 2]
    limits = [per_user(rng.randint(0, 6), f"{kind}/{name}") for name in LEAVES] + [own_quota(rng.randint(2, 12))]
    tenants.bench.apply(rng.sample(limits, 2))
    ask_after_events(tenants)


def with_few_waiting(seed):
    tenants = Tenants(seed, ("volcano", "kueue")[seed % 2])
    rng, kind = tenants.rng, ("Queue", "ClusterQueue")[seed % 2]
    for name in LEAVES:
        limits = {"max": {"cpu": rng.randint(1, 8)}, "maxWaiting": rng.randint(1, 2)}
        tenants.bench.apply(queue_policy(f"{kind}/{name}", name, perUser=limits))
    ask_after_events(tenants)


@pytest.mark.parametrize("check", [on_a_cluster, in_queues, under_limits, with_few_waiting])
def test_every_waiting_job_gets_an_answer_and_the_state_stays_as_it_was(check):
    each_seed(SEEDS, check)
