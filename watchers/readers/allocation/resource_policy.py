"""ACK's ResourcePolicy."""

import hashlib
import re
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import replace

import orjson

from cache.model.resource_policy import ORDINARY, VIRTUAL, Pairs, Patience, PolicyUnit, ResourcePolicy
from cache.model.resources import MAX_AMOUNT, PODS
from cache.model.selectors import Operator, Requirement, Selector
from watchers.readers.fields import Fields, Raw, quote
from watchers.readers.kueue_keys import ACK_QUOTA_LABELS
from watchers.readers.labels import is_label_key, is_label_value
from watchers.readers.quantity import clamp
from watchers.readers.selectors import all_of, having

_MOST_UNITS = 60
"""Each has a bit of its own in a score."""
_MOST_ANNOTATION_BYTES = 64 * 1024
_KINDS = {"ecs": ORDINARY, "eci": VIRTUAL, "acs": VIRTUAL, "elastic": ORDINARY}
_ACS_LABELS = (("alibabacloud.com/compute-class", "general-purpose"), ("alibabacloud.com/compute-qos", "default"))
_AWAITS_NODES = "k8s.aliyun.com/resource-policy-wait-for-ecs-scaling"
_OWN_KEYS = ("rouse.scheduler/", "kueue.x-k8s.io/")
_EARLY_KEYS = (
    "pod-group.scheduling.sigs.k8s.io",
    "gang.scheduling.koordinator.sh/",
    "scheduling.x-k8s.io/pod-group",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/",
    "volcano.sh/task-spec",
    "batch.kubernetes.io/",
    *ACK_QUOTA_LABELS,
    "scheduling.koordinator.sh/",
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "seccomp.security.alpha.kubernetes.io/",
    "kubernetes.io/config.",
)
"""How the keys begin that choose a pod's gang, queue or hardware, or that the API server checks at its creation."""
_PATIENCES = {
    "LackResourceOrExceedMax": Patience.NONE,
    "ExceedMax": Patience.UNTIL_FULL,
    "TimeoutOrExceedMax": Patience.UNTIL_FULL_OR_TIMEOUT,
    "Timeout": Patience.UNTIL_TIMEOUT,
    "LackResourceAndNoTerminating": Patience.WHILE_PODS_LEAVE,
    "LackResourceAndNoterminating": Patience.WHILE_PODS_LEAVE,
}
_OPERATORS = {each.value: each for each in (Operator.IN, Operator.NOT_IN, Operator.EXISTS, Operator.DOES_NOT_EXIST)}
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_DURATION_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})(ms|us|µs|ns|h|m|s)")


def read_policy(key: str, obj: Raw) -> ResourcePolicy:
    """Return the object's record, and never raise.

    What cannot be read becomes `problem`, which refuses the pods that it selects."""
    root = Fields(obj)
    spec = root.child("spec")
    selector, group_by, waiting = _selector(spec), spec.texts("matchLabelKeys"), spec.child("whenTryNextUnits")
    if not all(map(is_label_key, group_by)):
        spec.reject("matchLabelKeys", "is not a list of label keys")
    spec.choice("strategy", {"prefer": True, "required": True}, "prefer")
    preempts_early = spec.choice("preemptPolicy", {"AfterAllUnits": False, "BeforeNextUnit": True}, "AfterAllUnits")
    policy = ResourcePolicy(
        f"ResourcePolicy {key}",
        _read_units(spec, group_by, selector),
        key,
        root.child("metadata").seconds("creationTimestamp"),
        selector,
        group_by,
        waiting.choice("policy", _PATIENCES, "LackResourceOrExceedMax") or Patience.NONE,
        _duration(waiting, "timeout", "15m"),
        preempts_early=bool(preempts_early),
        counts_previous=not spec.flag("ignorePreviousPod"),
        counts_leaving=not spec.flag("ignoreTerminatingPod", True),
    )
    return replace(policy, problem=f"{policy.title}: {root.problem}") if root.problem else policy


