"""Kubernetes quantities, such as `250m`, `1.5Gi` and `1e3`, as exact billionths."""

import re
from functools import lru_cache

from cache.model.resources import CPU

_MAX_LENGTH = 64
_MAX_EXPONENT = 100
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_QUANTITY = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*)\.?([0-9]*)(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]))?")


class QuantityError(ValueError):
    """Its text continues a sentence that begins with the value, such as "is negative"."""


class QuantityTooLargeError(QuantityError):
    def __init__(self) -> None:
        super().__init__("is too large")


def parse_nanos(value: object) -> int:
    if type(value) is not str:
        if type(value) not in (int, float):
            raise QuantityError("is not a quantity")
        value = repr(value)
    if len(value) > _MAX_LENGTH:
        raise QuantityError("is too long for a quantity")
    return _parse_nanos(value)


@lru_cache(maxsize=4096)
def _parse_nanos(text: str) -> int:
    match = _QUANTITY.fullmatch(text.strip())
    if match is None:
        raise QuantityError("is not a quantity")
    sign, whole, fraction, exponent, suffix = match.groups()
    digits = int(whole + fraction) << _POWERS_OF_TWO.get(suffix, 0)
    if not digits:
        return 0
    if sign == "-":
        raise QuantityError("is negative")
    power = int(exponent) if exponent else _POWERS_OF_TEN.get(suffix, 0)
    if power > _MAX_EXPONENT:
        raise QuantityTooLargeError
    if power < -_MAX_EXPONENT:
        raise QuantityError("has an exponent that is out of range")
    power += 9 - len(fraction)
    scale: int = 10 ** abs(power)
    return digits * scale if power >= 0 else -(-digits // scale)


def round_up(nanos: int, resource_name: str) -> int:
    """Return billionths as an amount in the model's unit for this resource."""
    return -(-nanos // (1_000_000 if resource_name == CPU else 1_000_000_000))
