"""A waiting job for every reason, with what `why` must say of it."""

from typing import NamedTuple

from cache.model.decision import Reason
from controlplane.insight.why import explain
from controlplane.planning.policy import Policy
from tests.support import bench_network as network
from tests.support.bench import Bench
from tests.support.bench_devices import DeviceBench, claim_template, made_from, published
from tests.support.bench_objects import (
    COSCHEDULING,
    GPU,
    ZONE,
    attach_limit,
    claim,
    far,
    gang,
    group,
    members,
    near,
    node,
    pod,
    spread,
    taint,
    term,
    volume,
)
from tests.support.bench_queues import SHIELDED, cohort, custom, flavor, kueue, queue_policy, queued, volcano, workload
from tests.support.hardware import share, sharing, zones
from tests.support.served import owned

N, WEB, PORT = node("n", zone="1"), pod("web", app="web", on="n"), [{"hostPort": 80}]
ONE_ZONE = {"scheduling.koordinator.sh/numa-topology-spec": '{"numaTopologyPolicy": "SingleNUMANode"}'}
HOUR = {"rouse.scheduler/run-time": "1h"}
PREEMPTS = " It would then preempt other work."
ANN = {"rouse.scheduler/user": "ann"}


def per_user(cpu, queue="ClusterQueue/q"):
    return queue_policy(queue, queue[-1], perUser={"max": {"cpu": cpu}})


