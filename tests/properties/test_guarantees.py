"""The promises about quota, in three dialects, against an oracle that tries every set of victims."""

from collections import Counter
from itertools import combinations
from random import Random
from typing import NamedTuple

import pytest

from tests.properties.seeds import batches
from tests.support.bench_devices import claim_template, device_class, made_from, published, request
from tests.support.bench_objects import GPU, HOST, VOLCANO, ZONE, near, node, term
from tests.support.bench_queues import KUEUE, custom, flavor, kueue
from tests.support.simulated import at, job, simulated

TEAMS = OWNER, *OTHERS = "owner", "one", "two"
ARRIVAL = 3600


class Ask(NamedTuple):
    name: str
    team: str
    pods: int
    gpus: int
    is_protected: bool = False
    zone: str = ""
    in_one_zone: bool = False

    @property
    def size(self):
        return self.pods * self.gpus


def cluster(zones, claims):
    """Nodes of eight GPUs, which pods either request or claim."""
    levels = custom(KUEUE, "Topology", "zones", levels=[{"nodeLabel": ZONE}, {"nodeLabel": HOST}])
    nodes = [node(name, 64, 0 if claims else 8, zone=zone, labels={"pool": "p"}) for name, zone in zones.items()]
    templates = [claim_template(f"{team}/gpus-{count}", request(count)) for team in TEAMS for count in (1, 2, 4, 8)]
    return [levels, nodes, [device_class(), templates, [published(name, 8) for name in zones]] if claims else []]


def queue(dialect, team, guarantee, ceiling, resource):
    if dialect == "kueue":
        quotas = {"any": {resource: guarantee}}
        made = kueue(team, quotas, cohort="all", borrow=ceiling - guarantee, reclaim="Any", spaces=(team,))
        return [*made, flavor("any", topologyName="zones", nodeLabels={"pool": "p"})]
    least, most = {resource: str(guarantee)}, {resource: str(ceiling)}
    if dialect == "volcano":
        return custom(VOLCANO, "Queue", team, deserved=least, capability=most)
    return custom(
        "scheduling.x-k8s.io/v1alpha1", "ElasticQuota", f"{team}/{team}", namespaced=True, min=least, max=most
    )


def manifest(dialect, ask, claims):
    notes = {"scheduling.volcano.sh/queue-name": ask.team} if dialect == "volcano" else {}
    notes |= {"volcano.sh/preemptable": "false"} if ask.is_protected else {}
    parts = made_from(f"gpus-{ask.gpus}") if claims else {"gpu": ask.gpus}
    if ask.in_one_zone and dialect == "kueue":
        notes["kueue.x-k8s.io/podset-required-topology"] = ZONE
    elif ask.in_one_zone:
        parts |= {"app": ask.name, "affinity": near(term(ask.name))}
    parts |= {"notes": notes, "nodeSelector": {ZONE: ask.zone} if ask.zone else {}}
    whole = {"completionMode": "Indexed", "completions": ask.pods}
    return job(
        f"{ask.team}/{ask.name}", 0, ask.pods, queue=ask.team if dialect == "kueue" else None, spec=whole, **parts
    )


def draw(rng):
    zones = {f"n{number}": rng.choice("ab") for number in range(rng.randint(2, 4))}
    total = 8 * len(zones)
    own = rng.choice([4, 8, total // 2, total - 4])
    first = rng.randrange(0, total - own + 1, 2)
    guarantees = dict(zip(TEAMS, (own, first, total - own - first), strict=True))
    ceilings = {team: rng.choice([total, total, min(total, least + 8)]) for team, least in guarantees.items()}
    asks = [
        Ask(f"job{number}", rng.choice(OTHERS), rng.choice([1, 1, 2]), rng.choice([1, 2, 4, 4, 8]), rng.random() < 0.2)
        for number in range(rng.randint(4, 9))
    ]
    pods, gpus = rng.choice([(pods, gpus) for pods in (1, 2, 3) for gpus in (2, 4, 8) if pods * gpus <= own])
    owner = Ask("owner", OWNER, pods, gpus, zone=rng.choice(["", "", zones["n0"]]), in_one_zone=rng.random() < 0.4)
    return zones, guarantees, ceilings, asks, owner, rng.random() < 0.3


def used(asks):
    return sum((Counter({ask.team: ask.size}) for ask in asks), Counter())


def is_permitted(victims, running, guarantees):
    """Each victim's queue still borrows when it goes, if the largest goes last."""
    left = used(running) - used(victims)
    largest = {ask.team: ask.size for ask in sorted(victims, key=lambda ask: ask.size)}
    borrows = all(left[team] + size > guarantees[team] for team, size in largest.items())
    return borrows and not any(ask.is_protected for ask in victims)


def fits(owner, staying, zones):
    taken = Counter(on for ask, nodes in staying.items() for on in nodes for _ in range(ask.gpus))
    room = Counter()
    for on, zone in zones.items():
        room[zone] += (8 - taken[on]) // owner.gpus * (owner.zone in ("", zone))
    return (max(room.values()) if owner.in_one_zone else room.total()) >= owner.pods


def play(dialect, seed):
    """Return whether the owner needed victims."""
    zones, guarantees, ceilings, asks, owner, claims = draw(Random(seed))
    resource = "deviceclass/gpu" if claims else GPU

    def look(simulation):
        def running_at(time):
            found = {}
            for each in simulation._history.stays.values():
                if each.began <= simulation._start + time < (each.ended or float("inf")):
                    found.setdefault(each.entry.name, []).append(each.node)
            return {ask: found[ask.name] for ask in (*asks, owner) if ask.name in found}

        assert not simulation.replica.engine.tallies.errors
        return running_at(ARRIVAL - 1), running_at(ARRIVAL + 300)

    before, after = simulated(
        cluster(zones, claims),
        [queue(dialect, team, guarantees[team], ceilings[team], resource) for team in TEAMS],
        [at(100 * number, manifest(dialect, ask, claims)) for number, ask in enumerate(asks)],
        at(ARRIVAL, manifest(dialect, owner, claims)),
        until=ARRIVAL + 400,
        look=look,
    )
    for running in (before, after):
        protected = used(ask for ask in running if ask.is_protected)
        assert all(used(running)[team] <= ceilings[team] and protected[team] <= guarantees[team] for team in TEAMS), (
            seed
        )
        assert all(len(nodes) == ask.pods for ask, nodes in running.items()), seed
    sets = (victims for count in range(len(before) + 1) for victims in combinations(before, count))
    enough = [
        victims
        for victims in sets
        if is_permitted(victims, before, guarantees)
        and fits(owner, {ask: nodes for ask, nodes in before.items() if ask not in victims}, zones)
    ]
    assert owner in after or not enough, f"seed {seed}: evicting {enough[0]} would start it"
    assert not owner.in_one_zone or len({zones[on] for on in after.get(owner, ())}) <= 1, seed
    assert all(after.get(ask) == nodes for ask, nodes in before.items() if ask.is_protected or () in enough), seed
    return bool(enough) and () not in enough


@pytest.mark.parametrize("dialect", ["kueue", "volcano", "ack"])
@pytest.mark.parametrize("seeds", list(batches()))
def test_a_job_within_its_guarantee_starts_if_any_permitted_victims_allow_it_and_quota_binds(dialect, seeds):
    assert sum(play(dialect, seed) for seed in seeds)
