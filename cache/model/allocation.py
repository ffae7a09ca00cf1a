"""What a pod is given within its node, beyond amounts: devices, cards, CPUs, or a place in a resource policy."""

from typing import Any, NamedTuple


class Allocation(NamedTuple):
    kind: str
    """Says which index of the state counts it."""
    parts: tuple[Any, ...]
    """Nested tuples of strings and integers, which is what the ledger can carry."""


Allocations = tuple[Allocation, ...]
