"""What the readers of asks are given, and what they yield."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from cache.model.allocation import Allocations
from cache.model.device_asks import ClaimRequest
from cache.model.resources import Resources
from cache.state.cache import ClusterCache
from watchers.api.protocol import Kind, Object
from watchers.readers.fields import Fields


class PodParts(NamedTuple):
    """Of any scheduler's pod, or of a template, which has no name, no node and an empty status."""

    namespace: str
    metadata: Fields
    labels: Fields
    annotations: Fields
    spec: Fields
    status: Fields
    requests: Resources
    node: str
    ours: bool
    extended: ClaimRequest | None = None
    """Its claim for extended resources, which `requests` then lacks."""


class Asked(NamedTuple):
    ask: Hashable
    """An instance of a frozen dataclass, which becomes part of the shape, or None."""
    allocations: Allocations = ()


class WatchedSource(NamedTuple):
    kind: Kind
    noun: str
    """The `kind` of its objects."""
    store: Callable[[ClusterCache, str, Object | None], None]
    """Files an object under `namespace/name` or `name`, or with None removes what is there."""
    namespace: str = ""
    query: Mapping[str, str] | None = None
    dispensable: bool = False
    """Whether it is a built-in kind that Rouse does without if it may not read it."""
