"""On small random networks a gang starts exactly when brute force finds a place for it, and only in such a place."""

from collections import Counter
from itertools import product
from random import Random
from typing import NamedTuple

import pytest

from cache.state.job_builder import job_of
from controlplane.planning.place import place_least
from tests.properties.seeds import batches, each_seed
from tests.support.bench import Bench
from tests.support.bench_network import SOFT, apart, exactly, hard, hypernode, member, subgroups
from tests.support.bench_objects import group, node, pod

_GONE = "no node"


class Member(NamedTuple):
    cpu: int
    gpu: int
    role: str
    part: str
    port: bool
    on: str | None


class Case:
    def __init__(self, rng):
        self.nodes = {f"n{i}": (rng.choice((2, 3, 4, 6)), rng.choice((0, 1, 2, 2))) for i in range(rng.randint(3, 5))}
        names = list(self.nodes)
        # Tiers need not nest, and a node may be in no domain.
        self.tiers = {1: {name: rng.choice((0, 1, 1, 2, 2, 3)) for name in names}}
        nested = {name: (rack + 1) // 2 for name, rack in self.tiers[1].items()}
        self.tiers[2] = nested if rng.random() < 0.7 else {name: rng.randint(0, 2) for name in names}
        self.fillers = {f"f{i}": (rng.choice(names), rng.randint(1, 3)) for i in range(rng.randint(1, 4))}
        self.rival = rng.choice(names) if rng.random() < 0.25 else None
        self.limit, self.inner_limit = rng.choice((None, "soft", 1, 1, 2, 2)), rng.choice((None, "soft", 1, 1, 2))
        self.lot = rng.choice((0, 0, 1, 2, 2))
        kinds = [(rng.randint(1, 3), rng.choice((0, 0, 1)), f"r{i}", rng.random() < 0.15) for i in range(3)]
        kinds, self.members = kinds[: rng.randint(1, 3)], []
        for index in range(rng.randint(2, 5)):
            cpu, gpu, role, port = rng.choice(kinds)
            part = rng.choice(("a", "a", "b", "b", "")) if self.lot else ""
            on = rng.choice(names) if index == 0 and rng.random() < 0.25 else None
            self.members.append(Member(cpu, gpu, role, part, port, on))
        self.minimum = rng.choice((len(self.members), rng.randint(1, len(self.members))))
        self.least = rng.randint(0, 2) if self.lot else 0
        self.roles = {self.members[-1].role: 1} if rng.random() < 0.3 else {}

    def objects(self):
        yield [node(name, *size) for name, size in self.nodes.items()]
        for tier, codes in self.tiers.items():
            for code in set(codes.values()) - {0}:
                yield hypernode(f"t{tier}-{code}", tier, *(exactly(name) for name in codes if codes[name] == code))
        yield [pod(name, cpu, on=on) for name, (on, cpu) in self.fillers.items()]
        spec = _near(self.limit) | (subgroups(self.lot, self.least, **_near(self.inner_limit)) if self.lot else {})
        if self.rival:
            rival = group("rival", 1)
            rival["metadata"]["labels"] = {"model": "m"}
            yield [rival, member("rival", 0, 0, on=self.rival)]
        yield group("g", self.minimum, minTaskMember=self.roles, **spec, **(apart() if self.rival else {}))
        for index, (cpu, gpu, role, part, port, on) in enumerate(self.members):
            ports = [{"hostPort": 80}] if port else []
            yield member("g", index, cpu, role, gpu=gpu, labels={"part": part} if part else {}, ports=ports, on=on)

    def fits(self):
        nowhere = [None] if self.minimum < len(self.members) else []
        choices = [
            [each.on] if each.on else nowhere + [name for name in self.nodes if self._has_room(name, [(each, name)])]
            for each in self.members
        ]
        return any(map(self.allows, product(*choices)))

    def allows(self, nodes):
        placed = [(each, on) for each, on in zip(self.members, nodes, strict=True) if on]
        new = [(each, on) for each, on in placed if not each.on]
        roles, parts = Counter(each.role for each, _ in placed), Counter(each.part for each, _ in placed if each.part)
        if not new or len(placed) < self.minimum or any(roles[role] < n for role, n in self.roles.items()):
            return False
        if sum(count >= self.lot for count in parts.values()) < self.least:
            return False
        for part in {each.part for each, _ in new} - {""}:
            together = {on for each, on in placed if each.part == part}
            if parts[part] < self.lot or not self._share(together, self.inner_limit):
                return False
        racks = self.tiers[1]
        if self.rival and any(racks[on] in (0, racks.get(self.rival)) for _, on in new):
            return False
        return self._share({on for _, on in placed}, self.limit) and all(self._has_room(n, placed) for _, n in new)

    def _share(self, nodes, limit):
        if limit in (None, "soft"):
            return True
        found = ({codes[name] for name in nodes} for tier, codes in self.tiers.items() if tier <= limit)
        return any(len(each) == 1 and 0 not in each for each in found)

    def _has_room(self, name, placed):
        here, (cpu, gpu) = [each for each, on in placed if on == name], self.nodes[name]
        cpu -= sum(used for on, used in self.fillers.values() if on == name)
        wants_gpu = any(each.gpu and not each.on for each in here)
        has_gpu = not wants_gpu or sum(each.gpu for each in here) <= gpu
        return sum(each.cpu for each in here) <= cpu and has_gpu and sum(each.port for each in here) <= 1


def _near(limit):
    return {} if limit is None else SOFT if limit == "soft" else hard(limit)


def check(seed):
    """What is in the way leaves piece by piece, so a wake that is missing shows as well."""
    case = Case(Random(seed))
    bench = Bench(list(case.objects()), reserve_after=0)
    while True:
        fits, job = case.fits(), job_of(bench.state, bench.job_key(f"g-{len(case.members) - 1}"))
        least = None if job.obstacle else place_least(bench.state, job, "binpack")
        bound = bench.run()
        assert bool(bound) == bool(least) == fits
        if fits:
            for found in (bound, {each.pod.name: each.node for each in least.assignments}):
                assert case.allows([each.on or found.get(f"g-{i}") for i, each in enumerate(case.members)])
            return
        if case.fillers:
            bench.delete(case.fillers.popitem()[0])
        elif case.rival and bench.get("rival-0"):
            bench.delete("rival-0")
            case.rival = _GONE
        else:
            return


@pytest.mark.parametrize("seeds", list(batches()))
def test_a_gang_starts_exactly_when_brute_force_finds_it_a_place(seeds):
    each_seed([4 * seed + offset for seed in seeds for offset in range(4)], check)
