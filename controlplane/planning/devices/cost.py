"""Bounds what a selector can cost on any device. The CEL runtime cannot be interrupted, so this is checked first.

The runtime shows its syntax tree only as a serialised `cel.expr.CheckedExpr`, whose field numbers are used here."""

from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

_Message = dict[int, list[Any]]
_CONSTANT, _NAME, _SELECT, _CALL, _LIST, _MAP, _LOOP = range(3, 10)
_ENDLESS = 10**12
_CHARACTERS_PER_STEP = 16
_PYTHON_CALL = 200
_WIDEST_NUMBER = 1400
"""In characters, as `format` may write it."""


class Size(NamedTuple):
    """Bounds a value: its longest text, its longest list or map, and how deep those are nested."""

    text: int = 0
    items: int = 0
    depth: int = 0

    @property
    def leaves(self) -> int:
        return int(min(max(1, self.items) ** min(self.depth, 40), _ENDLESS))

    @property
    def weight(self) -> int:
        return self.leaves * (1 + self.text // _CHARACTERS_PER_STEP)

    @property
    def element(self) -> "Size":
        return Size(self.text, self.items, self.depth - 1) if self.depth > 1 else Size(self.text)


_DEVICE = Size(128, 32, 3)


def _widest(*sizes: Size) -> Size:
    return Size(*(max(each) for each in zip(Size(), *sizes, strict=True)))


def _collection(items: int, *parts: Size) -> Size:
    inner = _widest(*parts)
    return Size(inner.text, max(items, inner.items), inner.depth + 1)


def cost_of(checked: bytes, own_functions: frozenset[str]) -> int:
    """Return the most that the expression can cost, roughly in steps of the runtime."""
    return _CostEstimator(own_functions).of(_child(_child(_decode(checked), 2), 4), {"device": _DEVICE})[0]


class _CostEstimator:
    def __init__(self, own_functions: frozenset[str]) -> None:
        self._own = own_functions

    def of(self, node: _Message, scope: dict[str, Size]) -> tuple[int, Size]:
        kind = next((each for each in range(_CONSTANT, _LOOP + 1) if each in node), _CONSTANT)
        body = _child(node, kind)
        if kind == _CONSTANT:
            return 1, Size(len(body.get(6, body.get(7, [b""]))[0]))
        if kind == _NAME:
            return 1, scope.get(_text(body, 1).removeprefix("."), Size())
        if kind == _SELECT:
            cost, size = self.of(_child(body, 1), scope)
            return cost + 1, Size(size.text) if size is _DEVICE and _text(body, 2) == "driver" else size.element
        if kind == _LOOP:
            return self._loop(body, scope)
        if kind == _CALL:
            parts = [_decode(each) for each in (*body.get(1, ()), *body.get(3, ()))]
        elif kind == _LIST:
            parts = [_decode(each) for each in body.get(1, ())]
        else:
            parts = [_child(_decode(entry), side) for entry in body.get(2, ()) for side in (3, 4)]
        found = [self.of(part, scope) for part in parts]
        sizes = [size for _, size in found]
        own, size = self._call(_text(body, 2), parts, sizes) if kind == _CALL else (1, _collection(len(parts), *sizes))
        cost = 1 + own + sum(cost for cost, _ in found)
        return min(cost, _ENDLESS), Size(*(min(each, _ENDLESS) for each in size))

    def _loop(self, body: _Message, scope: dict[str, Size]) -> tuple[int, Size]:
        """Bound a loop, which macros and `cel.bind` become. An iteration adds at most one element to the result."""
        (before, over), (setup, result) = self.of(_child(body, 2), scope), self.of(_child(body, 4), scope)
        cost, name = before + setup, _text(body, 3)
        if over.items:
            inner = scope | {_text(body, 1): over.element, name: result}
            (test, _), (step, grown) = self.of(_child(body, 5), inner), self.of(_child(body, 6), inner)
            result = grown._replace(items=max(grown.items, over.items)) if grown.depth else grown
            cost += over.items * (test + step)
        last, size = self.of(_child(body, 7), scope | {name: result})
        return min(cost + last, _ENDLESS), size

    def _call(self, function: str, parts: list[_Message], sizes: list[Size]) -> tuple[int, Size]:
        first, last = (sizes[0], sizes[-1]) if sizes else (Size(), Size())
        if function in ("_[_]", "_[?_]", "_?._"):
            return 1 + last.text // _CHARACTERS_PER_STEP, first.element
        if function in ("_&&_", "_||_", "!_", "@not_strictly_false", "size", "hasValue"):
            return first.text // _CHARACTERS_PER_STEP, Size()
        if function in ("_?_:_", "or", "orValue", "value", "dyn", "optional.of", "optional.ofNonZeroValue"):
            return 0, _widest(*sizes)
        if function in ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_"):
            return min(first.weight, last.weight), Size()
        if function == "@in":
            return first.weight * max(1, last.items), Size()
        work, size = _work_and_size(function, parts, sizes or [Size()])
        return work + size.weight + sum(each.weight for each in sizes) + _PYTHON_CALL * (function in self._own), size


def _work_and_size(function: str, parts: list[_Message], sizes: list[Size]) -> tuple[int, Size]:
    """Return a function's work beyond reading its arguments and writing its result, and that result's size."""
    first, last, widest = sizes[0], sizes[-1], _widest(*sizes)
    if function == "_+_":
        lists = any(_LIST in part for part in parts)
        return 0, Size(widest.text if lists else first.text + last.text, first.items + last.items, widest.depth)
    if function in ("lists.range", "range"):
        return 0, Size(0, _child(parts[-1], _CONSTANT).get(3, [_ENDLESS])[0], 1)
    if function == "matches":
        pattern = _child(parts[-1], _CONSTANT).get(6, [rb"{\p"])[0]
        # Counted repetition and Unicode classes make a short pattern a long program.
        swell = (30 if b"{" in pattern else 1) * (100 if rb"\p" in pattern.lower() else 1)
        return 500 + last.text * swell * (20 + first.text // _CHARACTERS_PER_STEP), Size()
    if function in ("distinct", "sort", "@sortByAssociatedKeys", "isSorted") or function.startswith("sets."):
        return widest.weight * widest.items, first
    searching = first.text * max((each.text for each in sizes[1:]), default=0) // _CHARACTERS_PER_STEP
    results = {
        "replace": Size((first.text + 1) * (widest.text if len(sizes) < 3 else sizes[2].text + 1)),
        "split": Size(first.text, first.text + 1, 1),
        "join": Size(first.items * (first.text + last.text)),
        "format": Size(first.text + 4 * last.leaves * (last.text + _WIDEST_NUMBER)),
        "flatten": Size(first.text, first.leaves, first.depth),
        "strings.quote": Size(2 * last.text + 2),
    }
    return searching, results.get(function) or widest._replace(text=max(widest.text, 64))


def _child(message: _Message, number: int) -> _Message:
    return _decode(message.get(number, [b""])[0])


def _text(message: _Message, number: int) -> str:
    return str(message.get(number, [b""])[0], "utf-8")


def _decode(data: bytes) -> _Message:
    """Return one level of a protobuf message by field number. Parsed as `Empty`, all its fields are unknown ones."""
    message: _Message = {}
    for field in UnknownFieldSet(Empty.FromString(data)):
        message.setdefault(field.field_number, []).append(field.data)
    return message
