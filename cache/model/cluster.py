"""Small cluster-scoped objects that pods and groups refer to."""

from typing import NamedTuple

from cache.model.selectors import Labels


class Namespace(NamedTuple):
    name: str
    labels: Labels


class PriorityClass(NamedTuple):
    name: str
    value: int
