"""Random queue trees of each dialect, and work for them."""

from random import Random

from tests.support.bench import Bench, key_of
from tests.support.bench_objects import GPU, HOST, gang, group, members, node, pod
from tests.support.bench_queues import assigned, budget, cohort, flavor, kueue, queued, volcano, workload

LEAVES = "abc"


class Tenants:
    """Stands in for the controllers too: it makes the pods of admitted workloads, and replaces evicted ones."""

    def __init__(self, seed, dialect=None, **policy):
        self.rng = rng = Random(seed)
        self.dialect = dialect or rng.choice(["kueue", "kueue", "fair", "volcano", "volcano", "none"])
        self._gpus, self._count = rng.random() < 0.4, 0
        self._wanted = {}
        nodes = [self._node(number) for number in range(rng.randint(1, 4))]
        self.bench = Bench(nodes, self._queues(), half_life=rng.choice([0, 3600]), **policy)

    def submit(self):
        """Returns the name of the workload, or of one of the pods."""
        rng, self._count = self.rng, self._count + 1
        name, queue, priority = f"j{self._count}", rng.choice(LEAVES), rng.choice([0, 0, 1, 2])
        size = {"cpu": rng.randint(1, 4), "gpu": rng.randint(0, 2) * self._gpus}
        if self.dialect in ("kueue", "fair") and rng.random() < 0.9:
            pods = rng.choice([1, 1, 2, 3])
            least = rng.choice([None, None, None, 1])
            made = [
                workload(name, queue=queue, priority=priority, pods=pods, least=least, ours=rng.random() < 0.6, **size)
            ]
        else:
            parts = size | {"priority": priority, "app": rng.choice("xyz")}
            parts |= {"ports": [{"hostPort": 80}]} if rng.random() < 0.1 else {}
            parts |= {"nodeSelector": {HOST: "n0"}} if rng.random() < 0.1 else {}
            in_queue, minimum = self.dialect == "volcano" and rng.random() < 0.9, rng.choice([0, 0, 2, 3])
            pods = minimum + rng.choice([0, 0, 1])
            if not minimum:
                made = [queued(name, queue=queue, **parts) if in_queue else pod(name, **parts)]
            elif in_queue:
                made = [group(name, minimum, queue=queue), *members(name, "w", pods, **parts)]
            else:
                made = gang(name, minimum, pods, **parts)
        self._wanted |= {key_of(each): each for each in made if each["kind"] == "Pod"}
        self.bench.apply(made)
        return made[-1]["metadata"]["name"]

    def end_some(self):
        bench = self.bench
        if names := sorted(bench.running):
            stem = self.rng.choice(names).split("-")[0]
            for kind, key in [each for each in bench.objects if each[1].removeprefix("ns/").split("-")[0] == stem]:
                self._wanted.pop(key, None)
                bench.delete(key, kind=kind)

    def event(self):
        rng, bench = self.rng, self.bench
        events = {
            self.submit: 10,
            self.end_some: 4,
            lambda: bench.apply(self._queues()): 0.5,
            lambda: bench.apply(self._node(rng.randint(0, 4))): 0.5,
            lambda: bench.apply(budget("x", rng.randint(0, 1))): 0.3,
            lambda: bench.wait(rng.choice([1, 40, 700])): 2,
        }
        rng.choices(list(events), list(events.values()))[0]()

    def settle(self):
        """Runs until nothing is evicted any more, with about a second for each round."""
        bench = self.bench
        for _ in range(60):
            evicted = len(bench.evicted)
            started = bench.wait(1.013).run()
            if not (self._make_pods() or started or len(bench.evicted) > evicted):
                return
        raise AssertionError(f"evictions never end: {bench.evicted[-12:]}")

    def _make_pods(self):
        bench = self.bench
        missing = [each for key, each in self._wanted.items() if ("Pod", key) not in bench.objects]
        for record in bench.state.workloads.by_uid.values():
            if record.admission and record.templates[0].pod.ours:
                asked = dict(record.templates[0].pod.shape.requests)
                names = [f"{record.name}-{number}" for number in range(record.admission.sets[0].size)]
                missing += [
                    assigned(name, record.name, asked["cpu"] // 1000, gpu=asked.get(GPU, 0))
                    for name in names
                    if not bench.get(name)
                ]
        bench.apply(missing)
        return bool(missing)

    def _node(self, number):
        return node(f"n{number}", self.rng.choice([4, 6, 8]), 4 * self._gpus, labels={"pool": "any"})

    def _queues(self):
        return {"kueue": self._kueue, "fair": self._kueue, "volcano": self._volcano, "none": list}[self.dialect]()

    def _kueue(self):
        rng = self.rng
        flavors = ["any", "more"][: rng.randint(1, 2)]

        def quotas(most):
            each = ({"cpu": rng.randint(0, most)} | ({GPU: rng.randint(0, 4)} if self._gpus else {}) for _ in flavors)
            return dict(zip(flavors, each, strict=True))

        made = [
            flavor("more"),
            cohort("root", quotas(4)),
            cohort("mid", quotas(2), parent="root", borrow=rng.choice([None, 3])),
        ]
        for name in LEAVES:
            spec = {"fairSharing": {"weight": rng.choice([1, 1, 2])}} if self.dialect == "fair" else {}
            reclaim = rng.choice([None, "LowerPriority", "Any", "Any"])
            if reclaim and rng.random() < 0.3:
                spec["preemption"] = {"borrowWithinCohort": {"policy": "LowerPriority"}}
            spec["flavorFungibility"] = {"whenCanPreempt": rng.choice(["TryNextFlavor", "MayStopSearch"])}
            made += kueue(
                name,
                quotas(8),
                cohort=rng.choice(["root", "mid"]),
                borrow=rng.choice([None, None, 2]),
                lend=rng.choice([None, None, None, 0]),
                within=rng.choice([None, "LowerPriority", "LowerOrNewerEqualPriority"]),
                reclaim=reclaim,
                queueingStrategy=rng.choice(["BestEffortFIFO"] * 4 + ["StrictFIFO"]),
                **spec,
            )
        return made

    def _volcano(self):
        rng = self.rng
        made = [volcano("mid", deserved=rng.choice([None, 12]), capability=rng.choice([None, 12]))]
        for name in LEAVES:
            deserved = rng.choice([None, 2, 4])
            limits = {"capability": rng.choice([None, 8]), "guarantee": deserved and rng.choice([None, 2])}
            made.append(
                volcano(name, deserved=deserved, parent=rng.choice(["root", "mid"]), weight=rng.randint(1, 2), **limits)
            )
        return made