def own_quota(cpu):
    return custom("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "e", namespaced=True, max={"cpu": str(cpu)})


class Case(NamedTuple):
    reason: Reason
    before: list
    job: list
    """The last names it."""
    changes: dict
    """Texts that it must give, in this order. Each with what it means (objects, or names of pods to delete), or with
    None if it is advice."""
    shortfall: tuple = ()
    holders: tuple = ()
    waited: float = 0
    bench: type = Bench


CASES = [
    Case(
        Reason.INVALID,
        [N],
        [pod(notes={"rouse.scheduler/run-time": "soon"})],
        {"Correct the field that the message names, and submit it again.": None},
    ),
    Case(
        Reason.GROUP_MISSING,
        [N],
        members("g", "w", 2),
        {"Create the PodGroup ns/g, with minMember: 2.": [group("g", 2)]},
    ),
    Case(
        Reason.MEMBERS_MISSING,
        [N, group("g", 3)],
        members("g", "w", 2),
        {
            "Create the missing pods, or remove their scheduling gates.": None,
            "Lower its minimum to the 2 pods that it has.": [group("g", 2)],
        },
    ),
    Case(Reason.NO_NODES, [], [pod()], {"Add a node that is large enough for it.": None}),
    Case(
        Reason.NODE_SELECTOR,
        [node("n", zone="1", labels={"disk": "ssd"})],
        [pod(nodeSelector={ZONE: "2", "disk": "ssd"})],
        {f"Drop {ZONE} from its node selector or affinity.": [pod(nodeSelector={"disk": "ssd"})]},
    ),
    Case(
        Reason.TAINT,
        [node("n", taints=[taint("a"), taint("b")]), node("m", taints=[taint("c")]), node("o", unschedulable=True)],
        [pod()],
        {
            "Tolerate the taint c:NoSchedule.": [pod(tolerations=[{"key": "c", "operator": "Exists"}])],
            "Uncordon o.": [node("o")],
        },
    ),
    Case(
        Reason.TAINT,
        [node("n", taints=[taint()])],
        [pod(cpu=6)],
        {
            "Tolerate the taint t:NoSchedule, and request 4 cpu instead of 6.": [
                pod(cpu=4, tolerations=[{"key": "t", "operator": "Exists"}])
            ]
        },
    ),
    Case(
        Reason.NODE_FEATURES,
        [N],
        [pod(hostNetwork=True, hostUsers=False)],
        {"Enable the feature on a node, or do without it.": None},
    ),
    Case(
        Reason.HOST_PORT,
        [N, WEB, pod("x", on="n", ports=PORT)],
        [pod(ports=PORT)],
        {"Do without its host ports.": [pod()], "Wait for Pod ns/x to end.": ["x"], "Add 1 node like n.": [node("m")]},
        holders=("x",),
    ),
    Case(Reason.POD_AFFINITY, [N], [pod(affinity=near(term("web")))], {"Make its pod affinity a preference.": [pod()]}),
    Case(
        Reason.POD_ANTI_AFFINITY,
        [N, WEB, pod("db", app="db", on="n")],
        [pod(affinity=far(term("web")))],
        {"Make its pod anti-affinity a preference.": [pod()], "Wait for Pod ns/web to end.": ["web"]},
        holders=("web",),
    ),
    Case(
        Reason.TOPOLOGY_SPREAD,
        [N, node("m", zone="2", unschedulable=True), WEB],
        [pod(app="web", **spread("web"))],
        {
            "Set whenUnsatisfiable: ScheduleAnyway in its topology spread.": [
                pod(app="web", **spread("web", whenUnsatisfiable="ScheduleAnyway"))
            ],
            "Uncordon m.": [node("m", zone="2")],
        },
        holders=("web",),
    ),
    Case(
        Reason.VOLUME,
        [N, WEB, claim(to="pv", modes=["ReadWriteOncePod"]), volume(), pod("x", on="n", claims=["data"])],
        [pod(claims=["data"])],
        {"Wait for Pod ns/x to end.": ["x"]},
        holders=("x",),
    ),
    Case(
        Reason.ATTACH_LIMIT,
        [N, WEB, attach_limit("n", 1), [[claim(c, to=c), volume(c)] for c in "ab"], pod("x", on="n", claims=["a"])],
        [pod(claims=["b"])],
        {"Wait for Pod ns/x to end.": ["x"]},
        holders=("x",),
    ),
    Case(
        Reason.DEVICES,
        [N, WEB, claim_template("one"), published("n", 1), pod("x", **made_from("one"))],
        [pod(**made_from("one"))],
        {"Wait for Pod ns/x to end.": ["x"]},
        holders=("x",),
        bench=DeviceBench,
    ),
    Case(
        Reason.CARDS,
        [sharing(), share("x", 10, card=0), share("y", 9, card=1)],
        [share("p", 8)],
        {"Wait for Pod ns/x to end.": ["x"], "Add 1 node like a.": [sharing("b")]},
        holders=("x", "y"),
    ),
    Case(
        Reason.NUMA,
        [node("a", 99), zones("a", 4, 8)],
        [pod(cpu=9, notes=ONE_ZONE)],
        {"Drop its annotations for CPU pinning and NUMA.": [pod(cpu=9)]},
    ),
    Case(
        Reason.RESOURCE_POLICY,
        [N],
        [pod(notes={"alibabacloud.com/burst-resource": "eci_only"})],
        {"Raise the cap of one of the policy's units, or add nodes to one.": None},
    ),
    Case(
        Reason.NETWORK_TOPOLOGY,
        [network.racks(a1=2, a2=2)],
        [network.job("g", 3, **network.hard(1)), network.member("g", 2)],
        {
            "Lower its minimum to 2 pods instead of 3.": [group("g", 2, **network.hard(1))],
            "Make its network topology a preference.": [group("g", 3, **network.SOFT)],
        },
        shortfall=(("cpu", 12, 8),),
    ),
    Case(
        Reason.RESOURCES,
        [node("n", 4, more={"memory": "8Gi"}), WEB, pod("x", 2, on="n", more={"memory": "6Gi"})],
        [pod(cpu=3, more={"memory": "4Gi"})],
        {
            "Request 1 cpu instead of 3 and 2Gi memory instead of 4Gi.": [pod(cpu=1, more={"memory": "2Gi"})],
            f"Create a priority class of 1 or more, and give it that.{PREEMPTS}": [
                pod(cpu=3, more={"memory": "4Gi"}, priority=1)
            ],
            "Wait for Pod ns/x to end.": ["x"],
            "Add 1 node like n.": [node("m", 4, more={"memory": "8Gi"})],
        },
        shortfall=(("cpu", 3, 1), ("memory", 4 << 30, 2 << 30)),
        holders=("x", "web"),
    ),
    Case(
        Reason.RESOURCES,
        [node("n", 9, 5), node("cpus", 64), owned(pod("agent", 0, 1, on="n"), "DaemonSet", "agent")],
        gang("g", 7, gpu=2),
        {
            "Lower its minimum to 2 pods instead of 7.": gang("g", 2, 7, gpu=2),
            "Add 3 nodes like n.": [node(name, 9, 4) for name in "abc"],
        },
        shortfall=((GPU, 14, 4),),
    ),
    Case(
        Reason.RESOURCES,
        [N, group("g", 1, COSCHEDULING, minResources={"cpu": "6"})],
        members("g", "w", 1, COSCHEDULING),
        {"Lower its group's minResources to 4 cpu.": [group("g", 1, COSCHEDULING, minResources={"cpu": "4"})]},
        shortfall=(("cpu", 6, 4),),
    ),
    Case(
        Reason.NO_ARRANGEMENT,
        [node("n", 5), WEB, group("g", 2)],
        [*members("g", "a", 1, cpu=3), *members("g", "b", 1, cpu=2)],
        {
            "Request at most 2 cpu instead of 3 in each pod.": members("g", "a", 1, cpu=2),
            "Wait for Pod ns/web to end.": ["web"],
        },
        holders=("web",),
    ),
    Case(
        Reason.QUEUE_MISSING,
        [kueue("small", 1), kueue("wide", 4)],
        [workload("w", 2, "typo")],
        {
            "Create the queue that the message names, or name another.": None,
            "Submit it to LocalQueue wide.": [workload("w", 2, "wide")],
        },
    ),
    Case(
        Reason.QUEUE_INACTIVE,
        [kueue("q", 4, stopPolicy="Hold")],
        [workload("w", 1)],
        {"Resume ClusterQueue/q.": kueue("q", 4)},
    ),
    Case(
        Reason.NOT_ALLOWED,
        [kueue("q", 4, namespaceSelector={"matchLabels": {"team": "x"}})],
        [workload("w", 1)],
        {"Make the namespaceSelector of ClusterQueue/q select ns.": kueue("q", 4)},
    ),
    Case(
        Reason.NO_FLAVOR,
        [kueue("q", {"spot": 4}), flavor("spot", nodeTaints=[taint("spot")])],
        [workload("w", 1)],
        {
            "Tolerate the taint spot:NoSchedule.": [
                workload("w", 1, tolerations=[{"key": "spot", "operator": "Exists"}])
            ]
        },
    ),
    Case(
        Reason.OVER_LIMIT,
        [kueue("q", 4), workload("x", 1)],
        [workload("w", 1, pods=5)],
        {
            "Ask for 3 pods instead of 5.": [workload("w", 1, pods=3)],
            "Raise the quota of ClusterQueue/q by 2 cpu in flavor any.": kueue("q", 6),
        },
        shortfall=(("cpu", 5, 3),),
    ),
    Case(
        Reason.QUOTA,
        [kueue("q", {"any": {"cpu": 4, GPU: 4}}, within="LowerPriority"), workload("x", 3, priority=5, gpu=3)],
        [workload("w", 2, gpu=3)],
        {
            f"Create a WorkloadPriorityClass of 6 or more, and give it that.{PREEMPTS}": [
                workload("w", 2, priority=6, gpu=3)
            ],
            f"Raise the quota of ClusterQueue/q by 1 cpu and 2 {GPU} in flavor any.": kueue(
                "q", {"any": {"cpu": 5, GPU: 6}}
            ),
        },
        shortfall=(("cpu", 2, 1), (GPU, 3, 1)),
        holders=("x",),
    ),
    Case(
        Reason.QUOTA,
        [cohort("c"), kueue("q", 2, cohort="c"), kueue("r", 2, cohort="c"), workload("borrower", 4, "r")],
        [workload("w", 2)],
        {"Raise the quota of ClusterQueue/q by 2 cpu in flavor any.": kueue("q", 4, cohort="c")},
        shortfall=(("cpu", 2, 0),),
        holders=("borrower",),
    ),
    Case(
        Reason.QUOTA,
        [node("n", 9), volcano("q", capability=4), queued("x", 3, "q"), queued("y", 1, "q"), WEB],
        [queued("p", 3, "q")],
        {"Wait for Pod ns/x to end.": ["x"], "Raise the quota of Queue/q by 3 cpu.": [volcano("q", capability=7)]},
        shortfall=(("cpu", 3, 0),),
        holders=("x", "y"),
    ),
    Case(
        Reason.QUOTA,
        [kueue("q", 9), per_user(3), workload("x", 3, notes=ANN), workload("bobs", 1)],
        [workload("w", 2, notes=ANN)],
        {"Raise perUser.max of ClusterQueue/q by 2 cpu.": [per_user(5)]},
        shortfall=(("cpu", 2, 0),),
        holders=("x",),
    ),
    Case(
        Reason.OVER_LIMIT,
        [kueue("q", 9), per_user(3)],
        [workload("w", 1, pods=5, notes=ANN)],
        {"Raise perUser.max of ClusterQueue/q by 2 cpu.": [per_user(5)]},
        shortfall=(("cpu", 5, 3),),
    ),
    Case(
        Reason.QUOTA,
        [node("n", 9), volcano("q", deserved=2), volcano("r", deserved=4), queued("x", 2, "q", notes=SHIELDED)],
        [queued("p", 2, "q", notes=SHIELDED)],
        {"Wait for Pod ns/x to end.": ["x"], "Raise the quota of Queue/q by 2 cpu.": [volcano("q", deserved=4)]},
        shortfall=(("cpu", 2, 0),),
        holders=("x",),
    ),
    Case(
        Reason.QUOTA,
        [node("n", 9), own_quota(4), volcano("q"), queued("x", 3, "q")],
        [queued("p", 2, "q")],
        {"Wait for Pod ns/x to end.": ["x"], "Raise the quota of ElasticQuota/ns by 1 cpu.": [own_quota(5)]},
        shortfall=(("cpu", 2, 1),),
        holders=("x",),
    ),
    Case(
        Reason.QUEUE_ORDER,
        [kueue("q", 4, queueingStrategy="StrictFIFO"), workload("x", 2), workload("big", 4)],
        [workload("w", 1)],
        {
            "Create a WorkloadPriorityClass of 1 or more, and give it that.": [workload("w", 1, priority=1)],
            "Let jobs pass each other in ClusterQueue/q.": kueue("q", 4),
        },
    ),
    Case(
        Reason.QUEUE_ORDER,
        [kueue("q", 4), queue_policy(perUser={"maxWaiting": 1}), workload("x", 2), workload("big", 4, notes=ANN)],
        [workload("w", 1, notes=ANN)],
        {"Start or remove the jobs ahead of it.": None},
    ),
    Case(
        Reason.PREEMPTING,
        [N, pod("slow", 4, on="n")],
        [pod(cpu=4, priority=1)],
        {"Nothing: it starts once that work has left.": None},
        shortfall=(("cpu", 4, 0),),
        holders=("slow",),
    ),
    Case(
        Reason.RESERVED,
        [N, pod("web", on="n", notes=HOUR), pod("big", 4)],
        [pod()],
        {
            'Annotate it with rouse.scheduler/run-time: "45m", if it ends within that time.': [
                pod(notes={"rouse.scheduler/run-time": "45m"})
            ],
            'Annotate it with rouse.scheduler/evictable: "true", to run until the other job can start.': [
                pod(notes={"rouse.scheduler/evictable": "true"})
            ],
        },
        shortfall=(("cpu", 1, 0),),
        holders=("big", "web"),
        waited=601,
    ),
]


def why(bench, name="p", scratch=True):
    return explain(bench.state, bench.engine.backlog, Policy(), bench.job_key(name), scratch=scratch, seconds=60)


def texts(answer):
    return [change["text"] for change in answer["changes"]]
