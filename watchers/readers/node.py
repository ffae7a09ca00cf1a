"""Nodes. A heartbeat reads as a record equal to the one before."""

from sys import intern

from cache.model.cards import ACK_CORE, ACK_COUNT, ACK_MEMORY, ACK_WHOLE
from cache.model.node import NOT_READY, UNREACHABLE, Node
from cache.model.selectors import CORDON, Effect, Taint
from watchers.readers.fields import Fields, Raw
from watchers.readers.quantity import clamped

_EFFECTS = {effect.value: effect for effect in Effect}
_STARTING = 1800  # seconds after its creation in which a node that turns ready is merely new


def read_node(obj: Raw) -> Node:
    root = Fields(obj)
    metadata, spec, status = root.child("metadata"), root.child("spec"), root.child("status")
    taints = {CORDON} if spec.flag("unschedulable") else set()
    taints |= read_taints(spec, "taints")
    ready = next((each for each in status.children("conditions") if each.raw.get("type") == "Ready"), Fields({}))
    # The node controller adds this taint a little later. Without it, a new pod would tolerate the node for minutes.
    if ready.text("status", "True") != "True" or any(each.key in (NOT_READY, UNREACHABLE) for each in taints):
        key = UNREACHABLE if any(each.key == UNREACHABLE for each in taints) else NOT_READY
        taints.add(Taint(key, "", Effect.NO_SCHEDULE))
    changed, created = ready.seconds("lastTransitionTime"), metadata.seconds("creationTimestamp")
    capacity = status.child("capacity")
    node = Node(
        name=intern(metadata.required_text("name")),
        labels=metadata.child("labels").labels(),
        allocatable=clamped(status.child("allocatable").amounts()),
        taints=tuple(sorted(taints)),
        features=frozenset(status.texts("declaredFeatures")),
        installed=clamped({name: capacity.nanos(name) for name in (ACK_MEMORY, ACK_CORE, ACK_COUNT, ACK_WHOLE)}),
        recovered_at=changed if created and changed > created + _STARTING else 0,
    )
    return root.checked("Node", node.name, node)


def read_taints(spec: Fields, key: str) -> set[Taint]:
    return {
        Taint(taint.required_text("key"), taint.text("value"), effect)
        for taint in spec.children(key)
        if (effect := taint.choice("effect", _EFFECTS))
    }
