"""Random clusters and events, drawn from few names so that they collide.

A new constraint needs an entry in `POD_TRAITS`, entries in `OBJECTS` for any kinds that it reads, and a rule in the
oracle. Each seed uses a few themes only, since with all of them at once hardly a pod would start.
"""

from random import Random

from tests.support import bench_objects as make
from tests.support.bench import key_of
from tests.support.bench_objects import COSCHEDULING, HOST, PREFERRED, VOLCANO, ZONE, expression

NODES, ZONES, APPS, SPACES = ["n0", "n1", "n2"], ["a", "b"], ["web", "db"], ["ns", "ns", "other"]
CLAIMS, VOLUMES = ["c0", "c1", "c2"], ["v0", "v1", "v2"]
POLICIES = [None, None, "only-waiting", "waiting-running-succeed", "once-satisfied"]


def some(rng, chance, **fields):
    return {field: value for field, value in fields.items() if rng.random() < chance}


def node(rng, name=None, scale=1):
    taints = [make.taint(rng.choice("tu"), rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"]))]
    return make.node(
        name or rng.choice(NODES),
        rng.randint(2, 7) * scale,
        rng.choice([0, 0, 2]),
        zone=rng.choice([*ZONES, *ZONES, None]),
        labels=some(rng, 0.6, tier=rng.choice("123")),
        more=some(rng, 0.2, pods=2),
        **some(rng, 0.1, taints=taints, unschedulable=True),
    )


def node_term(rng):
    operator = rng.choice(["In", "NotIn", "Gt", "Lt", "Exists", "DoesNotExist"])
    return [expression("tier", operator, *([] if "Exist" in operator else [rng.choice("123")]))]


def pod_term(rng):
    other = {"matchExpressions": [expression("app", rng.choice(["In", "NotIn"]), *rng.sample(APPS, rng.randint(1, 2)))]}
    scopes = {"namespaces": ["other"], "namespaceSelector": rng.choice([{}, {"matchLabels": {"team": "x"}}])}
    return make.term(rng.choice(APPS), rng.choice([ZONE, HOST]), **some(rng, 0.25, labelSelector=other, **scopes))


def spreads(rng):
    options = {"minDomains": 3, "maxSkew": 2, "nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor"}
    options["whenUnsatisfiable"] = "ScheduleAnyway"
    keys = rng.sample([ZONE, HOST], rng.choice([1, 1, 2]))
    each = [make.spread(rng.choice(APPS), key, **some(rng, 0.2, **options)) for key in keys]
    return {"topologySpreadConstraints": [one["topologySpreadConstraints"][0] for one in each]}


def volume(rng):
    bound_to = {"namespace": "ns", "name": rng.choice(CLAIMS)}
    options = {"labels": {ZONE: rng.choice(["a", "b", "a__b"])}, "phase": "Released", "claimRef": bound_to}
    return make.volume(
        rng.choice(VOLUMES), rng.randint(1, 3), on=rng.choice([None, *NODES]), **some(rng, 0.15, driver=None, **options)
    )


def claim(rng, name=None):
    options = {"modes": ["ReadWriteOncePod"], "notes": {make.SELECTED_NODE: rng.choice(NODES)}}
    to = rng.choice([None, None, rng.choice(VOLUMES)])
    return make.claim(name or rng.choice(CLAIMS), rng.randint(1, 2), to=to, **some(rng, 0.15, **options))


def storage_class(rng):
    return make.storage_class(**some(rng, 0.25, provisioner=None, zones=["a"]), **some(rng, 0.1, mode="Immediate"))


def group(rng):
    minimum, api = rng.randint(1, 3), rng.choice([VOLCANO, COSCHEDULING])
    if api == COSCHEDULING:
        return make.group("co", minimum, api, **some(rng, 0.5, minResources={"cpu": str(rng.randint(2, 9))}))
    roles = {"a": 1, "b": minimum - 1}
    return make.group("vc", minimum, **some(rng, 0.5, minTaskMember=roles, priorityClassName="high"))


POD_TRAITS = {
    "gpus": lambda rng: {"gpu": rng.randint(1, 2)},
    "priorities": lambda rng: {"priority": rng.randint(-1, 2)},
    "tolerations": lambda rng: {"tolerations": [{"operator": "Exists"} | some(rng, 0.5, key="t", effect="NoSchedule")]},
    "selectors": lambda rng: {"nodeSelector": {ZONE: rng.choice(ZONES)}},
    "node affinity": lambda rng: {"affinity": make.on_nodes(*(node_term(rng) for _ in range(rng.randint(1, 2))))},
    "ports": lambda rng: {
        "ports": [{"hostPort": 80} | some(rng, 0.3, protocol="UDP", hostIP=rng.choice(["::1", "::2"]))]
    },
    "affinity": lambda rng: {"affinity": make.near(*(pod_term(rng) for _ in range(rng.choice([1, 1, 2]))))},
    "anti-affinity": lambda rng: {"affinity": make.far(pod_term(rng))},
    "preferences": lambda rng: {
        "affinity": {"podAffinity": {PREFERRED: [{"weight": 5, "podAffinityTerm": pod_term(rng)}]}}
    },
    "spread": spreads,
    "volumes": lambda rng: {"claims": rng.sample(CLAIMS, rng.choice([1, 1, 2]))},
}
"""By theme: arguments for a pod."""

OBJECTS = {
    "affinity": [lambda rng: make.namespace(rng.choice(SPACES), team=rng.choice("xy"))],
    "anti-affinity": [lambda rng: make.namespace(rng.choice(SPACES), team=rng.choice("xy"))],
    "volumes": [
        claim,
        volume,
        storage_class,
        lambda rng: make.storage_driver(rng.random() < 0.5),
        lambda rng: make.capacity(rng.choice(ZONES), rng.randint(1, 2)),
        lambda rng: make.attach_limit(rng.choice(NODES), rng.randint(0, 2)),
        lambda rng: make.attachment(rng.choice(VOLUMES), rng.choice(NODES)),
    ],
    "groups": [group, group, lambda rng: make.manifest("PriorityClass", "high", value=rng.randint(-1, 3))],
}
"""By theme: makers of objects, which are created or overwritten at random."""

_INTRICATE = ["affinity", "anti-affinity", "spread", "volumes", "volumes"]
"""Drawn more often than the other themes."""


class Generator:
    def __init__(self, seed, *, preempting=False):
        self._preempting = preempting
        self.rng = rng = Random(seed)
        self.themes = rng.choices([*POD_TRAITS, *_INTRICATE], k=rng.choice([1, 2, 2, 4]))
        self.themes += some(rng, 0.4, gangs=True, groups=True)
        self._makers = [maker for theme in self.themes for maker in OBJECTS.get(theme, ())]
        self._policies = {name: rng.choice(POLICIES) for name in ("ns/g", "ns/h", "other/g")}
        # Full nodes and changing nodes each wake so much that they would hide a missing wake of any other kind.
        self._scale, self._churn = (
            rng.choice([1, 1, 8]) if "groups" in self.themes else rng.choice([1, 8]),
            rng.choice([0, 1, 4]),
        )
        self._count, self._parts = 0, []

    def cluster(self):
        rng = self.rng
        objects = [node(rng, name, self._scale) for name in NODES if rng.random() < 0.8]
        if "volumes" in self.themes:
            objects += [storage_class(rng), *(claim(rng, name) for name in CLAIMS)]
        return objects + [maker(rng) for maker in self._makers * 2]

    def parts(self):
        """Often those of an earlier pod, so that jobs share verdicts."""
        rng = self.rng
        if self._parts and rng.random() < 0.3:
            return dict(rng.choice(self._parts))
        parts = {"cpu": rng.randint(1, 3), "app": rng.choice([*APPS, *APPS, None])}
        parts |= {} if self._preempting else {"preemptionPolicy": "Never"}
        for theme in self.themes:
            if theme in POD_TRAITS and rng.random() < 0.55:
                trait = POD_TRAITS[theme](rng)
                parts |= trait | {"affinity": parts.get("affinity", {}) | trait.get("affinity", {})}
        self._parts.append(parts)
        return dict(parts)

    def pod(self, **fields):
        return make.pod(f"{self.rng.choice(SPACES)}/p{self._number()}", **self.parts(), **fields)

    def event(self, bench):
        events = {self._add_pod: 5, self._add_foreign_pod: 1, self._change_pod: 7, self._delete: 1}
        events |= {self._add_gang: 3 * ("gangs" in self.themes), self._add_members: 3 * ("groups" in self.themes)}
        events |= {self._put_node: self._churn, self._put: len(self._makers)}
        self.rng.choices(list(events), list(events.values()))[0](bench)

    def _number(self):
        self._count += 10
        return self._count

    def _add_pod(self, bench):
        bench.apply(self.pod(**some(self.rng, 0.1, schedulingGates=[{"name": "wait"}])))

    def _add_foreign_pod(self, bench):
        bench.apply(self.pod(schedulerName="default-scheduler", on=self.rng.choice([*NODES, None])))

    def _add_gang(self, bench):
        rng = self.rng
        name = rng.choice(list(self._policies))
        together = [rng.choice(["ns/g", "other/g"])] if rng.random() < 0.3 else ()
        options = {"first": self._number(), "policy": self._policies[name], "together": together}
        self._join(bench, make.gang(name, rng.randint(2, 3), rng.randint(1, 3), **options, **self.parts()))

    def _add_members(self, bench):
        rng = self.rng
        name, api = rng.choice([("vc", VOLCANO), ("vc", VOLCANO), ("co", COSCHEDULING)])
        size, first = rng.randint(1, 2), self._number()
        self._join(bench, make.members(name, rng.choice("ab"), size, api, first=first, **self.parts()))

    def _join(self, bench, pods):
        """Gangs stay small enough for the search to be exact; beyond that its luck depends on more than its wakes."""
        prefix = pods[0]["metadata"]["name"].partition("-")[0] + "-"
        waiting = [
            p for p in bench.all("Pod") if p["metadata"]["name"].startswith(prefix) and "nodeName" not in p["spec"]
        ]
        bench.apply(pods[: max(0, 4 - len(waiting))])

    def _change_pod(self, bench):
        rng, pods = self.rng, bench.all("Pod")
        if not pods:
            return
        pod = rng.choice([each for each in pods if "nodeName" in each["spec"] or rng.random() < 0.4] or pods)
        name = key_of(pod)
        changes = [
            lambda: bench.delete(name),
            lambda: bench.delete(name),
            lambda: bench.terminate(name),
            lambda: bench.patch(name, metadata={"labels": {"app": rng.choice([*APPS, None])}}),
            lambda: bench.patch(name, spec={"schedulingGates": None, "tolerations": [{"operator": "Exists"}]}),
        ]
        if "nodeName" in pod["spec"]:
            smaller = [pod["spec"]["containers"][0] | {"resources": {"requests": {"cpu": "1"}}}]
            changes += [lambda: bench.finish(name, phase=rng.choice(["Succeeded", "Failed"]))] * 2
            changes += [lambda: bench.patch(name, spec={"containers": smaller})]
        rng.choice(changes)()

    def _put(self, bench):
        bench.apply(self.rng.choice(self._makers)(self.rng))

    def _put_node(self, bench):
        bench.apply(node(self.rng, scale=self._scale))

    def _delete(self, bench):
        if others := [key for key in bench.objects if key[0] != "Pod" and (self._churn or key[0] != "Node")]:
            kind, name = self.rng.choice(others)
            bench.delete(name, kind=kind)
