"""A list's `limit` and `continue`, and its other parameters."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from aiohttp import web

from controlplane.runtime.settings.values import is_namespace
from controlplane.server.web.limits import RefusedError

T = TypeVar("T")

_USUAL, _MOST, _LONGEST = 100, 1000, 512
_NUMBER, _TOKEN = re.compile("[0-9]{1,9}"), re.compile("v1-([0-9]{1,9})")


class Page(NamedTuple):
    start: int
    limit: int

    def of(self, items: Sequence[T]) -> list[T]:
        return list(items[self.start : self.start + self.limit])

    def answer(self, rows: list[Any], total: int) -> dict[str, Any]:
        end = self.start + self.limit
        return {"items": rows, "total": total, "continue": f"v1-{end}" if end < total else None}


def page_of(request: web.Request) -> Page:
    limit, token = parameter(request, "limit") or str(_USUAL), parameter(request, "continue") or "v1-0"
    if not (_NUMBER.fullmatch(limit) and 1 <= int(limit) <= _MOST):
        raise RefusedError(400, f"limit: {limit!r} is not a number from 1 to {_MOST}")
    if not (start := _TOKEN.fullmatch(token)):
        raise RefusedError(400, f"continue: {token!r} is not a token that a list has given")
    return Page(int(start[1]), int(limit))


def parameter(request: web.Request, name: str, *choices: str) -> str:
    value = request.query.get(name, "")
    if len(value) > _LONGEST:
        raise RefusedError(400, f"{name}: is longer than {_LONGEST} characters")
    if value and choices and value not in choices:
        raise RefusedError(400, f"{name}: {value!r} is not {' or '.join(choices)}")
    return value


def checked_namespace(name: object) -> str:
    if not (isinstance(name, str) and is_namespace(name)):
        raise RefusedError(400, f"namespace: {name!r:.80} is not a namespace's name")
    return name
