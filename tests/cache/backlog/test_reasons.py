"""For every reason: what the job is told, what costs it no evaluation, and what starts it."""

from typing import NamedTuple
from unittest.mock import Mock

import pytest

from cache.backlog.reasons import Reasons
from cache.model.decision import Reason
from tests.support.bench import Bench
from tests.support.bench_objects import (
    COSCHEDULING,
    DRIVER,
    GPU,
    HOST,
    ZONE,
    attach_limit,
    attachment,
    capacity,
    claim,
    far,
    gang,
    group,
    members,
    namespace,
    near,
    node,
    pod,
    spread,
    storage_class,
    storage_driver,
    taint,
    term,
    volume,
)
from tests.support.bench_queues import kueue, queued, volcano, workload

NO_NODE, NO_ROOM = "No node can take this pod: ", "The nodes cannot take enough pods of its gang at once: "
N, PORT = node("n", zone="1"), [{"hostPort": 80}]
WEB, DISK = pod("web", app="web", on="n"), [claim(to="pv"), volume()]
CORDONED = "the node is cordoned (unschedulable)"
FEATURE = "UserNamespacesHostNetworkSupport"


class Case(NamedTuple):
    reason: Reason
    message: str
    objects: list
    """The last is a pod of the job."""
    ignored: list
    helps: list
    """Each on its own. An event is an object to apply, the name of a pod to delete, or a function of the bench."""
    earlier: int = 0
    """So many of the objects come first."""
    waited: float = 0


