"""GPUs card by card."""

from cache.model.cards import (
    ACK_CORE,
    ACK_COUNT,
    ACK_MEMORY,
    ACK_WHOLE,
    KOORDINATOR_ALLOCATION,
    KOORDINATOR_CORE,
    KOORDINATOR_GPU,
    KOORDINATOR_MEMORY,
    KOORDINATOR_RATIO,
    MOST_CARDS,
    NVIDIA,
    WHOLE,
    Agent,
    CardAsk,
    CardRequest,
    CardShare,
)
from cache.model.quantity import round_up
from watchers.readers.allocation import cards_inventory, vgpu
from watchers.readers.allocation.cards_allocated import read_allocated
from watchers.readers.allocation.common import Asked, PodParts
from watchers.readers.dialects.declaration import read_minimum
from watchers.readers.embedded import embedded
from watchers.readers.fields import Fields
from watchers.readers.refusals import other_than, refuse
from watchers.readers.requests import template_requests

SOURCES = cards_inventory.SOURCES

_SHARED = ACK_MEMORY, ACK_CORE
_KOORDINATOR = KOORDINATOR_GPU, KOORDINATOR_RATIO, KOORDINATOR_CORE, KOORDINATOR_MEMORY
BY_CARD = frozenset((*_SHARED, ACK_WHOLE, *_KOORDINATOR))
_SHARED_CARDS = "koordinator.sh/gpu.shared"
_HINT, _JOINT, _PARTITION = _WISHES = tuple(
    f"scheduling.koordinator.sh/{name}"
    for name in ("device-allocate-hint", "device-joint-allocate", "gpu-partition-spec")
)


def read(pod: PodParts) -> Asked | None:
    if pod.ours and not pod.annotations.raw.keys().isdisjoint(_WISHES):
        _refuse_hard_wishes(pod.annotations)
    if BY_CARD.isdisjoint([name for name, _ in pod.requests]):
        if shared := vgpu.read(pod):
            return shared
        if pod.node and KOORDINATOR_ALLOCATION in pod.annotations.raw and (cards := dict(pod.requests).get(NVIDIA)):
            return Asked(None, read_allocated(pod.annotations.raw, CardRequest(Agent.KOORDLET, cards, WHOLE)))
        if pod.ours and is_template(pod) and (cards := dict(pod.requests).get(NVIDIA)):
            # With this ask, the workload's node assignments reserve cards and not only a number of GPUs.
            return Asked(CardAsk(CardRequest(Agent.KOORDLET, cards, WHOLE, anywhere=True)))
        return None
    if not pod.ours:  # What Rouse would refuse is none of its business here.
        pod = pod._replace(spec=Fields(pod.spec.raw), labels=Fields(pod.labels.raw))
    ask = _ask(pod, pod.spec.derived(dict(pod.requests), "resources", "requests"))
    return Asked(ask, read_allocated(pod.annotations.raw, ask.want if ask else None) if pod.node else ())


def is_template(pod: PodParts) -> bool:
    return not (pod.node or pod.metadata.has("uid"))


def _refuse_hard_wishes(notes: Fields) -> None:
    refuse(notes, _HINT, "hints for choosing devices")
    joint, partition = (embedded(notes, key).child(key) for key in (_JOINT, _PARTITION))
    refuse(joint, "requiredScope", "allocating devices jointly")
    refuse(partition, "allocatePolicy", "this policy for partitions", other_than("BestEffort"))
    refuse(partition, "ringBusBandwidth", "a least bandwidth")


def _ask(pod: PodParts, requests: Fields) -> CardAsk | None:
    families = _SHARED, (ACK_WHOLE,), _KOORDINATOR, (NVIDIA,)
    first, *others = (names[0] for family in families if (names := [name for name in family if requests.has(name)]))
    if others:
        requests.note(others[0], f"cannot be combined with {first}")
    if first in _SHARED:
        return _shared(pod, requests)
    if first == ACK_WHOLE:
        return CardAsk(CardRequest(Agent.ACK_TOPOLOGY, requests.raw[ACK_WHOLE], WHOLE))
    return _koordinator(requests)


def _shared(pod: PodParts, requests: Fields) -> CardAsk:
    cards = (read_minimum(pod.labels, ACK_COUNT) if pod.labels.has(ACK_COUNT) else None) or 1
    if cards > MOST_CARDS:
        pod.labels.reject(ACK_COUNT, f"is more than {MOST_CARDS} cards")
    for container in pod.spec.children("initContainers"):
        if not template_requests(container).keys().isdisjoint(_SHARED):
            container.note("resources", "Rouse does not support a share of a GPU for an init container")
    containers = []
    for position, container in enumerate(pod.spec.children("containers")):
        asked = template_requests(container)
        amounts = {name: round_up(asked.get(name, 0), name) for name in _SHARED}
        for name, amount in amounts.items():
            if amount % cards:
                container.note("resources", f"{amount} of {name} cannot be split evenly over {cards} cards")
        if any(amounts.values()):
            containers.append((position, CardShare(*(amount // cards for amount in amounts.values()))))
    share = CardShare(*(-(-requests.raw.get(name, 0) // cards) for name in _SHARED))
    if share.compute > WHOLE.compute:
        requests.reject(ACK_CORE, f"is more than 100 for each card; label {ACK_COUNT} asks for several")
    return CardAsk(CardRequest(Agent.ACK_SHARING, cards, share), tuple(containers))


def _koordinator(requests: Fields) -> CardAsk | None:
    if requests.has(KOORDINATOR_MEMORY):
        requests.note(KOORDINATOR_MEMORY, f"Rouse does not support GPU memory in bytes; use {KOORDINATOR_RATIO}")
        return None
    names = [name if requests.has(name) else KOORDINATOR_GPU for name in (KOORDINATOR_RATIO, KOORDINATOR_CORE)]
    amounts = [requests.raw.get(name, 0) for name in names]
    cards = -(-max(amounts) // 100)
    if requests.raw.get(_SHARED_CARDS, cards) != cards:
        requests.note(_SHARED_CARDS, "Rouse does not support dividing this share over that many cards")
    for name, amount in zip(names, amounts, strict=True):
        if amount % (100 if amount > 100 else cards) or amount % cards:
            requests.reject(name, "is neither a percentage of one card nor an even share of whole cards")
    return CardAsk(CardRequest(Agent.KOORDLET, cards, CardShare(*(-(-amount // cards) for amount in amounts))))
