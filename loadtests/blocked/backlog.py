"""A cluster with half of each node's GPUs free, and jobs that cannot use them for five reasons."""

from controlplane.sandbox import manifests
from loadtests import queues
from loadtests.subjects import pooled_nodes
from watchers.api.protocol import Object

TEAMS = [f"team-{index}" for index in range(20)]
GANG_SIZE = 4
TOLD = {"resources": "Insufficient", "selector": "selector", "taint": "taint", "quota": "Quota", "members": "Gang"}
"""The reasons, each with a word of what Rouse tells such a pod."""
REASONS = list(TOLD)
_SHARED_QUEUE = "shared"
_TAINTED = {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}
_GATED = {"schedulingGates": [{"name": "example.com/admission"}]}


def cluster(nodes: int) -> list[Object]:
    reserved = manifests.node("reserved", gpus=8, labels={"pool": "reserved"}, spec=_TAINTED)
    return [
        *pooled_nodes(nodes),
        reserved,
        *map(manifests.namespace, TEAMS),
        queues.volcano_queue(_SHARED_QUEUE),
        *(queues.volcano_queue(team, most=1) for team in TEAMS),
    ]


def residents(nodes: int) -> list[Object]:
    """Four GPUs of each node are taken, and so is all the quota of each team's own queue."""
    halves = [_pod(f"half-{index}", index, gpus=4, spec={"nodeName": f"node-{index}"}) for index in range(nodes)]
    return halves + [
        _pod(f"own-{index}", index, queue=team, spec={"nodeName": f"node-{index % nodes}"})
        for index, team in enumerate(TEAMS)
    ]


def blocked_job(number: int, shapes: int, *, gated: bool) -> Object:
    """One pod. With `gated`, a gate stands in for quota and gangs, as when Kueue is in front of kube-scheduler."""
    variant, reason = divmod(shape := number % shapes, len(REASONS))
    name, memory = f"blocked-{REASONS[reason]}-{number}", f"{1024 + shape}Mi"
    match REASONS[reason]:
        case "resources":  # It may use every node on which a gang ends.
            return _pod(name, variant, memory, gpus=5 + variant % 4)
        case "selector":
            return _pod(name, variant, memory, spec={"nodeSelector": {"pool": f"absent-{variant % 50}"}})
        case "taint":
            return _pod(name, variant, memory, spec={"nodeSelector": {"pool": "reserved"}})
        case "quota":
            return _pod(name, variant, memory, queue=TEAMS[variant % len(TEAMS)], spec=_GATED if gated else None)
    return manifests.gang(_pod(name, variant, memory, spec=_GATED if gated else None), 1, GANG_SIZE)[0]


def offered_gang(number: int) -> list[Object]:
    """In the queue and the namespaces of the blocked jobs, and younger than them."""
    return manifests.gang(_pod(f"gang-{number}", number), GANG_SIZE)


def _pod(
    name: str, team: int, memory: str = "1Gi", *, gpus: int = 1, queue: str = _SHARED_QUEUE, spec: Object | None = None
) -> Object:
    notes = {queues.VOLCANO_QUEUE_NAME: queue}
    return manifests.pod(
        name, namespace=TEAMS[team % len(TEAMS)], memory=memory, gpus=gpus, annotations=notes, spec=spec
    )
