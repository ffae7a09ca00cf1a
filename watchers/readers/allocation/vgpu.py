"""GPU shares as Volcano's vGPU and HAMi write them: what a pod asks for and was given, and the cards of a node."""

import re

from cache.model.allocation import Allocation, Allocations
from cache.model.cards import MOST_CARDS, NVIDIA, Agent, CardAsk, CardInventory, CardRequest, CardShare
from cache.model.node import Node
from cache.model.resources import resources
from cache.model.vgpu import BY_ID, NAMES, Names
from watchers.readers.allocation.common import Asked, PodParts
from watchers.readers.embedded import embedded
from watchers.readers.fields import Fields, Raw
from watchers.readers.refusals import other_than, refuse
from watchers.readers.requests import template_requests

AGENTS = {name: agent for agent, names in NAMES.items() for name in names[:4] if name != NVIDIA}
"""By the resources that only a share asks for."""
_CHOICES = (
    *(f"nvidia.com/{use}-{what}" for use in ("use", "nouse") for what in ("gputype", "gpuuuid")),
    *(f"volcano.sh/vgpu-{use}-gpuuuid" for use in ("use", "nouse")),
)
_MODES = ("nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode")
_GIVEN = re.compile(r"([^,:;]{1,128}),[^,:;]*,([0-9]{1,9}),([0-9]{1,3})")


def read(pod: PodParts) -> Asked | None:
    agent = next((AGENTS[name] for name, _ in pod.requests if name in AGENTS), None)
    if agent is None:
        is_plain = pod.node and NAMES[Agent.HAMI].allocated in pod.annotations.raw and NVIDIA in dict(pod.requests)
        return Asked(None, _allocated(pod.annotations.raw, NAMES[Agent.HAMI])) if is_plain else None
    if not pod.ours:  # What Rouse would refuse is none of its business here.
        pod = pod._replace(spec=Fields(pod.spec.raw), annotations=Fields(pod.annotations.raw))
    for key in _CHOICES:
        refuse(pod.annotations, key, "choosing GPUs by type or by id")
    for key in _MODES:
        refuse(pod.annotations, key, "this way of sharing a GPU", other_than("hami-core"))
    return Asked(_ask(pod.spec, agent), _allocated(pod.annotations.raw, NAMES[agent]) if pod.node else ())


def read_cards(node: Raw) -> CardInventory | None:
    """Read the cards that a node lists. If they differ in size, all count as the smallest."""
    metadata = Fields(node).child("metadata")
    annotations = metadata.child("annotations")
    agent = next((agent for agent, names in NAMES.items() if annotations.raw.get(names.register)), None)
    if agent is None:
        return None
    cards = _registered(annotations, NAMES[agent].register, agent)[:MOST_CARDS]
    failed = (at for at, card in enumerate(cards) if not card.flag("health") or card.text("mode") == "mig")
    memory = min((card.integer("devmem", least=0) for card in cards), default=0)
    inventory = CardInventory(metadata.text("name"), failed=tuple(failed), memory=memory, agent=agent)
    return inventory._replace(ids=tuple(card.text("id") for card in cards), unreadable=bool(metadata.problem))


def with_shares(node: Node, inventory: CardInventory) -> Node:
    """Return the node with the totals of its cards, where the device plugin does not offer them as resources."""
    names, cards = NAMES[inventory.agent], len(inventory.ids)
    totals = {names.memory: inventory.memory * cards, names.percentage: 100 * cards, names.cores: 100 * cards}
    return node._replace(allocatable=resources(totals | dict(node.allocatable)))


def _ask(spec: Fields, agent: Agent) -> CardAsk | None:
    names, first = NAMES[agent], len(spec.children("initContainers"))
    containers = enumerate((*spec.children("initContainers"), *spec.children("containers")))
    asking = [(at, each, asked) for at, each in containers if (asked := template_requests(each)).keys() & names[:4]]
    if len(asking) != 1 or asking[0][0] < first:
        spec.note("containers", "Rouse supports a share of a GPU in only one container, and in no init container")
        return None
    [(_, container, asked)] = asking
    cards, memory, percentage, cores = (asked.get(name, 0) // 10**9 for name in names[:4])
    if cards > MOST_CARDS or max(percentage, cores) > 100:
        container.note("resources", f"asks for more than {MOST_CARDS} cards, or for more than 100% of each")
        return None
    share = CardShare(percentage or memory or 100, cores)
    return CardAsk(CardRequest(agent, cards or 1, share, in_percent=bool(percentage or not memory)))


def _allocated(annotations: Raw, names: Names) -> Allocations:
    given = _GIVEN.findall(Fields(annotations).text(names.allocated))[:MOST_CARDS]
    parts = tuple((card, int(memory), int(cores)) for card, memory, cores in given)
    return (Allocation(BY_ID, parts),) if parts else ()


def _registered(annotations: Fields, key: str, agent: Agent) -> list[Fields]:
    """Read the list of cards, which is JSON or, from Volcano and older releases of HAMi, lists of fields."""
    text = annotations.text(key).strip()
    if text.startswith("["):
        return list(embedded(annotations, key).children(key))
    health, mode = (4, 5) if agent is Agent.VOLCANO else (6, 8)
    cards = []
    for fields in (each.split(",") for each in text.split(":") if each):
        if len(fields) <= health or not re.fullmatch("[0-9]{1,9}", fields[2]):
            annotations.reject(key, "is not a list of cards")
            return []
        card = {"id": fields[0], "devmem": int(fields[2]), "health": fields[health] == "true"}
        cards.append(Fields(card | {"mode": "".join(fields[mode : mode + 1])}))
    return cards
