import pytest

from cache.model.quantity import QuantityError, parse_nanos
from cache.model.resources import MAX_AMOUNT
from watchers.readers.quantity import clamp


@pytest.mark.parametrize(
    ("value", "name", "amount"),
    [
        ("250m", "cpu", 250),
        ("1.", "cpu", 1000),
        ("+.5", "cpu", 500),
        ("1n", "cpu", 1),
        ("1001u", "cpu", 2),
        (2, "cpu", 2000),
        (0.1, "cpu", 100),
        (1e-07, "cpu", 1),
        ("-0", "cpu", 0),
        ("100m", "memory", 1),
        ("1.5Gi", "memory", 3 * 2**29),
        ("0.1Ki", "memory", 103),
        ("2k", "memory", 2000),
        ("1E", "memory", 10**18),
        ("1E3", "memory", 1000),
        ("25e-1", "memory", 3),
        ("7Ei", "memory", 7 * 2**60),
        (str(MAX_AMOUNT), "memory", MAX_AMOUNT),
    ],
)
def test_amounts_are_exact_and_rounded_up(value, name, amount):
    assert clamp(parse_nanos(value), name) == amount


@pytest.mark.parametrize(
    ("cause", "values"),
    [
        ("not a quantity", ["", ".", "m", "1K", "1ki", "1e", "1e1.5", "1 Gi", "1_0", "\u0663", None, True, [], 1e999]),
        ("negative", ["-1", -0.5]),
        ("too large", ["1e999999999999"]),
        ("out of range", ["1e-999999999999"]),
        ("too long", ["1" * 100_000]),
    ],
)
def test_bad_quantities_are_refused(cause, values):
    for value in values:
        with pytest.raises(QuantityError, match=cause):
            clamp(parse_nanos(value), "memory")


def test_an_amount_beyond_the_largest_counts_as_the_largest():
    assert [clamp(parse_nanos(each), "memory") for each in ("8Ei", str(MAX_AMOUNT + 1))] == [MAX_AMOUNT] * 2
