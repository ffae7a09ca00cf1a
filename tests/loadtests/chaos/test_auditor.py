import pytest

from controlplane.sandbox.manifests import gang, node, pod
from loadtests.chaos.auditor import Auditor

LIMIT = 10
NODES = [node("a", gpus=8), node("b", gpus=8), node("tiny", resources={"pods": "1"})]
X, Y = pod("x", gpus=5), pod("y", gpus=4)
G0, G1, G2 = gang(pod("g", gpus=2), size=3, minimum=2)


def on(manifest, node_name, *, at=0, kind="MODIFIED", phase="Running", evicted=False, uid=None):
    metadata = manifest["metadata"] | {"uid": uid or manifest["metadata"]["name"], "resourceVersion": "7"}
    status = {"phase": phase}
    if evicted:
        metadata["deletionTimestamp"] = "2030-01-01T00:00:00Z"
        status["conditions"] = [{"type": "DisruptionTarget"}]
    spec = manifest["spec"] | ({"nodeName": node_name} if node_name else {})
    return kind, {"metadata": metadata, "spec": spec, "status": status}, at


def audit(events, end):
    auditor = Auditor(NODES, LIMIT)
    for event in events:
        auditor.observe(*event)
    auditor.tick(end)
    return auditor


OVER = "a is over-committed in nvidia.com/gpu at version 7 by default/x, default/y"
PARTIAL = "gang default/g stayed bound in part for over 10 s"
FLAGGED = {
    "too many GPUs": ([on(X, "a"), on(Y, "a")], OVER),
    "for one moment only": ([on(X, "a"), on(Y, "a"), on(X, "a", kind="DELETED")], OVER),
    "beside a terminating pod": ([on(X, "a"), on(X, "a", evicted=True), on(Y, "a")], OVER),
    "before the kubelet starts them": ([on(X, "a", phase="Pending"), on(Y, "a", phase="Pending")], OVER),
    "a thousandth of a CPU": ([on(pod("x", cpu="64"), "a"), on(pod("y", cpu="1m"), "a")], "over-committed in cpu"),
    "memory": ([on(pod("x", memory="1Ti"), "a")], "over-committed in memory"),
    "pod count": ([on(pod("x"), "tiny"), on(pod("y"), "tiny")], "over-committed in pods"),
    "an unknown node": ([on(X, "nowhere")], "nowhere is over-committed"),
    "a gang that stays in part": ([on(G0, "a"), on(G1, "")], PARTIAL),
    "a gang completed too late": ([on(G0, "a"), on(G1, "a", at=LIMIT + 1)], PARTIAL),
    "an evicted member does not count": ([on(G0, "a"), on(G0, "a", evicted=True), on(G1, "a")], PARTIAL),
    "a second start that breaks off": (
        [
            *(on(G0, "a"), on(G1, "a"), on(G2, "")),
            *(on(G0, "a", kind="DELETED"), on(G1, "a", kind="DELETED"), on(G2, "a")),
        ],
        PARTIAL,
    ),
}
SOUND = {
    "exactly full": [on(X, "a"), on(pod("y", gpus=3, cpu="63"), "a")],
    "an event seen twice": [on(X, "a"), on(X, "a")],
    "after a pod has ended": [on(X, "a"), on(X, "a", phase="Succeeded"), on(Y, "a")],
    "a name used again": [on(X, "a"), on(X, "a", kind="DELETED"), on(X, "a", uid="again")],
    "a gang at its minimum in time": [on(G0, "a"), on(G1, "b", at=LIMIT), on(G2, "", at=LIMIT)],
    "a gang that ends pod by pod": [on(G0, "a"), on(G1, "a"), on(G0, "a", phase="Succeeded")],
    "a gang that only waits": [on(G0, ""), on(G1, "")],
}


@pytest.mark.parametrize(("events", "finding"), FLAGGED.values(), ids=FLAGGED)
def test_flags(events, finding):
    (violation,) = audit(events, end=100).violations
    assert finding in violation


@pytest.mark.parametrize("events", SOUND.values(), ids=SOUND)
def test_passes(events):
    assert audit(events, end=100).violations == []


def test_counts_a_rollback_and_the_start_that_follows():
    rollback = [on(G1, ""), on(G0, "a"), on(G0, "a", evicted=True, at=6), on(G0, "a", kind="DELETED", at=7)]
    auditor = audit([*rollback, on(G0, "a", uid="again", at=20), on(G1, "a", at=21)], end=100)
    assert (auditor.gangs_rolled_back, auditor.gangs_started, auditor.pods_bound) == (1, 1, 3)
    assert (auditor.longest_partial, auditor.violations, auditor.started_gangs_evicted) == (7, [], set())


def test_notes_an_eviction_from_a_gang_that_had_started():
    auditor = audit([on(G0, "a"), on(G1, "a"), on(G0, "a", evicted=True)], end=0)
    assert auditor.started_gangs_evicted == {"default/g"}


@pytest.mark.parametrize(("leaves", "violations"), [(False, 1), (True, 0)])
def test_the_pods_of_workloads_share_a_quota_until_they_are_deleted(leaves, violations):
    auditor = Auditor(NODES, LIMIT, {"nvidia.com/gpu": "8"})
    x, y = (pod(name, gpus=5, annotations={"kueue.x-k8s.io/workload": name}) for name in "xy")
    for event in (on(x, "a"), on(x, "a", evicted=leaves), on(y, "b")):
        auditor.observe(*event)
    assert len(auditor.violations) == violations
