"""Kubernetes' additions to CEL. The runtime has no types of one's own, so quantities and versions are tagged bytes,
spelt so that equal values are equal bytes."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from cache.model.quantity import parse_nanos

_NUMBER = r"(0|[1-9][0-9]{0,17})"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")
_QUANTITY, _SEMVER = b"quantity ", b"semver "
_ONE = 10**9


def quantity(nanos: int) -> bytes:
    return b"%s%d" % (_QUANTITY, nanos)


def semver(text: str) -> bytes:
    """Tag a version. It is checked on use, so that a driver's bad version fails only the selectors that read it."""
    return _SEMVER + text.partition("+")[0].encode()


def _parse_quantity(text: str) -> bytes:
    try:
        return quantity(-parse_nanos(text[1:]) if text.startswith("-") else parse_nanos(text))
    except ValueError as error:
        raise ValueError(f"{text[:64]!r} {error}") from None


def _parse_semver(text: str, normalise: bool = False) -> bytes:
    if normalise and (loose := re.fullmatch(r"v?([0-9]+(?:\.[0-9]+){0,2})([-+].*)?", text)):
        text = ".".join(each.lstrip("0") or "0" for each in [*loose[1].split("."), "0", "0"][:3]) + (loose[2] or "")
    if not _VERSION.fullmatch(text):
        raise ValueError(f"{text[:64]!r} is not a semantic version")
    return semver(text)


def _parses(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def test(*arguments: Any) -> bool:
        try:
            return bool(parse(*arguments))
        except ValueError:
            return False

    return test


def _nanos(value: bytes | int) -> int:
    if isinstance(value, int):
        return value * _ONE
    if not value.startswith(_QUANTITY):
        raise ValueError("the value is not a quantity")
    return int(value[len(_QUANTITY) :])


def _precedence(value: bytes) -> tuple[Any, ...]:
    match = value.startswith(_SEMVER) and _VERSION.fullmatch(value[len(_SEMVER) :].decode())
    if not match:
        raise ValueError("the value is not a semantic version")
    early = [(0, int(each)) if each.isdigit() else (1, each) for each in match[4].split(".")] if match[4] else []
    return int(match[1]), int(match[2]), int(match[3]), not early, early


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _nanos if left.startswith(_QUANTITY) else _precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _is_integer(value: bytes) -> bool:
    return _nanos(value) % _ONE == 0 and -(2**63) <= _nanos(value) // _ONE < 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer")
    return _nanos(value) // _ONE


def _among(items: list[Any], wanted: Any) -> bool:
    """Test membership as CEL does, where true does not equal 1."""
    return any(each == wanted and (type(each) is bool) == (type(wanted) is bool) for each in items)


def _contains(whole: list[Any], part: list[Any]) -> bool:
    return all(_among(whole, each) for each in part)


# A leading dot marks a method. The signature's last word is the result.
_FUNCTIONS: tuple[tuple[str, str, Callable[..., Any]], ...] = (
    ("quantity", "string bytes", _parse_quantity),
    ("isQuantity", "string bool", _parses(_parse_quantity)),
    *(("semver", f"string {more}bytes", _parse_semver) for more in ("", "bool ")),
    *(("isSemver", f"string {more}bool", _parses(_parse_semver)) for more in ("", "bool ")),
    (".compareTo", "bytes bytes int", _compare),
    (".isGreaterThan", "bytes bytes bool", lambda left, right: _compare(left, right) > 0),
    (".isLessThan", "bytes bytes bool", lambda left, right: _compare(left, right) < 0),
    *((".add", f"bytes {other} bytes", lambda a, b: quantity(_nanos(a) + _nanos(b))) for other in ("bytes", "int")),
    *((".sub", f"bytes {other} bytes", lambda a, b: quantity(_nanos(a) - _nanos(b))) for other in ("bytes", "int")),
    *((name, "bytes int", lambda value: _compare(value, quantity(0))) for name in ("sign", ".sign")),
    (".isInteger", "bytes bool", _is_integer),
    (".asInteger", "bytes int", _as_integer),
    (".asApproximateFloat", "bytes double", lambda value: _nanos(value) / _ONE),
    (".major", "bytes int", lambda value: _precedence(value)[0]),
    (".minor", "bytes int", lambda value: _precedence(value)[1]),
    (".patch", "bytes int", lambda value: _precedence(value)[2]),
    (".isSorted", "list bool", lambda items: items == sorted(items)),
    (".sum", "list dyn", sum),
    (".min", "list dyn", min),
    (".max", "list dyn", max),
    ("sets.contains", "list list bool", _contains),
    ("sets.equivalent", "list list bool", lambda one, other: _contains(one, other) and _contains(other, one)),
    ("sets.intersects", "list list bool", lambda one, other: any(_among(one, each) for each in other)),
)
OWN_FUNCTIONS = frozenset(name.removeprefix(".") for name, _, _ in _FUNCTIONS)


def _with_python_values(function: Callable[..., Any]) -> Callable[..., Any]:
    def convert(value: Any) -> Any:
        value = value.plain_value() if hasattr(value, "plain_value") else value
        if isinstance(value, list):
            return [convert(each) for each in value]
        return bytes(value) if isinstance(value, bytearray | memoryview) else value

    return lambda *arguments: function(*map(convert, arguments))


@cache
def environment() -> Any:
    """Return the CEL environment. The runtime is large, so it is loaded with the first selector."""
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    def kind(word: str) -> Any:
        return cel.Type.List(cel.Type.DYN) if word == "list" else getattr(cel.Type, word.upper())

    overloads: dict[str, list[Any]] = {}
    for name, signature, function in _FUNCTIONS:
        *parameters, result = map(kind, signature.split())
        overload = cel.Overload(
            f"{name} {signature}", result, parameters, name.startswith("."), _with_python_values(function)
        )
        overloads.setdefault(name.removeprefix("."), []).append(overload)
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )
