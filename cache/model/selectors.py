"""Label selectors, node selectors, taints and tolerations."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

Labels = Mapping[str, str]

NODE_NAME = ":name"
"""The key under which `matchFields` sees a node's name. No label can be spelt this way."""

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Operator(StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    GT = "Gt"
    LT = "Lt"


def _compares(left: str, operator: str, right: str) -> bool:
    if not (_INTEGER.fullmatch(left) and _INTEGER.fullmatch(right)):
        return False
    return int(left) > int(right) if operator == Operator.GT else int(left) < int(right)


class Requirement(NamedTuple):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Return whether a label with this value, or a missing one, meets the requirement."""
        match self.operator:
            case Operator.IN:
                return value in self.values
            case Operator.NOT_IN:
                return value not in self.values
            case Operator.EXISTS:
                return value is not None
            case Operator.DOES_NOT_EXIST:
                return value is None
        return value is not None and len(self.values) == 1 and _compares(value, self.operator, self.values[0])


Selector = tuple[Requirement, ...]
"""Requirements that must all hold. The empty selector matches everything."""

NodeSelector = tuple[Selector, ...]
"""Alternatives, of which one must hold. With no alternative, no node matches."""

NOTHING: Selector = (Requirement("", Operator.IN),)
ANY_NODE: NodeSelector = ((),)


def matches(selector: Selector, labels: Labels) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


class Effect(StrEnum):
    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


class Taint(NamedTuple):
    key: str
    value: str
    effect: Effect


CORDON = Taint("node.kubernetes.io/unschedulable", "", Effect.NO_SCHEDULE)
"""A cordoned node is modelled as bearing this taint, which is the one that a pod must tolerate to use it."""


class Toleration(NamedTuple):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in (Operator.GT, Operator.LT):
            return _compares(taint.value, self.operator, self.value)
        return self.operator == Operator.EXISTS or self.value == taint.value
