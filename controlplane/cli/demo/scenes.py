"""The scenes about gangs. Each finds the cluster as the last left it, and prints only what it has observed."""

from cache.model.decision import Reason
from cache.model.gang import GroupApi
from controlplane.cli.demo.stage import Scene, Stage
from controlplane.sandbox import manifests
from controlplane.sandbox.manifests import gang, pod
from watchers.api.kinds import NODES, PODS
from watchers.api.protocol import Object

GPU_NODES, CPU_NODES = 4, 1
NAMESPACES = ("vision", "speech", "search")
SCHEDULER_NAMES = ("rouse", "volcano")

_EVALUATIONS = ("rouse_evaluations_total", "rouse_peer_evaluations_total")
_BYSTANDERS = 25


async def _bind(stage: Stage) -> None:
    await stage.submit("train", gang(pod("train", namespace="vision", gpus=8), 2))
    stage.say(f"train  2 pods x 8 GPUs  ACK labels                  bound on {await stage.bound('train')}")

    label = {"scheduling.x-k8s.io/pod-group": "tune"}
    pods = [pod(f"tune-{index}", namespace="speech", gpus=4, labels=label) for index in range(2)]
    await stage.submit("tune", pods, _group(GroupApi.COSCHEDULING, "speech", "tune", 2))
    stage.say(f"tune   2 pods x 4 GPUs  scheduler-plugins PodGroup  bound on {await stage.bound('tune')}")

    note, spec = {"scheduling.k8s.io/group-name": "embed"}, {"schedulerName": "volcano"}
    pods = [pod(f"embed-{index}", namespace="search", gpus=2, annotations=note, spec=spec) for index in range(2)]
    await stage.submit("embed", pods, _group(GroupApi.VOLCANO, "search", "embed", 2))
    stage.say(f"embed  2 pods x 2 GPUs  Volcano PodGroup            bound on {await stage.bound('embed')}")


async def _park(stage: Stage) -> None:
    await stage.submit("large", gang(pod("large", namespace="speech", gpus=4), 4))
    why = await stage.parked("large", Reason.RESOURCES)
    stage.require(not await stage.nodes_of("large"), "gang large is bound in part")
    stage.say("large  4 pods x 4 GPUs  one pod would fit, and none is bound")
    stage.say(f"why:        {why['message']}")
    stage.say(f"wakes when: {', or '.join(why['wakesWhen'])}")


async def _rest(stage: Stage) -> None:
    async def events_seen() -> int:
        return sum([await stage.total("rouse_watch_events_total", kind=str(kind)) for kind in (PODS, NODES)])

    evaluations, events = await stage.total(*_EVALUATIONS), await events_seen()
    bystanders = [pod(f"web-{index}", spec={"nodeName": "cpu-0"}) for index in range(_BYSTANDERS)]
    await manifests.create_all(stage.api, bystanders)
    for each in bystanders:
        await manifests.delete(stage.api, each)
    await manifests.create(stage.api, manifests.node("cpu-1"))
    await manifests.patch(stage.api, manifests.node("gpu-0"), {"metadata": {"labels": {"firmware": "2"}}})

    async def all_seen() -> bool:
        return await events_seen() - events >= (2 * _BYSTANDERS + 2) * len(stage.replicas)

    await stage.until(all_seen, "the replicas to see the changes")
    spent = await stage.total(*_EVALUATIONS) - evaluations
    stage.require(not spent, f"unrelated changes cost {spent} evaluations")
    stage.say(f"{_BYSTANDERS} CPU pods come and go, a CPU node joins, a GPU node gets a label")
    stage.say(f"the replicas saw {await events_seen() - events} events and made {spent} evaluations")


async def _wake(stage: Stage) -> None:
    for each in stage.gangs["train"]:
        await manifests.patch(stage.api, each, {"status": {"phase": "Succeeded"}}, "status")
    stage.say("train finishes and frees 16 GPUs")
    stage.say(f"large  4 pods x 4 GPUs  bound on {await stage.bound('large')}")


def _group(api: GroupApi, namespace: str, name: str, minimum: int) -> Object:
    metadata = {"namespace": namespace, "name": name}
    return {"apiVersion": api.value, "kind": "PodGroup", "metadata": metadata, "spec": {"minMember": minimum}}


GANGS = (
    Scene("Gangs bind whole, whichever way they are declared", _bind),
    Scene("A gang that does not fit is parked, with its reason", _park),
    Scene("While it is parked it costs nothing", _rest),
    Scene("It wakes when there is room", _wake),
)
