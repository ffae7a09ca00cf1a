"""Tells Volcano's or HAMi's device plugin which cards a pod was given."""

from itertools import islice
from weakref import WeakKeyDictionary

from cache.model.cards import KIND, Agent, NodeCards
from cache.model.reservation import Reservation
from cache.model.vgpu import NAMES
from cache.state.cluster import ClusterState
from controlplane.kube.requests import patch_at, unless_missing
from controlplane.kube.writers.timestamps import stamp
from controlplane.runtime.pulse import wall
from watchers.api.kinds import NODES, PODS
from watchers.api.protocol import Api, ApiError
from watchers.readers.fields import Fields
from watchers.readers.requests import template_requests

_LOCK = "hami.io/mutex.lock"
_LOCK_LASTS = 300  # seconds, as for HAMi's scheduler
_BY_CONTAINER = WeakKeyDictionary[ClusterState, dict[str, list[int]]]()
"""Of each pod that has the lock, how many cards its containers ask for. Its record has only their sum."""


def agent_of(state: ClusterState, assumed: Reservation) -> Agent | None:
    """Return the agent that hands out the pod's cards, if that is Volcano's or HAMi's."""
    if not any(each.kind == KIND and each.parts for each in assumed.allocations):
        return None
    agent = state.cards.decks.get(state.nodes.row(assumed.node), NodeCards()).agent
    return agent if agent in NAMES else None


def annotations(state: ClusterState, assumed: Reservation) -> dict[str, str]:
    if not (agent := agent_of(state, assumed)):
        return {}
    names, ids, seconds = NAMES[agent], state.cards.ids(assumed.node), str(int(state.now))
    parts = (part for each in assumed.allocations if each.kind == KIND for part in each.parts)
    entries = [f"{ids[card]},NVIDIA,{memory},{compute}:" for card, memory, compute in parts if card < len(ids)]
    cards = "".join(entries)
    if agent is Agent.HAMI:  # It has a list for every container, init containers first.
        left, counts = iter(entries), _BY_CONTAINER.get(state, {}).pop(assumed.uid, [len(entries)])
        cards = "".join(f"{''.join(islice(left, count))};" for count in counts)
    marks = {"vgpu-node": assumed.node, "vgpu-time": seconds, "bind-time": seconds, "bind-phase": "allocating"}
    return {names.prefix + key: value for key, value in marks.items()} | {
        names.allocated: cards,
        names.to_allocate: cards,
    }


async def prepare(api: Api, state: ClusterState, assumed: Reservation) -> bool:
    if agent_of(state, assumed) is not Agent.HAMI:
        return True
    if not await _lock(api, assumed):
        return False
    spec = Fields(await api.call("GET", PODS.path(assumed.namespace, assumed.name))).child("spec")
    asked = map(template_requests, (*spec.children("initContainers"), *spec.children("containers")))
    names = NAMES[Agent.HAMI]
    counts = [each.get(names.number, 0) // 10**9 or int(any(each.keys() & names[:4])) for each in asked]
    _BY_CONTAINER.setdefault(state, {})[assumed.uid] = counts
    return True


async def _lock(api: Api, assumed: Reservation) -> bool:
    """Take HAMi's lock on the node, by which its plugin knows which pod it serves. The plugin releases it."""
    metadata = Fields(await api.call("GET", path := NODES.path(name=assumed.node))).child("metadata")
    taken, *holder = metadata.child("annotations").text(_LOCK).split(",")
    if holder == [assumed.namespace, assumed.name]:
        return True
    if (
        len(holder) == 2
        and Fields({"at": taken}).seconds("at") > wall() - _LOCK_LASTS
        and await _is_pending(api, *holder)
    ):
        return False
    lock = f"{stamp(wall())},{assumed.namespace},{assumed.name}"
    try:
        await patch_at(api, path, metadata.text("resourceVersion"), {"metadata": {"annotations": {_LOCK: lock}}})
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True


async def _is_pending(api: Api, namespace: str, name: str) -> bool:
    pod = await unless_missing(api.call("GET", PODS.path(namespace, name)))
    return bool(pod) and Fields(pod).child("status").text("phase", "Pending") == "Pending"