def _selector(spec: Fields) -> Selector:
    """Read the policy's selector.

    A condition that cannot be read is left out, so that the pods which were meant are refused and not let off."""
    conditions = having(spec.child("selector").labels())
    for expression in spec.children("matchExpressions"):
        key, values = expression.required_text("key"), expression.texts("values")
        operator = expression.choice("operator", _OPERATORS)
        if operator in (Operator.IN, Operator.NOT_IN) and not values:
            expression.note("values", "is missing")
        elif key and operator:
            conditions += (Requirement(key, operator, values),)
    return all_of(conditions)


def _conflicting_labels(pool: PolicyUnit, group_by: Container[str], selector: Selector) -> Iterator[str]:
    """Yield the labels that would take a pod out of the policy, or into another count, once it is bound."""
    for key, value in pool.labels:
        regroups = key in group_by and Requirement(key, Operator.IN, (value,)) not in selector
        if regroups or not all(each.accepts(value) for each in selector if each.key == key):
            yield key
    for key, value in pool.default_labels:
        asked = [each for each in selector if each.key == key and key not in dict(pool.labels)]
        if all(each.accepts(None) for each in asked) and not all(each.accepts(value) for each in asked):
            yield key


def _read_units(spec: Fields, group_by: Container[str], selector: Selector) -> tuple[PolicyUnit, ...]:
    units, pools, seen = spec.children("units"), [], Counter[object]()
    if not 0 < len(units) <= _MOST_UNITS:
        spec.note("units", f"must list from 1 to {_MOST_UNITS} units")
    for unit in units[:_MOST_UNITS]:
        pool = _read_unit(unit)
        for key in _conflicting_labels(pool, group_by, selector):
            unit.child("podLabels").note(key, "would change a label by which the policy selects or counts pods")
        identity = orjson.dumps([pool.nodes, pool.labels, pool.default_labels, pool.annotations], default=list)
        seen[identity] += 1
        pools.append(pool._replace(mark=hashlib.sha256(b"%b%d" % (identity, seen[identity])).hexdigest()[:12]))
    return tuple(pools)


def _read_unit(unit: Fields) -> PolicyUnit:
    kind = unit.choice("resource", _KINDS, "ecs") or ORDINARY
    caps = {name: clamp(nanos, name) for name, nanos in unit.child("maxResources").amounts().items()}
    if unit.has("max"):
        caps[PODS] = min(unit.integer("max", least=0), caps.get(PODS, MAX_AMOUNT))
    labels, annotations = dict(_pairs(unit, "podLabels")), _pairs(unit, "podAnnotations")
    awaits_nodes = labels.pop(_AWAITS_NODES, "") == "true"
    for key, value in labels.items():
        if not is_label_value(value):
            unit.child("podLabels").reject(key, "is not a valid label value")
    if sum(len(key) + len(value.encode(errors="replace")) for key, value in annotations) > _MOST_ANNOTATION_BYTES:
        unit.note("podAnnotations", "are larger than 64 KiB")
    return PolicyUnit(
        all_of((kind, *having(unit.child("nodeSelector").labels()))),
        caps=tuple(sorted(caps.items())),
        labels=tuple(labels.items()),
        default_labels=_ACS_LABELS if unit.text("resource").strip() == "acs" else (),
        annotations=annotations,
        awaits_nodes=awaits_nodes,
    )


def _pairs(unit: Fields, field: str) -> Pairs:
    """Read a unit's labels or annotations. A key that the API server refuses would fail every bind."""
    pairs = unit.child(field).labels()
    for key in pairs:
        if not is_label_key(key):
            unit.note(field, f"{quote(key)} is not a valid key")
        elif key.startswith(_OWN_KEYS):
            unit.note(field, f"{quote(key)} is Rouse's to write")
        elif key.startswith(_EARLY_KEYS):
            unit.note(field, f"{quote(key)} must be checked before the bind, and so belongs on the pod itself")
    return tuple(sorted(pairs.items()))


def _duration(holder: Fields, key: str, default: str) -> float:
    """Read a duration in Go's spelling."""
    text = holder.text(key, default).strip()
    if text != "0" and (not text or _DURATION_PART.sub("", text)):
        holder.reject(key, "is not a duration such as 90s or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