CASES = [
    Case(
        Reason.INVALID,
        "Cannot be scheduled as written: metadata.annotations['rouse.scheduler/run-time']: "
        "'soon' is not a duration above 0, such as 90s, 45m or 1d12h.",
        [N, pod(notes={"rouse.scheduler/run-time": "soon"})],
        [node("m")],
        [pod()],
    ),
    Case(
        Reason.GROUP_MISSING,
        "Waiting for its gang: PodGroup ns/g does not exist.",
        [N, *members("g", "w", 1)],
        [node("m"), group("other/g", 1), group("g", 1, COSCHEDULING), members("g", "w", 1, first=1)],
        [group("g", 1)],
    ),
    Case(
        Reason.MEMBERS_MISSING,
        "Waiting for its gang: gang ns/g needs 2 pods and has fewer, "
        "not counting pods that are gated, refused or another scheduler's.",
        [N, group("g", 2), *members("g", "w", 1)],
        [node("m")],
        [members("g", "w", 1, first=1), group("g", 1)],
    ),
    *(
        Case(Reason.NO_NODES, NO_NODE + "the cluster has no nodes.", [each], [namespace("ns")], [N])
        for each in (pod(), pod(affinity=far(term("web"))), pod(app="web", **spread("web")))
    ),
    Case(
        Reason.NODE_SELECTOR,
        NO_NODE + "no match for the pod's node affinity/selector.",
        [N, WEB, pod(nodeSelector={ZONE: "2"})],
        [node("m", zone="3"), node("n", 9), "web"],
        [node("n", zone="2"), node("m", zone="2")],
    ),
    Case(
        Reason.TAINT,
        NO_NODE + "untolerated taint t:NoSchedule.",
        [node("n", taints=[taint(value="1")]), pod()],
        [node("n", taints=[taint(value="2")]), node("m", taints=[taint()])],
        [N, pod(tolerations=[{"operator": "Exists"}])],
    ),
    Case(
        Reason.TAINT,
        NO_NODE + "the node is cordoned (unschedulable).",
        [node("n", unschedulable=True), pod()],
        [WEB],
        [N],
    ),
    Case(
        Reason.NODE_FEATURES,
        NO_NODE + f"the node does not declare {FEATURE}.",
        [N, pod(hostNetwork=True, hostUsers=False)],
        [node("m", features=["Other"])],
        [node("n", features=[FEATURE])],
    ),
    Case(
        Reason.HOST_PORT,
        NO_NODE + "host port 80/TCP is in use.",
        [N, pod("x", on="n", ports=PORT), pod("y", on="n", ports=[{"hostPort": 81}]), pod(ports=PORT)],
        ["y", lambda bench: bench.terminate("x")],
        ["x", lambda bench: bench.finish("x"), node("m")],
    ),
    Case(
        Reason.POD_AFFINITY,
        NO_NODE + f"pod affinity finds no matching pod in the same {ZONE}.",
        [
            N,
            pod("other/web", app="web", on="n"),
            pod(affinity=near(term("web", namespaceSelector={"matchLabels": {"k": "v"}}))),
        ],
        [WEB, namespace("other", k="w"), "web"],
        [namespace("other", k="v"), [namespace("ns", k="v"), pod("web", app="web")]],
    ),
    Case(
        Reason.POD_ANTI_AFFINITY,
        NO_NODE + f"pod anti-affinity forbids sharing a {ZONE} with a matching pod.",
        [N, WEB, pod("db", app="db", on="n"), pod(affinity=far(term("web")))],
        ["db", pod("second", app="web", on="n"), pod("third", app="db", on="n", affinity=far(term("web", HOST)))],
        ["web", pod("web", app="db", on="n"), node("n"), node("m", zone="2")],
    ),
    Case(
        Reason.POD_ANTI_AFFINITY,
        NO_NODE + f"another pod's anti-affinity keeps it out of the same {ZONE}.",
        [N, pod("x", on="n", affinity=far(term("web"))), pod("y", on="n"), pod(app="web")],
        ["y"],
        ["x", pod(app="db")],
    ),
    Case(
        Reason.POD_AFFINITY,
        NO_NODE + f"pod affinity finds no matching pod in the same {ZONE}. On some nodes also: {CORDONED}.",
        [node("n", zone="1", unschedulable=True), node("m", zone="2"), WEB, pod(app="web", affinity=near(term("web")))],
        [pod("db", app="db", on="m"), "db"],
        ["web", pod("x", app="web", on="m")],
    ),
    Case(
        Reason.TOPOLOGY_SPREAD,
        NO_NODE
        + f"topology spread over {ZONE} cannot be kept. On some nodes also: the node is cordoned (unschedulable).",
        [N, node("m", zone="2", unschedulable=True), WEB, pod(app="web", **spread("web"))],
        [pod("other/web", app="web", on="m"), "other/web"],
        ["web", lambda b: b.terminate("web"), pod("x", app="web", on="m"), lambda b: b.delete("m", kind="Node")],
    ),
    Case(
        Reason.VOLUME,
        NO_NODE + 'persistentvolumeclaim "data" not found.',
        [N, volume(), pod(claims=["data"])],
        [claim("other/data", to="pv"), storage_class()],
        [claim(to="pv")],
    ),
    Case(
        Reason.VOLUME,
        NO_NODE + 'persistentvolumeclaim "data" has no volume to bind or provision there.',
        [N, storage_class(), storage_driver(), claim(), pod(claims=["data"])],
        [volume(of="other"), storage_class("other")],
        [volume(), capacity("1", 1), storage_driver(False)],
    ),
    Case(
        Reason.VOLUME,
        NO_NODE + 'persistentvolumeclaim "data" is ReadWriteOncePod and in use by another pod.',
        [
            N,
            WEB,
            claim(to="pv", modes=["ReadWriteOncePod"]),
            volume(),
            pod("x", on="n", claims=["data"]),
            pod(claims=["data"]),
        ],
        ["web"],
        ["x"],
    ),
    Case(
        Reason.ATTACH_LIMIT,
        NO_NODE + f"no more volumes of {DRIVER} can be attached.",
        [N, WEB, DISK, volume("x"), attachment("x", "n"), attach_limit("n", 1), pod(claims=["data"])],
        ["web", claim("unused")],
        [
            attach_limit("n", 2),
            volume(driver="other"),
            lambda bench: bench.delete("x", kind="VolumeAttachment"),
            node("m"),
        ],
    ),
    Case(
        Reason.RESOURCES,
        NO_NODE + "Insufficient cpu.",
        [N, WEB, pod("x", 2, on="n"), pod(cpu=3)],
        ["web", node("small", 2), node("tainted", 9, taints=[taint()]), node("n", 4, 8), lambda b: b.terminate("x")],
        [
            "x",
            lambda bench: bench.finish("x"),
            pod("x", "1m", on="n") | {"status": {"phase": "Failed"}},
            node("n", 6),
            node("m"),
        ],
    ),
    Case(
        Reason.RESOURCES,
        NO_NODE + "Too many pods.",
        [node("n", more={"pods": 1}), WEB, pod()],
        [node("n", 9, more={"pods": 1})],
        ["web"],
    ),
    Case(
        Reason.RESOURCES,
        NO_ROOM + f"Insufficient {GPU}.",
        [node("n", 9, 2), *gang("g", 5, gpu=1)],
        [node("m", 9, 1), node("o", 9, 1), node("cpus", 64)],
        [node("m", 9, 3), [node("m", 9, 2), node("o", 9, 1)]],
    ),
    Case(
        Reason.RESOURCES,
        NO_ROOM + "Insufficient cpu in the whole cluster for its group's minResources.",
        [N, group("g", 1, COSCHEDULING, minResources={"cpu": "6"}), *members("g", "w", 1, COSCHEDULING)],
        [node("m", 1)],
        [node("m", 2), group("g", 1, COSCHEDULING)],
    ),
    Case(
        Reason.NO_ARRANGEMENT,
        NO_ROOM + "each kind of member has room, but no way to place them together was found.",
        [node("n", 5), WEB, group("g", 2), *members("g", "a", 1, cpu=3), *members("g", "b", 1, cpu=2)],
        [pod("x", 0, on="n")],
        ["web", node("m", 2)],
    ),
    Case(
        Reason.QUEUE_MISSING,
        "Waiting for its queue: there is no LocalQueue 'q' for namespace ns.",
        [workload("w", 1)],
        [kueue("other", 4), N],
        [kueue("q", 4)],
    ),
    Case(
        Reason.QUEUE_INACTIVE,
        "Waiting for its queue: ClusterQueue/q is stopped or closed.",
        [kueue("q", 4, stopPolicy="Hold"), workload("w", 1)],
        [kueue("other", 4), N],
        [kueue("q", 4)],
    ),
    Case(
        Reason.NOT_ALLOWED,
        "Waiting for its queue: the namespaceSelector of ClusterQueue/q does not select ns.",
        [kueue("q", 4, namespaceSelector={"matchLabels": {"team": "x"}}), workload("w", 1)],
        [namespace("other", team="x")],
        [kueue("q", 4), namespace("ns", team="x")],
    ),
    Case(
        Reason.NO_FLAVOR,
        f"Waiting for quota: ClusterQueue/q has no quota for {GPU}, which pod set main asks for.",
        [kueue("q", 4), workload("w", 1, gpu=1)],
        [node("gpus", 8, 8)],
        [kueue("q", {"any": {"cpu": 4, GPU: 1}})],
    ),
    Case(
        Reason.OVER_LIMIT,
        "Waiting for quota: it asks for more cpu of flavor any than ClusterQueue/q can ever have.",
        [kueue("q", 4, cohort="c"), workload("x", 1), workload("w", 5)],
        [lambda bench: bench.delete("x", kind="Workload"), kueue("stranger", 9)],
        [kueue("q", 6), kueue("lender", 2, cohort="c")],
        earlier=2,
    ),
    Case(
        Reason.QUOTA,
        "Waiting for quota: Queue/q has too little cpu left.",
        [node("n", 9), volcano("q", capability=4), queued("x", 3, "q"), queued("y", 1, "q"), WEB, queued("p", 3, "q")],
        ["web", node("m", 9)],
        ["x", volcano("q", capability=7)],
        earlier=5,
    ),
    Case(
        Reason.QUEUE_ORDER,
        "Waiting for its queue: ClusterQueue/q admits strictly in order, and another job comes first.",
        [kueue("q", 4, queueingStrategy="StrictFIFO"), workload("x", 2), workload("big", 4), workload("w", 1)],
        [N],
        [lambda bench: bench.delete("big", kind="Workload"), kueue("q", 4)],
        earlier=3,
    ),
    Case(
        Reason.PREEMPTING,
        "Waiting for the room that it has cleared: the work that was preempted for it has not left yet.",
        [N, pod("slow", 4, on="n"), pod(cpu=4, priority=1)],
        [namespace("other")],
        ["slow", node("m")],
    ),
    Case(
        Reason.RESERVED,
        "Waiting for its turn: the room that it could use is reserved for another job.",
        [N, WEB, pod("big", 4), pod(cpu=1)],
        [namespace("other")],
        ["big", node("m", 1)],
        earlier=3,
        waited=601,
    ),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.reason)


