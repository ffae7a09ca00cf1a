"""Quantities as amounts in the model's units."""

from collections.abc import Mapping

from cache.model.quantity import round_up
from cache.model.resources import MAX_AMOUNT, Resources, resources

Nanos = dict[str, int]
"""Billionths by resource name. Kubernetes keeps no finer part, so these add up exactly."""


def clamp(nanos: int, resource: str) -> int:
    """Return the amount in the model's unit for this resource, rounded up, and at most MAX_AMOUNT."""
    return min(round_up(nanos, resource), MAX_AMOUNT)


def clamped(nanos: Mapping[str, int]) -> Resources:
    return resources({name: clamp(amount, name) for name, amount in nanos.items()})
