"""On small random clusters, a pod starts exactly when trying every combination finds devices for it."""

import os
from itertools import combinations, product
from random import Random

import pytest

from tests.support import bench_devices as d
from tests.support.bench_objects import node, pod, taint

SEEDS = int(os.environ.get("PROPERTY_SEEDS", "200"))
NODES, COUNTER, MEMORY = ("a", "b"), 4, 4
TESTS = {
    None: lambda card: True,
    **{f'device.attributes["{d.DRIVER}"].kind == {n}': lambda card, n=n: card["kind"] == n for n in (0, 1)},
}


def random_card(rng, pool, index):
    flags = {"shareable": rng.random() < 0.25, "tainted": rng.random() < 0.1, "draws": rng.choice([0, 0, 1, 2, 3])}
    return {"pool": pool, "name": f"d{index}", "kind": rng.randrange(2), "numa": rng.choice([0, 0, 1, 2, None])} | flags


def slice_of(pool, cards):
    def spelt(card):
        counters = [{"counterSet": "s", "counters": {"c": {"value": str(card["draws"])}}}] if card["draws"] else []
        fields = {"allowMultipleAllocations": card["shareable"], "taints": [taint()] * card["tainted"]}
        attributes = {key: card[key] for key in ("kind", "numa") if card[key] is not None}
        return d.device(card["name"], MEMORY, fields | {"consumesCounters": counters}, **attributes)

    sets = [{"name": "s", "counters": {"c": {"value": str(COUNTER)}}}]
    listed = [spelt(card) for card in cards if card["pool"] == pool]
    return d.published(pool if pool in NODES else None, *listed, sharedCounters=sets, allNodes=pool not in NODES)


def random_claim(rng, name):
    def option(**more):
        more |= {"tolerations": [{"operator": "Exists"}]} if rng.random() < 0.3 else {}
        more |= {"capacity": {"requests": {"memory": str(rng.randint(1, 3))}}} if rng.random() < 0.6 else {}
        return d.option(rng.choice([1, 1, 1, 1, 2, 2, None]), rng.choice([None, *TESTS]), **more)

    requests = [
        d.first_of(option(), option(), name=f"r{i}")
        if rng.random() < 0.3
        else {"name": f"r{i}", "exactly": option(adminAccess=rng.random() < 0.1)}
        for i in range(rng.randint(1, 2))
    ]
    names = [*(each["name"] for each in requests), *(name for each in requests for name in options_of(each))]
    constraints = [
        {kind: f"{d.DRIVER}/numa", "requests": rng.sample(names, rng.randint(0, 2))}
        for kind in ("matchAttribute", "distinctAttribute")
        if rng.random() < 0.25
    ]
    return d.resource_claim(name, *requests, constraints=constraints)


def options_of(request):
    if "exactly" in request:
        return {request["name"]: request["exactly"]}
    return {f"{request['name']}/{each['name']}": each for each in request["firstAvailable"]}


def ways(request, cards):
    """Each is a list of (request, option, card)."""
    for name, option in options_of(request).items():
        test = TESTS[option["selectors"][0]["cel"]["expression"] if option["selectors"] else None]
        matching = [card for card in cards if test(card)]
        for chosen in combinations(matching, option.get("count", len(matching))):
            if chosen and ("tolerations" in option or not any(card["tainted"] for card in chosen)):
                yield [(name, option, card) for card in chosen]


def claim_ways(claim, cards):
    devices = claim["spec"]["devices"]
    for parts in product(*(list(ways(request, cards)) for request in devices["requests"])):
        picks = [pick for part in parts for pick in part]
        whole = [id(card) for *_, card in picks if not card["shareable"]]
        if len(set(whole)) == len(whole) and all(obeys(picks, each) for each in devices["constraints"]):
            yield picks


def obeys(picks, constraint):
    named = set(constraint["requests"])
    values = [card["numa"] for name, _, card in picks if not named or named & {name, name.partition("/")[0]}]
    return None not in values and len(set(values)) == (
        min(1, len(values)) if "matchAttribute" in constraint else len(values)
    )


def within_limits(picks):
    memory, draws = {}, {}
    for _, option, card in picks:
        if not option.get("adminAccess"):
            key, asked = (card["pool"], card["name"]), option.get("capacity", {}).get("requests", {}).get("memory")
            memory[key] = memory.get(key, 0) + (int(asked) if asked and card["shareable"] else MEMORY)
            draws.setdefault(card["pool"], {})[key] = card["draws"]
    return max(memory.values(), default=0) <= MEMORY and all(sum(each.values()) <= COUNTER for each in draws.values())


def solutions(claims, cards, on, taken):
    reached = [card for card in cards if card["pool"] in (on, "fabric")]
    for parts in product(*(list(claim_ways(claim, reached)) for claim in claims)):
        if within_limits([*taken, *(pick for part in parts for pick in part)]):
            yield parts


@pytest.mark.parametrize("batch", range(4))
def test_the_allocator_agrees_with_brute_force(batch):
    outcomes = {started for seed in range(batch, SEEDS, 4) for started in story(seed)}
    assert outcomes == {True, False}


def story(seed):
    rng = Random(seed)
    sizes = {"a": rng.randint(2, 5), "b": rng.randint(0, 4), "fabric": rng.randint(0, 1)}
    cards = [random_card(rng, pool, index) for pool, size in sizes.items() for index in range(size)]
    bench, running = d.DeviceBench(map(node, NODES), [slice_of(pool, cards) for pool in sizes]), {}
    for name in "pqrstu":
        if running and rng.random() < 0.3:
            bench.delete(gone := rng.choice(list(running)))
            del running[gone]
        taken = [pick for parts in running.values() for part in parts for pick in part]
        claims = [random_claim(rng, f"{name}{i}") for i in range(rng.choice([1, 1, 2]))]
        names = [claim["metadata"]["name"] for claim in claims]
        on = bench.apply(claims, pod(name, 0, **d.naming(*names))).run().get(name)
        if on:
            given = [sorted((r["request"], r["pool"], r["device"]) for r in bench.results(each)) for each in names]
            valid = [
                parts
                for parts in solutions(claims, cards, on, taken)
                if given == [sorted((n, card["pool"], card["name"]) for n, _, card in part) for part in parts]
            ]
            assert valid, f"seed {seed}: {name} was given {given}"
            running[name] = valid[0]
        else:
            assert not any(any(solutions(claims, cards, each, taken)) for each in NODES), f"seed {seed}: {name} fits"
            bench.delete(name)
        yield bool(on)