def parked(case):
    bench = Bench(case.objects[: case.earlier])
    bench.lingering.add("slow")
    bench.run()
    bench.wait(case.waited).run()
    assert bench.apply(case.objects[case.earlier :]).run() == {}
    return bench, case.objects[-1]["metadata"]["name"]


def after(bench, event):
    (event if callable(event) else lambda _: (bench.delete if isinstance(event, str) else bench.apply)(event))(bench)
    return bench.run()


def test_every_reason_has_a_case():
    tested_with_their_constraints = {
        Reason.BUDGET,
        Reason.BOOKED,
        Reason.HELD,
        Reason.DEVICES,
        Reason.CARDS,
        Reason.NUMA,
        Reason.RESOURCE_POLICY,
        Reason.NETWORK_TOPOLOGY,
        Reason.UNREADABLE,
    }
    assert {case.reason for case in CASES} | tested_with_their_constraints == set(Reason)


@each_case
def test_what_the_job_is_told(case):
    bench, name = parked(case)
    reasons = Reasons()
    reasons.put("job", bench.why(name))
    record = reasons.get("job")
    assert (record["reason"], record["message"]) == (case.reason, case.message)
    assert record["wakesWhen"][-1] == "the job itself changes"


@each_case
def test_what_cannot_help_costs_no_evaluation(case):
    bench, name = parked(case)
    eq_class, park = bench.engine.backlog.class_of(bench.job_key(name)), Mock(wraps=bench.engine.backlog.park)
    bench.engine.backlog.park = park
    assert [after(bench, event) for event in case.ignored] == [{}] * len(case.ignored)
    assert eq_class not in [call.args[0] for call in park.call_args_list]


@each_case
def test_what_helps_starts_it(case):
    for event in case.helps:
        bench, name = parked(case)
        key = bench.job_key(name)
        assert name in after(bench, event), event
        assert bench.engine.backlog.reason(key) is None


def test_jobs_share_one_stored_record_which_goes_with_the_last_of_them():
    rejection, reasons = parked(CASES[0])[0].why(), Reasons()
    assert [len(reasons.put(key, rejection)) for key in "aab"] == [2, 0, 1]
    assert [len(reasons.put(key, None)) for key in "aab"] == [1, 0, 2]
    assert (reasons.fields, reasons.get("a")) == ({}, None)
