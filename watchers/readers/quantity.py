"""Quantities as amounts in the model's units."""

from collections.abc import Mapping

from cache.model.quantity import QuantityTooLargeError, parse_nanos, round_up
from cache.model.resources import MAX_AMOUNT, Resources, resources

Nanos = dict[str, int]
"""Billionths by resource name. Kubernetes keeps no finer part, so these add up exactly."""


def parse_quantity(value: object, resource_name: str) -> int:
    """Return the amount in the model's unit for this resource, rounded up. It lies between 0 and MAX_AMOUNT."""
    amount = round_up(parse_nanos(value), resource_name)
    if amount > MAX_AMOUNT:
        raise QuantityTooLargeError
    return amount


def clamp(nanos: int, resource: str) -> int:
    """Return the amount in the model's unit for this resource, rounded up, and at most MAX_AMOUNT."""
    return min(round_up(nanos, resource), MAX_AMOUNT)


def clamped(nanos: Mapping[str, int]) -> Resources:
    return resources({name: clamp(amount, name) for name, amount in nanos.items()})
