"""Small objects that pods and groups refer to, or that refer to them."""

from typing import NamedTuple

from cache.model.selectors import Labels, Selector


class Namespace(NamedTuple):
    name: str
    labels: Labels


class PriorityClass(NamedTuple):
    name: str
    value: int
    default: bool = False
    preempts: bool = True


class Budget(NamedTuple):
    """A PodDisruptionBudget."""

    namespace: str
    name: str
    selector: Selector
    allowed: int
