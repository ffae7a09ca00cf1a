"""Which nodes a pod may use, and which it prefers."""

from collections.abc import Iterable

from cache.model.selectors import ANY_NODE, NOTHING, NodeSelector, Toleration
from cache.model.shape import NodePreference, NodeRule
from watchers.readers.fields import Fields
from watchers.readers.selectors import both, having, read_node_selector, read_node_term

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

_RESTART_ALL_CONTAINERS = "RestartAllContainersOnContainerExits"
_USER_NAMESPACES_WITH_HOST_NETWORK = "UserNamespacesHostNetworkSupport"
_TOLERATION_OPERATORS = {name: name for name in ("Equal", "Exists", "Gt", "Lt")}
# Multiplying out is quadratic, and one pod must not be able to stall the scheduler.
_MAX_PRODUCT = 100_000


def read_node_rule(spec: Fields, containers: Iterable[Fields]) -> NodeRule:
    return NodeRule(_selector(spec), _tolerations(spec), _features(spec, containers))


def read_node_preferences(spec: Fields) -> tuple[NodePreference, ...]:
    if not spec.has("affinity"):
        return ()
    terms = spec.child("affinity").child("nodeAffinity").children(PREFERRED)
    found = (
        NodePreference(term.integer("weight", least=0), read_node_term(term.child("preference"))) for term in terms
    )
    return tuple(sorted(each for each in found if each.weight and each.selector != NOTHING))


def _selector(spec: Fields) -> NodeSelector:
    if not (spec.has("nodeSelector") or spec.has("affinity")):
        return ANY_NODE
    labels = having(spec.child("nodeSelector").labels())
    affinity = spec.child("affinity").child("nodeAffinity")
    if not affinity.has(REQUIRED):
        return (labels,)
    terms = read_node_selector(affinity.child(REQUIRED))
    if len(labels) * len(terms) > _MAX_PRODUCT:
        spec.note("nodeSelector", f"{len(labels)} labels with {len(terms)} node affinity terms are too many")
        return ()
    return both((labels,), terms)


def _tolerations(spec: Fields) -> tuple[Toleration, ...]:
    found = set()
    for toleration in spec.children("tolerations"):
        if operator := toleration.choice("operator", _TOLERATION_OPERATORS, "Equal"):
            value = "" if operator == "Exists" else toleration.text("value")
            found.add(Toleration(toleration.text("key"), operator, value, toleration.text("effect")))
    return tuple(sorted(found))


def _features(spec: Fields, containers: Iterable[Fields]) -> tuple[str, ...]:
    features = set()
    for container in (*containers, *spec.children("initContainers")):
        for rule in container.children("restartPolicyRules"):
            if rule.text("action") == "RestartAllContainers":
                features.add(_RESTART_ALL_CONTAINERS)
    if spec.flag("hostNetwork") and not spec.flag("hostUsers", True):
        features.add(_USER_NAMESPACES_WITH_HOST_NETWORK)
    return tuple(sorted(features))
